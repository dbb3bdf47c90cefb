// SPDX-License-Identifier: GPL-2.0

//! Making and losing links, through a connection manager that loses and delays its messages.

use super::{
    ids::{LinkId, PeerId},
    tally::Seen,
    world::{End, Event, Wire, World},
};
use crate::{
    endpoint::address,
    proto::{
        cause::Reason,
        peer::RequestAnswer,
        time::Millis,
        wire::{
            connect::{Agreement, ConnectData, LinkEnd},
            extension::Offer,
        },
    },
};
use std::collections::VecDeque;

impl World {
    pub(super) fn end(&mut self, link: LinkId) -> &mut End {
        &mut self.wires[link.wire].ends[link.side]
    }

    /// The peer that holds `link`, if any still does.
    pub(super) fn holder(&mut self, link: LinkId) -> Option<PeerId> {
        let end = self.end(link);
        end.held.then_some(end.peer)
    }

    pub(super) fn is_dead(&mut self, link: LinkId) -> bool {
        self.wires[link.wire].cut || !self.end(link.other()).held
    }

    pub(super) fn is_blacked_out(&self, id: PeerId) -> bool {
        self.now < self.blackouts[id.host][id.remote()]
    }

    pub(super) fn connect(&mut self, id: PeerId) {
        let link = LinkId {
            wire: self.wires.len(),
            side: 0,
        };
        let ends = [id, id.opposite()].map(|peer| End {
            peer,
            held: peer == id,
            amnesia: self.ledger.amnesia[peer.host],
            sent: None,
            agreement: Agreement::default(),
            used: 0,
            incoming: VecDeque::new(),
            completions: VecDeque::new(),
            signaled: 0,
            held_back: 0,
            failing: false,
        });
        let fuse = self.rng.below(self.calmness * 6);
        self.wires.push(Wire {
            ends,
            cut: false,
            is_black_hole: false,
            fuse,
        });
        let earlier = self.peer(id).link.replace(link);
        assert!(earlier.is_none(), "a peer with a link connects");
        if self.is_blacked_out(id) && self.misfortune() {
            let timeout = self.peer(id).endpoint.state.path.history.resolve_timeout();
            return self.after(timeout, Event::Closed(link, Reason::Unreachable));
        }
        let delay = self.rng.below(3);
        self.after(delay, Event::Resolved(link));
    }

    /// Each link has its own offer, as if the host had swapped modules with its messages queued.
    fn link_end(&mut self, host: usize) -> LinkEnd {
        let features = self.rng.pick(&[0, 1, 2, 3, 3]) | self.hosts[host].control;
        let (buffers, receives) = (self.rng.pick(&[3, 40, 255]), self.hosts[host].window);
        LinkEnd {
            receives,
            offer: Offer::new(features, buffers, self.rng.pick(&[1, 4, 15])),
            is_iwarp: self.is_iwarp,
            wants_credits: receives != 0,
        }
    }

    pub(super) fn resolved(&mut self, link: LinkId) {
        let Some(id) = self.holder(link) else { return };
        if self.hosts[id.host].unplugged {
            self.saw(Seen::DeviceAbsent);
            return self.lose_link(id, Reason::NoDevice);
        }
        let (end, now) = (self.link_end(id.host), self.now);
        let request = ConnectData::request(address(id.host), address(id.remote()), 0, end);
        self.end(link).sent = Some(request);
        self.peer(id).endpoint.state.handshake_sent(now);
        self.set_timer(id);
        self.signal(id, Event::Request(link.other()));
    }

    /// The private data that the other end of `link` has sent.
    fn private_data(&mut self, link: LinkId) -> Vec<u8> {
        let data = self.end(link.other()).sent.expect("it was sent");
        data.encode().to_vec()
    }

    pub(super) fn request_arrives(&mut self, link: LinkId) {
        let (id, now) = (self.end(link).peer, self.now);
        if self.hosts[id.host].unplugged {
            return self.signal(id, Event::Closed(link.other(), Reason::NotListening));
        }
        let data = self.private_data(link);
        let request = ConnectData::read_request(&data, address(id.host), address(id.remote()))
            .expect("an honest request is valid");
        let RequestAnswer::Accept(replaced) = self.peer(id).endpoint.state.request_arrived(now)
        else {
            self.saw(Seen::RequestRejected);
            return self.signal(id, Event::Closed(link.other(), Reason::Rejected));
        };
        if self.peer(id).link.is_some() {
            self.saw(replaced.map_or(Seen::AttemptReplaced, |_| Seen::LiveLinkReplaced));
        }
        self.release_link(id);
        let (reply, is_iwarp) = (request.reply(self.link_end(id.host)), self.is_iwarp);
        let end = self.end(link);
        (end.held, end.sent) = (true, Some(reply));
        end.agreement = reply.agreement(&request, is_iwarp);
        self.peer(id).link = Some(link);
        self.peer(id).endpoint.state.handshake_sent(now);
        self.set_timer(id);
        self.signal(id, Event::Reply(link.other()));
        self.resume_senders(id);
    }

