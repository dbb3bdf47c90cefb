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
    /// Counts a message of `len` bytes that holds `memory`, unless the queue is full.
    pub(crate) fn admit(&mut self, len: usize, memory: usize, limit: usize) -> bool {
        let ceiling = ceiling(limit);
        if self.memory >= ceiling {
            self.refused = true;
            return false;
        }
        self.bytes += charge(len);
        self.memory += memory;
        self.congested |= self.bytes > limit || self.memory > ceiling / 2;
        true
    }

    /// Takes back what [`Self::admit`] counted. Returns whether refused messages may come again.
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
