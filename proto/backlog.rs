// SPDX-License-Identifier: GPL-2.0

//! When a socket's port is congested, and when the socket refuses messages.

/// How much memory a receive queue may hold on top of twice its limit.
///
/// This is room for what was already on its way when the port became congested.
const HEADROOM: usize = 16 << 20;

/// How full a socket's receive queue is.
///
/// Above the socket's limit the port is congested, which asks senders to stop. A sender that goes
/// on meets a hard limit on memory, where messages are refused and so stay with their sender.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    bytes: usize,
    memory: usize,
    congested: bool,
    refused: bool,
}

impl Backlog {
    /// Whether the queue takes another message. If not, the message counts as refused.
    pub(crate) fn has_room(&mut self, limit: usize) -> bool {
        let has_room = self.memory < ceiling(limit);
        self.refused |= !has_room;
        has_room
    }

    /// Counts a message of `len` bytes that holds `memory`. An empty message counts as a byte.
    pub(crate) fn add(&mut self, len: usize, memory: usize, limit: usize) {
        self.bytes += len.max(1);
        self.memory += memory;
        self.congested |= self.bytes > limit || self.memory > ceiling(limit) / 2;
    }

    /// The bytes that count against the limit.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that the queue holds.
    pub(crate) fn memory(&self) -> usize {
        self.memory
    }

    /// Takes back what [`Self::add`] counted. Returns whether refused messages may come again.
    pub(crate) fn remove(&mut self, len: usize, memory: usize, limit: usize) -> bool {
        self.bytes = self.bytes.saturating_sub(len.max(1));
        self.memory = self.memory.saturating_sub(memory);
        let ceiling = ceiling(limit);
        if self.bytes < limit.div_ceil(2).max(1) && self.memory < ceiling / 4 {
            self.congested = false;
        }
        self.memory < ceiling / 2 && core::mem::take(&mut self.refused)
    }

    /// Whether the port's bit is set in our map.
    pub(crate) fn is_congested(&self) -> bool {
        self.congested
    }

    /// Whether a message was refused, and its sender has not been asked for it again.
    pub(crate) fn has_refused(&self) -> bool {
        self.refused
    }
}

/// The hard limit on the memory of a queue whose socket allows `limit` bytes.
fn ceiling(limit: usize) -> usize {
    limit.saturating_mul(2).saturating_add(HEADROOM)
}
