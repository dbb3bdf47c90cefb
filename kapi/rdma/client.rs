// SPDX-License-Identifier: GPL-2.0

//! Notice of devices that arrive and leave.

use super::Device;
use crate::kapi::{ffi, hooks, mem, module::Hold};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc,
    },
    types::Opaque,
};

/// What a [`Client`] tells.
pub(crate) trait Watcher: Send + Sync + 'static {
    /// A device has arrived, and the CM knows it. Runs in process context.
    fn device_added(&self, device: &Device);

    /// A device is about to be removed, or the client is being dropped. Runs in process context.
    ///
    /// This comes before the CM's events, through which each connection learns of a removal, so it
    /// must not wait for connections.
    fn device_leaving(&self, device: &Device);
}

/// The watcher of the module's one client. The callbacks get no argument that leads to it.
static WATCHER: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

/// A registered `ib_client`. Dropping it sleeps.
///
/// # Invariants
///
/// `client` is registered, and [`WATCHER`] points to `watcher`.
pub(crate) struct Client<W: Watcher> {
    client: Pin<KBox<Opaque<ffi::ib_client>>>,
    _watcher: Arc<W>,
    _hold: Hold,
}

// SAFETY: A client may be unregistered by any thread, and `W` is `Send` and `Sync`.
unsafe impl<W: Watcher> Send for Client<W> {}
// SAFETY: It has no method that takes `&self`.
unsafe impl<W: Watcher> Sync for Client<W> {}

impl<W: Watcher> Client<W> {
    /// Registers, and tells `watcher` of the devices that are there. May sleep.
    pub(crate) fn new(name: &'static CStr, watcher: Arc<W>) -> Result<Self> {
        let hold = Hold::new()?;
        let client = Opaque::new(ffi::ib_client {
            name: name.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            // SAFETY: It is a generated type.
            ..unsafe { ffi::zeroed() }
        });
        let client = KBox::pin(client, mem::sleeping()?)?;
        hooks::fallible()?;

        WATCHER
            .cmpxchg(
                ptr::null_mut(),
                Arc::as_ptr(&watcher).cast_mut().cast(),
                Full,
            )
            .map_err(|_| EBUSY)?;
        // SAFETY: `client` is pinned until it is unregistered.
        to_result(unsafe { ffi::ib_register_client(client.get()) })
            .inspect_err(|_| WATCHER.store(ptr::null_mut(), Release))?;
        // INVARIANT: Both were just done.
        Ok(Self {
            client,
            _watcher: watcher,
            _hold: hold,
        })
    }

    /// # Safety
    ///
    /// Only the RDMA core may call it, for a registered client.
    unsafe extern "C" fn add(device: *mut ffi::ib_device) -> c_int {
        // SAFETY: While this client is registered, `WATCHER` points to its watcher. A removal of
        // the device waits for this callback.
        unsafe { (*WATCHER.load(Acquire).cast::<W>()).device_added(Device::from_raw(device)) };
        0
    }

    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe extern "C" fn remove(device: *mut ffi::ib_device, _data: *mut c_void) {
        // SAFETY: As in `add`.
        unsafe { (*WATCHER.load(Acquire).cast::<W>()).device_leaving(Device::from_raw(device)) };
    }
}

impl<W: Watcher> Drop for Client<W> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered. This waits for running callbacks.
        unsafe { ffi::ib_unregister_client(self.client.get()) };
        WATCHER.store(ptr::null_mut(), Release);
    }
}
