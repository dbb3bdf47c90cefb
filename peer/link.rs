// SPDX-License-Identifier: GPL-2.0

//! What a peer does with its link's events, completions and frames.

use super::{ports::LastPort, Delivery, Peer, State, Watch};
use crate::{
    address::Address,
    cause::{Cause, Reason},
    cm::{Agent, Link, Links, Owner},
    device::Devices,
    discard::Discard,
    kapi::{
        self, mem,
        net::Net,
        rdma::{Completions, Device, DeviceState, Received},
    },
    message::{Blank, Draft, Extras},
    proto::{
        congestion,
        connect::{Agreement, ConnectData},
        inbound::{Arrival, Label},
    },
    recv::{Body, Tracer},
    stats::Counter,
    tunables,
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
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

    /// The RDMA core misses an ARP reply that comes before it has queued its query, and looks again
    /// only when the time is up. So that time is short, until the address has failed to answer.
    fn resolve_millis(&self) -> u32 {
        match self.state.lock().history.last_reason() {
            Some(Reason::Unreachable) => 5000,
            _ => 400,
        }
    }

    fn links(&self) -> &Links {
        &self.links
    }

    fn resolved_to(&self, device: &Device) -> Option<Arc<DeviceState>> {
        let common = &self.host.directory.common;
        common.regions.address_resolved(&self.host.device, device);
        common.devices.usable(device.key())
    }

    fn was_rejected(&self) -> bool {
        let history = &self.state.lock().history;
        history.failed_attempts != 0 && history.last_reason() == Some(Reason::Rejected)
    }

    fn with_link<R>(&self, agent: &Agent<Self>, f: impl FnOnce(&mut Link<Self>) -> R) -> Option<R> {
        let mut state = self.state.lock();
        state.link.as_mut().filter(|link| link.is(agent)).map(f)
    }

    fn handshaking(this: &Arc<Self>, agent: &Agent<Self>) -> bool {
        let state = &mut *this.state.lock();
        let link = state.link.as_mut().filter(|link| link.is(agent));
        let Some((connection, _)) = link.and_then(Link::wired) else {
            return false;
        };
        let now = this.host.now();
        state.history.device = connection.device().name();
        state.history.port = Some((connection.device().key(), connection.port()));
        state.dialer.requesting(now);
        state.scout.restart(now);
        this.set_timer(state, now);
        true
    }

    fn established(this: &Arc<Self>, agent: &Agent<Self>, data: &[u8]) {
        let state = &mut *this.state.lock();
        let link = state.link.as_mut().filter(|link| link.is(agent));
        let Some((connection, terms)) = link.and_then(Link::wired) else {
            return;
        };
        let (is_iwarp, device) = (terms.is_iwarp, connection.home().pd().state().clone());
        let agreement = match terms.agreement {
            // On iWARP the side that accepted may not send first.
            Some(_) if is_iwarp || state.session.is_up() => return,
            Some(agreement) => Ok(agreement),
            // Only the reply says how large our receives are to be.
            None => ConnectData::read_reply(data, this.host.address.ip())
                .map_err(Cause::Peer)
                .map(|reply| terms.ours.agreement(&reply))
                .and_then(|agreement| {
                    Ok(connection
                        .open(agreement.framing.span)
                        .map(|()| agreement)?)
                }),
        };
        match agreement {
            Ok(agreement) => this.bring_up(state, agreement, device),
            Err(cause) => return drop(this.lose(state, cause)),
        }
        if is_iwarp {
            state.watch.unanswered = true;
            this.set_timer(state, this.host.now());
        }
        this.pump(state);
    }

    fn completed(this: &Arc<Self>, agent: &Agent<Self>, completions: &mut Completions<'_>) {
        let state = &mut *this.state.lock();
        // It is lent out meanwhile, as each frame borrows it.
        let Some(mut link) = state.link.take_if(|link| link.is(agent)) else {
            return;
        };
        Counter::Batch.count();
        let result = this.complete(state, &mut link, completions);
        state.link = Some(link);
        if let Err(cause) = result {
            return drop(this.lose(state, cause));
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
    #[cold]
    fn bring_up(
        self: &Arc<Self>,
        state: &mut State,
        agreement: Agreement,
        device: Arc<DeviceState>,
    ) {
        state.session.established(agreement, &mut state.queue);
        state.queue.device = Some(device);
        self.tell_waiters(state);
        let now = self.host.now();
        state.dialer.established(now);
        (state.watch, state.echoes) = (Watch::new(now, state.dialer.handshake_age(now)), None);
        Counter::Established.count();
        state.history.came_up(now);
        self.set_timer(state, now);
    }

    fn complete(
        self: &Arc<Self>,
        state: &mut State,
        link: &mut Link<Self>,
        completions: &mut Completions<'_>,
    ) -> Result<(), Cause> {
        let Some((connection, terms)) = link.wired() else {
            return Ok(());
        };
        let was_reading = terms.is_iwarp && connection.room() == 0;
        // On iWARP a send completes once TCP has it, which says nothing of the other side. But
        // no beat can go during a long write, and that soon fills the buffer of a dead connection.
        let mut is_alive = !terms.is_iwarp || state.queue.is_operating();
        let mut device = (!state.session.is_up()).then(|| connection.home().pd().state().clone());
        while let Some(completion) = completions.take() {
            let Some(frame) = connection.complete(completion)? else {
                Counter::SendCompletion.count();
                continue;
            };
            // A frame shows that our reply arrived, even if the CM's confirmation is lost.
            if let Some((device, agreement)) = device.take().zip(terms.agreement) {
                self.bring_up(state, agreement, device);
            }
            (state.watch.heard, state.watch.unanswered) = (true, false);
            (state.is_streaming, is_alive) = (false, true);
            self.receive(state, frame)?;
        }
        if terms.is_iwarp && state.session.is_up() {
            connection.stage_flush()?;
        }
        // No frame goes during a read on iWARP, so its answer has to show that the link lives.
        if was_reading && connection.room() != 0 {
            (state.watch.heard, is_alive) = (true, true);
        }
        if state.watch.is_beating() && !connection.is_beating() && !state.session.is_beating() {
            state.watch.beat_answered();
        }
        if is_alive {
            state.watch.pulse.felt();
        }
        Ok(())
    }

    fn receive(&self, state: &mut State, frame: Received<'_>) -> Result<(), Cause> {
        let (body_len, seen) = (frame.body_len(), Tracer::now());
        Counter::ReceiveCompletion.count();
        let arrival = state
            .session
            .frame_arrived(frame.head(), body_len, &mut state.queue)?;
        let mut port = LastPort::default();
        let Arrival::Pack(mut pack) = arrival else {
            if arrival == Arrival::Nothing && body_len == 0 {
                Counter::AckReceived.count();
            }
            let mut body = Body::new(frame, seen, 0);
            return Ok(self.dispatch(state, arrival, &mut body, 0..body_len, &mut port)?);
        };

        Counter::PackReceived.count();
        let mut body = Body::new(frame, seen, pack.next_record().unwrap_or(0));
        while let Some(offset) = pack.next_record() {
            let record = body.record(offset)?;
            let (arrival, part) = state.session.record_arrived(&mut pack, &record)?;
            self.dispatch(state, arrival, &mut body, part, &mut port)?;
        }
        Ok(())
    }

    /// Does what the protocol decided with `part` of `body`.
    #[inline(always)]
    fn dispatch(
        &self,
        state: &mut State,
        arrival: Arrival,
        body: &mut Body<'_>,
        part: Range<usize>,
        port: &mut LastPort,
    ) -> Result {
        match arrival {
            Arrival::Nothing | Arrival::Pack(_) => {}
            Arrival::Duplicate(label) => self.discard(Discard::Duplicate, label),
            Arrival::Refused(label) => self.discard(Discard::BehindRefused, label),
            Arrival::TooLong(label) => self.discard_too_long(label),
            Arrival::Part { total } => {
                state.assembly.add(body, part, Some(total))?;
            }
            Arrival::Map => {
                state.assembly.add(body, part, None)?;
                self.map_arrived(state);
            }
            Arrival::Message {
                source_port,
                dest_port,
                sequence,
                marks,
            } => {
                let message = state.assembly.add(body, part, None)?;
                (message.source.port, message.dest_port) = (source_port, dest_port);
                (message.sequence, message.marks) = (sequence, marks);
                let delivery = self.host.deliver_by(port, message)?;
                if delivery != Delivery::Queued {
                    drop(state.assembly.take());
                }
                if delivery != Delivery::Closed {
                    state.delivered_to |= congestion::class(dest_port);
                }
                state.session.settle(delivery != Delivery::Full);
            }
            Arrival::Ping { source_port } => {
                self.answer_ping(state, source_port)?;
                state.session.settle(true);
            }
        }
        Ok(())
    }

    #[cold]
    fn map_arrived(&self, state: &mut State) {
        Counter::MapReceived.count();
        let map = state.assembly.take();
        let eased = state.their_map.as_ref().map_or(0, |old| old.eased_by(&map));
        state.their_map = map.marks_any().then_some(map);
        self.has_map.store(state.their_map.is_some(), Relaxed);
        // Each link gets the map at its own time, and a sender goes by that of its own link.
        if eased != 0 && !self.key.mirror {
            self.host.wake_senders(eased, Some(self.key.tos));
        }
    }

    #[cold]
    fn discard(&self, why: Discard, label: Label) {
        let source = self.key.remote.name(label.source_port);
        why.note(
            source,
            self.host.address.name(label.dest_port),
            label.len as usize,
        );
    }

    #[cold]
    fn discard_too_long(&self, label: Label) {
        self.discard(Discard::TooLong, label);
        let (len, remote) = (label.len, self.key.remote);
        kapi::warn_limited(format_args!(
            "discarding a message of {len} bytes from {remote}: it is too long"
        ));
    }

    /// Port 0 is the other side's RDS itself, which asks whether we are alive.
    fn answer_ping(&self, state: &mut State, port: u16) -> Result {
        let label = Label {
            source_port: port,
            dest_port: 0,
            len: 0,
        };
        if tunables::PING_ENABLE.get() == 0 && port != 0 {
            self.discard(Discard::NoSocket, label);
            return Ok(());
        }
        Counter::Ping.count();
        if !state.queue.has_room_for_pong() || state.is_congested(port) {
            self.discard(Discard::PingUnanswered, label);
            return Ok(());
        }
        let pong = Draft {
            dest_port: port,
            // This keeps the answer to a heartbeat out of a pack, where a record needs a port.
            extras: (port == 0)
                .then(|| -> Result<_> { Ok(KBox::new(Extras::default(), mem::atomic()?)?) })
                .transpose()?,
            ..Draft::default()
        };
        state.enqueue(Blank::new(mem::atomic()?)?.fill(pong));
        Counter::Pong.count();
        Ok(())
    }
}

impl State {
    fn is_linked_by(&self, agent: &Agent<Peer>) -> bool {
        self.link.as_ref().is_some_and(|link| link.is(agent))
    }
}
