// SPDX-License-Identifier: GPL-2.0

//! The sizes and the retry settings of a connection, which its user chooses.

/// How the adapters of a reliable connection repeat a packet. The encodings are InfiniBand's.
#[derive(Clone, Copy)]
pub(crate) struct RetryParams {
    /// How often a packet that got no ack is sent again before the QP fails, from 0 to 7.
    pub(crate) retry_count: u8,
    /// A packet is sent again after 4.096 µs times 2 to this power.
    pub(crate) ack_timeout: u8,
    /// How often a packet that found no receive is sent again, where 7 is for ever.
    pub(crate) rnr_retry_count: u8,
    /// The `IB_RNR_TIMER_*` that the remote adapter waits before it sends such a packet again.
    pub(crate) min_rnr_timer: u8,
}

/// The sizes of a connection's QP and rings.
#[derive(Clone, Copy)]
pub(crate) struct QpCaps {
    pub(crate) sends: u16,
    /// The number of receive buffers.
    pub(crate) receives: u16,
    /// How many pieces of memory one send can gather, and one receive can scatter to.
    pub(crate) send_sges: u32,
    pub(crate) recv_sges: u32,
    /// At most this many sends share one completion.
    pub(crate) signal_every: u16,
    /// Frames up to this long are copied to be sent. The bodies of longer frames are sent in place.
    pub(crate) copy_len: usize,
    /// A frame that arrives is split into a head of `head_len` and buffers of `body_len`.
    pub(crate) head_len: usize,
    pub(crate) body_len: usize,
    pub(crate) retry: RetryParams,
}

impl QpCaps {
    /// The most SGEs that a slot of the send ring can hold.
    pub(crate) const MAX_SEND_SGES: usize = 17;

    /// How many completions the connection can cause. When a QP fails, even unsignaled sends
    /// complete, and each queue is drained with a marker.
    pub(crate) fn completions(&self) -> u32 {
        u32::from(self.sends) + u32::from(self.receives) + 2
    }
}
