// SPDX-License-Identifier: GPL-2.0

//! The promises about readers that have stopped, and about links and peers that nobody uses.

use super::{
    calm::{ACK_LIMIT, RECOVERY_LIMIT},
    ids::{Address, PeerId, FIRST_PORT},
    tally::Seen,
    world::{Event, World},
};
use crate::proto::{cause::Reason, time::Millis};

/// How long after its last use a peer must be gone. An attempt to connect can take 10 s of that.
const FORGET_LIMIT: Millis = 30_000;

impl World {
    /// Only the messages for a stopped reader wait, and they all arrive once it reads again.
    pub(super) fn check_stopped_reader(&mut self, from: Address, host: usize) {
        let id = PeerId {
            host: from.host,
            slot: host,
        };
        let [stopped, bystander] = [FIRST_PORT, FIRST_PORT + 1].map(|port| Address { host, port });
        for address in [stopped, bystander] {
            if self.socket(address).is_none() {
                self.open(address);
            }
        }
        let has_control = self.has_control(id);
        let link = self.peer(id).link;
        self.stop_reader(stopped);
        let overhead = self.hosts[host].huge_overhead();
        self.socket(stopped).expect("it is open").overhead = overhead;
        let senders = self.addresses(from.host).filter(|&it| it != from);
        let senders: Vec<Address> = senders.take(3).collect();
        for &sender in &senders {
            self.close(sender);
            self.open(sender);
            self.socket(sender).expect("it is open").send_limit = 200_000;
            self.send(sender, stopped, 12 / senders.len() as u64);
            if self.rng.one_in(2) {
                self.close(sender);
            }
        }

        for _ in 0..2 {
            let (count, pause) = (1 + self.rng.below(3), self.rng.pick(&[0, 5, 200]));
            self.send(from, bystander, count);
            self.run_for(pause);
        }
        if !has_control {
            // A refusal stops a plain link, but only until its cause has gone, at either end.
            if self.rng.one_in(2) {
                self.close(stopped);
            } else {
                senders.iter().for_each(|&it| self.close(it));
                self.expire_orphans(from.host);
            }
        }
        self.come_to_rest(self.now + ACK_LIMIT, |world| {
            let socket = world.hosts[from.host].sockets[from.index()].as_ref();
            let is_sending = socket.is_some_and(|it| !it.to_send.is_empty());
            (is_sending || world.ledger.is_owed_to(bystander))
                .then(|| "a stopped reader holds up another port".into())
        });
        if has_control {
            // Each orphan whose time is up is tried once more, and then waits again.
            self.post_held_orphans(from.host);
            self.run_for(1000);
            let refusals = self.tally.of(Seen::Refused);
            self.run_for(300);
            assert!(
                self.tally.of(Seen::Refused) == refusals,
                "a stopped reader is offered messages without end"
            );
            assert!(
                self.peer(id).link == link,
                "a stopped reader has cost a link"
            );
            if self.ledger.is_owed_to(stopped) {
                self.saw(Seen::PassedStoppedReader);
            }
        }
        self.resume_reader(stopped);
        self.come_to_rest(self.now + RECOVERY_LIMIT, Self::undelivered);
        self.come_to_rest(self.now + RECOVERY_LIMIT, Self::unacknowledged);
    }

    /// Once all programs have left, each peer is forgotten, unless it has a plain link.
    ///
    /// Messages that cross the proposal to close a link all arrive, and no operation is in doubt.
    pub(super) fn check_idle_peers(&mut self) {
        let losses = |world: &Self| {
            [Seen::OperationInDoubt, Seen::DroppedInDoubt].map(|it| world.tally.of(it))
        };
        let before = losses(self);
        let replaced_before = self.tally.of(Seen::ReplacedByWithdrawnRequest);
        // Without a peer timeout, a link that the storm has cut may not have been found out yet.
        let peers = self.hosts.iter().flat_map(|it| it.peers.iter().flatten());
        let links: Vec<_> = peers.filter_map(|it| it.link).collect();
        let has_dead_link = links.into_iter().any(|it| self.is_dead(it));
        for host in 0..self.hosts.len() {
            self.hosts[host].config.idle_timeout = self.rng.pick(&[1000, 2000]);
        }
        for latecomers in [2, 0] {
            self.latecomers = latecomers;
            for host in 0..self.hosts.len() {
                for address in self.addresses(host) {
                    self.close(address);
                    self.open(address);
                }
            }
            if latecomers != 0 {
                self.run_for(3200);
                self.latecomers = 0;
                self.run_for(10);
                self.come_to_rest(self.now + RECOVERY_LIMIT, Self::undelivered);
                self.come_to_rest(self.now + RECOVERY_LIMIT, Self::unacknowledged);
            }
        }
        // If two plain requests cross and the reply overtakes the one that lost, that request breaks
        // the new link. It has no stamp, so it looks the same as a request to reconnect.
        let was_overtaken = self.tally.of(Seen::ReplacedByWithdrawnRequest) != replaced_before;
        assert!(
            has_dead_link || was_overtaken || losses(self) == before,
            "closing a link has cost a message"
        );

        if self.hosts.len() > 1 && self.rng.one_in(3) {
            // Two hosts lose each other for good, while their sockets would like the link back.
            self.black_out(0, 1, 2 * FORGET_LIMIT);
            for (host, slot) in [(0, 1), (1, 0)] {
                self.lose_link(PeerId { host, slot }, Reason::Broken);
            }
        }
        self.come_to_rest(self.now + FORGET_LIMIT, |world| {
            let mut peers = world.hosts.iter().flat_map(|it| it.peers.iter().flatten());
            peers
                .any(|peer| (peer.endpoint.state.link()).is_none_or(|it| it.framing().control))
                .then(|| "a peer that nobody uses is kept".into())
        });
        self.saw(Seen::AllIdlePeersForgotten);
    }

    /// The peer proposes to close its link. A program on either host may want it just then.
    pub(super) fn close_proposed(&mut self, id: PeerId) {
        self.saw(Seen::CloseProposed);
        if self.latecomers != 0 {
            self.latecomers -= 1;
            let (id, delay) = (self.rng.pick(&[id, id.opposite()]), self.rng.below(4));
            self.after(delay, Event::Latecomer(id));
        }
    }

    pub(super) fn latecomer_sends(&mut self, id: PeerId) {
        self.saw(Seen::Latecomer);
        let port = FIRST_PORT;
        let [from, to] = [id.host, id.remote()].map(|host| Address { host, port });
        self.send(from, to, 4);
    }

    /// Whether the peer has a link, and that has control frames.
    pub(super) fn has_control(&mut self, id: PeerId) -> bool {
        let link = self.find_peer(id).and_then(|it| it.endpoint.state.link());
        link.is_some_and(|it| it.framing().control)
    }
}
