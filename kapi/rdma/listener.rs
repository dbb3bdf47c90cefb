// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::{
    event::private_data,
    id::{node_type_for, Offer, RawId},
    Handler, Resolved,
};
use crate::kapi::{
    errno::ECONNREFUSED,
    ffi, hooks, mem,
    net::{self, Net},
    shared::{Shared, Weak},
    trace,
};
use core::{
    net::{IpAddr, SocketAddr},
    ptr::{self, NonNull},
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{Arc, SetOnce},
};

const BACKLOG: c_int = 128;

/// Whoever decides on a [`Listener`]'s requests.
pub(crate) trait Acceptor: Send + Sync + 'static {
    /// Runs in process context, and should not wait. The request is rejected unless it is adopted.
    fn request(self: Arc<Self>, request: Request<'_>);
}

/// Listens on every device, present and future, so it is never told of a removal.
///
/// It listens until it and every id that it brought are dropped.
pub(crate) struct Listener(#[expect(dead_code)] Shared<Listening>);

struct Listening {
    // Dropped in this order.
    id: RawId,
    context: KBox<Context>,
}

struct Context {
    net: Net,
    acceptor: Arc<dyn Acceptor>,
    listener: SetOnce<Weak<Listening>>,
}

impl Listener {
    /// Listens on `port` of every address that `net` has in the family of `like`.
    ///
    /// Sleeps, and must not be called from a CM handler.
    pub(crate) fn new(
        net: &Net,
        like: IpAddr,
        port: u16,
        acceptor: Arc<dyn Acceptor>,
    ) -> Result<Self> {
        let context = Context {
            net: net.clone(),
            acceptor,
            listener: SetOnce::new(),
        };
        let context = KBox::new(context, mem::sleeping()?)?;
        let raw = ptr::from_ref::<Context>(&context).cast_mut().cast();
        let address = SocketAddr::new(net::unspecified(like), port);
        // SAFETY: `id` is dropped before `context`, here and in `Listening`. That also waits for
        // the handlers of requests, which start out with the same context.
        let mut id = unsafe { RawId::new(net, Some(on_event), raw) }?;
        id.bind(address, node_type_for(net))?;
        let this = Shared::new(Listening { id, context })?;
        this.context.listener.populate(Shared::downgrade(&this));

        hooks::fallible()?;
        // SAFETY: The id is valid and bound.
        to_result(unsafe { ffi::rdma_listen(this.id.as_raw(), BACKLOG) })?;
        Ok(Self(this))
    }
}

/// # Safety
///
/// Only the CM may call it, for an id whose context is a [`Context`] that outlives the call.
unsafe extern "C" fn on_event(id: *mut ffi::rdma_cm_id, event: *mut ffi::rdma_cm_event) -> c_int {
    // SAFETY: By the safety requirement.
    let (context, event) = unsafe { (&*(*id).context.cast::<Context>(), &*event) };
    // SAFETY: As above.
    unsafe { trace::cm_event(id, event) };
    if event.event != ffi::RDMA_CM_EVENT_CONNECT_REQUEST {
        return 0;
    }
    // SAFETY: The id of a request has both addresses, which do not change.
    let addresses = unsafe { &(*id).route.addr };
    let scope = addresses.dev_addr.bound_dev_if as u32;
    let listener = context.listener.as_ref().and_then(Weak::upgrade);

    let mut adopted = false;
    if let (Some(id), Some(listener), Some(local), Some(remote)) = (
        NonNull::new(id),
        listener,
        address(&addresses.src_addr, scope),
        address(&addresses.dst_addr, scope),
    ) {
        // INVARIANT: This is that request, and `adopted` decides what we return.
        context.acceptor.clone().request(Request {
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

/// The CM leaves out the scope of a link-local address, which is the netdev of the request.
fn address(storage: &ffi::__kernel_sockaddr_storage, scope: u32) -> Option<SocketAddr> {
    // SAFETY: The id was zeroed, so all of the storage is initialised, and it is longer than this.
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
/// The CM is delivering `event`, a CONNECT_REQUEST, on `id`. It will get zero if `adopted` is set.
pub(crate) struct Request<'e> {
    id: NonNull<ffi::rdma_cm_id>,
    event: &'e ffi::rdma_cm_event,
    net: &'e Net,
    local: SocketAddr,
    remote: SocketAddr,
    listener: Listener,
    adopted: &'e mut bool,
}

impl Request<'_> {
    /// The address that it is for.
    pub(crate) fn local(&self) -> SocketAddr {
        self.local
    }

    /// The address that it says it is from.
    pub(crate) fn remote(&self) -> SocketAddr {
        self.remote
    }

    /// Its private data, which InfiniBand and RoCE pad with zeroes.
    pub(crate) fn data(&self) -> &[u8] {
        // SAFETY: By the invariant.
        unsafe { private_data(self.event) }
    }

    /// Takes its id, to accept later or to reject by dropping. May sleep.
    pub(crate) fn adopt<H: Handler>(self, handler: Arc<H>) -> Result<Resolved<H>> {
        // SAFETY: A CONNECT_REQUEST fills this field of the union.
        let param = unsafe { &self.event.param.conn };
        let offer = Offer {
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
        };
        // SAFETY: By the invariant, and `adopted` is set exactly if this succeeds.
        let id = unsafe {
            Resolved::adopt(self.id, handler, self.net, self.local, self.listener, offer)
        }?;
        *self.adopted = true;
        Ok(id)
    }
}
