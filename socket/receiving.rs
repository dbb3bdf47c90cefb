// SPDX-License-Identifier: GPL-2.0

//! The receive queue, and `recvmsg`.

use super::{control, notices::News, options::TracePoints, Socket};
use crate::{
    address::Address,
    discard::Discard,
    kapi::{
        self,
        errno::EOPNOTSUPP,
        mem,
        socket::{abi, Call, Flag, RecvMsg},
    },
    payload::Payload,
    peer::{Delivery, Port},
    recv::{Incoming, Tracer},
    stats::Counter,
    tunables,
};
use core::mem::{swap, take};
use kernel::{
    list::{impl_list_arc_safe, impl_list_item, ListArc, ListLinks},
    prelude::*,
    sync::{Arc, UniqueArc},
};

/// Until a queue holds this much, a short message may keep the whole buffer that it arrived in.
const LOOSE_MEMORY: usize = 1 << 20;

/// A message on a receive queue.
#[pin_data]
pub(super) struct Datagram {
    #[pin]
    links: ListLinks,
    pub(super) message: Incoming,
    /// When it was queued: by [`Tracer::now`], and by the wall clock if the socket wanted that.
    queued: i64,
    timestamp: i64,
    /// About how much memory it holds.
    memory: usize,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Datagram { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Datagram { using ListLinks { self.links }; }
}

impl Datagram {
    /// Memory for one like `message`. Does not sleep.
    fn blank(message: &Incoming) -> Result<Pin<UniqueArc<Self>>> {
        let blank = try_pin_init!(Self {
            links <- ListLinks::new(),
            message: Incoming {
                payload: Payload::Empty,
                ..*message
            },
            queued: 0,
            timestamp: 0,
            memory: 0,
        });
        UniqueArc::try_pin_init(blank, mem::atomic()?)
    }

    pub(super) fn len(&self) -> usize {
        self.message.payload.len()
    }
}

/// What a `recvmsg` returns.
enum Next {
    News(News),
    Taken(ListArc<Datagram>, TracePoints),
    /// With `MSG_PEEK` the message stays on the queue.
    Peeked(Arc<Datagram>, TracePoints),
}

impl Socket {
    pub(super) fn receive_message(
        &self,
        call: &Call<'_>,
        reply: &mut RecvMsg<'_>,
    ) -> Result<usize> {
        let flags = reply.flags();
        if flags & abi::MSG_OOB != 0 {
            return Err(EOPNOTSUPP);
        }
        if flags & abi::MSG_ERRQUEUE != 0 {
            return Err(EAGAIN);
        }
        let next = match self.next(reply) {
            Some(next) => next,
            None if flags & abi::MSG_DONTWAIT != 0 => return Err(EAGAIN),
            None => call.wait(&mut call.receive_timeout(), || self.next(reply))?,
        };
        match next {
            Next::News(news) => self.tell(news, reply).map(|()| 0),
            Next::Peeked(datagram, points) => self.copy_out(call, &datagram, points, reply),
            Next::Taken(datagram, points) => {
                let result = self.copy_out(call, &datagram, points, reply);
                match result {
                    Ok(_) => self.consumed(datagram, reply),
                    Err(_) => self.put_back(datagram),
                }
                result
            }
        }
    }

    fn next(&self, reply: &RecvMsg<'_>) -> Option<Next> {
        let mut state = self.state.lock();
        state.notices.forget_hint();
        if let Some(news) = state.notices.take_urgent(reply) {
            return Some(Next::News(news));
        }
        let points = state.options.trace_points;
        let message = if reply.flags() & abi::MSG_PEEK != 0 {
            let first = state.received.iter().next();
            first.map(|datagram| Next::Peeked(datagram.into(), points))
        } else {
            state
                .received
                .pop_front()
                .map(|datagram| Next::Taken(datagram, points))
        };
        message.or_else(|| state.notices.take_completions(reply).map(Next::News))
    }

    fn put_back(&self, datagram: ListArc<Datagram>) {
        let mut state = self.state.lock();
        state.received.push_front(datagram);
        state.wake_readers();
    }

    /// Makes room for more, and adds any zero-copy completions to `reply`.
    fn consumed(&self, datagram: ListArc<Datagram>, reply: &mut RecvMsg<'_>) {
        let Some(bound) = self.bound.as_ref() else {
            return;
        };
        let (len, memory) = (datagram.len(), datagram.memory);
        Counter::BytesFreed.add(len);
        let mut spare = Arc::into_unique_or_drop(datagram.into_arc());
        if let Some(spare) = &mut spare {
            spare.as_mut().project().message.payload = Payload::Empty;
        }
        let mut state = self.state.lock();
        swap(&mut state.spare, &mut spare);
        let (limit, was_congested) = (state.receive_limit(), state.backlog.is_congested());
        if state.backlog.remove(len, memory, limit) {
            bound.host.invite_again();
        }
        if was_congested && !state.backlog.is_congested() {
            bound.host.set_congested(bound.port, false);
        }
        let memory = state.backlog.memory();
        state.sock.iter_mut().for_each(|sock| sock.uncharge(memory));

        let completions = state.notices.take_completions(reply);
        drop(state);
        // If they cannot be written, they are kept, and the message still counts.
        let _ = completions.map(|news| self.tell(news, reply));
    }

