// SPDX-License-Identifier: GPL-2.0

//! The traffic and the faults that a seed deals out.

use super::{
    ids::{Address, PeerId, FIRST_PORT},
    tally::Seen,
    world::{Event, Host, World},
};
use crate::proto::cause::Reason;

/// Message lengths, around the edges of fragments.
const LENGTHS: [usize; 10] = [0, 1, 1, 100, 100, 4095, 4096, 4097, 8192, 13_000];

impl World {
    /// Whether a fault strikes now. None does after the storm.
    pub(super) fn misfortune(&mut self) -> bool {
        self.steps > 0 && self.rng.one_in(self.calmness)
    }

    pub(super) fn any_address(&mut self) -> Address {
        // The first two ports are busy, however many there are.
        let ports = self.rng.pick(&[2, self.ports]);
        Address {
            host: self.rng.index(self.hosts.len()),
            port: FIRST_PORT + self.rng.below(ports.into()) as u16,
        }
    }

    pub(super) fn step(&mut self) {
        let (here, there) = (self.any_address(), self.any_address());
        match self.rng.below(21) {
            0 => self.ping(here, there.host, false),
            1 => {
                let mut addresses = self.addresses(here.host);
                let has_refused =
                    |it: &Address| self.socket(*it).is_some_and(|it| it.backlog.has_refused());
                let full = addresses.find(has_refused);
                self.close(full.unwrap_or(here));
            }
            2 => {
                self.close(here);
                self.open(here);
            }
            3 => self.restart(here.host),
            4 => self.unplug(here.host),
            5 | 6 => {
                let id = PeerId {
                    host: here.host,
                    slot: there.host,
                };
                if let Some(link) = self.find_peer(id).and_then(|peer| peer.link) {
                    self.cut(link.wire);
                }
            }
            7 | 8 => {
                self.burst(here, there);
                self.burst(there, here);
            }
            9 => {
                self.burst(here, there);
                self.close(here);
            }
            10 if self.rng.one_in(3) => self.expire_orphans(here.host),
            10 => self.post_held_orphans(here.host),
            11 if here.host != there.host => {
                let len = self.rng.pick(&[50, 1000, 8000]);
                self.black_out(here.host, there.host, len);
            }
            12 => {
                self.stop_reader(there);
                let len = self.rng.pick(&[30, 300, 300, 4000]);
                self.after(len, Event::ReaderResumes(there));
                self.burst(here, there);
            }
            13 => {
                for from in self.addresses(here.host) {
                    self.send(from, there, 1);
                }
            }
            _ => self.burst(here, there),
        }
        self.last_step = self.now;
        self.steps -= 1;
        if self.steps > 0 {
            let longest = match self.rng.one_in(12) {
                true => 20_000,
                false => self.rng.pick(&[3, 20, 60]),
            };
            let delay = self.rng.below(longest);
            self.after(delay, Event::Step);
        }
    }

    fn burst(&mut self, from: Address, to: Address) {
        let count = if self.rng.one_in(100) {
            40
        } else {
            self.rng.pick(&[1, 1, 2, 3, 6])
        };
        self.send(from, to, count);
    }

    /// Has the program at `from` send `count` more messages.
    pub(super) fn send(&mut self, from: Address, to: Address, count: u64) {
        if self.socket(from).is_none() {
            self.open(from);
        }
        for _ in 0..count {
            let len = self.rng.pick(&LENGTHS);
            self.socket(from)
                .expect("it is open")
                .to_send
                .push_back((to, len));
        }
        self.write(from);
    }

    /// A reload, which disconnects, or a crash, which tells nobody.
    fn restart(&mut self, host: usize) {
        self.saw(Seen::Restart);
        self.trace(format_args!("  of host {host}"));
        let crashed = self.rng.one_in(2);
        for socket in self.hosts[host].sockets.iter_mut().flatten() {
            socket.to_send.clear();
        }
        for id in PeerId::all(host) {
            if let Some(link) = self.find_peer(id).and_then(|peer| peer.link) {
                self.wires[link.wire].cut |= crashed;
            }
            self.lose_link(id, Reason::Reset);
            self.hosts[host].peers[id.slot] = None;
        }
        self.addresses(host).for_each(|it| self.close(it));
        self.ledger.restarted(host);
        let old = &self.hosts[host];
        self.hosts[host] = Host {
            unplugged: old.unplugged,
            restarted: true,
            ..Host::new(&mut self.rng, old.window, self.ports)
        };
        self.open_all(host);
    }

    fn unplug(&mut self, host: usize) {
        if std::mem::replace(&mut self.hosts[host].unplugged, true) {
            return;
        }
        PeerId::all(host).for_each(|id| self.lose_link(id, Reason::DeviceRemoved));
        let longest = self.rng.pick(&[10, 100, 100, 2000]);
        let delay = self.rng.below(longest);
        self.after(delay, Event::DeviceArrives(host));
    }

    pub(super) fn device_arrives(&mut self, host: usize) {
        self.saw(Seen::DeviceArrived);
        self.hosts[host].unplugged = false;
        let now = self.now;
        for id in PeerId::all(host) {
            if let Some(peer) = self.find_peer(id) {
                peer.endpoint.state.path_changed(now);
                self.review(id);
            }
        }
    }
}
