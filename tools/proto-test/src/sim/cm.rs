// SPDX-License-Identifier: GPL-2.0

//! Making and losing links, through a connection manager that loses and delays its messages.

use super::{
    ledger::Amnesia,
    peer::PeerId,
    tally::Seen,
    world::{Event, World},
};
use crate::{
    endpoint::Packet,
    proto::{
        connect::{Agreement, ConnectData},
        dial::{Backoff, Millis},
        extension::Offer,
    },
};
use std::{collections::VecDeque, net::IpAddr};

const DIALLER: usize = 0;
const ACCEPTOR: usize = 1;

/// One end of one attempt to connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LinkId {
    pub(super) wire: usize,
    side: usize,
}

impl LinkId {
    pub(super) fn other(self) -> Self {
        Self {
            side: 1 - self.side,
            ..self
        }
    }
}

pub(super) struct End {
    pub(super) peer: PeerId,
    /// Whether the peer holds this end.
    pub(super) held: bool,
    /// That of its host when the link was dialled.
    pub(super) amnesia: Amnesia,
    /// The connect data that this end sent.
    hello: Vec<u8>,
    /// Our request, if we made it.
    request: Option<ConnectData>,
    pub(super) agreement: Agreement,
    /// Receives that were used and are not posted again yet.
    pub(super) used: u32,
    pub(super) incoming: VecDeque<Packet>,
    /// Whether a send has failed, so that an error is on its way.
    pub(super) failing: bool,
}

pub(super) struct Wire {
    ends: [End; 2],
    pub(super) cut: bool,
    /// How many more frames get through, while the storm lasts.
    pub(super) fuse: u64,
}