    fn copy_out(
        &self,
        call: &Call<'_>,
        datagram: &Datagram,
        points: TracePoints,
        reply: &mut RecvMsg<'_>,
    ) -> Result<usize> {
        let Incoming {
            source,
            marks,
            payload,
            ..
        } = &datagram.message;
        self.sync_regions();
        let copied = payload.to_user(reply.payload())?;
        if marks.cookie != 0 {
            reply.put_control(
                abi::SOL_RDS,
                control::RDMA_DEST,
                &marks.cookie.to_ne_bytes(),
            )?;
        }
        if datagram.timestamp != 0 && call.has(Flag::Timestamp) {
            put_timestamp(datagram.timestamp, call, reply)?;
        }
        if points.count != 0 {
            put_latencies(datagram, points, reply)?;
        }
        if let Some(key) = marks.used_key {
            self.region_was_used(key);
        }

        Counter::Read.count();
        reply.set_name((*source).into());
        if copied < payload.len() {
            reply.report(abi::MSG_TRUNC);
        }
        let wants_len = reply.flags() & abi::MSG_TRUNC != 0;
        Ok(if wants_len { payload.len() } else { copied })
    }
}

/// As a `timeval` or a `timespec`, whose fields are `long` in the old form.
fn put_timestamp(nanos: i64, call: &Call<'_>, reply: &mut RecvMsg<'_>) -> Result {
    let (unit, old, new) = match call.has(Flag::Nanoseconds) {
        true => (1, abi::SO_TIMESTAMPNS_OLD, abi::SO_TIMESTAMPNS_NEW),
        false => (1000, abi::SO_TIMESTAMP_OLD, abi::SO_TIMESTAMP_NEW),
    };
    let fields = [nanos / 1_000_000_000, nanos % 1_000_000_000 / unit];
    if call.has(Flag::NewTimestamp) {
        let bytes = fields.map(i64::to_ne_bytes);
        reply.put_control(abi::SOL_SOCKET, new, bytes.as_flattened())
    } else {
        let bytes = fields.map(|field| (field as isize).to_ne_bytes());
        reply.put_control(abi::SOL_SOCKET, old, bytes.as_flattened())
    }
}

/// As a `struct rds_cmsg_rx_trace`. A step that was not timed took 0.
fn put_latencies(datagram: &Datagram, points: TracePoints, reply: &mut RecvMsg<'_>) -> Result {
    let [seen, begun] = datagram.message.times;
    let times = [seen, begun, datagram.queued, Tracer::now()];
    let mut fields = [[0; 8]; 4];
    let [head, latencies @ ..] = &mut fields;
    head[0] = points.count;
    let wanted = points.points.iter().take(points.count.into());
    for ((&point, place), latency) in wanted.zip(&mut head[1..]).zip(latencies) {
        *place = point;
        if let Some(&[from @ (1..), to, ..]) = times.get(usize::from(point)..) {
            *latency = (to - from).max(0).to_ne_bytes();
        }
    }
    reply.put_control(abi::SOL_RDS, control::RXPATH_LATENCY, fields.as_flattened())
}

impl Port for Socket {
    fn deliver(&self, message: &mut Incoming, local: Address) -> Result<Delivery> {
        let state = &mut *self.state.lock();
        let (limit, was_congested) = (state.receive_limit(), state.backlog.is_congested());
        // Until `bind` has returned, the port is not yet the socket's.
        let (Some(sock), Some(bound), false) =
            (&mut state.sock, self.bound.as_ref(), state.is_closing)
        else {
            message.discard(Discard::ClosingSocket, local);
            return Ok(Delivery::Closed);
        };
        if self.is_off_device(sock.bound_device(), local) {
            message.discard(Discard::NoSocket, local);
            return Ok(Delivery::Closed);
        }

        if !state.backlog.has_room(limit) {
            message.discard(Discard::SocketFull, local);
            return Ok(Delivery::Full);
        }
        if state.backlog.memory() > LOOSE_MEMORY {
            // If that fails, it is charged for what it keeps.
            let _ = message.payload.compact();
        }
        // A shared buffer is charged to the first of its messages, so a queue may keep one for free.
        let mut end = state.received.cursor_back();
        let previous = end.peek_prev();
        let previous = previous.as_ref().map(|it| &it.message.payload);
        let memory =
            size_of::<Datagram>().next_power_of_two() + message.payload.footprint(previous);
        let len = message.payload.len();
        if !sock.charge(
            state.backlog.memory() + memory,
            tunables::RECEIVE_PAGES.get(),
        ) {
            message.discard(Discard::MemoryFull, local);
            bound.host.invite_again_later();
            return Ok(Delivery::Full);
        }

        let timestamp = if sock.has(Flag::Timestamp) {
            kapi::wall_clock()
        } else {
            0
        };
        let mut datagram = match state.spare.take() {
            Some(spare) => spare,
            None => Datagram::blank(message)?,
        };
        let fields = datagram.as_mut().project();
        *fields.message = Incoming {
            payload: take(&mut message.payload),
            ..*message
        };
        (*fields.queued, *fields.timestamp, *fields.memory) = (Tracer::now(), timestamp, memory);
        state.received.push_back(datagram.into());
        state.backlog.add(len, memory, limit);
        if !was_congested && state.backlog.is_congested() {
            bound.host.set_congested(bound.port, true);
        }
        Counter::Received.count();
        Counter::BytesReceived.add(len);
        sock.wake_readers();
        Ok(Delivery::Queued)
    }

    fn congestion_eased(&self, classes: u64, tos: Option<u8>) {
        let mut state = self.state.lock();
        // Before its first message, the type of service may have changed since it was refused.
        let is_ours = !state.options.has_sent || tos.is_none_or(|tos| tos == state.options.tos);
        // A blocked sender is woken in any case, and looks for itself.
        state.ease(if is_ours { classes } else { 0 });
    }
}
