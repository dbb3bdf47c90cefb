// SPDX-License-Identifier: GPL-2.0

//! The CM's events on a connection's id, and what a handler may answer.

use super::observer;
use super::observer::RawEvent;
use crate::kapi::errno::{EADDRNOTAVAIL, ECONNREFUSED, EHOSTUNREACH, ENETDOWN, ENETUNREACH};
use crate::kapi::hooks::Point;
use crate::kapi::{ffi, hooks, mem};
use core::marker::PhantomData;
use core::{ptr, slice};
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::atomic::{AtomicFlag, Release};
use kernel::sync::{Arc, Completion};

/// The receiver of an id's events. Both methods run in process context, one at a time.
///
/// The CM calls the methods on shared workqueues, so [`Self::event`] must not block.
/// [`Self::removal`] may sleep while its QP drains.
///
/// # Examples
///
/// A removal handler that destroys the QP, and then has the CM free the id:
///
/// ```
/// use crate::kapi::rdma::*;
///
/// fn on_removal<'e, H: Handler>(connection: Connection<H>, removal: Removal<'e>) -> Verdict<'e> {
///     match connection.destroy_qp(&removal) {
///         Ok((id, _context)) => removal.release_to_cm(id),
///         // Dropping the connection tears it down in a worker, which the removal waits for.
///         Err(_connection) => removal.leave_to_owner(),
///     }
/// }
/// ```
pub(crate) trait Handler: Send + Sync + Sized + 'static {
    /// What a connection's id keeps alive until it is freed, such as the context of its device.
    type Context: Clone + Send + Sync + 'static;

    /// Handles any event but a removal. The id may be dropped here, as anywhere else.
    fn event(this: &Arc<Self>, event: Event<'_>);

    /// The id's device is being removed. The removal finishes only once the id is freed.
    fn removal<'e>(this: &Arc<Self>, removal: Removal<'e>) -> Verdict<'e>;
}

/// What happened to an id.
pub(crate) enum Event<'a> {
    /// The address and the route are resolved: see [`super::Id::into_resolved`].
    Resolved,
    /// The connection is up. The side that connected gets the reply's private data.
    Established(&'a [u8]),
    /// The request was rejected with this private data, and the id is unusable.
    Rejected(&'a [u8]),
    /// The id is unusable.
    Failed(Failure),
}

/// Why an id is unusable.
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
    ConnectError,
    Disconnected,
    AddressMoved,
}

impl Failure {
    /// The failure behind an `error` of binding, resolving or connecting, if the network caused it.
    pub(crate) fn behind(error: Error) -> Option<Self> {
        [
            (EADDRNOTAVAIL, Self::NoDevice),
            (ENODEV, Self::NoDevice),
            (ENETUNREACH, Self::NoRoute),
            (ENETDOWN, Self::NoRoute),
            (EHOSTUNREACH, Self::NoNeighbour),
            (ETIMEDOUT, Self::NoAnswer),
            // iWARP passes on TCP's refusal.
            (ECONNREFUSED, Self::NoListener),
        ]
        .into_iter()
        .find_map(|(known, failure)| (known == error).then_some(failure))
    }
}

/// A marker that is invariant in `'e`, and so ties a value to one call of a handler.
type Brand<'e> = PhantomData<fn(&'e ()) -> &'e ()>;

/// Proof of being inside the DEVICE_REMOVAL handler of one id.
pub(crate) struct Removal<'e> {
    id: *mut ffi::rdma_cm_id,
    _brand: Brand<'e>,
}

/// What a DEVICE_REMOVAL handler returns: who is to free the id.
#[must_use]
pub(crate) struct Verdict<'e> {
    is_released: bool,
    _brand: Brand<'e>,
}

impl<'e> Removal<'e> {
    /// Returns zero: the id is freed when its owner drops it.
    pub(crate) fn leave_to_owner(self) -> Verdict<'e> {
        self.verdict(false)
    }

    pub(super) fn is_for(&self, id: *mut ffi::rdma_cm_id) -> bool {
        self.id == id
    }

    pub(super) fn verdict(self, is_released: bool) -> Verdict<'e> {
        Verdict {
            is_released,
            _brand: PhantomData,
        }
    }
}

