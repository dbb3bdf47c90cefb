// SPDX-License-Identifier: GPL-2.0

//! CM ids: who owns one, and when it has a device.

use super::device::{Device, ReadDepths};
use super::event::{Handler, IdContext, Removal, Verdict};
use super::listener::{ConnectRequest, Listener};
use super::observer;
use super::raw_id::{any_port, node_type_for, RawId};
use crate::kapi::deferred_arc::{DeferredArc, UninitDeferredArc};
use crate::kapi::errno::EADDRNOTAVAIL;
use crate::kapi::hooks::Point;
use crate::kapi::net::{Net, RawAddress};
use crate::kapi::{ffi, hooks};
use core::mem::ManuallyDrop;
use core::net::SocketAddr;
use core::ptr;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, AtomicFlag, Relaxed};
use kernel::sync::{Arc, SetOnce};

/// The two ends of a connection that is to be resolved.
pub(crate) struct Route {
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) tos: u8,
    /// The service level to ask for, in place of the one that the route has.
    pub(crate) service_level: u8,
    pub(crate) address_timeout_ms: u32,
    pub(crate) route_timeout_ms: u32,
}

/// An id, and all that must outlive it.
///
/// The CM gives no notice when it has freed an id whose handler returned nonzero. But the CM
/// reports a removal to ids in the order in which they joined the device, and frees each before it
/// goes on. So a second, idle id is bound after the first: the event of this *sentinel* proves that
/// the first id is gone.
///
/// # Invariants
///
/// `id` has a device, and `context` is the context of both ids. `id` is valid unless `is_released`.
pub(super) struct OwnedId<H: Handler> {
    // The fields are dropped in this order.
    id: ManuallyDrop<RawId>,
    _sentinel: Option<RawId>,
    user_context: SetOnce<H::Context>,
    _listener: Option<Listener>,
    context: Pin<KBox<IdContext<H>>>,
    /// Whether the sentinel is on the device of `id`.
    has_sentinel: bool,
    is_released: AtomicFlag,
}

impl<H: Handler> Drop for OwnedId<H> {
    fn drop(&mut self) {
        if self.is_released.load(Relaxed) {
            observer::teardown(c"witness", self.id.as_raw());
            self.context.sentinel_done.wait_for_completion();
        } else {
            hooks::pause(Point::Teardown);
            // SAFETY: The field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.id) };
        }
    }
}

/// A connection's id, which offers no device, and may be dropped at any time, in any context.
///
/// # Invariants
///
/// An `Id` is the only owner of its `DeferredArc`, has no QP outside a [`super::Connection`], and
/// has not been released to the CM.
pub(crate) struct Id<H: Handler>(DeferredArc<OwnedId<H>>);

