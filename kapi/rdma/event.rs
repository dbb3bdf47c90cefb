// SPDX-License-Identifier: GPL-2.0

//! The CM's events on a connection's id, and what a handler may answer.

use super::{id::ROUTE_TIMEOUT_MS, Id};
use crate::kapi::{
    errno::{EADDRNOTAVAIL, ECONNREFUSED, EHOSTUNREACH, ENETDOWN, ENETUNREACH},
    ffi,
    hooks::{self, Point},
    mem, trace,
};
use core::{marker::PhantomData, ptr, slice};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, Completion,
    },
};

/// Whoever is told of an id's events. Both methods run in process context, one at a time.
///
/// The CM calls them on queues that others share, so they should not wait for anything.
pub(crate) trait Handler: Send + Sync + Sized + 'static {
    /// What a connection's id keeps alive until it is freed, such as the context of its device.
    type Home: Clone + Send + Sync + 'static;

    /// Something happened. The id may be dropped here, like anywhere else.
    fn event(this: &Arc<Self>, event: Event<'_>);

    /// The id's device is being removed. That finishes only once the id is freed.
    fn removal<'e>(this: &Arc<Self>, removal: Removal<'e>) -> Verdict<'e>;
}

/// What happened to an id.
pub(crate) enum Event<'a> {
    /// The address and the route are resolved: see [`Id::into_resolved`].
    Resolved,
    /// The connection is up. The side that connected gets the reply's private data.
    Established(&'a [u8]),
    /// The id is of no more use.
    Failed(Failure),
}

/// Why an id is of no more use.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    /// The local address is on no device.
    NoDevice,
    NoRoute,
    /// The remote address does not answer ARP or neighbour discovery.
    NoNeighbour,
    /// A request or a reply got no answer.
    NoAnswer,
    NoListener,
    Rejected,
    ConnectError,
    Disconnected,
    AddressMoved,
}

impl Failure {
    /// What it means if binding, resolving or connecting fails with `error`, if that is the network's.
    pub(crate) fn behind(error: Error) -> Option<Self> {
        [
            (EADDRNOTAVAIL, Self::NoDevice),
            (ENODEV, Self::NoDevice),
            (ENETUNREACH, Self::NoRoute),
            (ENETDOWN, Self::NoRoute),
            (EHOSTUNREACH, Self::NoNeighbour),
            (ETIMEDOUT, Self::NoAnswer),
            // That is TCP's answer, on iWARP.
            (ECONNREFUSED, Self::NoListener),
        ]
        .into_iter()
        .find_map(|(known, failure)| (known == error).then_some(failure))
    }
}

/// Invariant in `'e`, so that what is branded with it belongs to one call of a handler.
type Brand<'e> = PhantomData<fn(&'e ()) -> &'e ()>;

/// Proof of being inside the DEVICE_REMOVAL handler of one id.
pub(crate) struct Removal<'e> {
    id: *mut ffi::rdma_cm_id,
    _brand: Brand<'e>,
}

/// What a DEVICE_REMOVAL handler returns: who is to free the id.
#[must_use]
pub(crate) struct Verdict<'e> {
    surrendered: bool,
    _brand: Brand<'e>,
}

impl<'e> Removal<'e> {
    /// Returns zero: the id is freed when its owner drops it.
    pub(crate) fn leave_to_owner(self) -> Verdict<'e> {
        self.verdict(false)
    }

    /// Returns nonzero, so that the CM frees `id`. As `id` is consumed, nobody else can.
    ///
    /// If it is not this event's id, or we could not tell when the CM is done, it is dropped
    /// instead, and zero is returned.
    pub(crate) fn surrender<H: Handler>(self, id: Id<H>) -> Verdict<'e> {
        let surrendered = self.is_for(&id) && id.surrender();
        self.verdict(surrendered)
    }

    pub(super) fn is_for<H: Handler>(&self, id: &Id<H>) -> bool {
        self.id == id.as_raw()
    }

    fn verdict(self, surrendered: bool) -> Verdict<'e> {
        Verdict {
            surrendered,
            _brand: PhantomData,
        }
    }
}

/// What the callbacks of an id and of its witness get as their context.
#[pin_data]
pub(super) struct Context<H> {
    pub(super) handler: Arc<H>,
    /// The service level to ask for, in place of the route's.
    level: u8,
    pub(super) resolved: AtomicFlag,
    pub(super) established: AtomicFlag,
    /// Both are set when the witness gets its DEVICE_REMOVAL.
    pub(super) witness_told: AtomicFlag,
    #[pin]
    pub(super) witnessed: Completion,
}

