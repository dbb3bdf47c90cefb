// SPDX-License-Identifier: GPL-2.0

//! When a link that nobody uses is closed.
//!
//! A host that has had no use for a link for a while proposes to close it, and starts no message
//! until it has an answer. The other host closes the link, or says that it wants to keep it. So no
//! message and no operation is under way when the link goes.

use super::time::Millis;

/// The default of `net.rds.idle_timeout_ms`.
pub(crate) const DEFAULT_IDLE_TIMEOUT: Millis = 60_000;

/// How long a link must have been unused before we agree to close it. A host that is short of peers
/// or of memory for links proposes that after the same time.
pub(super) const MIN_IDLE: Millis = 1000;

/// How long messages wait for the answer to a proposal.
const ANSWER_LIMIT: Millis = 3000;

/// How long one link has been unused.
#[derive(Debug)]
pub(super) struct IdleTimer {
    last_used: Millis,
    last_proposed: Millis,
    /// Whether a message was queued or has arrived since the last [`Self::expire`].
    pub(super) was_used: bool,
    is_unused: bool,
    /// Whether our proposal has not been answered.
    pub(super) is_closing: bool,
}

impl IdleTimer {
    pub(super) fn new(now: Millis) -> Self {
        Self {
            last_used: now,
            last_proposed: now,
            was_used: false,
            is_unused: false,
            is_closing: false,
        }
    }

    /// Notes whether the link `is_needed` now. Returns whether to propose that it be closed.
    pub(super) fn expire(&mut self, now: Millis, is_needed: bool, timeout: Millis) -> bool {
        if core::mem::take(&mut self.was_used) || is_needed {
            self.last_used = now;
        }
        self.is_unused = now >= self.last_used + MIN_IDLE;
        self.is_closing &= now < self.last_proposed + ANSWER_LIMIT;
        let proposes = !self.is_closing && now >= self.last_used.max(self.last_proposed) + timeout;
        if proposes {
            (self.last_proposed, self.is_closing) = (now, true);
        }
        proposes
    }

    /// Whether we agree to a proposal of the remote host.
    pub(super) fn agrees(&self) -> bool {
        self.is_unused && !self.was_used
    }
}
