// SPDX-License-Identifier: GPL-2.0

//! A host's durable state for one remote address, and the worker that looks after it.

use super::{
    cm::LinkId,
    tally::Seen,
    world::{Event, World, MAX_HOSTS},
};
use crate::{
    endpoint::Endpoint,
    proto::{
        congestion::class,
        dial::{Action, Dialer, Millis, Role},
        session,
    },
};

/// The slot of the end that accepts a host's link to itself. Other slots are remote hosts.
pub(super) const PASSIVE: usize = MAX_HOSTS;
pub(super) const SLOTS: usize = MAX_HOSTS + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerId {
    pub(super) host: usize,
    pub(super) slot: usize,
}

impl PeerId {
    pub(super) fn all(host: usize) -> impl Iterator<Item = Self> {
        (0..SLOTS).map(move |slot| Self { host, slot })
    }

    pub(super) fn remote(self) -> usize {
        if self.slot == PASSIVE {
            self.host
        } else {
            self.slot
        }
    }

    /// The peer that gets this one's requests.
    pub(super) fn opposite(self) -> Self {
        let slot = if self.slot == self.host {
            PASSIVE
        } else {
            self.host
        };
        Self {
            host: self.remote(),
            slot,
        }
    }
}

pub(super) struct Peer {
    pub(super) endpoint: Endpoint,
    pub(super) dialer: Dialer,
    pub(super) link: Option<LinkId>,
    pub(super) remote_map: u8,
    /// The classes of the ports that it has delivered to.
    pub(super) delivered_to: u64,
    timer: Option<Millis>,
    woken: bool,
}

impl World {
    pub(super) fn find_peer(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.hosts[id.host].peers[id.slot].as_mut()
    }

    /// The peer, made anew if it is not known.
    pub(super) fn peer(&mut self, id: PeerId) -> &mut Peer {
        if self.find_peer(id).is_none() {
            let role = match id.slot {
                PASSIVE => Role::Passive,
                remote => Role::between(id.host, remote),
            };
            let mut endpoint = Endpoint::resume(self.hosts[id.host].tombstones.take(&id.slot));
            endpoint.set_map(self.map(id.host));
            self.hosts[id.host].peers[id.slot] = Some(Peer {
                endpoint,
                dialer: Dialer::new(role, self.rng.next() as u32),
                link: None,
                remote_map: 0,
                delivered_to: 0,
                timer: None,
                woken: false,
            });
        }
        self.find_peer(id).expect("it was just made")
    }

    /// Has the peer's worker run soon, if there is such a peer.
    pub(super) fn wake(&mut self, id: PeerId) {
        if self
            .find_peer(id)
            .is_some_and(|peer| !std::mem::replace(&mut peer.woken, true))
        {
            let delay = self.rng.below(2);
            self.after(delay, Event::Work(id));
        }
    }

    pub(super) fn work(&mut self, id: PeerId) {
        let (now, wanted) = (self.now, self.is_wanted(id));
        let Some(peer) = self.find_peer(id) else {
            return;
        };
        peer.woken = false;
        match peer.dialer.poll(now, wanted) {
            Action::Wait => self.pump(id),
            Action::Dial => self.dial(id),
            Action::GiveUp => {
                self.saw(Seen::TimedOut);
                self.lose_link(id);
            }
            Action::Forget => {
                assert!(peer.link.is_none(), "a peer with a link is forgotten");
                let tombstone = peer.endpoint.tombstone();
                let host = &mut self.hosts[id.host];
                host.peers[id.slot] = None;
                if tombstone.is_some_and(|it| host.tombstones.insert(id.slot, it)) {
                    self.ledger.amnesia[id.host] += 1;
                    self.saw(Seen::TombstoneLost);
                }
                return self.saw(Seen::Forgotten);
            }
        }
        let peer = self.peer(id);
        let deadline = peer.dialer.deadline();
        if std::mem::replace(&mut peer.timer, deadline) != deadline {
            if let Some(deadline) = deadline {
                self.after(deadline.saturating_sub(now), Event::Timer(id));
            }
        }
    }

    fn is_wanted(&self, id: PeerId) -> bool {
        let host = &self.hosts[id.host];
        let Some(peer) = &host.peers[id.slot] else {
            return false;
        };
        let has_messages = peer.endpoint.queued().any(|(port, _)| port != 0);
        let sockets = host.sockets.iter().flatten();
        let bound = sockets.fold(0, |mask, socket| mask | class(socket.port));
        session::is_needed(has_messages, peer.remote_map != 0, bound, peer.delivered_to)
    }
}
