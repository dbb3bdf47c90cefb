// SPDX-License-Identifier: GPL-2.0

//! What a peer does with its link's events, completions and frames.

use super::{Delivery, Peer, State, NUDGE_MILLIS};
use crate::{
    address::Address,
    cm::{Agent, Cause, Link, Owner, Terms},
    device::Devices,
    kapi::{
        hooks, mem,
        net::Net,
        rdma::{Completion, Completions},
    },
    message::{Draft, Message},
    proto::{congestion, connect::ConnectData, inbound::Arrival},
    recv::{Tracer, Whole},
    stats::Counter,
    tunables,
};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

impl Owner for Peer {
    fn addresses(&self) -> (Address, Address) {
        (self.host.address, self.key.remote)
    }

    fn tos(&self) -> u8 {
        self.key.tos
    }

    fn net(&self) -> &Net {
        &self.host.directory.net
    }

    fn devices(&self) -> &Devices {
        &self.host.directory.devices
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
            None => match ConnectData::read_reply(data, this.host.address.ip()) {
                Ok(reply) => reply.credit,
                Err(violation) => return drop(this.lose(state, violation.into())),
            },
        };
        this.bring_up(state, &terms, their_credit);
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
        Counter::Batch.count();
        while let Some(completion) = completions.take() {
            if let Err(cause) = this.complete(state, completion) {
                return drop(this.lose(state, cause));
            }
        }
        this.tell_waiters(state);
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
    fn bring_up(&self, state: &mut State, terms: &Terms, their_credit: u32) {
        state.session.established(terms.our_credit, their_credit);
        state.queue.atomics = terms.atomics;
        state.payer = None;
        self.tell_waiters(state);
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
            Ok(None) => {
                Counter::SendCompletion.count();
                return Ok(());
            }
            // When our request fails, the CM flushes the QP before it tells us why.
            Err(_) if terms.their_credit.is_none() && !state.session.is_up() => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        (state.heard, state.unanswered) = (true, false);
        let (head, body_len, seen) = (frame.head(), frame.body_len(), Tracer::now());
        Counter::ReceiveCompletion.count();
        let arrival = state
            .session
            .frame_arrived(head, body_len, &mut state.queue)?;
        if arrival == Arrival::Nothing && body_len == 0 {
            Counter::AckReceived.count();
        }
        let whole = state.assembly.add(arrival, frame, seen)?;

        // A frame shows that our reply arrived, even if the CM's confirmation is lost.
        if let (false, Some(theirs)) = (state.session.is_up(), terms.their_credit) {
            self.bring_up(state, &terms, theirs);
        }
        whole.map_or(Ok(()), |whole| Ok(self.dispatch(state, whole)?))
    }

    fn dispatch(&self, state: &mut State, whole: Whole) -> Result {
        match whole {
            Whole::Map(map) => {
                Counter::MapReceived.count();
                let eased = state.their_map.as_ref().map_or(0, |old| old.eased_by(&map));
                state.their_map = map.marks_any().then_some(map);
                if eased != 0 {
                    self.host.wake_senders(eased);
                }
            }
            Whole::Message(mut message) => {
                let delivery = self.host.deliver(&mut message)?;
                if delivery != Delivery::Closed {
                    state.delivered_to |= congestion::class(message.dest_port);
                }
                state.session.settle(delivery != Delivery::Full);
            }
            Whole::Ping { source_port } => {
                state.answer_ping(source_port)?;
                state.session.settle(true);
            }
        }
        Ok(())
    }
}

impl State {
    fn answer_ping(&mut self, port: u16) -> Result {
        if tunables::PING_ENABLE.get() == 0 {
            Counter::NoSocket.count();
            return Ok(());
        }
        Counter::Ping.count();
        if !self.queue.has_room_for_pong() || self.is_congested(port) {
            Counter::PingUnanswered.count();
            return Ok(());
        }
        let pong = Draft {
            dest_port: port,
            ..Draft::default()
        };
        self.enqueue(Message::new(pong, mem::atomic()?)?);
        Counter::Pong.count();
        Ok(())
    }

    fn is_linked_by(&self, agent: &Agent<Peer>) -> bool {
        self.link.as_ref().is_some_and(|link| link.is(agent))
    }
}
