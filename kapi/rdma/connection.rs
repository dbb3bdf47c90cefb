// SPDX-License-Identifier: GPL-2.0

//! A reliable connection: a QP, its rings and its id, and the one order in which they go.

use super::{
    cq::{Outcome, Queues},
    grace::Period,
    id::Offer,
    qp::Qp,
    recv_ring::RecvRing,
    send_ring::SendRing,
    Completion, Consumer, Device, Fault, Handler, Id, Mr, Operation, Received, Removal, Resolved,
    Room, Source,
};
use crate::kapi::{
    self, ffi,
    hooks::{self, Point},
    shared::{Shared, Vacant},
    trace,
};
use core::{cell::UnsafeCell, ops::Range};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// How often a packet is sent again before the QP fails. `rdma_rxe` takes 7 to mean for ever.
const RETRIES: u8 = 6;

/// Wait for ever for the other side to post a receive.
const RNR_RETRIES: u8 = 7;

/// The sizes of a connection's rings.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) sends: u16,
    /// How many receive buffers there are.
    pub(crate) receives: u16,
    /// The most buffers in the body of a frame; at most [`Self::MAX_SPAN`].
    pub(crate) span: u8,
    /// At most this many sends share one completion.
    pub(crate) signal_every: u16,
    /// Frames up to this long are copied to be sent; the bodies of longer ones are sent in place.
    pub(crate) copy_len: usize,
    /// Frames that arrive are split into a head of this length and buffers of `body_len`.
    pub(crate) head_len: usize,
    pub(crate) body_len: usize,
    /// A packet is sent again after 4.096 µs times 2 to this power.
    pub(crate) ack_timeout: u8,
}

impl Shape {
    pub(crate) const MAX_SPAN: usize = 15;

    /// The largest span that `device` allows. If that is 0, it cannot carry a frame.
    pub(crate) fn max_span(device: &Device) -> u8 {
        let limits = device.limits();
        let (send, receive) = (limits.send_sges, limits.receive_sges);
        let span = send.saturating_sub(2).min(receive.saturating_sub(1));
        span.min(Self::MAX_SPAN as u32) as u8
    }

    /// How many pieces of memory one send can gather.
    pub(crate) fn send_sges(&self) -> u32 {
        u32::from(self.span) + 2
    }

    /// How many pieces of memory one receive can scatter to.
    pub(crate) fn receive_sges(&self) -> u32 {
        u32::from(self.span) + 1
    }

    /// How many completions the connection can cause. When a QP fails, even unsignaled sends do, and
    /// each queue is drained with a marker.
    pub(crate) fn completions(&self) -> u32 {
        u32::from(self.sends) + u32::from(self.receives) + 2
    }
}

struct Rings {
    send: SendRing,
    recv: RecvRing,
}

impl Drop for Rings {
    fn drop(&mut self) {
        trace::teardown(c"rings", self);
    }
}

/// All that goes with the QP.
struct Wiring {
    // Dropped in this order, after `drop` has drained the QP: the device stops using the rings,
    // then they are freed, then the CQ is swept.
    qp: Qp,
    /// Only the [`Connection`] touches them, through `&mut`.
    rings: UnsafeCell<Rings>,
    room: Room,
}

// SAFETY: A QP may be used and destroyed by any thread, and the rings are `Send`.
unsafe impl Send for Wiring {}
// SAFETY: A `&Wiring` is shared only with a `Handshake` or a `Query`, which do not touch the rings.
unsafe impl Sync for Wiring {}

impl Drop for Wiring {
    fn drop(&mut self) {
        hooks::pause(Point::Retire);
        trace::teardown(c"mute", self.qp.id);
        self.room.tell(None);
        let rings = self.rings.get_mut();
        let busy = Queues {
            send: rings.send.is_in_use(),
            receive: rings.recv.is_open(),
        };
        // SAFETY: This is the QP's room, and only the lines below destroy the QP early.
        if unsafe { self.qp.drain(&self.room, busy) } {
            return;
        }
        self.room.abandon_cq();
        if !self.qp.destroy_undrained() {
            rings.send.leak();
            rings.recv.leak();
            let device = self.room.pd().device();
            kapi::warn_limited(format_args!(
                "device {device} cannot stop a QP, so its buffers are never used again"
            ));
        }
    }
}

