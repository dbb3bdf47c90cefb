// SPDX-License-Identifier: GPL-2.0

//! Sockets, and the programs that write to and read from them.

use super::{
    ids::{Address, PeerId, PASSIVE, PORTS},
    ledger::Loss,
    tally::Seen,
    world::{Event, Socket, World},
};
use crate::{
    endpoint::Payload,
    proto::{
        backlog::Backlog,
        operation::OpProgress,
        orphan::OrphanFilter,
        receiver::Delivery,
        send_buffer::SendCharge,
        wire::cong_map::{locate, MAP_LEN},
    },
};
use std::collections::VecDeque;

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
            self.xmit(id);
            self.review(id);
        }
        if socket.backlog.has_refused() {
            self.request_resend(address.host, Seen::RenewedByClose);
        }
        self.publish_map(address.host);
    }

    /// Keeps what can outlive `socket`, unless that `discards` its messages as it closes.
    fn leave_orphans(&mut self, id: PeerId, socket: &Socket, discards: bool) {
        let (Some(peer), ledger) = (&mut self.hosts[id.host].peers[id.slot], &self.ledger) else {
            return;
        };
        let mut scratch = [0xff; MAP_LEN];
        let mut filter = OrphanFilter::new(&mut scratch);
        let removed = peer.endpoint.remove(|envelope, payload| {
            let own = payload.id().filter(|&it| ledger.sender(it) == socket.life);
            own.is_some_and(|it| {
                discards || !filter.keeps(envelope.dest_port, ledger.needs_process(it))
            })
        });
        peer.endpoint.state.session.ask_for_ack();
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
                self.review(id);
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
                .is_some_and(|peer| peer.endpoint.state.session.is_congested(to.port))
            {
                return self.saw(Seen::BlockedByCongestion);
            }
            let unacked = self.unacked(from.host, life);
            if !unacked.has_room(limit) {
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
            let is_urgent = unacked.and(len).needs_ack(limit);
            let write = payload.id().filter(|&it| self.ledger.needs_process(it));
            let endpoint = &mut self.peer(id).endpoint;
            endpoint.enqueue(from.port, to.port, payload, is_urgent);
            write.inspect(|&it| endpoint.set_operation(it, OpProgress::Queued));
            self.review(id);
            self.message_queued(id, write.is_none().then_some(len));
            self.socket(from).expect("it is open").to_send.pop_front();
        }
    }

    fn unacked(&self, host: usize, socket: usize) -> SendCharge {
        let peers = self.hosts[host].peers.iter().flatten();
        peers
            .flat_map(|peer| peer.endpoint.queued())
            .filter(|(_, payload)| {
                payload
                    .id()
                    .is_some_and(|id| self.ledger.sender(id) == socket)
            })
            .fold(SendCharge::default(), |sum, (_, it)| sum.and(it.len()))
    }

    /// Offers a message to the socket at `to`.
    pub(super) fn deliver(&mut self, via: PeerId, to: Address, payload: Payload) -> Delivery {
        let Some(socket) = self.socket(to) else {
            self.give_up(vec![payload], Loss::Unbound, Seen::Unbound);
            return Delivery::Closed;
        };
        let len = payload.len();
        if !socket.backlog.has_room(socket.receive_limit) {
            self.saw(Seen::Refused);
            return Delivery::Full;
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
        match payload {
            Payload::Data { id, .. } => {
                let has_control =
                    (self.peer(via).endpoint.state.link()).is_some_and(|it| it.framing().control);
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
        Delivery::Queued
    }

    fn count_delivery(&mut self, via: PeerId) {
        self.saw(Seen::Delivered);
        self.saw(match self.hosts[via.host].window {
            0 => Seen::DeliveredWithoutCredits,
            _ => Seen::DeliveredWithCredits,
        });
        if self.is_iwarp {
            self.saw(Seen::DeliveredOnIwarp);
        }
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
            self.request_resend(address.host, Seen::RenewedByRead);
        }
        self.publish_map(address.host);
        if let Some(delay) = next {
            self.after(delay, Event::Read(address));
        }
    }

    /// Tells each peer of `host` that a socket which has refused messages has room again.
    fn request_resend(&mut self, host: usize, why: Seen) {
        for id in PeerId::all(host) {
            let Some(state) = self.find_peer(id).map(|peer| &mut peer.endpoint.state) else {
                continue;
            };
            let is_refusing = state.link().is_some_and(|link| link.is_refusing());
            match state.active_link().map(|mut link| link.request_resend()) {
                Some(Err(reason)) => {
                    self.saw(why);
                    self.lose_link(id, reason);
                }
                _ if is_refusing => self.saw(Seen::ResentOnTheSameLink),
                _ => {}
            }
            self.xmit(id);
        }
    }

    pub(super) fn map(&self, host: usize) -> u8 {
        let sockets = self.hosts[host].sockets.iter().flatten();
        sockets
            .filter(|socket| socket.backlog.is_congested())
            .fold(0, |map, socket| map | locate(socket.port).1)
    }

    pub(super) fn publish_map(&mut self, host: usize) {
        let map = self.map(host);
        for id in PeerId::all(host) {
            if self
                .find_peer(id)
                .is_some_and(|peer| peer.endpoint.set_map(map))
            {
                self.xmit(id);
            }
        }
    }
}
