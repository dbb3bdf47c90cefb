// SPDX-License-Identifier: GPL-2.0

//! CM ids: who owns one, and when it has a device.

use super::{event::Context, Device, DeviceKey, Handler, Listener};
use crate::kapi::{
    errno::EADDRNOTAVAIL,
    ffi,
    hooks::{self, Point},
    net::{Net, RawAddress},
    shared::{Shared, Vacant},
    trace,
};
use core::{
    mem::ManuallyDrop,
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Relaxed},
        Arc, SetOnce,
    },
};

/// How long the CM may take to resolve a route.
pub(super) const ROUTE_TIMEOUT_MS: c_ulong = 5000;

/// Which devices an id in `net` may use.
///
/// siw opens its sockets in the namespace of whichever worker calls it, which is the first.
pub(super) fn node_type_for(net: &Net) -> Option<u8> {
    (!net.is_initial()).then_some(ffi::RDMA_NODE_IB_CA as u8)
}

/// An `rdma_cm_id`, destroyed on drop. That sleeps, and must not happen inside any CM handler.
///
/// # Invariants
///
/// It owns the id, whose context outlives it.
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
        // SAFETY: The namespace is valid, and the rest is the safety requirement.
        let raw = unsafe { ffi::kapi_rdma_create_rc_id(net.as_raw(), handler, context) };
        let raw = from_err_ptr(raw)?;
        // INVARIANT: The id is new.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Binds it to `address`, on a device of `node_type` if that is given.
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

    /// Its device, after a bind that succeeded, unless that was to a wildcard or loopback address.
    ///
    /// A bind that fails may leave a pointer to a device that it has let go of.
    fn device(&self) -> Option<&Device> {
        // SAFETY: By the invariant the id is valid. A removal waits for every id on its device.
        unsafe {
            let device = NonNull::new((*self.as_raw()).device)?;
            Some(Device::from_raw(device.as_ptr()))
        }
    }
}

