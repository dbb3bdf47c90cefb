// SPDX-License-Identifier: GPL-2.0

//! Completions, and the `wr_id`s that name their requests.

use crate::kapi::ffi;
use core::marker::PhantomData;
use kernel::prelude::*;

/// Proof that a work request has ended. A proof cannot be copied or kept, so it is used at most
/// once.
pub(crate) struct Completion<'a> {
    /// Only `wr_id` and `status` are valid unless the request succeeded, and `qp` may dangle.
    pub(super) wc: &'a ffi::ib_wc,
    /// The address of the CQ's poller, which tells the completion from those of other CQs.
    pub(super) poller: usize,
}

/// What a [`Completion`] says.
pub(in crate::kapi::rdma) enum Outcome {
    Sent { index: usize },
    Received { index: usize, len: usize },
    SendFailed { index: usize, fault: Fault },
    ReceiveFailed(Fault),
}

/// Why a work request failed. The connection is unusable afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The connection broke. The request may or may not have been carried out.
    Lost,
    /// The other side does not allow that access with that key.
    Denied,
    /// The other side found the request invalid, or could not carry it out.
    Invalid,
    /// The other side sent something that does not fit a receive.
    Unreceivable,
    Other,
}

impl From<Fault> for Error {
    fn from(_: Fault) -> Self {
        EIO
    }
}

/// The part of a `wr_id` that names the connection. A `wr_id` is a number, never a pointer, as a
/// completion can outlast its QP.
#[derive(Clone, Copy)]
pub(in crate::kapi::rdma) struct WrTag(pub(super) u64);

impl WrTag {
    pub(super) const RECEIVE: u64 = 1 << 31;

    /// The index of the last request on a queue that is being drained.
    const MARKER: u64 = Self::RECEIVE - 1;

    /// The ids of the markers on the send queue and on the receive queue.
    pub(in crate::kapi::rdma) fn markers(self) -> [u64; 2] {
        [self.0 | Self::MARKER, self.0 | Self::RECEIVE | Self::MARKER]
    }

    pub(in crate::kapi::rdma) fn send(self, index: usize) -> u64 {
        self.0 | index as u64
    }

    pub(in crate::kapi::rdma) fn receive(self, index: usize) -> u64 {
        self.0 | Self::RECEIVE | index as u64
    }
}

/// Some of the two queues of a QP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::kapi::rdma) struct QueueSet {
    pub(in crate::kapi::rdma) send: bool,
    pub(in crate::kapi::rdma) receive: bool,
}

impl QueueSet {
    /// Adds the queue that `wc` ends, if `wc` is a drain marker.
    pub(super) fn note_marker(&mut self, wc: &ffi::ib_wc) {
        let [send, receive] = WrTag(0).markers();
        let id = wr_id(wc) & u64::from(u32::MAX);
        self.send |= id == send;
        self.receive |= id == receive;
    }
}

pub(super) fn wr_id(wc: &ffi::ib_wc) -> u64 {
    // SAFETY: Every request is posted with `wr_id` and not `wr_cqe`, and every completion has it.
    unsafe { wc.__bindgen_anon_1.wr_id }
}

pub(super) fn slot_of(wc: &ffi::ib_wc) -> usize {
    (wr_id(wc) >> 32) as usize
}

/// Consecutive completions of one connection.
pub(crate) struct Completions<'a> {
    rest: core::slice::Iter<'a, ffi::ib_wc>,
    poller: usize,
    /// The lifetime is invariant, so that two `Completions` cannot be swapped.
    _batch: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Completions<'a> {
    #[inline]
    pub(super) fn new(run: &'a [ffi::ib_wc], poller: usize) -> Self {
        Self {
            rest: run.iter(),
            poller,
            _batch: PhantomData,
        }
    }

    /// Whether the next completion is that of a frame which has arrived.
    pub(crate) fn starts_with_receive(&self) -> bool {
        let next = self.rest.as_slice().first();
        next.is_some_and(|wc| wc.status == ffi::IB_WC_SUCCESS && wc.opcode == ffi::IB_WC_RECV)
    }

    /// Returns the next completion, which must be used or dropped before another is taken. So no
    /// completion can be mistaken for the end of a later request in the same slot.
    pub(crate) fn take(&mut self) -> Option<Completion<'_>> {
        let poller = self.poller;
        self.rest.next().map(|wc| Completion { wc, poller })
    }
}
