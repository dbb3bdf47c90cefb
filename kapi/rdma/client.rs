// SPDX-License-Identifier: GPL-2.0

//! Notice of devices that arrive and leave, and of their ports and fatal errors.

use super::device::Device;
use super::state::DeviceState;
use crate::kapi::runtime::UnloadGuard;
use crate::kapi::{ffi, hooks, log, mem};
use core::ptr;
use kernel::error::to_result;
use kernel::sync::atomic::{Acquire, Atomic, Full, Release};
use kernel::sync::Arc;
use kernel::types::Opaque;
use kernel::{container_of, prelude::*};

/// An event of a registered device.
#[derive(Clone, Copy)]
pub(crate) enum DeviceEvent {
    Renamed,
    PortDown(u32),
    PortUp,
    /// The device has had a fatal error, such as a reset of its firmware, and is of no more use.
    Failed,
    /// The device is about to be removed, or the client is being dropped.
    ///
    /// This event comes before the CM's events, through which each connection learns of a removal.
    Leaving,
}

/// Gets a [`Client`]'s events. Each method runs in process context, and must not wait for
/// connections.
pub(crate) trait Watcher: Send + Sync + 'static {
    /// A device has arrived, and the CM knows it. After an error, no event of the device follows.
    fn device_added(&self, device: &Device, state: &Arc<DeviceState>) -> Result;

    fn device_event(&self, device: &Device, event: DeviceEvent);
}

/// The [`ClientData`] of the module's one client. `add` gets no argument that leads to it.
static CLIENT: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

struct ClientData<W> {
    client: Opaque<ffi::ib_client>,
    watcher: Arc<W>,
}

/// The client's data for one device.
struct Subscription {
    handler: Opaque<ffi::ib_event_handler>,
    state: Arc<DeviceState>,
}

/// A registered `ib_client`. The drop sleeps.
///
/// # Invariants
///
/// The client in `data` is registered, and [`CLIENT`] points to `data`.
pub(crate) struct Client<W: Watcher> {
    data: Pin<KBox<ClientData<W>>>,
    _unload_guard: UnloadGuard,
}

// SAFETY: A client may be unregistered by any thread, and `W` is `Send` and `Sync`.
unsafe impl<W: Watcher> Send for Client<W> {}
// SAFETY: `Client` has no method that takes `&self`.
unsafe impl<W: Watcher> Sync for Client<W> {}

impl<W: Watcher> Client<W> {
    /// Registers, and tells `watcher` of the devices that are there. May sleep.
    pub(crate) fn new(name: &'static CStr, watcher: Arc<W>) -> Result<Self> {
        let guard = UnloadGuard::new()?;
        let client = Opaque::new(ffi::ib_client {
            name: name.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            rename: Some(Self::rename),
            ..pin_init::zeroed()
        });
        let data = KBox::pin(ClientData { client, watcher }, mem::sleeping()?)?;
        hooks::fallible()?;

        let raw = ptr::from_ref::<ClientData<W>>(&data).cast_mut().cast();
        (CLIENT.cmpxchg(ptr::null_mut(), raw, Full)).map_err(|_| EBUSY)?;
        // SAFETY: The client is pinned until it is unregistered.
        to_result(unsafe { ffi::ib_register_client(data.client.get()) })
            .inspect_err(|_| CLIENT.store(ptr::null_mut(), Release))?;
        // INVARIANT: The client was just registered, and `CLIENT` was set.
        Ok(Self {
            data,
            _unload_guard: guard,
        })
    }

    /// # Safety
    ///
    /// The caller must be a callback of the registered client, and the result must not outlive it.
    unsafe fn data<'a>() -> &'a ClientData<W> {
        // SAFETY: While this client is registered, `CLIENT` points to its data.
        unsafe { &*CLIENT.load(Acquire).cast() }
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this function, for a registered client.
    unsafe extern "C" fn add(raw: *mut ffi::ib_device) -> c_int {
        // SAFETY: The client is registered, and a removal of the device waits for this callback.
        let (ClientData { client, watcher }, device) =
            unsafe { (Self::data(), Device::from_raw(raw)) };
        // The core carries on without a client whose `add` fails, so no test fails these
        // allocations.
        let subscribe = || -> Result<KBox<Subscription>> {
            let subscription = Subscription {
                handler: Opaque::zeroed(),
                state: Arc::new(DeviceState::new(device), GFP_KERNEL)?,
            };
            let subscription = KBox::new(subscription, GFP_KERNEL)?;
            watcher.device_added(device, &subscription.state)?;
            Ok(subscription)
        };
        let Ok(subscription) = subscribe().map(KBox::into_raw) else {
            log::info(format_args!("refusing device {device}: out of memory"));
            return ENOMEM.to_errno();
        };
        // SAFETY: The device and the client are valid. The subscription stays in place until
        // `remove`, which gets it as its data, has unregistered the handler.
        unsafe {
            ffi::ib_set_client_data(raw, client.get(), subscription.cast());
            let handler = (*subscription).handler.get();
            ffi::kapi_ib_register_event_handler(handler, raw, Some(Self::event));
        }
        0
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this function, with the `data` that [`Self::add`] stored.
    unsafe extern "C" fn remove(device: *mut ffi::ib_device, data: *mut c_void) {
        // SAFETY: This is the last callback for the device. Unregistering the handler waits for its
        // calls, and after that nothing else refers to the subscription.
        unsafe {
            ffi::ib_unregister_event_handler((*data.cast::<Subscription>()).handler.get());
            KBox::from_raw(data.cast::<Subscription>()).state.leave();
            (Self::data().watcher).device_event(Device::from_raw(device), DeviceEvent::Leaving);
        }
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this function, for a registered client.
    unsafe extern "C" fn rename(device: *mut ffi::ib_device, _data: *mut c_void) {
        // SAFETY: The client is registered, and a removal of the device waits for this callback.
        unsafe {
            (Self::data().watcher).device_event(Device::from_raw(device), DeviceEvent::Renamed)
        };
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this function, for the handler of a [`Subscription`].
    unsafe extern "C" fn event(handler: *mut ffi::ib_event_handler, event: *mut ffi::ib_event) {
        // SAFETY: `remove` waits for this call, so the subscription, the device and the watcher are
        // valid. An event of a port fills `element.port_num`.
        unsafe {
            let subscription = &*container_of!(Opaque::cast_from(handler), Subscription, handler);
            let what = match (*event).event {
                ffi::IB_EVENT_PORT_ERR => DeviceEvent::PortDown((*event).element.port_num),
                ffi::IB_EVENT_PORT_ACTIVE => DeviceEvent::PortUp,
                ffi::IB_EVENT_DEVICE_FATAL => {
                    subscription.state.fail();
                    DeviceEvent::Failed
                }
                _ => return,
            };
            (Self::data().watcher).device_event(Device::from_raw((*event).device), what);
        }
    }
}

impl<W: Watcher> Drop for Client<W> {
    fn drop(&mut self) {
        // SAFETY: The client is registered. The call waits for running callbacks.
        unsafe { ffi::ib_unregister_client(self.data.client.get()) };
        CLIENT.store(ptr::null_mut(), Release);
    }
}
