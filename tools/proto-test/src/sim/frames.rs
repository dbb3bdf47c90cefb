// SPDX-License-Identifier: GPL-2.0

//! Carrying frames over a link: in order, until it is cut.

use super::{
    cm::LinkId,
    ledger::Loss,
    peer::PeerId,
    sockets::Address,
    tally::Seen,
    world::{Event, World},
};
use crate::{
    endpoint::{Payload, Received},
    proto::{header::Header, FRAGMENT_LEN},
};

impl World {
    /// Posts receives again, then sends as many frames as the send ring has room for.
    pub(super) fn pump(&mut self, id: PeerId) {
        let Some(link) = self.peer(id).link else {
            return;
        };
        self.end(link).used = 0;
        if self.rng.one_in(50) && self.peer(id).endpoint.is_up() {
            self.peer(id).endpoint.beat();
        }
        let is_busy = self.rng.one_in(4);
        self.peer(id).endpoint.is_busy = is_busy;
        for _ in 0..self.rng.pick(&[1, 3, 64, 64]) {
            let Some(packet) = self.peer(id).endpoint.transmit() else {
                if is_busy {
                    // The completion of that send brings us back.
                    break;
                }
                return;
            };
            let amnesia = self.end(link.other()).amnesia;
            for id in packet.finishes().filter_map(Payload::id) {
                self.ledger.transmitted(id, amnesia);
            }
            if !self.is_dead(link) {
                self.end(link.other()).incoming.push_back(packet);
                let delay = 1 + self.rng.below(3);
                self.after(delay, Event::Frame(link.other()));
                continue;
            }
            self.saw(Seen::LostFrame);
            if !std::mem::replace(&mut self.end(link).failing, true) {
                let delay = self.time_to_notice();
                self.after(delay, Event::Closed(link));
            }
        }
        self.wake(id);
    }

    pub(super) fn frame_arrives(&mut self, link: LinkId) {
        let packet = self
            .end(link)
            .incoming
            .pop_front()
            .expect("each event has its frame");
        let wire = &mut self.wires[link.wire];
        if self.steps > 0 && !wire.cut {
            match wire.fuse.checked_sub(1) {
                Some(fuse) => wire.fuse = fuse,
                None => self.cut(link.wire),
            }
        }
        // Its sender gets no error: the adapter may have taken a frame that is never handled.
        let Some(id) = self.holder(link).filter(|_| !self.wires[link.wire].cut) else {
            return self.saw(Seen::LostFrame);
        };
        if self.options.trace {
            let header = Header::decode(&packet.header);
            self.trace(format_args!("  to {id:?}: {header:?} {:?}", packet.piece));
        }

        let end = self.end(link);
        end.used += 1;
        let posted = end.agreement.our_credit;
        assert!(
            posted == 0 || end.used <= posted,
            "a frame overran the posted receives"
        );
        if !self.peer(id).endpoint.is_up() {
            self.saw(Seen::EstablishedByFrame);
            self.establish(link);
        }

        if packet.body_len > FRAGMENT_LEN {
            self.saw(Seen::LargeFrame);
        }
        let received = self.peer(id).endpoint.receive(&packet);
        let mut unblocks = self.take(id, received);
        for index in 0..packet.packed.len() {
            self.saw(Seen::Packed);
            let received = self.peer(id).endpoint.unpack(&packet, index);
            unblocks |= self.take(id, received);
        }
        while let Some(payload) = self.peer(id).endpoint.pop_acked() {
            if let Payload::Data { id, .. } = payload {
                self.ledger.acknowledged(id);
            }
            unblocks = true;
        }
        self.note_in_doubt(id);
        if unblocks {
            Address::all(id.host).for_each(|address| self.write(address));
        }
        self.wake(id);
    }

    /// Records the messages that the peer has dropped as its receiver restarted.
    pub(super) fn note_in_doubt(&mut self, id: PeerId) {
        let dropped: Vec<_> =
            std::iter::from_fn(|| self.peer(id).endpoint.pop_in_doubt()).collect();
        for message in dropped.iter().filter_map(|payload| payload.id()) {
            self.saw(Seen::DroppedInDoubt);
            self.ledger.lost(message, Loss::InDoubt);
        }
        if !dropped.is_empty() {
            Address::all(id.host).for_each(|address| self.write(address));
        }
    }

    /// Returns whether that may let a sender go on.
    fn take(&mut self, id: PeerId, received: Received) -> bool {
        let peer = self.peer(id);
        let mut unblocks = false;
        match received {
            Received::Nothing => {}
            Received::Map(map) => unblocks = std::mem::replace(&mut peer.remote_map, map) != map,
            Received::Ping { from } => {
                peer.endpoint.enqueue(0, from, Payload::Empty, false);
                peer.endpoint.settle(true);
            }
            Received::Message { to, payload, .. } => {
                let taken = self.deliver(
                    id,
                    Address {
                        host: id.host,
                        port: to,
                    },
                    payload,
                );
                self.peer(id).endpoint.settle(taken);
            }
        }
        unblocks
    }
}
