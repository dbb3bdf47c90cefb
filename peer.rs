// SPDX-License-Identifier: GPL-2.0

//! A peer: what is kept for one pair of addresses and one type of service, whatever happens to its link.
//!
//! Every failure has one cure: drop the link, keep the peer, connect again, and resend what was not
//! acknowledged.

mod directory;
mod host;
mod link;
mod ports;
mod registration;
mod report;

pub(crate) use directory::{Common, Directory};
pub(crate) use host::Host;
pub(crate) use ports::{Delivery, Port};

use crate::{
    address::Address,
    cm::{Cause, Link, Owner},
    kapi::{
        self, hooks,
        lock::{new_bh_lock, BhLock},
        mem::{self, Cgroup},
        rdma::Request,
        work::{Job, Task},
    },
    message::Message,
    operation::Account,
    payload::Payload,
    proto::{
        connect::ConnectData,
        dial::{Action, Dialer, Millis, Role},
        extension::{MAX_SPAN, RECORD_LEN},
        session::{Session, HEARTBEAT_INTERVAL},
        Violation, FRAGMENT_LEN,
    },
    recv::Assembly,
    send::{self, SendQueue},
    stats::Counter,
    tunables,
};
use kernel::{
    list::{List, ListArc},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_condvar, Arc, CondVar,
    },
};

/// How often a new iWARP link repeats itself until the other side answers.
///
/// siw sends its reply to a request before it listens for frames. One that comes in between lies
/// unread until another follows, and the side that accepted may not speak first.
const NUDGE_MILLIS: u32 = 100;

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
}