    pub(super) fn reply_arrives(&mut self, link: LinkId) {
        let Some(id) = self.holder(link) else {
            let id = self.end(link).peer;
            return self.signal(id, Event::Closed(link.other(), Reason::Rejected));
        };
        let reply = ConnectData::read_reply(&self.private_data(link), address(id.host))
            .expect("an honest reply is valid");
        let request = self.end(link).sent.expect("it has asked");
        let agreement = request.agreement(&reply, self.is_iwarp);
        assert_eq!(agreement.framing, self.end(link.other()).agreement.framing);
        self.end(link).agreement = agreement;
        self.establish(link, false);
        self.signal(id, Event::Ready(link.other()));
    }

    /// The CM reports `link` as established, or else the link `has_frame`.
    pub(super) fn establish(&mut self, link: LinkId, has_frame: bool) {
        let Some(id) = self.holder(link) else { return };
        let (agreement, now) = (self.end(link).agreement, self.now);
        let config = self.hosts[id.host].config;
        let state = &mut self.peer(id).endpoint.state;
        if state
            .established(now, agreement, has_frame, config)
            .is_none()
        {
            return;
        }
        assert!(
            !self.is_iwarp || link.side == 0 || has_frame,
            "on iWARP, the side that has accepted may send first"
        );
        self.set_timer(id);
        if has_frame {
            self.saw(Seen::EstablishedByFrame);
        } else {
            self.xmit(id);
            self.resume_senders(id);
        }
        self.wake_writers(id.host);
    }

    pub(super) fn closed(&mut self, link: LinkId, reason: Reason) {
        let (Some(id), now) = (self.holder(link), self.now) else {
            return;
        };
        if self.peer(id).endpoint.state.cm_failed(now, reason) {
            self.lose_link(id, reason);
        } else {
            self.set_timer(id);
        }
    }

    /// Drops the link of the peer, if it has one.
    pub(super) fn lose_link(&mut self, id: PeerId, reason: Reason) {
        let (now, config) = (self.now, self.hosts[id.host].config);
        if let Some(peer) = self.find_peer(id).filter(|peer| peer.link.is_some()) {
            peer.endpoint.state.link_lost(now, reason.into(), config);
            self.release_link(id);
            self.review(id);
            self.resume_senders(id);
        }
    }

    /// Destroys the link that the protocol has given up, if there was one.
    fn release_link(&mut self, id: PeerId) {
        let Some(link) = self.peer(id).link.take() else {
            return;
        };
        if self.peer(id).endpoint.is_mid_message() {
            self.saw(Seen::LostMidMessage);
        }
        self.peer(id).endpoint.drop_partial();
        self.end(link).held = false;
        if !self.is_dead(link) {
            self.signal(id, Event::Closed(link.other(), Reason::Disconnected));
        }
    }

    /// Stops all frames. Each side finds out in its own time, and one perhaps not at all.
    pub(super) fn cut(&mut self, wire: usize) {
        self.saw(Seen::Cut);
        self.wires[wire].cut = true;
        let deaf = self.rng.index(6);
        for side in 0..2 {
            if side == deaf {
                self.saw(Seen::Unnoticed);
            } else {
                let delay = self.time_to_notice();
                self.after(delay, Event::Closed(LinkId { wire, side }, Reason::Broken));
            }
        }
    }

    /// Drops every packet between two hosts for `len`, and tells neither.
    pub(super) fn black_out(&mut self, one: usize, other: usize, len: Millis) {
        self.saw(Seen::Blackout);
        for (host, slot) in [(one, other), (other, one)] {
            self.blackouts[host][slot] = self.blackouts[host][slot].max(self.now + len);
            if let Some(link) = self.find_peer(PeerId { host, slot }).and_then(|it| it.link) {
                let wire = &mut self.wires[link.wire];
                (wire.cut, wire.is_black_hole) = (true, true);
            }
        }
    }

    pub(super) fn time_to_notice(&mut self) -> Millis {
        let longest = self.rng.pick(&[3, 3, 30, 300]);
        self.rng.below(longest)
    }

    /// Sends a message of the connection manager, from the peer `from`.
    fn signal(&mut self, from: PeerId, event: Event) {
        let mut longest = 4;
        if self.is_blacked_out(from) || (self.misfortune() && self.rng.one_in(3)) {
            self.last_lost_handshake = self.now;
            return self.saw(Seen::LostHandshake);
        } else if self.misfortune() {
            self.saw(Seen::DelayedHandshake);
            longest = self.rng.pick(&[30, 30, 300, 15_000]);
        }
        let delay = 1 + self.rng.below(longest);
        self.after(delay, event);
    }
}
