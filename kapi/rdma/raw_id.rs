// SPDX-License-Identifier: GPL-2.0

//! The `rdma_cm_id` that connections and listeners are built on.

use super::device::{Device, DeviceKey};
use super::observer;
use crate::kapi::net::{Net, RawAddress};
use crate::kapi::{ffi, hooks};
use core::net::SocketAddr;
use core::ptr;
use core::ptr::NonNull;
use kernel::error::{from_err_ptr, to_result};
use kernel::prelude::*;

/// Which devices an id in `net` may use.
///
/// siw opens its sockets in the namespace of whichever worker calls it, which is `init_net`.
pub(super) fn node_type_for(net: &Net) -> Option<u8> {
    (!net.is_initial()).then_some(ffi::RDMA_NODE_IB_CA as u8)
}

/// An `rdma_cm_id`. The drop destroys the id, sleeps, and must not happen inside any CM handler.
///
/// # Invariants
///
/// A `RawId` owns the id, and the id's context outlives it.
pub(super) struct RawId(NonNull<ffi::rdma_cm_id>);

// SAFETY: An id may be destroyed by any thread.
unsafe impl Send for RawId {}
// SAFETY: The CM serialises calls on an id by its state.
unsafe impl Sync for RawId {}

impl RawId {
    /// # Safety
    ///
    /// `handler` must be safe to call with `context` until the result is dropped.
    pub(super) unsafe fn new(
        net: &Net,
        handler: ffi::rdma_cm_event_handler,
        context: *mut c_void,
    ) -> Result<Self> {
        hooks::fallible()?;
        // SAFETY: The namespace is valid, and the caller guarantees that `handler` suits `context`.
        let raw = unsafe { ffi::kapi_rdma_create_rc_id(net.as_raw(), handler, context) };
        let raw = from_err_ptr(raw)?;
        // INVARIANT: The id is new.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// # Safety
    ///
    /// The caller must own `raw`, whose context must outlive the result.
    pub(super) unsafe fn from_raw(raw: NonNull<ffi::rdma_cm_id>) -> Self {
        // INVARIANT: The caller passes its ownership on, and keeps the context alive.
        Self(raw)
    }

    /// Binds the id to `address`, on a device of `node_type` if one is given.
    pub(super) fn bind(&mut self, address: SocketAddr, node_type: Option<u8>) -> Result {
        let mut address = RawAddress::from(address);
        let node_type = node_type.unwrap_or(ffi::RDMA_NODE_UNSPECIFIED as u8);
        hooks::fallible()?;
        // SAFETY: By the invariant the id is valid, and `address` is as long as its family says.
        unsafe {
            to_result(ffi::rdma_restrict_node_type(self.as_raw(), node_type))?;
            to_result(ffi::rdma_set_afonly(self.as_raw(), 1))?;
            to_result(ffi::rdma_bind_addr(self.as_raw(), address.as_raw()))
        }
    }

    pub(super) fn as_raw(&self) -> *mut ffi::rdma_cm_id {
        self.0.as_ptr()
    }

    /// The id's device after a successful bind, unless the address was a wildcard or loopback.
    ///
    /// A bind that fails may leave a pointer to a device that the id has no reference to.
    pub(super) fn device(&self) -> Option<&Device> {
        // SAFETY: By the invariant the id is valid. A removal waits for every id on its device.
        unsafe {
            let device = NonNull::new((*self.as_raw()).device)?;
            Some(Device::from_raw(device.as_ptr()))
        }
    }
}

impl Drop for RawId {
    fn drop(&mut self) {
        observer::teardown(c"id", self.as_raw());
        // SAFETY: `self` owns the id. The call waits for a running handler, and bars later ones.
        unsafe { ffi::rdma_destroy_id(self.as_raw()) }
    }
}

/// The RDMA device that `address` is on, if any. Sleeps, and must not be called from a CM handler.
pub(crate) fn device_of(net: &Net, address: SocketAddr) -> Result<Option<DeviceKey>> {
    extern "C" fn ignore(_: *mut ffi::rdma_cm_id, _: *mut ffi::rdma_cm_event) -> c_int {
        0
    }
    // SAFETY: `ignore` uses no context.
    let mut id = unsafe { RawId::new(net, Some(ignore), ptr::null_mut()) }?;
    match id.bind(any_port(address), node_type_for(net)) {
        Ok(()) => Ok(id.device().map(Device::key)),
        Err(error) if error == ENOMEM => Err(error),
        Err(_) => Ok(None),
    }
}

pub(super) fn any_port(mut address: SocketAddr) -> SocketAddr {
    address.set_port(0);
    address
}
