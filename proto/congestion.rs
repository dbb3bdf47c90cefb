// SPDX-License-Identifier: GPL-2.0

//! When a port is congested, and how a congestion map says so.

/// The length of a map: one bit for each port.
pub(crate) const MAP_LEN: usize = 8192;

/// How much memory a receive queue may hold on top of twice its limit.
///
/// This is room for what was already on its way when the port became congested.
const HEADROOM: usize = 16 << 20;

/// Returns the byte of a map that holds `port`, and its bit in that byte.
pub(crate) fn locate(port: u16) -> (usize, u8) {
    (usize::from(port / 8), 1 << (port % 8))
}

/// The bit of `port` in a mask that has one for all ports with its remainder by 64.
pub(crate) fn class(port: u16) -> u64 {
    1 << (port % 64)
}

/// The [classes](class) of the ports that are marked in `old` and not in `new`.
///
/// Both are the same part of a map, which starts at a multiple of 8. `new` may be short of it.
pub(crate) fn eased(old: &[u8], new: &[u8]) -> u64 {
    let word = |bytes, offset| u64::from_le_bytes(super::field(bytes, offset));
    (0..old.len())
        .step_by(8)
        .fold(0, |mask, at| mask | word(old, at) & !word(new, at))
}

/// What a message of `len` bytes counts against a socket's buffer. Empty ones count too.
pub(crate) fn charge(len: usize) -> usize {
    len.max(1)
}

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
    /// Whether the queue takes another message. If not, that one counts as refused.
    pub(crate) fn has_room(&mut self, limit: usize) -> bool {
        let has_room = self.memory < ceiling(limit);
        self.refused |= !has_room;
        has_room
    }

    /// Counts a message of `len` bytes that holds `memory`.
    pub(crate) fn add(&mut self, len: usize, memory: usize, limit: usize) {
        self.bytes += charge(len);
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
        self.bytes = self.bytes.saturating_sub(charge(len));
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
