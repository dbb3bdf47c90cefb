// SPDX-License-Identifier: GPL-2.0

//! One connection's share of a CQ.

use super::{
    completion::{seat_of, wr_id},
    Completion, Consumer, Cq, Fault, Outcome, Queues, Seat, Tag, BATCH,
};
use crate::kapi::{ffi, hooks, rdma::Pd, trace};
use core::ptr::{self, NonNull};
use kernel::{prelude::*, sync::Arc};

/// Entries of a CQ that are reserved for one connection.
///
/// Dropping it polls the CQ, so a [`Consumer`] must not, nor may anyone under a lock that one takes.
///
/// # Invariants
///
/// It owns `seat`, and `entries` of the CQ.
pub(crate) struct Room {
    pub(super) cq: Cq,
    pub(super) seat: usize,
    pub(super) entries: u32,
}

impl Room {
    pub(in crate::kapi::rdma) fn pd(&self) -> &Pd {
        &self.cq.0.pd
    }

    pub(in crate::kapi::rdma) fn seat(&self) -> usize {
        self.seat
    }

    pub(in crate::kapi::rdma) fn entries(&self) -> u32 {
        self.entries
    }

    pub(in crate::kapi::rdma) fn raw_cq(&self) -> *mut ffi::ib_cq {
        self.cq
            .0
            .gate
            .lock()
            .cq
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    pub(in crate::kapi::rdma) fn tag(&self) -> Tag {
        Tag((self.seat as u64) << 32)
    }

    /// Hands completions to `consumer`, or to nobody. Waits for a poll that is running.
    pub(in crate::kapi::rdma) fn tell(&self, consumer: Option<Arc<dyn Consumer>>) {
        let new = consumer.map_or(Seat::Muted(Queues::NONE), Seat::Live);
        let mut gate = self.cq.0.gate.lock();
        let old = gate.seats.get_mut(self.seat);
        let old = old.map(|seat| core::mem::replace(seat, new));
        if gate.has_failed {
            gate.tell_failure(1 << self.seat);
        }
        drop(gate);
        drop(old);
    }

    /// Polls the CQ. Returns the queues whose markers have come, or `None` if the CQ has failed.
    pub(in crate::kapi::rdma) fn poll_for_markers(&self) -> Option<Queues> {
        self.sweep();
        let gate = self.cq.0.gate.lock();
        match gate.seats.get(self.seat) {
            Some(Seat::Muted(marked)) if !gate.has_failed => Some(*marked),
            _ => None,
        }
    }

    /// Stops all use of the CQ, and fails its other connections. That is for a QP that is destroyed
    /// before it has drained: qedr follows a pointer to it in each completion (`qedr_poll_cq`).
    pub(in crate::kapi::rdma) fn abandon_cq(&self) {
        self.cq.0.gate.lock().fail();
    }

    /// Polls until the CQ is empty, or its whole depth has been polled.
    fn sweep(&self) {
        let poller = &**self.cq.0;
        for _ in 0..(poller.depth as usize).div_ceil(BATCH) {
            if !poller.gate.lock().poll(poller) {
                break;
            }
        }
    }

    /// Reads a completion, or returns `None` if it is another connection's.
    pub(in crate::kapi::rdma) fn read(&self, completion: Completion<'_>) -> Option<Outcome> {
        let Completion { wc, poller } = completion;
        if !ptr::eq(poller, &**self.cq.0) || seat_of(wc) != self.seat {
            return None;
        }
        let index = (wr_id(wc) & (Tag::RECEIVE - 1)) as usize;
        let len = wc.byte_len as usize;
        if wc.status != ffi::IB_WC_SUCCESS {
            hooks::note(fmt!("completion with status {}", wc.status));
        }
        let failed = |fault| Outcome::SendFailed { index, fault };
        Some(match (wr_id(wc) & Tag::RECEIVE != 0, wc.status) {
            // An RDMA write with immediate data also uses up a receive, but does not fill it.
            (true, ffi::IB_WC_SUCCESS) if wc.opcode == ffi::IB_WC_RECV => {
                Outcome::Received { index, len }
            }
            (true, ffi::IB_WC_WR_FLUSH_ERR) => Outcome::ReceiveFailed(Fault::Lost),
            // rxe gives the last if a frame's later packets do not fit.
            (
                true,
                ffi::IB_WC_SUCCESS
                | ffi::IB_WC_LOC_LEN_ERR
                | ffi::IB_WC_REM_INV_REQ_ERR
                | ffi::IB_WC_LOC_QP_OP_ERR,
            ) => Outcome::ReceiveFailed(Fault::Unreceivable),
            (true, _) => Outcome::ReceiveFailed(Fault::Other),
            (false, ffi::IB_WC_SUCCESS) => Outcome::Sent { index },
            (false, ffi::IB_WC_WR_FLUSH_ERR | ffi::IB_WC_RETRY_EXC_ERR) => failed(Fault::Lost),
            (false, ffi::IB_WC_REM_ACCESS_ERR) => failed(Fault::Denied),
            (false, ffi::IB_WC_REM_INV_REQ_ERR | ffi::IB_WC_REM_OP_ERR) => failed(Fault::Invalid),
            (false, _) => failed(Fault::Other),
        })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // siw can complete a request even after the marker behind it. Such completions are older
        // than all that come now, so one sweep takes them.
        let poller = &**self.cq.0;
        trace::teardown(c"drain", poller);
        self.sweep();
        let mut gate = poller.gate.lock();
        if let Some(seat) = gate.seats.get_mut(self.seat) {
            // INVARIANT: Its completions were just drained.
            *seat = Seat::Free;
        }
        gate.unreserved += self.entries;
    }
}