fn address(host: usize) -> IpAddr {
    [192, 0, 2, host as u8 + 1].into()
}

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

    pub(super) fn dial(&mut self, id: PeerId) {
        let link = LinkId {
            wire: self.wires.len(),
            side: DIALLER,
        };
        let ends = [id, id.opposite()].map(|peer| End {
            peer,
            held: peer == id,
            amnesia: self.ledger.amnesia[peer.host],
            hello: Vec::new(),
            request: None,
            agreement: Agreement::default(),
            used: 0,
            incoming: VecDeque::new(),
            failing: false,
        });
        let fuse = self.rng.below(self.calmness * 6);
        self.wires.push(Wire {
            ends,
            cut: false,
            fuse,
        });
        assert!(
            self.peer(id).link.replace(link).is_none(),
            "a peer with a link dials"
        );
        let delay = self.rng.below(3);
        self.after(delay, Event::Resolved(link));
    }

    /// Each link has its own, as if the host had swapped modules with its messages still queued.
    fn offer(&mut self, host: usize) -> Option<Offer> {
        let (features, buffers) = (
            self.rng.pick(&[0, 1, 2, 3, 3]),
            self.rng.pick(&[3, 40, 255]),
        );
        let features = features | self.hosts[host].control;
        Offer::new(features, buffers, self.rng.pick(&[1, 4, 15]))
    }

    pub(super) fn resolved(&mut self, link: LinkId) {
        let Some(id) = self.holder(link) else { return };
        if self.hosts[id.host].unplugged {
            self.saw(Seen::DeviceAbsent);
            return self.lose_link(id);
        }
        let window = self.hosts[id.host].window;
        let request = ConnectData::request(address(id.host), address(id.remote()), 0, window)
            .offering(self.offer(id.host));
        self.end(link).hello = request.encode().to_vec();
        self.end(link).request = Some(request);
        let now = self.now;
        self.peer(id).dialer.requesting(now);
        self.signal(Event::Request(link.other()));
    }

    pub(super) fn request_arrives(&mut self, link: LinkId) {
        let (id, now) = (self.end(link).peer, self.now);
        if self.hosts[id.host].unplugged {
            return self.signal(Event::Closed(link.other()));
        }
        let hello = self.end(link.other()).hello.clone();
        let request = ConnectData::read_request(&hello, address(id.host), address(id.remote()))
            .expect("an honest request is valid");
        if !self.peer(id).dialer.request_arrived(now) {
            self.saw(Seen::RequestRejected);
            return self.signal(Event::Closed(link.other()));
        }
        if self.peer(id).link.is_some() {
            let was_up = self.peer(id).endpoint.is_up();
            self.saw(if was_up {
                Seen::LiveLinkReplaced
            } else {
                Seen::AttemptReplaced
            });
            self.drop_link(id);
        }
        let reply = request.reply(self.hosts[id.host].window, self.offer(id.host));
        let end = self.end(link);
        end.held = true;
        end.hello = reply.encode().to_vec();
        end.agreement = reply.agreement(&request);
        self.peer(id).link = Some(link);
        self.signal(Event::Reply(link.other()));
        self.wake(id);
    }

    pub(super) fn reply_arrives(&mut self, link: LinkId) {
        let Some(id) = self.holder(link) else {
            return self.signal(Event::Closed(link.other()));
        };
        let reply = ConnectData::read_reply(&self.end(link.other()).hello, address(id.host))
            .expect("an honest reply is valid");
        let agreement = self.end(link).request.expect("it asked").agreement(&reply);
        assert_eq!(agreement.framing, self.end(link.other()).agreement.framing);
        self.end(link).agreement = agreement;
        self.establish(link);
        // On iWARP the acceptor must wait for the first frame. Credits must work without that too:
        // only when both ends start at once can they both run out.
        if reply.credit == 0 || self.rng.one_in(2) {
            self.signal(Event::Ready(link.other()));
        }
    }

    pub(super) fn establish(&mut self, link: LinkId) {
        let Some(id) = self.holder(link) else { return };
        let (agreement, now) = (self.end(link).agreement, self.now);
        let peer = self.peer(id);
        if !peer.endpoint.is_up() {
            peer.endpoint.agree(agreement);
            peer.dialer.established(now);
            self.note_in_doubt(id);
            self.wake(id);
        }
    }

    pub(super) fn closed(&mut self, link: LinkId) {
        if let Some(id) = self.holder(link) {
            self.lose_link(id);
        }
    }

    /// Drops the peer's link, if it has one, and lets it dial again.
    pub(super) fn lose_link(&mut self, id: PeerId) {
        if let Some(progressed) = self.drop_link(id) {
            let now = self.now;
            self.peer(id).dialer.lost(now, progressed, Backoff::DEFAULT);
            self.wake(id);
        }
    }

    /// Returns whether the link moved any message, if there was one.
    fn drop_link(&mut self, id: PeerId) -> Option<bool> {
        let peer = self.find_peer(id)?;
        let link = peer.link.take()?;
        let was_mid_message = peer.endpoint.is_mid_message();
        let progressed = peer.endpoint.link_lost();
        if was_mid_message {
            self.saw(Seen::LostMidMessage);
        }
        self.end(link).held = false;
        if !self.is_dead(link) {
            self.signal(Event::Closed(link.other()));
        }
        Some(progressed)
    }

    /// Stops all frames. Each side finds out in its own time, and one perhaps not at all.
    pub(super) fn cut(&mut self, wire: usize) {
        self.saw(Seen::Cut);
        self.wires[wire].cut = true;
        let deaf = self.rng.index(6);
        for side in [DIALLER, ACCEPTOR] {
            if side == deaf {
                self.saw(Seen::Unnoticed);
            } else {
                let delay = self.time_to_notice();
                self.after(delay, Event::Closed(LinkId { wire, side }));
            }
        }
    }

    pub(super) fn time_to_notice(&mut self) -> Millis {
        let longest = self.rng.pick(&[3, 3, 30, 300]);
        self.rng.below(longest)
    }

    /// A heartbeat is due on each quiet link on which its host is waiting.
    pub(super) fn heartbeats(&mut self) {
        for id in (0..self.hosts.len()).flat_map(PeerId::all) {
            let Some(peer) = self.find_peer(id) else {
                continue;
            };
            let waits = peer.endpoint.queued().next().is_some() || peer.remote_map != 0;
            if waits && peer.endpoint.is_up() {
                if !peer.endpoint.heartbeat() {
                    self.lose_link(id);
                }
                self.saw(Seen::Heartbeat);
                self.wake(id);
            }
        }
    }

    /// Sends a message of the connection manager.
    fn signal(&mut self, event: Event) {
        let mut longest = 4;
        if self.misfortune() {
            if self.rng.one_in(3) {
                return self.saw(Seen::LostHandshake);
            }
            self.saw(Seen::DelayedHandshake);
            longest = self.rng.pick(&[30, 30, 300, 15_000]);
        }
        let delay = 1 + self.rng.below(longest);
        self.after(delay, event);
    }
}