impl<H: Handler> Context<H> {
    pub(super) fn new(handler: Arc<H>, level: u8) -> Result<Pin<KBox<Self>>> {
        let context = pin_init!(Self {
            handler,
            level,
            resolved: AtomicFlag::new(false),
            established: AtomicFlag::new(false),
            witness_told: AtomicFlag::new(false),
            witnessed <- Completion::new(),
        });
        KBox::pin_init(context, mem::sleeping()?)
    }

    pub(super) fn as_raw(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// The callback of a connection's id.
    ///
    /// # Safety
    ///
    /// Only the CM may call it, for an id whose context is a `Self` that outlives the id.
    pub(super) unsafe extern "C" fn on_event(
        id: *mut ffi::rdma_cm_id,
        event: *mut ffi::rdma_cm_event,
    ) -> c_int {
        // SAFETY: By the safety requirement.
        let (this, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        // SAFETY: As above.
        unsafe { trace::cm_event(id, event) };
        let failure = match event.event {
            ffi::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                let removal = Removal {
                    id,
                    _brand: PhantomData,
                };
                let Verdict { surrendered, .. } = H::removal(&this.handler, removal);
                hooks::note(fmt!("removal handler returns {}", c_int::from(surrendered)));
                return surrendered.into();
            }
            ffi::RDMA_CM_EVENT_ADDR_RESOLVED if hooks::is_held(Point::Route) => return 0,
            ffi::RDMA_CM_EVENT_ADDR_RESOLVED => {
                // SAFETY: An id cannot be freed while its handler runs.
                let resolve = || unsafe { ffi::rdma_resolve_route(id, ROUTE_TIMEOUT_MS) };
                match hooks::fallible().and_then(|()| to_result(resolve())) {
                    Ok(()) => return 0,
                    Err(_) => Failure::NoRoute,
                }
            }
            ffi::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                // SAFETY: The id is valid. Its path, which iWARP lacks, is not used again until
                // `resolved` lets someone connect.
                if let Some(path) = unsafe { (*id).route.path_rec.as_mut() } {
                    path.sl = this.level;
                }
                this.resolved.store(true, Release);
                H::event(&this.handler, Event::Resolved);
                return 0;
            }
            ffi::RDMA_CM_EVENT_ESTABLISHED => {
                this.established.store(true, Release);
                // SAFETY: It is a connection event.
                let data = unsafe { private_data(event) };
                H::event(&this.handler, Event::Established(data));
                return 0;
            }
            ffi::RDMA_CM_EVENT_ADDR_ERROR if event.status == ETIMEDOUT.to_errno() => {
                Failure::NoNeighbour
            }
            ffi::RDMA_CM_EVENT_ADDR_ERROR | ffi::RDMA_CM_EVENT_ROUTE_ERROR => Failure::NoRoute,
            ffi::RDMA_CM_EVENT_UNREACHABLE => Failure::NoAnswer,
            // The status is InfiniBand's reason, or else a negative errno.
            ffi::RDMA_CM_EVENT_REJECTED => match event.status.try_into() {
                Ok(ffi::KAPI_REJ_NO_SERVICE) => Failure::NoListener,
                Ok(ffi::KAPI_REJ_TIMEOUT) => Failure::NoAnswer,
                _ => Failure::Rejected,
            },
            ffi::RDMA_CM_EVENT_DISCONNECTED | ffi::RDMA_CM_EVENT_TIMEWAIT_EXIT => {
                Failure::Disconnected
            }
            ffi::RDMA_CM_EVENT_ADDR_CHANGE => Failure::AddressMoved,
            _ => Failure::ConnectError,
        };
        H::event(&this.handler, Event::Failed(failure));
        0
    }

    /// The callback of a witness.
    ///
    /// # Safety
    ///
    /// As for [`Self::on_event`].
    pub(super) unsafe extern "C" fn on_witness_event(
        id: *mut ffi::rdma_cm_id,
        event: *mut ffi::rdma_cm_event,
    ) -> c_int {
        // SAFETY: By the safety requirement.
        let (this, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        if event.event == ffi::RDMA_CM_EVENT_DEVICE_REMOVAL {
            this.witness_told.store(true, Release);
            this.witnessed.complete_all();
        }
        0
    }

    pub(super) fn is_established(&self) -> bool {
        self.established.load(Acquire)
    }
}

/// # Safety
///
/// `event` must be a CONNECT_REQUEST or ESTABLISHED that the CM is delivering.
pub(super) unsafe fn private_data(event: &ffi::rdma_cm_event) -> &[u8] {
    // SAFETY: Such events fill this field of the union, and their data lasts as long as they do.
    unsafe {
        let param = &event.param.conn;
        if param.private_data.is_null() {
            return &[];
        }
        slice::from_raw_parts(param.private_data.cast(), param.private_data_len.into())
    }
}