struct Parts<H: Handler> {
    // Dropped in this order.
    wiring: Wiring,
    home: H::Home,
    id: Id<H>,
}

/// A QP with its rings and its id. `H` gets its events and completions.
///
/// It may be dropped in any context. A worker then drains and destroys the QP, frees the rings, and only then
/// lets go of the id and the CQ. Whatever was in flight may or may not have arrived.
///
/// After any error it is of no more use. Once a post has failed, it stages and completes no send.
///
/// # Invariants
///
/// It is the only `Connection` for its `Parts`.
pub(crate) struct Connection<H: Handler>(Shared<Parts<H>>);

impl<H: Handler + Consumer> Connection<H> {
    /// Gives `id` a QP that completes into `room`. May sleep.
    ///
    /// `home` is kept until the id is freed.
    pub(crate) fn new(
        id: Resolved<H>,
        consumer: Arc<H>,
        home: H::Home,
        room: Room,
        shape: &Shape,
    ) -> Result<(Self, Handshake<H>)> {
        let (pd, tag) = (room.pd(), room.tag());
        let limits = pd.device().limits();
        if !id.device().is(pd.device())
            || room.entries() < shape.completions()
            || u32::from(shape.sends.max(shape.receives)) > limits.queue_depth
            || limits.send_sges < shape.send_sges()
            || limits.receive_sges < shape.receive_sges()
        {
            return Err(EINVAL);
        }
        let Resolved { id, offer } = id;
        id.settle_in(home.clone());

        let memory = Vacant::new()?;
        let rings = Rings {
            send: SendRing::new(pd, tag, shape)?,
            recv: RecvRing::new(pd, tag, shape)?,
        };
        // SAFETY: A resolved id has no QP, its device was checked above, and `Parts` drops the QP
        // before the room and the id.
        let qp = unsafe { Qp::new(&id, &room, shape) }?;
        room.tell(Some(consumer));
        // INVARIANT: The parts are new.
        let this = Self(memory.fill(Parts {
            wiring: Wiring {
                qp,
                rings: UnsafeCell::new(rings),
                room,
            },
            home,
            id,
        }));
        let handshake = Handshake {
            parts: this.0.clone(),
            offer,
        };
        Ok((this, handshake))
    }
}

impl<H: Handler> Connection<H> {
    fn rings(&mut self) -> &mut Rings {
        // SAFETY: Only the `Connection` touches the rings, and by the invariant that is `self`.
        unsafe { &mut *self.0.wiring.rings.get() }
    }

    /// What it was given to keep.
    pub(crate) fn home(&self) -> &H::Home {
        &self.0.home
    }

    pub(crate) fn device(&self) -> &Device {
        self.0.wiring.room.pd().device()
    }

    /// The number of its port on the device.
    pub(crate) fn port(&self) -> u32 {
        // SAFETY: The id is valid and resolved, so the field does not change.
        unsafe { (*self.0.id.as_raw()).port_num }
    }

    /// Our GID and theirs.
    pub(crate) fn gids(&self) -> [[u8; 16]; 2] {
        // SAFETY: It is a generated type.
        let [mut ours, mut theirs]: [ffi::ib_gid; 2] = unsafe { ffi::zeroed() };
        // SAFETY: The id is valid and resolved, so what this reads does not change. Every field of
        // the union covers all of it.
        unsafe {
            ffi::rdma_read_gids(self.0.id.as_raw(), &mut ours, &mut theirs);
            [ours.raw, theirs.raw]
        }
    }

