// SPDX-License-Identifier: GPL-2.0

//! Hosts with several adapters: their groups, the checks of idle paths, and the QPs of old links.

use super::{
    ids::{Adapter, LinkId, PeerId},
    tally::Seen,
    world::{Event, World},
};
use crate::proto::{
    cause::Reason,
    group::{AddressPair, Group, Groups},
    placement::RegionUse,
    wire::path::CheckAnswer,
};

impl World {
    /// Gives `host` a group of some of its adapters, or none, and tells it of some other groups.
    pub(super) fn regroup(&mut self, host: usize) {
        if self.adapters == 1 || self.hosts[host].control == 0 {
            return;
        }
        let mut order: Vec<usize> = (0..self.adapters).collect();
        order.truncate(
            self.rng
                .pick(&[1, 2, self.adapters, self.adapters, self.adapters]),
        );
        if self.rng.one_in(5) {
            order.reverse();
        }
        let group = |host, order: &[usize]| {
            Group::new(order.iter().map(|&index| Adapter { host, index }.address()))
        };
        self.hosts[host].group = group(host, &order);
        for other in 0..self.hosts.len() {
            self.hosts[host].configured[other] =
                group(other, &[0, 1]).filter(|_| self.rng.one_in(3));
        }
        self.run_timers(host);
    }

    /// Runs the timer of each peer of `host` at once, and has the peer check its paths.
    pub(super) fn run_timers(&mut self, host: usize) {
        let now = self.now;
        for id in PeerId::all(host) {
            if let Some(peer) = self.find_peer(id) {
                peer.endpoint.state.recheck_paths(now);
                self.set_timer_to(id, now);
            }
        }
    }

    pub(super) fn groups(&self, id: PeerId) -> Groups {
        let host = &self.hosts[id.host];
        Groups {
            local: host.group,
            configured: if id.remote() == id.host {
                host.group
            } else {
                host.configured[id.remote()]
            },
            learned: host.learned[id.remote()],
        }
    }

    /// Keeps what the remote host has announced, and gives the peer its groups.
    pub(super) fn update_groups(&mut self, id: PeerId) {
        if let Some(announcement) = self.peer(id).endpoint.state.take_announcement() {
            let learned = self.groups(id).learning(id.homes().remote, announcement);
            self.hosts[id.host].learned[id.remote()] = learned;
        }
        let (groups, now, config) = (self.groups(id), self.now, self.hosts[id.host].config);
        let state = &mut self.peer(id).endpoint.state;
        if let Err(reason) = state.set_groups(groups, now, config, |it| Some(Box::new(it))) {
            self.saw(Seen::PathLeftGroup);
            self.lose_link(id, reason);
        }
    }

    /// Lets the peer move its link, or begin a check.
    pub(super) fn steer(&mut self, id: PeerId) {
        let (now, link) = (self.now, self.peer(id).link);
        let adapter = link.map(|it| self.end(it).adapter);
        let host = &self.hosts[id.host];
        let is_drained = adapter.is_some_and(|it| host.drained[it.index]);
        let regions = RegionUse {
            has_any: host.has_regions,
            shared_at: None,
        };
        let config = host.config;
        let Some(plan) = self
            .peer(id)
            .endpoint
            .state
            .steer(now, is_drained, regions, config)
        else {
            return;
        };
        self.checks += 1;
        self.peer(id).check = self.checks;
        let (check, [ours, theirs]) = (self.checks, Adapter::ends_of(plan.path));
        let outcome = if self.is_unplugged(ours) {
            Err(Reason::NoDevice)
        } else if !self.passes(ours, theirs)
            || !self.passes(theirs, ours)
            || self.is_unplugged(theirs)
            || self.misfortune()
        {
            return;
        } else if self.hosts[theirs.host].control == 0 {
            Err(Reason::NotListening)
        } else {
            let path = AddressPair {
                local: plan.path.remote,
                remote: plan.path.local,
            };
            Ok(CheckAnswer {
                is_admitted: self
                    .groups(id.opposite())
                    .admits(id.opposite().homes(), path),
                is_drained: self.hosts[theirs.host].drained[theirs.index],
                incarnation: self.hosts[theirs.host].incarnation as u32,
            })
        };
        let delay = 1 + self.rng.below(4);
        self.after(delay, Event::CheckEnded(id, check, ours, outcome));
    }

    pub(super) fn check_ends(
        &mut self,
        id: PeerId,
        check: u64,
        ours: Adapter,
        outcome: Result<CheckAnswer, Reason>,
    ) {
        let (now, host) = (self.now, &self.hosts[id.host]);
        let (config, is_drained) = (host.config, host.drained[ours.index]);
        let Some(peer) = self.find_peer(id).filter(|it| it.check == check) else {
            return;
        };
        let link = peer.link;
        if let Err(reason) = peer
            .endpoint
            .state
            .check_ended(now, outcome, is_drained, config)
        {
            let link = link.expect("only a link is dropped");
            assert!(
                self.is_dead(link),
                "a host that has kept its home address loses its link"
            );
            self.lose_link(id, reason);
        }
        self.saw(Seen::Checked);
        self.set_timer_to(id, now);
    }

    /// The QP of `link`, which was up, has reached the error state.
    pub(super) fn link_stops(&mut self, link: LinkId) {
        let id = self.end(link).peer;
        let Some(peer) = self.find_peer(id).filter(|it| it.unstopped.contains(&link)) else {
            return;
        };
        peer.unstopped.retain(|&it| it != link);
        peer.endpoint.state.link_stopped();
        if let Some(waiting) = peer.link {
            self.handshake(waiting);
        }
        self.review(id);
    }

    /// A request has arrived at `link`. No earlier QP of its peer on another path may take writes.
    pub(super) fn expect_no_late_write(&mut self, id: PeerId, link: LinkId) {
        let path = |world: &Self, link: LinkId| {
            [link, link.other()].map(|it| world.wires[it.wire].ends[it.side].adapter)
        };
        for earlier in self.peer(id).unstopped.clone() {
            assert!(
                path(self, earlier) == path(self, link) || !self.end(link).had_paths,
                "a write of the old path can land after something that was sent on the new one"
            );
        }
    }
}