/// What the callbacks of an id and of its sentinel get as their context.
#[pin_data]
pub(super) struct IdContext<H> {
    pub(super) handler: Arc<H>,
    /// The service level to ask for, in place of the route's.
    level: u8,
    route_timeout_ms: u32,
    pub(super) resolved: AtomicFlag,
    pub(super) established: AtomicFlag,
    /// The flag and the completion are both set when the sentinel gets its DEVICE_REMOVAL.
    pub(super) sentinel_removed: AtomicFlag,
    #[pin]
    pub(super) sentinel_done: Completion,
}

impl<H: Handler> IdContext<H> {
    pub(super) fn new(
        handler: Arc<H>,
        level: u8,
        route_timeout_ms: u32,
    ) -> Result<Pin<KBox<Self>>> {
        let context = pin_init!(Self {
            handler,
            level,
            route_timeout_ms,
            resolved: AtomicFlag::new(false),
            established: AtomicFlag::new(false),
            sentinel_removed: AtomicFlag::new(false),
            sentinel_done <- Completion::new(),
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
    /// Only the CM may call this function, for an id whose context is a `Self` that outlives the
    /// id.
    pub(super) unsafe extern "C" fn on_event(
        id: *mut ffi::rdma_cm_id,
        event: *mut ffi::rdma_cm_event,
    ) -> c_int {
        // SAFETY: The CM passes a valid id and event, and the id's context is a live `Self`.
        let (this, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        observer::cm_event(RawEvent { id, event });
        let failure = match event.event {
            ffi::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                let removal = Removal {
                    id,
                    _brand: PhantomData,
                };
                let Verdict { is_released, .. } = H::removal(&this.handler, removal);
                hooks::note(fmt!("removal handler returns {}", c_int::from(is_released)));
                return is_released.into();
            }
            ffi::RDMA_CM_EVENT_ADDR_RESOLVED if hooks::is_held(Point::Route) => return 0,
            ffi::RDMA_CM_EVENT_ADDR_RESOLVED => {
                let timeout = this.route_timeout_ms as c_ulong;
                // SAFETY: An id cannot be freed while its handler runs.
                let resolve = || unsafe { ffi::rdma_resolve_route(id, timeout) };
                match hooks::fallible().and_then(|()| to_result(resolve())) {
                    Ok(()) => return 0,
                    Err(_) => Failure::NoRoute,
                }
            }
            ffi::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                // SAFETY: The id is valid. The path, which iWARP lacks, is not used again until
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
                // SAFETY: The CM is delivering `event`, which is ESTABLISHED.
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
                _ => {
                    // SAFETY: The CM is delivering `event`, which is REJECTED.
                    let data = unsafe { private_data(event) };
                    H::event(&this.handler, Event::Rejected(data));
                    return 0;
                }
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

    /// The callback of a sentinel.
    ///
    /// # Safety
    ///
    /// Only the CM may call this function, for an id whose context is a `Self` that outlives the
    /// id.
    pub(super) unsafe extern "C" fn on_sentinel_event(
        id: *mut ffi::rdma_cm_id,
        event: *mut ffi::rdma_cm_event,
    ) -> c_int {
        // SAFETY: The CM passes a valid id and event, and the id's context is a live `Self`.
        let (this, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        if event.event == ffi::RDMA_CM_EVENT_DEVICE_REMOVAL {
            this.sentinel_removed.store(true, Release);
            this.sentinel_done.complete_all();
        }
        0
    }
}

/// # Safety
///
/// `event` must be a CONNECT_REQUEST, an ESTABLISHED or a REJECTED that the CM is delivering.
pub(super) unsafe fn private_data(event: &ffi::rdma_cm_event) -> &[u8] {
    // SAFETY: Such events fill `param.conn`, and their data lasts as long as they do.
    unsafe {
        let param = &event.param.conn;
        if param.private_data.is_null() {
            return &[];
        }
        slice::from_raw_parts(param.private_data.cast(), param.private_data_len.into())
    }
}