    /// Posts its receives, each with `span` buffers. That can be done once. Does not sleep.
    pub(crate) fn open(&mut self, span: usize) -> Result {
        self.rings().recv.open(span)?;
        self.post()
    }

    /// Whether a send has yet to complete, and will say when it has.
    pub(crate) fn is_busy(&mut self) -> bool {
        self.rings().send.is_busy()
    }

    /// Has the requests that are staged say when they have completed.
    pub(crate) fn signal(&mut self) {
        self.rings().send.signal();
    }

    /// How many more requests can be staged. If few, a completion will follow the next post.
    pub(crate) fn room(&mut self) -> usize {
        self.rings().send.room()
    }

    /// Stages a frame of `head` and `body`, which together fit [`Shape::copy_len`].
    pub(crate) fn stage_copy(&mut self, head: &[u8], body: &[u8]) -> Result {
        self.rings().send.stage_copy(head, body)
    }

    /// Stages a frame of `head` and `buffers` of `source`, which is kept while it is needed.
    pub(crate) fn stage_from(
        &mut self,
        head: &[u8],
        source: Arc<dyn Source>,
        buffers: Range<usize>,
    ) -> Result {
        self.rings().send.stage_from(head, source, buffers)
    }

    /// Stages step `index` of the transfer of `operation`, which is kept while it is needed.
    ///
    /// It needs [room](Self::room) for two requests.
    pub(crate) fn stage_step(&mut self, operation: Arc<dyn Operation>, index: usize) -> Result {
        self.rings().send.stage_step(operation, index)
    }

    /// Stages a request that the other side's adapter answers by itself, after those before it.
    ///
    /// It needs nothing staged, and no beat under way. On iWARP its completion proves nothing.
    pub(crate) fn stage_beat(&mut self) -> Result {
        self.rings().send.stage_beat()
    }

    /// On siw, a connection keeps the memory of the regions that were freed while it might have been
    /// answering a read. If it keeps any, this stages a request whose completion releases that.
    ///
    /// The connection must be established.
    pub(crate) fn stage_flush(&mut self) -> Result {
        self.rings().send.stage_flush()
    }

    /// If it keeps such memory at all, the means to ask whether its QP has ever been connected.
    pub(crate) fn query(&self) -> Option<Query<H>> {
        // The period is taken first, so that a read which begins after the question falls into it.
        let period = self.0.wiring.room.pd().grace()?.current();
        let parts = self.0.clone();
        Some(Query { parts, period })
    }

    /// Releases that memory at once. Ignores the answer for another connection.
    pub(crate) fn release(&mut self, Unconnected(query): Unconnected<H>) {
        if core::ptr::eq(&*query.parts, &*self.0) {
            self.rings().send.release_until(query.period);
        }
    }

    /// Whether the request of [`Self::stage_beat`] has yet to complete.
    pub(crate) fn is_beating(&mut self) -> bool {
        self.rings().send.is_beating()
    }

    /// Makes the next frame wait for the reads and atomics before it.
    pub(crate) fn fence(&mut self) {
        self.rings().send.fence();
    }

    /// Stages the registration of `mr`, which then serves every connection of its PD.
    pub(crate) fn stage_registration(&mut self, mr: &Mr) -> Result {
        self.rings().send.stage_registration(mr)
    }

    /// Posts the receives that have completed again, and then the staged frames. Does not sleep.
    pub(crate) fn post(&mut self) -> Result {
        let qp = self.0.wiring.qp.as_raw();
        let rings = self.rings();
        // SAFETY: These are the QP's rings, and `Wiring` drops it before them.
        unsafe {
            if rings.recv.has_spent() {
                rings.recv.post(qp)?;
            }
            rings.send.post(qp)
        }
    }

