// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `trace.h`. Each may be called in any context.

use super::{ffi, net::RawAddress};
use core::net::SocketAddr;
use kernel::prelude::*;

/// A link between two addresses has changed its state.
pub(crate) fn link(ends: [SocketAddr; 2], tos: u8, state: &CStr, reason: &CStr) {
    let [mut local, mut remote] = ends.map(RawAddress::from);
    let (state, reason) = (state.as_char_ptr(), reason.as_char_ptr());
    // SAFETY: Each address is as long as a `sockaddr_in6`. They and the strings are only copied.
    unsafe { ffi::kapi_trace_link(local.as_raw(), remote.as_raw(), tos, state, reason) }
}

/// A message of `len` bytes was dropped.
pub(crate) fn dropped(source: SocketAddr, dest: SocketAddr, len: usize, reason: &CStr) {
    let [mut source, mut dest] = [source, dest].map(RawAddress::from);
    // SAFETY: As in `link`.
    unsafe { ffi::kapi_trace_drop(source.as_raw(), dest.as_raw(), len, reason.as_char_ptr()) }
}

/// # Safety
///
/// The CM must be delivering `event` on `id`.
pub(super) unsafe fn cm_event(id: *const ffi::rdma_cm_id, event: &ffi::rdma_cm_event) {
    // SAFETY: By the safety requirement both are valid.
    unsafe { ffi::kapi_trace_cm_event(id, event) }
}

/// A step in the teardown of `object` begins.
pub(super) fn teardown<T>(step: &CStr, object: *const T) {
    // SAFETY: The string is only copied, and the pointer is never followed.
    unsafe { ffi::kapi_trace_teardown(step.as_char_ptr(), object.cast()) }
}
