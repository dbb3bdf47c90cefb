// SPDX-License-Identifier: GPL-2.0

//! One connection's share of a CQ.

use super::completion::{slot_of, wr_id, Completion, Fault, Outcome, QueueSet, WrTag};
use super::{Consumer, Cq, CqSlot, Poller, BATCH};
use crate::kapi::rdma::observer;
use crate::kapi::rdma::pd::Pd;
use crate::kapi::{ffi, hooks};
use core::ptr;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::sync::Arc;

/// Entries of a CQ that are reserved for one connection.
///
/// The drop polls the CQ, so it must not happen in a [`Consumer`], or under a lock that one takes.
///
/// # Invariants
///
/// The reservation owns `slot`, and `entries` of the CQ.
pub(crate) struct CqReservation {
    cq: Cq,
    slot: usize,
    entries: u32,
}

impl Cq {
    /// Reserves `entries` for one connection. A CQ that overflows loses everybody's completions.
    pub(crate) fn reserve(&self, entries: u32) -> Option<CqReservation> {
        let mut state = self.0.state.lock();
        let unreserved = state
            .unreserved
            .checked_sub(entries)
            .filter(|_| !state.has_failed)?;
        let mut slots = state.slots.iter_mut().enumerate();
        let (index, slot) = slots.find(|(_, slot)| matches!(slot, CqSlot::Free))?;
        *slot = CqSlot::Muted(QueueSet::default());
        state.unreserved = unreserved;
        // INVARIANT: The slot and the entries were just taken.
        Some(CqReservation {
            cq: self.clone(),
            slot: index,
            entries,
        })
    }
}

impl CqReservation {
    pub(in crate::kapi::rdma) fn pd(&self) -> &Pd {
        &self.cq.0.pd
    }

    pub(in crate::kapi::rdma) fn slot(&self) -> usize {
        self.slot
    }

    pub(in crate::kapi::rdma) fn entries(&self) -> u32 {
        self.entries
    }

    pub(in crate::kapi::rdma) fn raw_cq(&self) -> *mut ffi::ib_cq {
        let cq = self.cq.0.state.lock().cq;
        cq.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    pub(in crate::kapi::rdma) fn tag(&self) -> WrTag {
        WrTag((self.slot as u64) << 32)
    }

    /// Hands completions to `consumer`, or to nobody. Waits for a poll that is running.
    pub(in crate::kapi::rdma) fn set_consumer(&self, consumer: Option<Arc<dyn Consumer>>) {
        let new = consumer.map_or(CqSlot::Muted(QueueSet::default()), CqSlot::Live);
        let mut state = self.cq.0.state.lock();
        let old = state.slots.get_mut(self.slot);
        let old = old.map(|slot| core::mem::replace(slot, new));
        if state.has_failed {
            state.notify_failure(1 << self.slot);
        }
        drop(state);
        drop(old);
    }

    /// Polls the CQ. Returns the queues whose markers have come, or `None` if the CQ has failed.
    pub(in crate::kapi::rdma) fn poll_for_markers(&self) -> Option<QueueSet> {
        self.sweep();
        let state = self.cq.0.state.lock();
        match state.slots.get(self.slot) {
            Some(CqSlot::Muted(marked)) if !state.has_failed => Some(*marked),
            _ => None,
        }
    }

    /// Stops all use of the CQ, and fails its other connections. A QP that is destroyed undrained
    /// needs this, as qedr follows a pointer to the QP in each completion (`qedr_poll_cq`).
    pub(in crate::kapi::rdma) fn abandon_cq(&self) {
        self.cq.0.state.lock().fail();
    }

    /// Polls until the CQ is empty, or its whole depth has been polled.
    fn sweep(&self) {
        let poller = &**self.cq.0;
        for _ in 0..(poller.depth as usize).div_ceil(BATCH) {
            if !poller.state.lock().poll(poller) {
                break;
            }
        }
    }

    /// Reads a completion, or returns `None` if it is another connection's.
    pub(in crate::kapi::rdma) fn read(&self, completion: Completion<'_>) -> Option<Outcome> {
        let Completion { wc, poller } = completion;
        if poller != ptr::from_ref::<Poller>(&self.cq.0).addr() || slot_of(wc) != self.slot {
            return None;
        }
        let index = (wr_id(wc) & (WrTag::RECEIVE - 1)) as usize;
        let len = wc.byte_len as usize;
        if wc.status != ffi::IB_WC_SUCCESS {
            hooks::note(fmt!("completion with status {}", wc.status));
        }
        let failed = |fault| Outcome::SendFailed { index, fault };
        Some(match (wr_id(wc) & WrTag::RECEIVE != 0, wc.status) {
            // An RDMA write with immediate data also uses up a receive, but does not fill it.
            (true, ffi::IB_WC_SUCCESS) if wc.opcode == ffi::IB_WC_RECV => {
                Outcome::Received { index, len }
            }
            (true, ffi::IB_WC_WR_FLUSH_ERR) => Outcome::ReceiveFailed(Fault::Lost),
            // rxe gives `IB_WC_LOC_QP_OP_ERR` if a frame's later packets do not fit.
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

impl Drop for CqReservation {
    fn drop(&mut self) {
        // siw can complete a request even after the marker behind it. Such completions are older
        // than all that come now, so one sweep takes them.
        let poller = &**self.cq.0;
        observer::teardown(c"drain", poller);
        self.sweep();
        let mut state = poller.state.lock();
        if let Some(slot) = state.slots.get_mut(self.slot) {
            // INVARIANT: The slot's completions were just polled.
            *slot = CqSlot::Free;
        }
        state.unreserved += self.entries;
    }
}
