// SPDX-License-Identifier: GPL-2.0

//! The closed sockets whose messages are still being delivered.
//!
//! Such a socket keeps its namespace open, but not its port, and does not pin the module.

use super::Socket;
use crate::{
    discard::Discard,
    kapi::{
        mem,
        work::{Job, Task},
    },
    proto::orphan::Usage,
    stats::Counter,
    tunables,
};
use kernel::{
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// How long the module's unload waits for orphans.
const UNLOAD_MILLIS: i64 = 2000;

struct Table {
    /// By the addresses of their sockets in memory.
    jobs: RBTree<usize, Arc<Job<Orphan>>>,
    host: Usage,
    users: RBTree<u32, Usage>,
    /// The reason that is given for messages which are left when a job runs.
    reason: Discard,
}

/// All such sockets of the module.
#[pin_data]
pub(crate) struct Orphans {
    #[pin]
    table: Mutex<Table>,
}

/// The task that ends one such socket: when its last message is acknowledged, or its time is up.
pub(super) struct Orphan {
    socket: Arc<Socket>,
    /// The memory that is counted for it.
    bytes: usize,
}

impl Orphans {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = Table {
            jobs: RBTree::new(),
            host: Usage::default(),
            users: RBTree::new(),
            reason: Discard::OrphanExpired,
        };
        let orphans = pin_init!(Self {
            table <- new_mutex!(table, "rds_ib_rs::Orphans"),
        });
        Arc::pin_init(orphans, mem::sleeping()?)
    }

    /// Takes over `socket`, whose messages hold `bytes`, until they are acknowledged. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if its user or the host has too many orphans.
    pub(super) fn adopt(&self, socket: &Arc<Socket>, bytes: usize) -> Result {
        // These are not charged to the cgroup, as a process that it has killed must get here too.
        let orphan = Orphan {
            socket: socket.clone(),
            bytes: bytes + size_of::<Socket>(),
        };
        let job = Job::new(orphan, mem::sleeping()?)?;
        let job_node = RBTreeNodeReservation::new(mem::sleeping()?)?;
        let user_node = RBTreeNodeReservation::new(mem::sleeping()?)?;

        let mut guard = self.table.lock();
        let table = guard.as_mut().get_mut();
        let mut usage = table.users.get(&socket.user).copied().unwrap_or_default();
        let max_bytes = tunables::ORPHAN_BYTES.get();
        if !Usage::charge(&mut usage, &mut table.host, job.bytes, max_bytes) {
            return Err(ENOSPC);
        }
        table.users.insert(user_node.into_node(socket.user, usage));
        let key = Arc::as_ptr(socket).addr();
        table.jobs.insert(job_node.into_node(key, job.clone()));
        Counter::Orphaned.count();

        let mut state = socket.state.lock();
        job.schedule_in(match state.unacked.total() {
            0 => 0,
            _ => tunables::ORPHAN_TIMEOUT.get() as u32,
        });
        state.orphan = Some(job);
        Ok(())
    }

    /// Gives the orphans a short time, and then ends them all. No socket is open any more. Sleeps.
    pub(crate) fn drain(&self) {
        let start = Instant::<Monotonic>::now();
        loop {
            let mut table = self.table.lock();
            if table.jobs.is_empty() {
                return;
            }
            if start.elapsed().as_millis() >= UNLOAD_MILLIS {
                table.reason = Discard::OrphanUnloaded;
                table.jobs.values().for_each(|job| job.schedule());
            }
            drop(table);
            fsleep(Delta::from_millis(10));
        }
    }
}

impl Task for Orphan {
    fn run(job: &Arc<Job<Self>>) {
        let (socket, orphans) = (&job.socket, &job.socket.orphans);
        // This also waits until `adopt` has returned.
        let reason = orphans.table.lock().reason;
        if socket.state.lock().orphan.take().is_none() {
            return;
        }
        socket.give_up(reason);
        socket.leave_namespace();

        let mut table = orphans.table.lock();
        table.jobs.remove(&Arc::as_ptr(socket).addr());
        table.host.uncharge(job.bytes);
        if let Entry::Occupied(mut user) = table.users.entry(socket.user) {
            user.get_mut().uncharge(job.bytes);
            if *user.get() == Usage::default() {
                user.remove();
            }
        }
    }
}
