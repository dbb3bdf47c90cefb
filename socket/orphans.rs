// SPDX-License-Identifier: GPL-2.0

//! The closed sockets whose messages are still being delivered.
//!
//! Such a socket keeps its namespace open, but not its port, and does not pin the module.

use crate::diag::{sysctl, Counter, DropReason};
use crate::kapi::{impl_task, mem, Task, UnloadGuard, WorkQueue};
use crate::proto::{Resource, MAX_ORPHANS};
use crate::quota::{Account, Charge};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_mutex, Arc, Mutex};
use kernel::time::delay::fsleep;
use kernel::time::{Delta, Instant, Monotonic};
use kernel::workqueue::{new_delayed_work, DelayedWork};

/// How long the module's unload waits for orphans.
const UNLOAD_MILLIS: i64 = 2000;

/// A socket that is closed, and still has messages.
pub(super) trait ClosedSocket: Send + Sync {
    /// Gives up the messages that are left, for `reason`. Returns whether it did so now.
    fn end(self: Arc<Self>, reason: DropReason) -> bool;
}

struct OrphanTable {
    /// The orphans, by their addresses in memory, with the charges for their number and size.
    all: RBTree<usize, (Arc<Orphan>, [Charge; 2])>,
    /// The reason that is given for messages which are left when an orphan ends.
    reason: DropReason,
}

/// All such sockets of the module.
#[pin_data]
pub(crate) struct Orphans {
    #[pin]
    table: Mutex<OrphanTable>,
}

/// Ends one closed socket, when its last message is acknowledged or its time is up.
#[pin_data]
pub(super) struct Orphan {
    socket: Arc<dyn ClosedSocket>,
    orphans: Arc<Orphans>,
    #[pin]
    work: DelayedWork<Self>,
    unload_guard: UnloadGuard,
}

impl_task!(Orphan, WorkQueue::Timers);

impl Orphans {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = OrphanTable {
            all: RBTree::new(),
            reason: DropReason::OrphanExpired,
        };
        let orphans = pin_init!(Self {
            table <- new_mutex!(table, "rds_ib_rs::Orphans"),
        });
        Arc::pin_init(orphans, mem::sleeping()?)
    }

    /// Counts a `socket` that holds `bytes`. The caller schedules the result. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if its user or the host has too many orphans.
    pub(super) fn adopt(
        self: &Arc<Self>,
        socket: Arc<dyn ClosedSocket>,
        account: &Arc<Account>,
        bytes: usize,
    ) -> Result<Arc<Orphan>> {
        let number = account.charge(Resource::Orphans, 1, MAX_ORPHANS);
        let size = account.charge(Resource::OrphanMemory, bytes, sysctl::ORPHAN_BYTES.get());
        let charges = [number.ok_or(ENOSPC)?, size.ok_or(ENOSPC)?];
        let orphan = try_pin_init!(Orphan {
            socket,
            orphans: self.clone(),
            work <- new_delayed_work!("rds_ib_rs::Orphan"),
            unload_guard: UnloadGuard::new()?,
        });
        // Nothing is charged to the cgroup, as a process that it has killed must get here too.
        let orphan = Arc::try_pin_init(orphan, mem::sleeping()?)?;
        let key = Arc::as_ptr(&orphan).addr();
        let node = RBTreeNode::new(key, (orphan.clone(), charges), mem::sleeping()?)?;
        self.table.lock().all.insert(node);
        Counter::Orphaned.count();
        Ok(orphan)
    }

    /// Gives the orphans a short time, and then ends them all. No socket is open any more. Sleeps.
    pub(crate) fn drain(&self) {
        let start = Instant::<Monotonic>::now();
        loop {
            let mut table = self.table.lock();
            if table.all.is_empty() {
                return;
            }
            if start.elapsed().as_millis() >= UNLOAD_MILLIS {
                table.reason = DropReason::OrphanUnloaded;
                table.all.values().for_each(|(it, _)| it.schedule());
            }
            drop(table);
            fsleep(Delta::from_millis(10));
        }
    }
}

impl Orphan {
    fn run(self: &Arc<Self>) {
        let reason = self.orphans.table.lock().reason;
        if self.socket.clone().end(reason) {
            let key = Arc::as_ptr(self).addr();
            self.orphans.table.lock().all.remove(&key);
        }
    }
}
