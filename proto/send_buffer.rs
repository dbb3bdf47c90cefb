// SPDX-License-Identifier: GPL-2.0

//! When a socket may queue another message, and when that message asks for an ack.

/// The most messages that one socket has queued, so that it cannot fill a peer's queue by itself.
const MAX_MESSAGES: usize = 65536;

/// What unacknowledged messages count against a send limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendCharge {
    pub(crate) bytes: usize,
    pub(crate) messages: usize,
}

impl SendCharge {
    /// Returns the charge with one more message, of `len` bytes. An empty message counts as a byte.
    #[inline]
    pub(crate) fn and(self, len: usize) -> Self {
        Self {
            bytes: self.bytes + len.max(1),
            messages: self.messages + 1,
        }
    }

    #[inline]
    pub(crate) fn without(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            messages: self.messages.saturating_sub(other.messages),
        }
    }

    /// Whether another message may be queued.
    ///
    /// Any room admits a message of any length. If a long message had to fit, it could wait for
    /// ever behind short messages that asked for no ack.
    #[inline]
    pub(crate) fn has_room(self, limit: usize) -> bool {
        self.bytes < limit && self.messages < MAX_MESSAGES
    }

    /// Whether the message that was counted last asks for an ack, so that room is freed in time.
    #[inline]
    pub(crate) fn needs_ack(self, limit: usize) -> bool {
        self.bytes >= limit / 2 || self.messages >= MAX_MESSAGES / 2
    }
}
