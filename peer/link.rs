// SPDX-License-Identifier: GPL-2.0

//! What a peer does with its link's events, completions and frames.

use super::{Delivery, Peer, State, NUDGE_MILLIS};
use crate::{
    cm::{Agent, Cause, Link, Owner},
    device::Devices,
    kapi::{
        hooks, mem,
        rdma::{Completion, Completions},
    },
    message::{Message, Payload},
    proto::connect::ConnectData,
    recv::Whole,
};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

impl Owner for Peer {
    fn addresses(&self) -> (Ipv4Addr, Ipv4Addr) {
        (self.host.address, self.key.remote)
    }

    fn devices(&self) -> &Devices {
        self.host.devices()
    }

    fn link_count(&self) -> &Atomic<u32> {
        &self.link_count
    }

    fn with_link<R>(&self, agent: &Agent<Self>, f: impl FnOnce(&mut Link<Self>) -> R) -> Option<R> {
        let mut state = self.state.lock();
        state.link.as_mut().filter(|link| link.is(agent)).map(f)
    }

    fn handshaking(&self, agent: &Agent<Self>) -> bool {
        let mut state = self.state.lock();
        let is_linked = state.is_linked_by(agent);
        if is_linked {
            state.dialer.requesting();
        }
        is_linked
    }

    fn established(this: &Arc<Self>, agent: &Agent<Self>, data: &[u8]) {
        let state = &mut *this.state.lock();
        let link = state.link.as_mut().filter(|link| link.is(agent));
        let Some((_, terms)) = link.and_then(Link::wired) else {
            return;
        };
        let their_credit = match terms.their_credit {
            // On iWARP the side that accepted may not send first.
            Some(_) if terms.is_iwarp || state.session.is_up() => return,
            Some(credit) => credit,
            None => match ConnectData::read_reply(data) {
                Ok(reply) => reply.credit,
                Err(violation) => return drop(this.lose(state, violation.into())),
            },
        };
        this.bring_up(state, terms.our_credit, their_credit);
        if terms.is_iwarp {
            state.unanswered = true;
            this.schedule_in(NUDGE_MILLIS);
        }
        this.pump(state);
    }

    fn completed(this: &Arc<Self>, agent: &Agent<Self>, completions: &mut Completions<'_>) {
        let state = &mut *this.state.lock();
        if !state.is_linked_by(agent) {
            return;
        }
        while let Some(completion) = completions.take() {
            if let Err(cause) = this.complete(state, completion) {
                return drop(this.lose(state, cause));
            }
        }
        this.pump(state);
    }

    fn detach(this: &Arc<Self>, agent: &Agent<Self>, cause: Cause) -> Option<Link<Self>> {
        let state = &mut *this.state.lock();
        state
            .is_linked_by(agent)
            .then(|| this.lose(state, cause))
            .flatten()
    }
}

impl Peer {
    fn bring_up(&self, state: &mut State, our_credit: u32, their_credit: u32) {
        state.session.established(our_credit, their_credit);
        state.dialer.established(self.host.now());
        hooks::note(format_args!(
            "{} to {}: up",
            self.host.address, self.key.remote
        ));
    }

    fn complete(&self, state: &mut State, completion: Completion<'_>) -> Result<(), Cause> {
        let Some((connection, terms)) = state.link.as_mut().and_then(Link::wired) else {
            return Ok(());
        };
        let frame = match connection.complete(completion) {
            Ok(Some(frame)) => frame,
            Ok(None) => return Ok(()),
            // When our request fails, the CM flushes the QP before it tells us why.
            Err(_) if terms.their_credit.is_none() && !state.session.is_up() => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        (state.heard, state.unanswered) = (true, false);
        let (head, body_len) = (frame.head(), frame.body_len());
        let arrival = state
            .session
            .frame_arrived(head, body_len, &mut state.queue)?;
        let whole = state.assembly.add(arrival, frame)?;

        // A frame shows that our reply arrived, even if the CM's confirmation is lost.
        if let (false, Some(theirs)) = (state.session.is_up(), terms.their_credit) {
            self.bring_up(state, terms.our_credit, theirs);
        }
        whole.map_or(Ok(()), |whole| Ok(self.dispatch(state, whole)?))
    }

    fn dispatch(&self, state: &mut State, whole: Whole) -> Result {
        match whole {
            Whole::Map(map) => {
                let new = map.marks_any().then_some(map);
                if core::mem::replace(&mut state.their_map, new).is_some() {
                    self.host.wake_senders();
                }
            }
            Whole::Message {
                source_port,
                dest_port,
                payload,
            } => {
                let source = SocketAddrV4::new(self.key.remote, source_port);
                let message = Message::new(source, dest_port, payload, None, mem::atomic()?)?;
                let delivery = self.host.deliver(message);
                state.has_delivered |= delivery != Delivery::Closed;
                state.session.settle(delivery != Delivery::Full);
            }
            Whole::Ping { source_port } => {
                if state.queue.has_room_for_pong() && !state.is_congested(source_port) {
                    let (source, empty) =
                        (SocketAddrV4::new(self.host.address, 0), Payload::default());
                    let pong = Message::new(source, source_port, empty, None, mem::atomic()?)?;
                    state.enqueue(pong, false);
                }
                state.session.settle(true);
            }
        }
        Ok(())
    }
}

impl State {
    fn is_linked_by(&self, agent: &Agent<Peer>) -> bool {
        self.link.as_ref().is_some_and(|link| link.is(agent))
    }
}
