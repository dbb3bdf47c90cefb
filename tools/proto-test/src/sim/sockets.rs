// SPDX-License-Identifier: GPL-2.0

//! Sockets, and the programs that write to and read from them.

use super::{
    ledger::{Life, Loss},
    peer::{PeerId, PASSIVE, SLOTS},
    tally::Seen,
    world::{Event, World},
};
use crate::{
    endpoint::Payload,
    proto::{
        congestion::{charge, class, locate, Backlog, MAP_LEN},
        dial::Millis,
        orphan::Filter,
    },
};
use std::collections::VecDeque;

pub(super) const PORTS: [u16; 2] = [2, 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) host: usize,
    pub(super) port: u16,
}

impl Address {
    pub(super) fn all(host: usize) -> impl Iterator<Item = Self> {
        PORTS.into_iter().map(move |port| Self { host, port })
    }
}

pub(super) struct Socket {
    pub(super) port: u16,
    life: Life,
    /// What its program has yet to send: where to, and how long.
    pub(super) to_send: VecDeque<(Address, usize)>,
    refused: [bool; SLOTS],
    awaits_pong: bool,
    send_limit: usize,
    receive_limit: usize,
    /// The memory that a message holds beyond its length. Huge ones bring the hard limit near.
    overhead: usize,
    read_time: Millis,
    backlog: Backlog,
    unread: VecDeque<usize>,
}

impl Socket {
    pub(super) fn is_waiting(&self) -> bool {
        self.awaits_pong || !self.to_send.is_empty()
    }
}

impl World {
    fn binding(&mut self, address: Address) -> &mut Option<Socket> {
        &mut self.hosts[address.host].sockets[usize::from(address.port - PORTS[0])]
    }

    pub(super) fn socket(&mut self, address: Address) -> Option<&mut Socket> {
        self.binding(address).as_mut()
    }

    pub(super) fn open_all(&mut self, host: usize) {
        Address::all(host).for_each(|address| self.open(address));
    }

    pub(super) fn open(&mut self, address: Address) {
        *self.binding(address) = Some(Socket {
            port: address.port,
            life: self.ledger.opened(),
            to_send: VecDeque::new(),
            refused: [false; SLOTS],
            awaits_pong: false,
            send_limit: self.rng.pick(&[2, 10_000, 200_000, 200_000]),
            receive_limit: self.rng.pick(&[0, 6000, 200_000, 200_000]),
            overhead: self.rng.pick(&[256, 256, 6 << 20]),
            read_time: self.rng.pick(&[1, 10, 100]),
            backlog: Backlog::default(),
            unread: VecDeque::new(),
        });
    }

    pub(super) fn close(&mut self, address: Address) {
        let Some(socket) = self.binding(address).take() else {
            return;
        };
        self.ledger.closed(socket.life);
        let discards = self.rng.one_in(4);
        for id in PeerId::all(address.host) {
            self.leave_orphans(id, &socket, discards);
            self.wake(id);
        }
        self.renew(address.host, socket.refused, Seen::RenewedByClose);
        self.publish_map(address.host);
    }

    /// Keeps what can outlive `socket`, unless that `discards` its messages as it closes.
    fn leave_orphans(&mut self, id: PeerId, socket: &Socket, discards: bool) {
        let (Some(peer), ledger) = (&mut self.hosts[id.host].peers[id.slot], &self.ledger) else {
            return;
        };
        let mut scratch = [0xff; MAP_LEN];
        let mut filter = Filter::new(&mut scratch);
        let removed = peer.endpoint.remove(|envelope, payload| {
            let own = payload.id().filter(|&it| ledger.sender(it) == socket.life);
            own.is_some_and(|it| {
                discards || !filter.keeps(envelope.dest_port, ledger.needs_process(it))
            })
        });
        peer.endpoint.ask_for_ack();
        match discards {
            true => self.give_up(removed, Loss::GivenUp, Seen::Cancelled),
            false => self.give_up(removed, Loss::NeededProcess, Seen::OrphanNeededProcess),
        }
    }

    /// The time of the host's orphans is up. After the storm that never happens, so they must arrive.
    pub(super) fn expire_orphans(&mut self, host: usize) {
        for id in PeerId::all(host) {
            if let (Some(peer), ledger) = (&mut self.hosts[host].peers[id.slot], &self.ledger) {
                let is_orphan =
                    |payload: Payload| payload.id().is_some_and(|it| ledger.is_orphan(it));
                let removed = peer.endpoint.remove(|_, payload| is_orphan(payload));
                self.give_up(removed, Loss::GivenUp, Seen::OrphanExpired);
                self.wake(id);
            }
        }
    }

    fn give_up(&mut self, removed: Vec<Payload>, loss: Loss, seen: Seen) {
        for id in removed.into_iter().filter_map(Payload::id) {
            self.saw(seen);
            self.ledger.lost(id, loss);
        }
    }

    /// Pings host `to`. If `awaited`, the run fails without an answer.
    pub(super) fn ping(&mut self, from: Address, to: usize, awaited: bool) {
        let Some(socket) = self.socket(from) else {
            return;
        };
        socket.awaits_pong |= awaited;
        socket.to_send.push_back((Address { host: to, port: 0 }, 0));
        self.write(from);
    }