/// The exchange between one local address and one remote address. As a job, it dials and gives up.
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
    /// When to look whether the link has gone quiet, and whether a frame came since the last look.
    next_check: Millis,
    heard: bool,
    /// Whether a message was sent since the last frame came.
    is_streaming: bool,
    /// How many bytes of a frame the messages would fill that wait for a send to complete.
    held: usize,
    /// See [`NUDGE_MILLIS`].
    unanswered: bool,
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
            queue: SendQueue::new(key.remote, map),
            link: None,
            epoch: 0,
            payer: None,
            waiters: 0,
            assembly: Assembly::new(key.remote, key.tos),
            their_map: None,
            next_check: 0,
            heard: false,
            is_streaming: false,
            held: 0,
            unanswered: false,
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

    /// Queues `message` and sends what it can. Gives it back if the peer has been forgotten.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if the queue is full.
    pub(crate) fn send(
        self: &Arc<Self>,
        message: ListArc<Message>,
        payer: &Arc<Cgroup>,
    ) -> Result<Option<ListArc<Message>>> {
        let mut state = self.state.lock();
        if state.forgotten {
            return Ok(Some(message));
        }
        if state.queue.is_full() {
            return Err(ENOSPC);
        }
        let was_idle = !state.queue.has_sockets_waiting();
        let plain_len = message.extras.is_none().then(|| message.len());
        state.enqueue(message);
        if state.link.is_none() && was_idle {
            state.payer = Some(payer.clone());
            self.schedule();
        }
        let result = match plain_len {
            Some(len) => state.transmit_plain(len),
            None => state.transmit(),
        };
        if let Err(error) = result {
            self.lose(&mut state, error.into());
        }
        Ok(None)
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
            if state.forgotten || !state.dialer.request_arrived(self.host.now()) {
                return false;
            }
            self.unlink(state);
            state.link = Some(link);
            self.schedule();
            true
        })
    }

    /// Moves the messages of `account` to `cancelled`: those for `port`, if that is given.
    fn cancel(
        self: &Arc<Self>,
        account: &Arc<dyn Account>,
        port: Option<u16>,
        cancelled: &mut List<Message>,
    ) {
        let mut state = self.state.lock();
        // A program that sends and closes must lose nothing for our having held it back.
        if state.held != 0 {
            self.pump(&mut state);
        }
        state.queue.cancel(account, port, cancelled);
    }

    /// Has what is queued acknowledged as soon as it is sent, for a process that waits for that.
    pub(crate) fn ask_for_ack(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if !state.queue.is_empty() {
            state.session.ask_for_ack();
            self.pump(&mut state);
        }
    }

    /// Sends our new congestion map.
    fn announce(self: &Arc<Self>, map: &Arc<Message>) {
        let mut state = self.state.lock();
        Counter::MapQueued.count();
        state.queue.map = map.clone();
        state.session.map_changed();
        self.pump(&mut state);
    }

    /// Asks again for any messages that were refused.
    fn renew(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.session.is_refusing() {
            self.lose(&mut state, Cause::Renewed);
        }
    }

    /// Has it look again at whether to dial, or whether it is still needed.
    pub(crate) fn review(self: &Arc<Self>, path_changed: bool) {
        let mut state = self.state.lock();
        if path_changed {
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
        self.unlink(&mut state);
        self.unschedule();
        true
    }

    fn is_wanted(&self, state: &State) -> bool {
        let bound = self.host.bound_classes();
        let has_senders = state.queue.has_sockets_waiting() || state.their_map.is_some();
        (bound != 0 && has_senders) || bound & state.delivered_to != 0 || state.waiters != 0
    }

    /// Finds out whether a link on which we only wait is dead. Returns when to do so again.
    fn check_link(state: &mut State, now: Millis) -> Result<Millis, Cause> {
        if now >= state.next_check {
            state.next_check = now + HEARTBEAT_INTERVAL;
            if !core::mem::take(&mut state.heard) && state.is_waiting() {
                if !state.session.heartbeat() {
                    return Err(Cause::TimedOut);
                }
                state.transmit()?;
            }
        }
        Ok(state.next_check)
    }

    /// Sends what is due.
    fn pump(self: &Arc<Self>, state: &mut State) {
        if let Err(error) = state.transmit() {
            self.lose(state, error.into());
        }
    }

    /// Takes the link away, and arranges the next attempt.
    fn lose(self: &Arc<Self>, state: &mut State, cause: Cause) -> Option<Link<Self>> {
        let (local, remote) = self.addresses();
        Counter::LinkLost.count();
        if let Cause::Peer(violation) = cause {
            match violation {
                Violation::Checksum => Counter::BadChecksum.count(),
                _ => Counter::BadFrame.count(),
            }
            kapi::warn_limited(format_args!(
                "dropping the link from {local} to {remote}: {cause}"
            ));
        }
        if matches!(cause, Cause::Local(error) if error == ENOMEM) {
            // Others share the link, and must not wait for one cgroup to find memory.
            state.payer = None;
        }
        hooks::note(format_args!("{local} to {remote}: down, {cause}"));
        let (link, progressed) = self.unlink(state);
        state
            .dialer
            .lost(self.host.now(), progressed, tunables::backoff());
        self.schedule();
        link
    }

    /// Forgets all that belongs to the link. Returns it, and whether it moved any message.
    fn unlink(&self, state: &mut State) -> (Option<Link<Self>>, bool) {
        drop(state.assembly.take());
        state.unanswered = false;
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

    /// Posts what is due, in one chain.
    fn transmit(&mut self) -> Result {
        let Some((connection, _)) = self.link.as_mut().and_then(Link::wired) else {
            return Ok(());
        };
        self.held = 0;
        send::stage(connection, &mut self.session, &mut self.queue)?;
        connection.post()
    }

    /// The same after a plain message of `len` bytes. That waits for company only behind a send that is
    /// under way, whose completion sends it, and only while another like it would fit the frame.
    ///
    /// A message that follows an answer is not worth a completion. From the second on, they are.
    fn transmit_plain(&mut self, len: usize) -> Result {
        let Some((connection, _)) = self.link.as_mut().and_then(Link::wired) else {
            return Ok(());
        };
        self.held += RECORD_LEN + len;
        if connection.is_busy() && self.held + RECORD_LEN + len <= MAX_SPAN * FRAGMENT_LEN {
            return Ok(());
        }
        self.held = 0;
        send::stage(connection, &mut self.session, &mut self.queue)?;
        if core::mem::replace(&mut self.is_streaming, true) {
            connection.signal();
        }
        connection.post()
    }

    fn enqueue(&mut self, message: ListArc<Message>) {
        message.stamp(self.session.number());
        self.queue.push(message);
    }
}

impl Task for Pair {
    fn run(peer: &Arc<Peer>) {
        let mut state = peer.state.lock();
        if state.forgotten {
            return;
        }
        if state.unanswered {
            // Once the credits run out, the ordinary heartbeat takes over.
            state.unanswered = state.session.heartbeat();
            peer.schedule_in(NUDGE_MILLIS);
            return peer.pump(&mut state);
        }
        let (now, wanted) = (peer.host.now(), peer.is_wanted(&state));
        let next_run = match state.dialer.poll(now, wanted) {
            Action::Wait if state.session.is_up() => Peer::check_link(&mut state, now).map(Some),
            Action::Wait => Ok(state.dialer.deadline()),
            Action::Dial => Link::dial(peer, state.payer.clone())
                .map_err(Cause::Local)
                .map(|link| {
                    state.link = Some(link);
                    state.dialer.deadline()
                }),
            Action::GiveUp => Err(Cause::TimedOut),
            Action::Forget => {
                drop(state);
                return peer.host.forget(peer);
            }
        };
        match next_run {
            Ok(Some(_)) if hooks::is_held(hooks::Point::Timers) => {}
            Ok(Some(time)) => {
                peer.schedule_in(u32::try_from(time.saturating_sub(now)).unwrap_or(u32::MAX));
            }
            Ok(None) => {}
            Err(cause) => drop(peer.lose(&mut state, cause)),
        }
    }
}
