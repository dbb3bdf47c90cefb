// SPDX-License-Identifier: GPL-2.0

//! A peer: what is kept for one pair of addresses and one type of service, whatever happens to its link.
//!
//! Every failure has one cure: drop the link, keep the peer, connect again, and resend what was not
//! acknowledged.

mod directory;
mod history;
mod host;
mod link;
mod ports;
mod registration;
mod report;
mod scouting;
mod sending;
mod timers;

pub(crate) use directory::{Common, Directory};
pub(crate) use history::History;
pub(crate) use host::Host;
pub(crate) use ports::{Delivery, Port};
pub(crate) use report::Report;

use crate::{
    address::Address,
    cause::{Cause, Reason},
    cm::Link,
    kapi::{
        self,
        lock::{new_bh_lock, BhLock},
        mem::{self, Cgroup},
        rdma::{DeviceName, Request},
        work::Job,
    },
    message::Message,
    payload::Payload,
    proto::{
        connect::ConnectData,
        dial::{Dialer, Role},
        pulse::Leniency,
        scout::Scout,
        session::Session,
        Violation,
    },
    recv::Assembly,
    send::SendQueue,
    stats::Counter,
    tunables,
};
use history::{Ends, Idle};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_condvar, Arc, CondVar,
    },
};
use scouting::Echoes;
use timers::Watch;

/// Which of a host's peers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    remote: Address,
    tos: u8,
    /// A link from an address to itself has both ends here. This peer is the one that accepts.
    mirror: bool,
}

impl Key {
    /// That of the peer which sends to `remote`.
    fn to(remote: Address, tos: u8) -> Self {
        Self {
            remote,
            tos,
            mirror: false,
        }
    }

    fn ends(self, local: Address) -> Ends {
        Ends {
            local,
            remote: self.remote,
            tos: self.tos,
        }
    }
}

/// The exchange between one local address and one remote address. As a job, it keeps time.
pub(crate) type Peer = Job<Pair>;

/// The task of a [`Peer`].
#[pin_data]
pub(crate) struct Pair {
    host: Arc<Host>,
    key: Key,
    link_count: Atomic<u32>,
    /// Whether there is a `their_map`, which spares most senders the lock.
    has_map: Atomic<bool>,
    #[pin]
    state: BhLock<State>,
    /// Tells `waiters` that the link has come, gone or completed something.
    #[pin]
    changed: CondVar,
}

struct State {
    dialer: Dialer,
    session: Session<Arc<Message>>,
    queue: SendQueue,
    link: Option<Link<Peer>>,
    /// How many links have gone.
    epoch: u64,
    /// The cgroup of the process that is waiting for the first link, or for the next after a pause.
    payer: Option<Arc<Cgroup>>,
    /// How many processes are registering a region.
    waiters: usize,
    assembly: Assembly,
    /// Their congestion map, if it marks any port.
    their_map: Option<Payload>,
    watch: Watch,
    leniency: Leniency,
    /// While it is down, these tell when a cut path returns.
    scout: Scout,
    echoes: Option<Echoes>,
    history: History,
    /// Whether a message was sent since the last frame came.
    is_streaming: bool,
    /// How many bytes of a frame the messages would fill that wait for a send to complete.
    held: usize,
    /// The classes of the ports that have had a message from it, and rely on duplicates being known.
    delivered_to: u64,
    /// It is out of its host's table, and takes nothing more.
    forgotten: bool,
}

impl Peer {
    fn create(host: Arc<Host>, key: Key, map: Arc<Message>) -> Result<Arc<Self>> {
        let role = match key.mirror {
            true => Role::Passive,
            false => Role::between(host.address.ip(), key.remote.ip()),
        };
        let state = State {
            dialer: Dialer::new(role, kapi::random()),
            session: Session::new(),
            queue: SendQueue::new(host.address, key.remote, map),
            link: None,
            epoch: 0,
            payer: None,
            waiters: 0,
            assembly: Assembly::new(key.remote, key.tos),
            their_map: None,
            watch: Watch::default(),
            leniency: Leniency::default(),
            scout: Scout::new(key.remote.ip().is_ipv4(), kapi::random() as u16),
            echoes: None,
            history: History::new(host.address, key, host.now()),
            is_streaming: false,
            held: 0,
            delivered_to: 0,
            forgotten: false,
        };
        let pair = pin_init!(Pair {
            host,
            key,
            link_count: Atomic::new(0),
            has_map: Atomic::new(false),
            state <- new_bh_lock!(state, c"rds_ib_rs::Peer"),
            changed <- new_condvar!("rds_ib_rs::Peer::changed"),
        });
        Job::new(pair, mem::charged()?)
    }

    pub(crate) fn remote(&self) -> Address {
        self.key.remote
    }

