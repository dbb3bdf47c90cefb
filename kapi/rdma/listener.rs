// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::device::Device;
use super::event::private_data;
use super::observer;
use super::observer::RawEvent;
use super::raw_id::{node_type_for, RawId};
use crate::kapi::deferred_arc::{DeferredArc, DeferredWeak};
use crate::kapi::errno::ECONNREFUSED;
use crate::kapi::net::Net;
use crate::kapi::{ffi, hooks, mem, net};
use core::net::{IpAddr, SocketAddr};
use core::ptr;
use core::ptr::NonNull;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::{Arc, SetOnce};

/// Whoever decides on a [`Listener`]'s requests.
pub(crate) trait Acceptor: Send + Sync + 'static {
    /// Runs in process context, and should not wait. The request is rejected unless it is adopted.
    fn request(self: Arc<Self>, request: ConnectRequest<'_>);
}

/// Listens on every device, present and future, and so never gets a removal event.
///
/// Listening ends once the listener and every id that it brought are dropped.
///
/// # Examples
///
/// ```
/// use crate::kapi::{net::Net, rdma::*};
/// use kernel::sync::Arc;
///
/// struct RejectAll;
///
/// impl Acceptor for RejectAll {
///     fn request(self: Arc<Self>, request: ConnectRequest<'_>) {
///         pr_info!("rejecting {} bytes of private data\n", request.data().len());
///     }
/// }
///
/// fn listen(net: &Net, port: u16) -> Result<Listener> {
///     Listener::new(net, [0; 4].into(), port, 16, Arc::new(RejectAll, GFP_KERNEL)?)
/// }
/// ```
pub(crate) struct Listener(#[expect(dead_code)] DeferredArc<Listening>);

struct Listening {
    // The fields are dropped in this order.
    id: RawId,
    context: KBox<ListenerContext>,
}

struct ListenerContext {
    net: Net,
    acceptor: Arc<dyn Acceptor>,
    listener: SetOnce<DeferredWeak<Listening>>,
}

impl Listener {
    /// Listens on `port` of every address that `net` has in the family of `like`.
    ///
    /// Sleeps, and must not be called from a CM handler.
    pub(crate) fn new(
        net: &Net,
        like: IpAddr,
        port: u16,
        backlog: c_int,
        acceptor: Arc<dyn Acceptor>,
    ) -> Result<Self> {
        let context = ListenerContext {
            net: net.clone(),
            acceptor,
            listener: SetOnce::new(),
        };
        let context = KBox::new(context, mem::sleeping()?)?;
        let raw = ptr::from_ref::<ListenerContext>(&context).cast_mut().cast();
        let address = SocketAddr::new(net::unspecified(like), port);
        // SAFETY: `id` is dropped before `context`, here and in `Listening`. The drop of `id` also
        // waits for the handlers of requests, which start out with the same context.
        let mut id = unsafe { RawId::new(net, Some(on_event), raw) }?;
        id.bind(address, node_type_for(net))?;
        let this = DeferredArc::new(Listening { id, context })?;
        this.context
            .listener
            .populate(DeferredArc::downgrade(&this));

        hooks::fallible()?;
        // SAFETY: The id is valid and bound.
        to_result(unsafe { ffi::rdma_listen(this.id.as_raw(), backlog) })?;
        Ok(Self(this))
    }
}

/// # Safety
///
/// Only the CM may call this function, for an id whose context is a [`ListenerContext`] that
/// outlives the call.
unsafe extern "C" fn on_event(id: *mut ffi::rdma_cm_id, event: *mut ffi::rdma_cm_event) -> c_int {
    // SAFETY: The CM passes a valid id and event, and the id's context is a live `ListenerContext`.
    let (context, event) = unsafe { (&*(*id).context.cast::<ListenerContext>(), &*event) };
    observer::cm_event(RawEvent { id, event });
    if event.event != ffi::RDMA_CM_EVENT_CONNECT_REQUEST {
        return 0;
    }
    // SAFETY: The id of a request has both addresses, which do not change.
    let addresses = unsafe { &(*id).route.addr };
    let scope = addresses.dev_addr.bound_dev_if as u32;
    let listener = context.listener.as_ref().and_then(DeferredWeak::upgrade);

    let mut adopted = false;
    if let (Some(id), Some(listener), Some(local), Some(remote)) = (
        NonNull::new(id),
        listener,
        address(&addresses.src_addr, scope),
        address(&addresses.dst_addr, scope),
    ) {
        // INVARIANT: The CM is delivering this request, and `adopted` decides what we return.
        context.acceptor.clone().request(ConnectRequest {
            id,
            event,
            net: &context.net,
            local,
            remote,
            listener: Listener(listener),
            adopted: &mut adopted,
        });
    }
    // Nonzero makes the CM reject the request and free its id.
    if adopted {
        0
    } else {
        ECONNREFUSED.to_errno()
    }
}

/// Parses an address of a request. The CM leaves out a link-local scope, which is the request's
/// netdev.
fn address(storage: &ffi::__kernel_sockaddr_storage, scope: u32) -> Option<SocketAddr> {
    // SAFETY: The id was zeroed, so all of the storage is initialised, and it has over 28 bytes.
    let bytes = unsafe { &*ptr::from_ref(storage).cast::<[u8; 28]>() };
    let mut address = net::parse(bytes).ok()?;
    if let SocketAddr::V6(address) = &mut address {
        address.set_scope_id(scope * u32::from(address.ip().is_unicast_link_local()));
    }
    Some(address)
}

/// A connection request, for the length of [`Acceptor::request`].
///
/// # Invariants
///
/// The CM is delivering `event`, a CONNECT_REQUEST, on `id`, and gets zero if `adopted` is set.
pub(crate) struct ConnectRequest<'e> {
    pub(super) id: NonNull<ffi::rdma_cm_id>,
    pub(super) event: &'e ffi::rdma_cm_event,
    pub(super) net: &'e Net,
    /// The address that the request was sent to, and the one that it claims to come from.
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(super) listener: Listener,
    pub(super) adopted: &'e mut bool,
}

impl ConnectRequest<'_> {
    /// The request's private data, which InfiniBand and RoCE pad with zeroes.
    pub(crate) fn data(&self) -> &[u8] {
        // SAFETY: The CM is delivering `event`, which is a CONNECT_REQUEST.
        unsafe { private_data(self.event) }
    }

    /// The device that the request has arrived on.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: The id of a request has a device, whose removal waits for the handler that runs.
        unsafe { Device::from_raw((*self.id.as_ptr()).device) }
    }

    /// Rejects the request, with private data for its sender. May sleep.
    pub(crate) fn reject<const N: usize>(self, data: &[u8; N]) {
        build_assert!(N <= u8::MAX as usize);
        let (id, reason) = (self.id.as_ptr(), ffi::KAPI_REJ_CONSUMER as u8);
        // SAFETY: The id is valid while its handler runs, and the data is copied. The handler then
        // returns nonzero. That frees the id, and rejects the request if this call has failed.
        unsafe { ffi::rdma_reject(id, data.as_ptr().cast(), N as u8, reason) };
    }
}
