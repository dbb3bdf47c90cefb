// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `trace.h`. Each tracepoint may be called in any context.

use super::ffi;
use super::net::RawAddress;
use super::rdma::observer::RawEvent;
use core::net::SocketAddr;
use core::ptr;
use kernel::prelude::*;

/// A link between two addresses has changed its state.
pub(crate) fn link(ends: [SocketAddr; 2], tos: u8, state: &CStr, reason: &CStr) {
    let [mut local, mut remote] = ends.map(RawAddress::from);
    let (state, reason) = (state.as_char_ptr(), reason.as_char_ptr());
    // SAFETY: Each address is as long as a `sockaddr_in6`. The arguments are only copied.
    unsafe { ffi::trace_rds_ib_rs_link(local.as_raw(), remote.as_raw(), tos, state, reason) }
}

/// A message of `len` bytes was dropped.
pub(crate) fn dropped(source: SocketAddr, dest: SocketAddr, len: usize, reason: &CStr) {
    let [mut source, mut dest] = [source, dest].map(RawAddress::from);
    // SAFETY: Each address is as long as a `sockaddr_in6`. The arguments are only copied.
    unsafe { ffi::trace_rds_ib_rs_drop(source.as_raw(), dest.as_raw(), len, reason.as_char_ptr()) }
}

/// The CM is delivering an event.
pub(crate) fn cm_event(event: RawEvent<'_>) {
    // SAFETY: By the invariant of `RawEvent`, the id and the event are valid.
    unsafe { ffi::trace_rds_ib_rs_cm_event(event.id, event.event) }
}

/// A step in the teardown of the object at this address begins.
pub(crate) fn teardown(step: &CStr, object: usize) {
    // SAFETY: The string is only copied, and the pointer is never followed.
    unsafe { ffi::trace_rds_ib_rs_teardown(step.as_char_ptr(), ptr::without_provenance(object)) }
}
