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
mod throttles;
mod timers;

pub(crate) use directory::{Common, Directory};
pub(crate) use history::History;
pub(crate) use host::Host;
pub(crate) use ports::{Delivery, Port};
pub(crate) use report::Report;

use crate::{
    address::Address,
    cause::{Cause, Reason},
    cm::{Link, Links},
    kapi::{
        self,
        lock::{new_bh_lock, BhLock},
        mem,
        rdma::{DeviceKey, Request},
        work::Job,
    },
    message::Message,
    payload::Payload,
    proto::{
        connect::ConnectData,
        dial::{Dialer, Millis, Role},
        pulse::Leniency,
        restart::Tombstone,
        scout::Scout,
        session::{self, Session},
        Violation,
    },
    recv::Assembly,
    send::SendQueue,
    stats::Counter,
    tunables,
};
use history::Ends;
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
    links: Links,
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
    /// The peer needs [`Self::resume`] before it is used. May sleep.
    fn create(host: Arc<Host>, key: Key) -> Result<Arc<Self>> {
        let role = match key.mirror {
            true => Role::Passive,
            false => Role::between(host.address.ip(), key.remote.ip()),
        };
        let map = host.directory.common.empty_map.clone();
        let state = State {
            dialer: Dialer::new(role, kapi::random()),
            session: Session::new(Tombstone::default()),
            queue: SendQueue::new(host.address, key.remote, map),
            link: None,
            epoch: 0,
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
            links: Links::new(),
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
        if !state.session.request_resend() {
            self.lose(&mut state, Reason::Renewed.into());
        } else if state.session.is_refusing() {
            self.pump(&mut state);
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

    /// Takes note that `port` of `device`, or all of that, is out of use, if its last link was there.
    pub(crate) fn note_outage(self: &Arc<Self>, device: DeviceKey, port: Option<u32>, why: Reason) {
        let state = &mut *self.state.lock();
        let is_ours = |(key, ours)| key == device && port.is_none_or(|port| port == ours);
        if !state.history.port.is_some_and(is_ours) {
            return;
        }
        state.history.outage = Some(why);
        // On a removal the CM's event closes the link, as only that may give up the id.
        if why != Reason::DeviceRemoved && state.link.as_mut().and_then(Link::wired).is_some() {
            self.lose(state, why.into());
        }
    }

    /// Drops its link if that may still use pages which a closing socket has recalled.
    pub(crate) fn reset_if_lending(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.queue.is_lending() && state.session.is_up() {
            self.lose(&mut state, Reason::Recalled.into());
        }
    }

    /// Has its link release the memory of freed regions, once it cannot be reading that. May sleep.
    pub(crate) fn flush_reads(self: &Arc<Self>) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some((connection, _)) = state.link.as_mut().and_then(Link::wired) else {
            return;
        };
        if state.session.is_up() {
            if let Err(error) = connection.stage_flush().and_then(|()| connection.post()) {
                self.lose(state, error.into());
            }
            return;
        }
        let query = connection.query();
        drop(guard);
        if let Some(answer) = query.and_then(|query| query.ask()) {
            if let Some((connection, _)) = self.state.lock().link.as_mut().and_then(Link::wired) {
                connection.release(answer);
            }
        }
    }

    /// Takes over what is left of a forgotten peer with the same ends, and our congestion `map`.
    fn resume(&self, map: &Arc<Message>) {
        let directory = &self.host.directory;
        let tombstone = (directory.tombstones.lock()).take(&(self.host.address, self.key));
        let fresh = self.state.lock().history;
        let history = directory.idle.lock().resume(fresh);
        let mut state = self.state.lock();
        (state.session, state.history) = (Session::new(tombstone), history);
        state.queue.map = map.clone();
    }

    /// Leaves what [`Self::resume`] takes over. The peer is forgotten. May sleep.
    fn bequeath(&self) {
        let state = self.state.lock();
        let (tombstone, history) = (state.session.tombstone(), state.history);
        drop(state);
        let (directory, key) = (&self.host.directory, (self.host.address, self.key));
        if tombstone.is_some_and(|it| directory.tombstones.lock().insert(key, it)) {
            Counter::TombstoneLost.count();
        }
        directory.idle.lock().remember(history);
    }

    /// Has it look again at whether to dial, or whether it is still needed.
    pub(crate) fn review(self: &Arc<Self>, path_changed: bool) {
        let mut state = self.state.lock();
        if path_changed {
            state.history.outage = None;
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
        state.queue.clear();
        self.unschedule();
        true
    }

    fn is_wanted(&self, state: &State) -> bool {
        let (has_messages, congests) =
            (state.queue.has_sockets_waiting(), state.their_map.is_some());
        let bound = self.host.bound_classes();
        session::is_needed(has_messages, congests, bound, state.delivered_to) || state.waiters != 0
    }

    /// Takes the link away, and arranges the next attempt.
    fn lose(self: &Arc<Self>, state: &mut State, cause: Cause) -> Option<Link<Self>> {
        Counter::LinkLost.count();
        match cause {
            Cause::Peer(Violation::Checksum) => Counter::BadChecksum.count(),
            Cause::Peer(_) => Counter::BadFrame.count(),
            _ => {}
        }
        let now = self.host.now();
        state.history.failed(cause, now);
        self.suspect_refusal(state, now);
        let (link, progressed) = self.unlink(state);
        if state.history.failed_attempts == 0 {
            state.scout.restart(now);
        }
        state.dialer.lost(now, progressed, tunables::backoff());
        self.schedule();
        link
    }

    /// The other side closes the link when it refuses an operation. That news can overtake the
    /// operation's own error, and iWARP reports none. So such a link counts as a refusal for the users
    /// whose operations are in doubt: for the oldest one where they complete in order, and else for all.
    fn suspect_refusal(&self, state: &mut State, now: Millis) {
        let wired = state.link.as_mut().and_then(Link::wired);
        let is_iwarp = wired.is_some_and(|(_, terms)| terms.is_iwarp);
        let count = match state.history.last_reason() {
            Some(Reason::Broken | Reason::Disconnected) if is_iwarp => usize::MAX,
            Some(Reason::Disconnected) => 1,
            _ => return,
        };
        let throttles = &self.host.directory.common.throttles;
        throttles.suspect(|| state.queue.users_in_doubt(count), now);
    }

    /// Forgets all that belongs to the link. Returns it, and whether it moved any message.
    fn unlink(&self, state: &mut State) -> (Option<Link<Self>>, bool) {
        drop(state.assembly.take());
        state.watch = Watch::default();
        state.epoch += 1;
        self.tell_waiters(state);
        let was_up = state.session.is_up();
        let progressed = state.session.link_lost(&mut state.queue);
        state.queue.link_lost();
        let (throttles, now) = (&self.host.directory.common.throttles, self.host.now());
        if was_up && throttles.is_anyone_slowed(now) {
            state
                .queue
                .fail_slowed(|user| throttles.is_slowed(user, now));
        }
        (state.link.take(), progressed)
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