    /// Sends until the program has nothing left or would block.
    pub(super) fn write(&mut self, from: Address) {
        while let Some(socket) = self.socket(from) {
            let Some(&(to, len)) = socket.to_send.front() else {
                return;
            };
            let (life, limit) = (socket.life, socket.send_limit);
            let id = PeerId {
                host: from.host,
                slot: to.host,
            };
            if self
                .find_peer(id)
                .is_some_and(|peer| peer.remote_map & locate(to.port).1 != 0)
            {
                return self.saw(Seen::BlockedByCongestion);
            }
            // Any room admits a message of any length. If it had to fit, a long one could wait
            // for ever behind short ones that asked for no ack.
            let unacked = self.unacked(from.host, life);
            if unacked >= limit {
                return self.saw(Seen::BlockedBySendBuffer);
            }
            let payload = if to.port == 0 {
                Payload::Empty
            } else {
                let target = self.socket(to).map(|socket| socket.life);
                Payload::Data {
                    id: self
                        .ledger
                        .sent((from.host, life), (to, target), self.rng.one_in(12)),
                    len,
                }
            };
            self.trace(format_args!("  {from:?} sends {payload:?} to {to:?}"));
            let urgent = unacked + charge(len) >= limit / 2;
            self.peer(id)
                .endpoint
                .enqueue(from.port, to.port, payload, urgent);
            self.wake(id);
            self.socket(from).expect("it is open").to_send.pop_front();
        }
    }

    fn unacked(&self, host: usize, socket: Life) -> usize {
        let peers = self.hosts[host].peers.iter().flatten();
        peers
            .flat_map(|peer| peer.endpoint.queued())
            .filter(|(_, payload)| {
                payload
                    .id()
                    .is_some_and(|id| self.ledger.sender(id) == socket)
            })
            .map(|(_, payload)| charge(payload.len()))
            .sum()
    }

    /// Offers a message to the socket at `to`. Returns whether it was taken.
    pub(super) fn deliver(&mut self, via: PeerId, to: Address, payload: Payload) -> bool {
        let Some(socket) = self.socket(to) else {
            self.give_up(vec![payload], Loss::Unbound, Seen::Unbound);
            return true;
        };
        let len = payload.len();
        if !socket.backlog.has_room(socket.receive_limit) {
            socket.refused[via.slot] = true;
            self.saw(Seen::Refused);
            return false;
        }
        socket
            .backlog
            .add(len, len + socket.overhead, socket.receive_limit);
        socket.unread.push_back(len);
        socket.awaits_pong &= payload != Payload::Empty;
        let (life, read_time) = (socket.life, socket.read_time);
        if socket.unread.len() == 1 {
            self.after(read_time, Event::Read(to));
        }
        self.publish_map(to.host);
        self.peer(via).delivered_to |= class(to.port);
        match payload {
            Payload::Data { id, .. } => {
                let has_control = self.peer(via).endpoint.has_control_frames();
                if self.ledger.delivered(id, life, has_control) {
                    self.saw(Seen::RepeatedOnThePlainWire);
                }
                if self.ledger.is_orphan(id) {
                    self.saw(Seen::OrphanDelivered);
                }
                self.count_delivery(via);
            }
            Payload::Empty => self.saw(Seen::Pong),
            Payload::Map(_) => panic!("a map reached a socket"),
        }
        true
    }

    fn count_delivery(&mut self, via: PeerId) {
        self.saw(Seen::Delivered);
        self.saw(match self.hosts[via.host].window {
            0 => Seen::DeliveredWithoutCredits,
            _ => Seen::DeliveredWithCredits,
        });
        if via.slot == PASSIVE {
            self.saw(Seen::DeliveredToSelf);
        } else if self.hosts[via.remote()].restarted {
            self.saw(Seen::DeliveredAfterRestart);
        }
    }

    pub(super) fn read(&mut self, address: Address) {
        let Some(socket) = self.socket(address) else {
            return;
        };
        let Some(len) = socket.unread.pop_front() else {
            return;
        };
        let next = (!socket.unread.is_empty()).then_some(socket.read_time);
        if socket
            .backlog
            .remove(len, len + socket.overhead, socket.receive_limit)
        {
            let refused = std::mem::take(&mut socket.refused);
            self.renew(address.host, refused, Seen::RenewedByRead);
        }
        self.publish_map(address.host);
        if let Some(delay) = next {
            self.after(delay, Event::Read(address));
        }
    }

    /// Asks again for the messages that a socket refused.
    fn renew(&mut self, host: usize, refused: [bool; SLOTS], why: Seen) {
        for id in PeerId::all(host).filter(|id| refused[id.slot]) {
            if self
                .find_peer(id)
                .is_some_and(|peer| peer.endpoint.is_refusing())
            {
                if self.peer(id).endpoint.request_resend() {
                    self.saw(Seen::ResentOnTheSameLink);
                    self.wake(id);
                } else {
                    self.saw(why);
                    self.lose_link(id);
                }
            }
        }
    }

    pub(super) fn map(&self, host: usize) -> u8 {
        let sockets = self.hosts[host].sockets.iter().flatten();
        sockets
            .filter(|socket| socket.backlog.is_congested())
            .fold(0, |map, socket| map | locate(socket.port).1)
    }

    fn publish_map(&mut self, host: usize) {
        let map = self.map(host);
        for id in PeerId::all(host) {
            if self
                .find_peer(id)
                .is_some_and(|peer| peer.endpoint.set_map(map))
            {
                self.wake(id);
            }
        }
    }
}