    /// Takes a completion, and returns its frame if it is a receive's. Ignores another connection's.
    pub(crate) fn complete(
        &mut self,
        completion: Completion<'_>,
    ) -> Result<Option<Received<'_>>, Fault> {
        let result = match self.0.wiring.room.read(completion) {
            None => Ok(None),
            Some(Outcome::Sent { index }) => {
                // SAFETY: The completion is of our QP, and was consumed in the poll that found it.
                unsafe { self.rings().send.completed(index) }.map(|()| None)
            }
            Some(Outcome::Received { index, len }) => {
                // SAFETY: As above.
                unsafe { self.rings().recv.completed(index, len) }.map(Some)
            }
            Some(Outcome::SendFailed { index, fault }) => {
                self.rings().send.failed(index, fault);
                return Err(fault);
            }
            Some(Outcome::ReceiveFailed(fault)) => return Err(fault),
        };
        result.map_err(|_| Fault::Other)
    }

    /// Destroys the QP and frees the rings now, inside the id's DEVICE_REMOVAL handler. Sleeps.
    ///
    /// # Errors
    ///
    /// It is given back, to be dropped, if that would be wrong: the event is another id's, a
    /// [`Handshake`] or a [`Query`] still uses it, or this is iWARP and not yet established, where destroying
    /// the QP waits for an event that waits for this handler.
    pub(crate) fn destroy_qp(self, removal: &Removal<'_>) -> Result<(Id<H>, H::Home), Self> {
        let parts = &*self.0;
        let would_deadlock =
            parts.wiring.room.pd().device().is_iwarp() && !parts.id.is_established();
        if !removal.is_for(&parts.id) || would_deadlock {
            return Err(self);
        }
        let Parts { wiring, home, id } = Shared::try_unwrap(self.0).map_err(Self)?;
        drop(wiring);
        Ok((id, home))
    }
}

/// A question to the driver about a connection's QP, which is not torn down while it exists.
pub(crate) struct Query<H: Handler> {
    parts: Shared<Parts<H>>,
    period: Period,
}

/// The answer that the QP had never been connected, and so had answered no read.
pub(crate) struct Unconnected<H: Handler>(Query<H>);

impl<H: Handler> Query<H> {
    /// May sleep.
    pub(crate) fn ask(self) -> Option<Unconnected<H>> {
        // SAFETY: The QP is valid while we own a share of the parts.
        let is_unconnected =
            unsafe { ffi::kapi_ib_qp_is_unconnected(self.parts.wiring.qp.as_raw()) };
        is_unconnected.then_some(Unconnected(self))
    }
}

/// The right to connect or accept, once. The [`Connection`] is not torn down while it exists.
pub(crate) struct Handshake<H: Handler> {
    parts: Shared<Parts<H>>,
    offer: Option<Offer>,
}

impl<H: Handler> Handshake<H> {
    /// Accepts the id's request, if it came with one, and otherwise sends a request.
    ///
    /// Must not be called from a CM handler. On iWARP, a request blocks until TCP has connected.
    pub(crate) fn send(self, private_data: &[u8]) -> Result {
        let limits = self.parts.wiring.room.pd().device().limits();
        let offer = self.offer.unwrap_or(Offer {
            responder_resources: u8::MAX,
            initiator_depth: u8::MAX,
        });
        let mut param = ffi::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len().try_into()?,
            responder_resources: limits.responder_resources.min(offer.responder_resources),
            initiator_depth: limits.initiator_depth.min(offer.initiator_depth),
            retry_count: RETRIES,
            rnr_retry_count: RNR_RETRIES,
            // SAFETY: It is a generated type.
            ..unsafe { ffi::zeroed() }
        };
        let id = self.parts.id.as_raw();
        hooks::fallible()?;
        // SAFETY: The id and its QP are valid while we own a share of the parts, which also keeps
        // the id from being surrendered. The private data is copied.
        to_result(unsafe {
            if self.offer.is_some() {
                ffi::rdma_lock_handler(id);
                let result = ffi::rdma_accept(id, &mut param);
                ffi::rdma_unlock_handler(id);
                result
            } else {
                ffi::rdma_connect(id, &mut param)
            }
        })
    }
}
