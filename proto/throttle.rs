// SPDX-License-Identifier: GPL-2.0

//! Slowing a user whose RDMA operations keep being refused.
//!
//! A refusal here is an access error of the remote adapter, and not a message that a full socket
//! drops. Each may be a guess at another's cookie, and each breaks a link that others share.

use super::time::Millis;

/// The time between the tries of a user who is slowed.
const INTERVAL: Millis = 1000;

/// How long one refusal counts. It is longer than [`INTERVAL`], so trying on keeps a user slowed.
const PENALTY: Millis = 2000;

/// How many refusals in quick succession are tolerated.
const BURST: Millis = 8;

/// The longest that a user stays slowed after the last refusal.
const MAX_SLOWED: Millis = 30_000;

/// The most users that one lost link counts against.
const MAX_SUSPECTS: usize = 16;

/// Calls `blame` once for each of `users`, one of whom has had an operation refused.
///
/// If some of the users are slowed already, the others are spared.
pub(crate) fn blame_suspects<I: Iterator<Item = u32>>(
    users: impl Fn() -> I,
    is_slowed: impl Fn(u32) -> bool,
    mut blame: impl FnMut(u32),
) {
    let spares = users().any(&is_slowed);
    let mut blamed = [None; MAX_SUSPECTS];
    for user in users().filter(|&user| !spares || is_slowed(user)) {
        let mut slots = blamed.iter_mut();
        if let Some(slot @ None) = slots.find(|slot| slot.is_none_or(|it| it == user)) {
            *slot = Some(user);
            blame(user);
        }
    }
}

/// Whether an operation may be queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// The user is not slowed.
    Free,
    /// The operation is the user's one try. Call [`Throttle::succeeded`] if it succeeds.
    Try,
    /// The user has had a try less than a second ago.
    Wait,
}

/// The recent refusals of one user, as a leaky bucket.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Throttle {
    /// When no refusal counts any more.
    forgiven: Millis,
    next_try: Millis,
}

impl Throttle {
    /// Counts a refusal. Returns whether that has just slowed the user.
    pub(crate) fn refused(&mut self, now: Millis) -> bool {
        let was_slowed = self.is_slowed(now);
        let latest = now + BURST * PENALTY + MAX_SLOWED;
        self.forgiven = (self.forgiven.max(now) + PENALTY).min(latest);
        let begins = !was_slowed && self.is_slowed(now);
        // A margin keeps the user slowed until the next try has been refused too.
        self.forgiven += PENALTY * Millis::from(begins);
        self.next_try = now + INTERVAL;
        begins
    }

    pub(crate) fn is_slowed(&self, now: Millis) -> bool {
        self.forgiven > now + BURST * PENALTY
    }

    /// Whether no refusal counts any more, so that the record can be dropped.
    pub(crate) fn is_forgiven(&self, now: Millis) -> bool {
        self.forgiven <= now
    }

    /// Whether [`Self::admit`] would say to wait.
    pub(crate) fn must_wait(&self, now: Millis) -> bool {
        self.is_slowed(now) && now < self.next_try
    }

    /// Decides on an operation that the user wants to send.
    pub(crate) fn admit(&mut self, now: Millis) -> Admission {
        if !self.is_slowed(now) {
            Admission::Free
        } else if self.must_wait(now) {
            Admission::Wait
        } else {
            self.next_try = now + INTERVAL;
            Admission::Try
        }
    }

    /// A try has succeeded, so the next may go at once.
    pub(crate) fn succeeded(&mut self) {
        self.next_try = 0;
    }
}