impl<H: Handler> Id<H> {
    /// Starts to resolve `route`. Sleeps, and must not be called from a CM handler.
    ///
    /// `handler` may get events before this returns.
    pub(crate) fn resolve(handler: Arc<H>, net: &Net, route: &Route) -> Result<Self> {
        let (memory, local) = (UninitDeferredArc::new()?, route.local);
        let context = IdContext::new(handler, route.service_level, route.route_timeout_ms)?;
        let on_event = IdContext::<H>::on_event;
        // SAFETY: `id` is dropped before `context`, here and in `OwnedId`.
        let mut id = unsafe { RawId::new(net, Some(on_event), context.as_raw()) }?;
        id.bind(any_port(local), node_type_for(net))?;
        if id.device().is_none() {
            return Err(EADDRNOTAVAIL);
        }
        // SAFETY: The id has a device, and `context` is its context.
        let this = unsafe { Self::new(memory, id, context, net, local, None) };

        let (raw, mut remote) = (this.as_raw(), RawAddress::from(route.remote));
        let timeout = match hooks::is_held(Point::Timers) {
            true => 500_000,
            false => route.address_timeout_ms as c_ulong,
        };
        hooks::fallible()?;
        // SAFETY: The id is valid and bound, and `remote` is as long as its family says. The lock
        // keeps a removal out of the moment in which the id is resolving but its query is not yet
        // queued: a removal then would find nothing to cancel, and the query would outlive the id.
        to_result(unsafe {
            let remote = remote.as_raw();
            ffi::rdma_set_service_type(raw, route.tos.into());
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
        memory: UninitDeferredArc<OwnedId<H>>,
        id: RawId,
        context: Pin<KBox<IdContext<H>>>,
        net: &Net,
        local: SocketAddr,
        listener: Option<Listener>,
    ) -> Self {
        let on_event = IdContext::<H>::on_sentinel_event;
        // SAFETY: `OwnedId` drops the sentinel before the context.
        let mut sentinel = unsafe { RawId::new(net, Some(on_event), context.as_raw()) }.ok();
        // A sentinel that cannot be bound proves nothing. The sentinel is kept all the same, as the
        // caller may be a CM handler, where no id may be destroyed.
        let node_type = id.device().map(Device::node_type);
        let has_sentinel = sentinel.as_mut().is_some_and(|sentinel| {
            sentinel.bind(any_port(local), node_type).is_ok()
                && sentinel.device().map(Device::key) == id.device().map(Device::key)
        });
        // INVARIANT: The caller guarantees that `id` has a device and no QP, and that `context` is
        // its context.
        Self(memory.fill(OwnedId {
            id: ManuallyDrop::new(id),
            _sentinel: sentinel,
            user_context: SetOnce::new(),
            _listener: listener,
            context,
            has_sentinel,
            is_released: AtomicFlag::new(false),
        }))
    }

    /// Becomes an id with a device, once its handler has had [`super::Event::Resolved`].
    pub(crate) fn into_resolved(self) -> Result<Resolved<H>, Self> {
        if !self.0.context.resolved.load(Acquire) {
            return Err(self);
        }
        Ok(Resolved {
            id: self,
            depths: None,
        })
    }

    pub(super) fn as_raw(&self) -> *mut ffi::rdma_cm_id {
        self.0.id.as_raw()
    }

    pub(super) fn is_established(&self) -> bool {
        self.0.context.established.load(Acquire)
    }

    /// Keeps `user_context` until the id is freed.
    pub(super) fn keep_context(&self, user_context: H::Context) {
        self.0.user_context.populate(user_context);
    }
}

impl<'e> Removal<'e> {
    /// Returns nonzero, so that the CM frees `id`. As `id` is consumed, nobody else can free it.
    ///
    /// If `id` is not this event's, or no sentinel could tell when the CM has freed it, it is
    /// dropped instead, and zero is returned.
    pub(crate) fn release_to_cm<H: Handler>(self, id: Id<H>) -> Verdict<'e> {
        let owned = &*id.0;
        let is_released = self.is_for(id.as_raw())
            && owned.has_sentinel
            && !owned.context.sentinel_removed.load(Acquire);
        owned.is_released.store(is_released, Relaxed);
        self.verdict(is_released)
    }
}

/// An id that is ready for a QP: its route is resolved, or it came with a request.
pub(crate) struct Resolved<H: Handler> {
    pub(super) id: Id<H>,
    /// The depths are `Some` if the id came with a request.
    pub(super) depths: Option<ReadDepths>,
}

impl<H: Handler> Resolved<H> {
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: An `Id` is valid and has a device, whose removal waits for the id.
        unsafe { Device::from_raw((*self.id.as_raw()).device) }
    }

    /// Turns back into an id that offers no device.
    pub(crate) fn into_id(self) -> Id<H> {
        self.id
    }
}

impl ConnectRequest<'_> {
    /// Takes the request's id, to accept later or to reject by dropping. May sleep.
    ///
    /// The events of the id go to `handler` from now on.
    pub(crate) fn adopt<H: Handler>(self, handler: Arc<H>) -> Result<Resolved<H>> {
        // SAFETY: A CONNECT_REQUEST fills `param.conn`.
        let param = unsafe { &self.event.param.conn };
        let depths = Some(ReadDepths {
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
        });
        let (memory, raw) = (UninitDeferredArc::new()?, self.id);
        let context = IdContext::new(handler, 0, 0)?;
        // The listener now returns zero to the CM, which makes the id ours. No later step fails.
        *self.adopted = true;
        // SAFETY: A `ConnectRequest` exists only in the id's handler, so no other event can read
        // these fields, and the id is ours. The id of a request has a device and no QP.
        let id = unsafe {
            (*raw.as_ptr()).context = context.as_raw();
            (*raw.as_ptr()).event_handler = Some(IdContext::<H>::on_event);
            let (id, listener) = (RawId::from_raw(raw), Some(self.listener));
            Id::new(memory, id, context, self.net, self.local, listener)
        };
        Ok(Resolved { id, depths })
    }
}
