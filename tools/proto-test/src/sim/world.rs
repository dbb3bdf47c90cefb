// SPDX-License-Identifier: GPL-2.0

//! The simulated state, the clock, and the course of one run.

use super::{
    cm::{LinkId, Wire},
    ledger::Ledger,
    peer::{Peer, PeerId, SLOTS},
    sockets::{Address, Socket, PORTS},
    tally::{Seen, Tally},
    Options,
};
use crate::{
    proto::{
        dial::Millis,
        extension::CONTROL_FRAMES,
        restart::{Slot, Tombstones},
    },
    rng::Rng,
};
use std::{cmp::Reverse, collections::BinaryHeap};

pub(super) const MAX_HOSTS: usize = 3;

/// Far more events than any run needs.
const EVENT_LIMIT: u64 = 200_000;

/// How long after the last fault everything must have come to rest.
const RECOVERY_LIMIT: Millis = 120_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Step,
    DeviceArrives(usize),
    Work(PeerId),
    Timer(PeerId),
    Resolved(LinkId),
    Request(LinkId),
    Reply(LinkId),
    Ready(LinkId),
    /// A reject, a disconnect or an error.
    Closed(LinkId),
    Frame(LinkId),
    Read(Address),
}

pub(super) struct Host {
    pub(super) peers: [Option<Peer>; SLOTS],
    pub(super) sockets: [Option<Socket>; PORTS.len()],
    pub(super) unplugged: bool,
    pub(super) restarted: bool,
    /// How many receives a link posts; 0 on a fabric without credits.
    pub(super) window: u32,
    pub(super) tombstones: Tombstones<Vec<Slot<usize>>>,
    /// The bit of control frames, if its module offers them. That changes only with a restart.
    pub(super) control: u8,
}

impl Host {
    /// A host that has just started.
    pub(super) fn new(rng: &mut Rng, window: u32) -> Self {
        Self {
            peers: Default::default(),
            sockets: Default::default(),
            unplugged: false,
            restarted: false,
            window,
            tombstones: Tombstones::new(vec![None; rng.pick(&[0, 1, SLOTS])], rng.next()),
            control: CONTROL_FRAMES * u8::from(!rng.one_in(4)),
        }
    }
}

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) now: Millis,
    pub(super) hosts: Vec<Host>,
    pub(super) wires: Vec<Wire>,
    pub(super) ledger: Ledger,
    /// What is left of the storm.
    pub(super) steps: u64,
    /// In the storm, one in so many chances of a fault is taken.
    pub(super) calmness: u64,
    pub(super) last_step: Millis,
    pub(super) options: Options,
    tally: Tally,
    events: BinaryHeap<Reverse<(Millis, u64, Event)>>,
    scheduled: u64,
}

impl World {
    pub(super) fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::new(seed);
        let credits = rng.one_in(2);
        let hosts = (0..rng.pick(&[1, 2, 2, 2, 2, MAX_HOSTS]))
            .map(|_| {
                let window = u32::from(credits) * rng.pick(&[4, 4, 5, 7, 16, 600]);
                Host::new(&mut rng, window)
            })
            .collect();
        Self {
            now: 0,
            hosts,
            wires: Vec::new(),
            ledger: Ledger::default(),
            steps: 8 + rng.below(32),
            calmness: rng.pick(&[4, 10, 40]),
            last_step: 0,
            options,
            tally: Tally::default(),
            events: BinaryHeap::new(),
            scheduled: 0,
            rng,
        }
    }

    pub(super) fn run(mut self) -> Tally {
        for host in 0..self.hosts.len() {
            self.open_all(host);
        }
        self.after(0, Event::Step);
        self.come_to_rest();
        self.check_ping();
        self.tally
    }

    pub(super) fn after(&mut self, delay: Millis, event: Event) {
        self.scheduled += 1;
        assert!(self.scheduled < EVENT_LIMIT, "the hosts never come to rest");
        self.events
            .push(Reverse((self.now + delay, self.scheduled, event)));
    }

    pub(super) fn saw(&mut self, seen: Seen) {
        self.tally.count(seen);
        self.trace(format_args!("  {seen:?}"));
    }

    pub(super) fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.options.trace {
            println!("{:>7} {what}", self.now);
        }
    }

    /// Runs until nothing more happens, and checks that no work is left.
    fn come_to_rest(&mut self) {
        self.drain();
        let mut rounds = 0;
        while let Some(stall) = self.stall() {
            rounds += 1;
            assert!(rounds <= 6, "no progress: {stall}");
            self.heartbeats();
            self.drain();
        }
    }

    fn drain(&mut self) {
        while let Some(Reverse((time, _, event))) = self.events.pop() {
            self.now = time;
            assert!(
                time <= self.last_step + RECOVERY_LIMIT,
                "recovery takes too long"
            );
            self.trace(format_args!("{event:?}"));
            match event {
                Event::Step => self.step(),
                Event::DeviceArrives(host) => self.device_arrives(host),
                Event::Work(peer) | Event::Timer(peer) => self.work(peer),
                Event::Resolved(link) => self.resolved(link),
                Event::Request(link) => self.request_arrives(link),
                Event::Reply(link) => self.reply_arrives(link),
                Event::Ready(link) => self.establish(link),
                Event::Closed(link) => self.closed(link),
                Event::Frame(link) => self.frame_arrives(link),
                Event::Read(address) => self.read(address),
            }
        }
    }

    fn stall(&self) -> Option<String> {
        if let Some(id) = self.ledger.missing() {
            return Some(format!("message {id} never arrived"));
        }
        self.hosts.iter().enumerate().find_map(|(index, host)| {
            let socket = host
                .sockets
                .iter()
                .flatten()
                .find(|socket| socket.is_waiting())?;
            Some(format!(
                "port {} of host {index} waits for ever",
                socket.port
            ))
        })
    }

    /// Once all is calm, a ping gets its answer.
    fn check_ping(&mut self) {
        self.last_step = self.now;
        let from = self.any_address();
        let to = self.rng.index(self.hosts.len());
        if self.socket(from).is_none() {
            self.open(from);
        }
        self.ping(from, to, true);
        self.come_to_rest();
    }
}
