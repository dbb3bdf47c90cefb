// SPDX-License-Identifier: GPL-2.0

//! A message that has arrived, and the times that `SO_RDS_MSG_RXPATH_LATENCY` reports of it.

use crate::diag::DropReason;
use crate::proto::ExtHeaders;
use crate::types::{Address, Name, Payload};
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::time::{ClockSource, Monotonic};

/// How many sockets want to know how long their messages took.
static TRACES: Atomic<u32> = Atomic::new(0);

/// The arrival of messages is timed for as long as one of these exists.
pub(crate) struct LatencyTrace(());

impl LatencyTrace {
    pub(crate) fn new() -> Self {
        TRACES.add(1, Relaxed);
        Self(())
    }

    /// The time in nanoseconds, or 0 if no socket wants it.
    #[inline]
    pub(crate) fn now() -> i64 {
        match TRACES.load(Relaxed) {
            0 => 0,
            _ => Monotonic::ktime_get(),
        }
    }
}

impl Drop for LatencyTrace {
    fn drop(&mut self) {
        TRACES.fetch_sub(1, Relaxed);
    }
}

/// A message that has arrived for a port.
pub(crate) struct Incoming {
    pub(crate) source: Name,
    pub(crate) dest_port: u16,
    pub(crate) tos: u8,
    /// Whether the message has come on a link without control frames.
    pub(crate) from_plain_link: bool,
    pub(crate) sequence: u64,
    pub(crate) ext_headers: ExtHeaders,
    /// When the first header was seen, and when it was found good, by [`LatencyTrace::now`].
    pub(crate) times: [i64; 2],
    pub(crate) payload: Payload,
}

impl Incoming {
    /// An empty message from `source`.
    pub(crate) fn new(source: Name, tos: u8) -> Self {
        Self {
            source,
            dest_port: 0,
            tos,
            from_plain_link: false,
            sequence: 0,
            ext_headers: ExtHeaders::default(),
            times: [0; 2],
            payload: Payload::Empty,
        }
    }

    /// Counts and traces the message as dropped, on its way to `local`.
    #[cold]
    pub(crate) fn note_dropped(&self, why: DropReason, local: Address) {
        why.note(self.source, local.name(self.dest_port), self.payload.len());
    }
}
