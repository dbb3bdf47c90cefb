// SPDX-License-Identifier: GPL-2.0

//! Which of a peer's ups and downs are worth a line in the log.

use super::dial::Millis;

/// How many outages in a row get their lines at once, and how soon each further one does.
const BURST: Millis = 5;
const REFILL: Millis = 60_000;

/// An outage that lasts this long gets its lines in any case.
const LASTING: Millis = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Told {
    /// The log's last word, if it has any, is that the link is up; and it is, or never was.
    #[default]
    Up,
    /// The link went down at this time, and the log does not say so yet.
    Behind(Millis),
    Down,
}

/// Pairs each line for a link that goes down with one for its return, and keeps them few.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Notice {
    told: Told,
    /// When the whole burst may be used again.
    rested: Millis,
}

impl Notice {
    /// A link that was up has gone down.
    pub(crate) fn went_down(&mut self, now: Millis) {
        self.told = Told::Behind(now);
    }

    /// Whether the line for that should be logged now. If it then is, call [`Self::told_down`].
    pub(crate) fn is_due(&self, now: Millis) -> bool {
        matches!(self.told, Told::Behind(since)
            if now.saturating_sub(since) >= LASTING
                || self.rested.saturating_sub(now) <= (BURST - 1) * REFILL)
    }

    pub(crate) fn told_down(&mut self, now: Millis) {
        self.told = Told::Down;
        self.rested = (self.rested.max(now) + REFILL).min(now + BURST * REFILL);
    }

    /// A link is up. Returns whether to log that.
    pub(crate) fn came_up(&mut self) -> bool {
        core::mem::take(&mut self.told) == Told::Down
    }
}
