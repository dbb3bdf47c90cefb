// SPDX-License-Identifier: GPL-2.0

//! A QP, and how it is drained before it is destroyed.

use super::caps::QpCaps;
use super::cq::completion::QueueSet;
use super::cq::reservation::CqReservation;
use super::cq::Poller;
use super::event::Handler;
use super::id::Id;
use super::observer;
use crate::kapi::{ffi, hooks};
use core::ptr;
use core::ptr::NonNull;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::time::delay::fsleep;
use kernel::time::{ClockSource, Delta, Monotonic};

/// How long a QP may take to drain, unless its device is going.
const DRAIN_MICROS: i64 = 5_000_000;

/// The bounds of the pause between two polls of a draining QP's CQ. Each pause is twice the last.
const FIRST_PAUSE_MICROS: i64 = 50;
const LONGEST_PAUSE_MICROS: i64 = 10_000;

/// An id's QP. The drop sleeps.
///
/// # Invariants
///
/// `id` is valid. Unless `is_destroyed`, so is `raw`, which is its QP.
pub(super) struct Qp {
    raw: NonNull<ffi::ib_qp>,
    pub(super) id: *mut ffi::rdma_cm_id,
    is_destroyed: bool,
}

impl Qp {
    /// # Safety
    ///
    /// `id` must have no QP, and must be on the device of `reservation`. Both must outlive the
    /// result.
    pub(super) unsafe fn new<H: Handler>(
        id: &Id<H>,
        reservation: &CqReservation,
        caps: &QpCaps,
    ) -> Result<Self> {
        let mut attr: ffi::ib_qp_init_attr = pin_init::zeroed();
        attr.event_handler = Some(Poller::on_qp_event);
        attr.qp_context = ptr::without_provenance_mut(reservation.slot());
        attr.send_cq = reservation.raw_cq();
        attr.recv_cq = attr.send_cq;
        attr.cap.max_send_wr = caps.sends.into();
        attr.cap.max_recv_wr = caps.receives.into();
        attr.cap.max_send_sge = caps.send_sges;
        attr.cap.max_recv_sge = caps.recv_sges;
        attr.sq_sig_type = ffi::IB_SIGNAL_REQ_WR;
        attr.qp_type = ffi::IB_QPT_RC;

        let id = id.as_raw();
        hooks::fallible()?;
        // SAFETY: The id, the PD and the CQ are valid and on one device, and the id has no QP.
        let raw = unsafe {
            to_result(ffi::rdma_set_min_rnr_timer(id, caps.retry.min_rnr_timer))?;
            to_result(ffi::rdma_set_ack_timeout(id, caps.retry.ack_timeout))?;
            to_result(ffi::rdma_create_qp(
                id,
                reservation.pd().as_raw(),
                &mut attr,
            ))?;
            NonNull::new_unchecked((*id).qp)
        };
        // INVARIANT: The QP was just created on `id`, which the caller keeps valid.
        Ok(Self {
            raw,
            id,
            is_destroyed: false,
        })
    }

    /// The pointer is valid until [`Self::destroy`] or the drop.
    pub(super) fn as_raw(&self) -> *mut ffi::ib_qp {
        self.raw.as_ptr()
    }

    /// Disconnects, and waits until every completion of the `busy` queues has been polled. Sleeps.
    ///
    /// In the error state the device flushes a queue by itself, whatever the other side does. A
    /// marker that is posted last shows where the flush ends. Returns false if a completion may
    /// still come. `running` is dropped as soon as the QP is known to be in the error state.
    ///
    /// # Safety
    ///
    /// `reservation` must be the one that the QP was made with, and the QP must not be destroyed.
    pub(super) unsafe fn drain(
        &mut self,
        reservation: &CqReservation,
        busy: QueueSet,
        running: &mut Option<impl Sized>,
    ) -> bool {
        observer::teardown(c"flush", self.id);
        let (qp, device) = (self.as_raw(), reservation.pd().device());
        // SAFETY: The caller guarantees that the QP is not destroyed.
        let set_error = || unsafe { ffi::kapi_ib_qp_set_error(qp) } == 0;
        let is_busy = busy.send || busy.receive;
        // SAFETY: The caller guarantees that the QP is not destroyed.
        let is_unconnected = || unsafe { ffi::kapi_ib_qp_is_unconnected(qp) };
        // On RoCE, qedr never flushes a QP that its firmware has not been told to connect. Nothing
        // connects the QP now, as a `Handshake` would have kept it.
        let never_flushes = is_busy
            && device.driver() == ffi::RDMA_DRIVER_QEDR
            && !device.is_iwarp()
            && is_unconnected();
        // On iWARP, once qedr has begun a graceful close, it flushes only when the other side
        // answers.
        let is_abrupt = is_busy
            && device.is_iwarp()
            && device.driver() != ffi::RDMA_DRIVER_SIW
            && !is_unconnected();
        let mut is_flushing = is_abrupt && set_error();
        // SAFETY: The id of a `Qp` is valid. The call fails if there was no connection, which does
        // no harm, and waits for the remote side only during an iWARP handshake.
        unsafe { ffi::rdma_disconnect(self.id) };
        if !is_busy {
            return true;
        }

        let (mut unmarked, mut paused, mut pause) = (busy, 0, FIRST_PAUSE_MICROS);
        while let Some(marked) = reservation.poll_for_markers() {
            if marked == busy {
                return true;
            }
            if paused >= DRAIN_MICROS
                || Monotonic::ktime_get() > reservation.pd().state().drain_deadline()
            {
                return never_flushes;
            }
            // cxgb4 refuses the error state while it terminates a connection, and a queue that is
            // still full refuses its marker. The loop retries both.
            is_flushing = is_flushing || set_error();
            if is_flushing {
                *running = None;
                let [send, receive] = reservation.tag().markers();
                // SAFETY: The QP is valid, and neither request names any memory.
                unsafe {
                    unmarked.send = unmarked.send && ffi::kapi_ib_post_empty_write(qp, send) != 0;
                    unmarked.receive =
                        unmarked.receive && ffi::kapi_ib_post_empty_recv(qp, receive) != 0;
                }
            }
            fsleep(Delta::from_micros(pause));
            (paused, pause) = (paused + pause, (2 * pause).min(LONGEST_PAUSE_MICROS));
        }
        false
    }

    /// Destroys the QP now. Returns false if the driver could not, so that the QP may still use its
    /// memory.
    pub(super) fn destroy(&mut self) -> bool {
        if core::mem::replace(&mut self.is_destroyed, true) {
            return true;
        }
        observer::teardown(c"qp", self.id);
        // SAFETY: By the invariant the id is valid, and had its QP until now.
        unsafe { ffi::kapi_rdma_destroy_qp_checked(self.id) }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // If the driver fails to destroy a drained QP, the device has none of its requests left to
        // carry out, and the QP keeps its CQ from being destroyed.
        self.destroy();
    }
}
