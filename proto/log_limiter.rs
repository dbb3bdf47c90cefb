// SPDX-License-Identifier: GPL-2.0

//! Which of a peer's ups and downs are worth a line in the log.

use super::time::Millis;

/// How many outages in a row are logged at once, and the time between further ones.
const BURST: Millis = 5;
const REFILL: Millis = 60_000;

/// An outage that lasts this long gets its lines in any case.
const LASTING: Millis = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Logged {
    /// The log owes no line: the link is up, or has never been up.
    #[default]
    Up,
    /// The link went down at this time, and the log does not say so yet.
    Behind(Millis),
    Down,
}

/// Pairs each line for a link that goes down with one for its return, and keeps them few.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogLimiter {
    logged: Logged,
    /// When the whole burst may be used again.
    rested: Millis,
}

impl LogLimiter {
    /// A link that was up has gone down.
    pub(crate) fn went_down(&mut self, now: Millis) {
        self.logged = Logged::Behind(now);
    }

    /// Whether to log now that the link is down. After doing so, call [`Self::logged_down`].
    pub(crate) fn is_due(&self, now: Millis) -> bool {
        matches!(self.logged, Logged::Behind(since)
            if now.saturating_sub(since) >= LASTING
                || self.rested.saturating_sub(now) <= (BURST - 1) * REFILL)
    }

    pub(crate) fn logged_down(&mut self, now: Millis) {
        self.logged = Logged::Down;
        self.rested = (self.rested.max(now) + REFILL).min(now + BURST * REFILL);
    }

    /// A link is up. Returns whether to log that.
    pub(crate) fn came_up(&mut self) -> bool {
        core::mem::take(&mut self.logged) == Logged::Down
    }
}