impl Drop for RawId {
    fn drop(&mut self) {
        trace::teardown(c"id", self.as_raw());
        // SAFETY: By the invariant the id is ours. This waits for its handler, and bars later ones.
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

fn any_port(mut address: SocketAddr) -> SocketAddr {
    address.set_port(0);
    address
}

/// An id, and all that must outlive it.
///
/// The CM gives no notice when it has freed an id whose handler returned nonzero. But it tells ids
/// of a removal in the order in which they joined the device, and frees one before it tells the
/// next. So a second, idle id is bound after the first, as the *witness* of its end.
///
/// # Invariants
///
/// `id` has a device, and `context` is the context of both ids. `id` is valid unless `surrendered`.
pub(super) struct Owned<H: Handler> {
    // Dropped in this order.
    id: ManuallyDrop<RawId>,
    _witness: Option<RawId>,
    home: SetOnce<H::Home>,
    _listener: Option<Listener>,
    context: Pin<KBox<Context<H>>>,
    /// Whether the witness is on the device of `id`.
    is_witnessed: bool,
    surrendered: AtomicFlag,
}

impl<H: Handler> Drop for Owned<H> {
    fn drop(&mut self) {
        if self.surrendered.load(Relaxed) {
            trace::teardown(c"witness", self.id.as_raw());
            self.context.witnessed.wait_for_completion();
        } else {
            hooks::pause(Point::Teardown);
            // SAFETY: The field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.id) };
        }
    }
}

/// A connection's id. It offers no device, and may be dropped at any time, in any context.
///
/// # Invariants
///
/// It is the only owner of its `Shared`, has no QP outside a [`super::Connection`], and is not
/// surrendered.
pub(crate) struct Id<H: Handler>(Shared<Owned<H>>);

impl<H: Handler> Id<H> {
    /// Starts to resolve `remote` from `local`, for up to `millis`. Sleeps, and must not be called
    /// from a CM handler.
    ///
    /// `handler` may get events before this returns. The low bits of `tos` are the service level.
    pub(crate) fn resolve(
        handler: Arc<H>,
        net: &Net,
        local: SocketAddr,
        remote: SocketAddr,
        tos: u8,
        millis: u32,
    ) -> Result<Self> {
        let memory = Vacant::new()?;
        let context = Context::new(handler, tos & 0xf)?;
        let on_event = Context::<H>::on_event;
        // SAFETY: `id` is dropped before `context`, here and in `Owned`.
        let mut id = unsafe { RawId::new(net, Some(on_event), context.as_raw()) }?;
        id.bind(any_port(local), node_type_for(net))?;
        if id.device().is_none() {
            return Err(EADDRNOTAVAIL);
        }
        // SAFETY: The id has a device, and `context` is its context.
        let this = unsafe { Self::new(memory, id, context, net, local, None) };

        let (raw, mut remote) = (this.as_raw(), RawAddress::from(remote));
        let timeout = match hooks::is_held(Point::Timers) {
            true => 100 * ROUTE_TIMEOUT_MS,
            false => millis as c_ulong,
        };
        hooks::fallible()?;
        // SAFETY: The id is valid and bound, and `remote` is as long as its family says. The lock
        // keeps a removal out of the moment in which the id is resolving but its query is not yet
        // queued: that would find nothing to cancel, and the query would outlive the id.
        to_result(unsafe {
            let remote = remote.as_raw();
            ffi::rdma_set_service_type(raw, tos.into());
            ffi::rdma_lock_handler(raw);
            let result = ffi::rdma_resolve_addr(raw, ptr::null_mut(), remote, timeout);
            ffi::rdma_unlock_handler(raw);
            result
        })?;
        Ok(this)
    }

    /// # Safety
    ///
    /// `id` must have a device, and no QP. `context` must be its context.
    unsafe fn new(
        memory: Vacant<Owned<H>>,
        id: RawId,
        context: Pin<KBox<Context<H>>>,
        net: &Net,
        local: SocketAddr,
        listener: Option<Listener>,
    ) -> Self {
        let on_event = Context::<H>::on_witness_event;
        // SAFETY: `Owned` drops the witness before the context.
        let mut witness = unsafe { RawId::new(net, Some(on_event), context.as_raw()) }.ok();
        // One that cannot be bound witnesses nothing. It is kept all the same, as this may be a CM
        // handler, where no id may be destroyed.
        let node_type = id.device().map(Device::node_type);
        let is_bound = witness
            .as_mut()
            .is_some_and(|witness| witness.bind(any_port(local), node_type).is_ok());
        let devices = witness
            .as_ref()
            .filter(|_| is_bound)
            .and_then(RawId::device)
            .zip(id.device());
        let is_witnessed = devices.is_some_and(|(its, ours)| its.is(ours));
        // INVARIANT: By the safety requirement.
        Self(memory.fill(Owned {
            id: ManuallyDrop::new(id),
            _witness: witness,
            home: SetOnce::new(),
            _listener: listener,
            context,
            is_witnessed,
            surrendered: AtomicFlag::new(false),
        }))
    }

    /// Becomes an id with a device, once its handler has had [`super::Event::Resolved`].
    pub(crate) fn into_resolved(self) -> Result<Resolved<H>, Self> {
        if !self.0.context.resolved.load(Acquire) {
            return Err(self);
        }
        Ok(Resolved {
            id: self,
            offer: None,
        })
    }

    pub(super) fn as_raw(&self) -> *mut ffi::rdma_cm_id {
        self.0.id.as_raw()
    }

    pub(super) fn is_established(&self) -> bool {
        self.0.context.is_established()
    }

    /// Keeps `home` until the id is freed.
    pub(super) fn settle_in(&self, home: H::Home) {
        self.0.home.populate(home);
    }

    /// Leaves the id to the CM, if a witness will tell when that has freed it.
    ///
    /// Only the id's DEVICE_REMOVAL handler may call this, and must return nonzero if it succeeds.
    pub(super) fn surrender(self) -> bool {
        let owned = &*self.0;
        let is_witnessed = owned.is_witnessed && !owned.context.witness_told.load(Acquire);
        owned.surrendered.store(is_witnessed, Relaxed);
        is_witnessed
    }
}

/// How many RDMA reads and atomics a request offers to have in flight each way.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
}

/// An id that is ready for a QP: its route is resolved, or it came with a request.
pub(crate) struct Resolved<H: Handler> {
    pub(super) id: Id<H>,
    /// `Some` if it came with a request.
    pub(super) offer: Option<Offer>,
}

impl<H: Handler> Resolved<H> {
    /// Takes over the id of a request, whose events now go to `handler`. May sleep.
    ///
    /// # Safety
    ///
    /// The CM must be delivering a CONNECT_REQUEST on `raw`, to the caller. If this succeeds, and
    /// only then, the caller must return zero to the CM.
    pub(super) unsafe fn adopt(
        raw: NonNull<ffi::rdma_cm_id>,
        handler: Arc<H>,
        net: &Net,
        local: SocketAddr,
        listener: Listener,
        offer: Offer,
    ) -> Result<Self> {
        let memory = Vacant::new()?;
        let context = Context::new(handler, 0)?;
        // SAFETY: We are in the id's handler, so no other event can read these fields. A request's
        // id has a device and no QP, and nothing fails from here on.
        // INVARIANT: The caller returns zero, which makes the id ours.
        let id = unsafe {
            (*raw.as_ptr()).context = context.as_raw();
            (*raw.as_ptr()).event_handler = Some(Context::<H>::on_event);
            Id::new(memory, RawId(raw), context, net, local, Some(listener))
        };
        Ok(Self {
            id,
            offer: Some(offer),
        })
    }

    /// The device that it is on.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: By the invariants the id is valid and has a device, whose removal waits for it.
        unsafe { Device::from_raw((*self.id.as_raw()).device) }
    }

    /// Forgets that it has a device.
    pub(crate) fn into_id(self) -> Id<H> {
        self.id
    }
}
