// SPDX-License-Identifier: GPL-2.0

//! When a socket may queue another message, and when that message asks for an ack.

/// The most messages under one send limit, so that a socket cannot fill a peer's queue by itself.
const MAX_MESSAGES: usize = 65536;

/// A socket has at most this many times its limit queued, however many of its peers have stalled.
const MAX_LIMITS: usize = 16;

/// What unacknowledged messages count against a send limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendCharge {
    pub(crate) bytes: usize,
    pub(crate) messages: usize,
}

impl SendCharge {
    /// The charge of one message of `len` bytes.
    #[inline]
    pub(crate) fn of(len: usize) -> Self {
        Self::default().and(len)
    }

    /// Returns the charge with one more message, of `len` bytes. An empty message counts as a byte.
    #[inline]
    pub(crate) fn and(self, len: usize) -> Self {
        Self {
            bytes: self.bytes + len.max(1),
            messages: self.messages + 1,
        }
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            messages: self.messages + other.messages,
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

/// Whether a message to a peer could be sent now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reachability {
    Up,
    Down,
    /// The peer has neither a link nor a message, so it may well be reached at the first try.
    Unknown,
}

/// A socket's unacknowledged messages.
///
/// Those that wait for a link or for a congested port are *stalled*. They have a send limit of
/// their own, so that they leave the room for healthy destinations free.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendPools {
    pub(crate) total: SendCharge,
    pub(crate) stalled: SendCharge,
}

impl SendPools {
    /// Whether another message may be queued for `peer`.
    #[inline]
    pub(crate) fn has_room(&self, limit: usize, peer: Reachability) -> bool {
        if self.total.has_room(limit) {
            return true;
        }
        let has_room = match peer {
            Reachability::Up => self.total.without(self.stalled).has_room(limit),
            Reachability::Down => self.stalled.has_room(limit),
            Reachability::Unknown => self.stalled.has_room(2 * limit),
        };
        has_room && self.total.bytes / MAX_LIMITS < limit && self.total.messages < 2 * MAX_MESSAGES
    }
}
