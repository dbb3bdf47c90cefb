// SPDX-License-Identifier: GPL-2.0

//! The closed sockets whose messages are still being delivered.
//!
//! Such a socket keeps its namespace open, but not its port, and does not pin the module.

use crate::diag::{sysctl, Counter, DropReason};
use crate::kapi::{impl_task, mem, Task, UnloadGuard, WorkQueue};
use crate::proto::OrphanUsage;
use kernel::prelude::*;
use kernel::rbtree::{Entry, RBTree, RBTreeNode, RBTreeNodeReservation};
use kernel::sync::{new_mutex, Arc, Mutex};
use kernel::time::delay::fsleep;
use kernel::time::{Delta, Instant, Monotonic};
use kernel::workqueue::{new_delayed_work, DelayedWork};

/// How long the module's unload waits for orphans.
const UNLOAD_MILLIS: i64 = 2000;

/// A socket that is closed, and still has messages.
pub(super) trait ClosedSocket: Send + Sync {
    /// Gives up the messages that are left, for `reason`. Returns false if that was done before.
    fn end(self: Arc<Self>, reason: DropReason) -> bool;
}

struct OrphanTable {
    /// The orphans, by their addresses in memory.
    all: RBTree<usize, Arc<Orphan>>,
    host: OrphanUsage,
    users: RBTree<u32, OrphanUsage>,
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
    user: u32,
    /// The memory that is counted for the socket.
    bytes: usize,
    #[pin]
    work: DelayedWork<Self>,
    unload_guard: UnloadGuard,
}

impl_task!(Orphan, WorkQueue::Timers);

impl Orphans {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = OrphanTable {
            all: RBTree::new(),
            host: OrphanUsage::default(),
            users: RBTree::new(),
            reason: DropReason::OrphanExpired,
        };
        let orphans = pin_init!(Self {
            table <- new_mutex!(table, "rds_ib_rs::Orphans"),
        });
        Arc::pin_init(orphans, mem::sleeping()?)
    }

    /// Counts a `socket` of `user` that holds `bytes`. The caller schedules the result. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if its user or the host has too many orphans.
    pub(super) fn adopt(
        self: &Arc<Self>,
        socket: Arc<dyn ClosedSocket>,
        user: u32,
        bytes: usize,
    ) -> Result<Arc<Orphan>> {
        let orphan = try_pin_init!(Orphan {
            socket,
            orphans: self.clone(),
            user,
            bytes,
            work <- new_delayed_work!("rds_ib_rs::Orphan"),
            unload_guard: UnloadGuard::new()?,
        });
        // Nothing is charged to the cgroup, as a process that it has killed must get here too.
        let orphan = Arc::try_pin_init(orphan, mem::sleeping()?)?;
        let key = Arc::as_ptr(&orphan).addr();
        let node = RBTreeNode::new(key, orphan.clone(), mem::sleeping()?)?;
        let user_node = RBTreeNodeReservation::new(mem::sleeping()?)?;

        let mut table = self.table.lock();
        let mut usage = table.users.get(&user).copied().unwrap_or_default();
        let limit = sysctl::ORPHAN_BYTES.get();
        if !OrphanUsage::charge(&mut usage, &mut table.host, bytes, limit) {
            return Err(ENOSPC);
        }
        table.users.insert(user_node.into_node(user, usage));
        table.all.insert(node);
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
                table.all.values().for_each(Orphan::schedule);
            }
            drop(table);
            fsleep(Delta::from_millis(10));
        }
    }
}

impl Orphan {
    fn run(self: &Arc<Self>) {
        let reason = self.orphans.table.lock().reason;
        if !self.socket.clone().end(reason) {
            return;
        }
        let mut table = self.orphans.table.lock();
        table.all.remove(&Arc::as_ptr(self).addr());
        table.host.uncharge(self.bytes);
        if let Entry::Occupied(mut user) = table.users.entry(self.user) {
            user.get_mut().uncharge(self.bytes);
            if *user.get() == OrphanUsage::default() {
                user.remove();
            }
        }
    }
}
