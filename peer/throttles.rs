// SPDX-License-Identifier: GPL-2.0

//! The users whose RDMA operations have been refused lately.

use crate::diag::Counter;
use crate::kapi::{log, mem, new_bh_lock, BhLock};
use crate::proto::{blame_suspects, Admission, Millis, Throttle};
use kernel::prelude::*;
use kernel::rbtree::RBTree;
use kernel::sync::atomic::{AtomicFlag, Relaxed};

/// A [`Throttle`] for each such user. No method sleeps.
#[pin_data]
pub(crate) struct Throttles {
    #[pin]
    users: BhLock<RBTree<u32, Throttle>>,
    /// Whether `users` has any, which spares the lock on a healthy host.
    has_users: AtomicFlag,
}

impl Throttles {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            users <- new_bh_lock!(RBTree::new(), c"rds_ib_rs::Throttles"),
            has_users: AtomicFlag::new(false),
        })
    }

    /// Counts an operation of `user` that was refused.
    pub(crate) fn refused(&self, user: u32, now: Millis) {
        Counter::OperationRefused.count();
        let mut users = self.users.lock();
        let mut cursor = users.cursor_front_mut();
        while let Some(at) = cursor {
            cursor = match at.current().1.is_forgiven(now) {
                true => at.remove_current().0,
                false => at.move_next(),
            };
        }
        if users.get(&user).is_none() {
            // Without the memory, this one refusal is not counted against the user.
            let _ = mem::atomic()
                .and_then(|flags| users.try_create_and_insert(user, Throttle::default(), flags));
        }
        self.has_users.store(true, Relaxed);
        if users.get_mut(&user).is_some_and(|it| it.refused(now)) {
            Counter::UserSlowed.count();
            log::warn_limited(format_args!(
                "slowing user {user} to one try a second: its RDMA operations keep being refused"
            ));
        }
    }

    /// Counts a refusal against `users`, one of whom has had an operation refused.
    pub(super) fn suspect<I: Iterator<Item = u32>>(&self, users: impl Fn() -> I, now: Millis) {
        let is_slowed = |user| self.is_slowed(user, now);
        blame_suspects(users, is_slowed, |user| self.refused(user, now));
    }

    /// Calls `f` on the throttle of `user`, if there is one.
    fn with<R>(&self, user: u32, now: Millis, f: impl FnOnce(&mut Throttle) -> R) -> Option<R> {
        if !self.has_users.load(Relaxed) {
            return None;
        }
        let mut users = self.users.lock();
        if users.get(&user)?.is_forgiven(now) {
            users.remove(&user);
            self.has_users.store(!users.is_empty(), Relaxed);
        }
        users.get_mut(&user).map(f)
    }

    pub(crate) fn admit(&self, user: u32, now: Millis) -> Admission {
        self.with(user, now, |it| it.admit(now))
            .unwrap_or(Admission::Free)
    }

    pub(crate) fn must_wait(&self, user: u32, now: Millis) -> bool {
        self.with(user, now, |it| it.must_wait(now)) == Some(true)
    }

    pub(crate) fn is_slowed(&self, user: u32, now: Millis) -> bool {
        self.with(user, now, |it| it.is_slowed(now)) == Some(true)
    }

    pub(crate) fn is_anyone_slowed(&self, now: Millis) -> bool {
        self.has_users.load(Relaxed) && self.users.lock().values().any(|it| it.is_slowed(now))
    }

    pub(crate) fn succeeded(&self, user: u32, now: Millis) {
        self.with(user, now, Throttle::succeeded);
    }
}