    pub(crate) fn tos(&self) -> u8 {
        self.key.tos
    }

    /// Whether they have asked us not to send to `port`.
    pub(crate) fn is_congested(&self, port: u16) -> bool {
        self.has_map.load(Relaxed) && self.state.lock().is_congested(port)
    }

    /// Decides on a request from them.
    fn request(self: &Arc<Self>, request: Request<'_>, data: ConnectData) -> Result {
        Link::accept(self, request, data, |link| {
            let state = &mut *self.state.lock();
            if state.session.is_up() {
                Counter::StaleLink.count();
            } else if state.link.is_some() {
                Counter::Duel.count();
            }
            let now = self.host.now();
            if state.forgotten || !state.dialer.request_arrived(now) {
                return false;
            }
            if state.session.is_up() {
                state.history.failed(Reason::Disconnected.into(), now);
            }
            state.history.trace(c"accepting", None);
            state.scout.restart(now);
            self.unlink(state);
            state.link = Some(link);
            self.schedule();
            true
        })
    }

    /// Asks again for any messages that were refused.
    fn renew(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.session.is_refusing() {
            self.lose(&mut state, Reason::Renewed.into());
        }
    }

    /// Drops its link or attempt, and has it dial at once. Returns whether it is still a peer.
    pub(crate) fn reset(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        if state.link.is_some() {
            self.lose(&mut state, Reason::Reset.into());
        }
        let is_kept = !state.forgotten;
        drop(state);
        self.review(true);
        is_kept
    }

    /// Notes the removal of the device with this name, if that is its own. The CM closes the link.
    pub(crate) fn device_leaving(&self, name: &DeviceName) {
        let history = &mut self.state.lock().history;
        history.is_device_gone |= history.device == *name;
    }

    /// Takes over the history of a forgotten peer with the same ends.
    fn resume_history(&self, idle: &mut Idle) {
        let fresh = self.state.lock().history;
        let history = idle.resume(fresh);
        self.state.lock().history = history;
    }

    /// Has it look again at whether to dial, or whether it is still needed.
    pub(crate) fn review(self: &Arc<Self>, path_changed: bool) {
        let mut state = self.state.lock();
        if path_changed {
            state.history.is_device_gone = false;
            state.dialer.path_changed(self.host.now());
        }
        if state.link.is_none() && !state.forgotten {
            self.schedule();
        }
    }

    /// Closes it for good, if `always` or if nothing depends on it. Returns whether it did.
    fn forget(self: &Arc<Self>, always: bool) -> bool {
        let mut state = self.state.lock();
        if !always && (state.link.is_some() || self.is_wanted(&state)) {
            self.schedule();
            return false;
        }
        state.forgotten = true;
        state.echoes = None;
        state.history.trace(c"forgotten", None);
        self.unlink(&mut state);
        self.unschedule();
        true
    }

    fn is_wanted(&self, state: &State) -> bool {
        let bound = self.host.bound_classes();
        let has_senders = state.queue.has_sockets_waiting() || state.their_map.is_some();
        (bound != 0 && has_senders) || bound & state.delivered_to != 0 || state.waiters != 0
    }

    /// Takes the link away, and arranges the next attempt.
    fn lose(self: &Arc<Self>, state: &mut State, cause: Cause) -> Option<Link<Self>> {
        Counter::LinkLost.count();
        match cause {
            Cause::Peer(Violation::Checksum) => Counter::BadChecksum.count(),
            Cause::Peer(_) => Counter::BadFrame.count(),
            _ => {}
        }
        if matches!(cause, Cause::Local(error) if error == ENOMEM) {
            // Others share the link, and must not wait for one cgroup to find memory.
            state.payer = None;
        }
        let now = self.host.now();
        state.history.failed(cause, now);
        let (link, progressed) = self.unlink(state);
        if state.history.failed_attempts == 0 {
            state.scout.restart(now);
        }
        state.dialer.lost(now, progressed, tunables::backoff());
        self.schedule();
        link
    }

    /// Forgets all that belongs to the link. Returns it, and whether it moved any message.
    fn unlink(&self, state: &mut State) -> (Option<Link<Self>>, bool) {
        drop(state.assembly.take());
        state.watch = Watch::default();
        state.epoch += 1;
        self.tell_waiters(state);
        (state.link.take(), state.session.link_lost(&mut state.queue))
    }

    fn tell_waiters(&self, state: &State) {
        if state.waiters != 0 {
            self.changed.notify_all();
        }
    }
}

impl State {
    fn is_congested(&self, port: u16) -> bool {
        self.their_map.as_ref().is_some_and(|map| map.marks(port))
    }

    /// Whether we need something from them: an ack, or a map that lifts their congestion.
    fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || self.their_map.is_some()
    }
}
