// SPDX-License-Identifier: GPL-2.0

//! A peer: what is kept for one pair of addresses, whatever happens to its link.
//!
//! Every failure has one cure: drop the link, keep the peer, connect again, and resend what was not
//! acknowledged.

mod directory;
mod host;
mod link;

pub(crate) use directory::Directory;
pub(crate) use host::{Delivery, Host, Port};

use crate::{
    cm::{Cause, Link, Owner},
    kapi::{
        self, hooks,
        lock::{new_bh_lock, BhLock},
        mem,
        rdma::Request,
        work::{Job, Task},
    },
    message::{Account, Message, Payload},
    proto::{
        connect::ConnectData,
        dial::{Action, Dialer, Millis, Role},
        session::{Session, HEARTBEAT_INTERVAL},
    },
    recv::Assembly,
    send::{transmit, SendQueue},
};
use core::net::Ipv4Addr;
use kernel::{
    list::{List, ListArc},
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// How often a new iWARP link repeats itself until the other side answers.
///
/// siw sends its reply to a request before it listens for frames. One that comes in between lies
/// unread until another follows, and the side that accepted may not speak first.
const NUDGE_MILLIS: u32 = 100;

/// Which of a host's peers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    remote: Ipv4Addr,
    /// A link from an address to itself has both ends here. This peer is the one that accepts.
    mirror: bool,
}

/// The exchange between one local address and one remote address. As a job, it dials and gives up.
pub(crate) type Peer = Job<Pair>;

/// The task of a [`Peer`].
#[pin_data]
pub(crate) struct Pair {
    host: Arc<Host>,
    key: Key,
    link_count: Atomic<u32>,
    #[pin]
    state: BhLock<State>,
}

struct State {
    dialer: Dialer,
    session: Session<Arc<Message>>,
    queue: SendQueue,
    link: Option<Link<Peer>>,
    assembly: Assembly,
    /// Their congestion map, if it marks any port.
    their_map: Option<Payload>,
    /// When to look whether the link has gone quiet, and whether a frame came since the last look.
    next_check: Millis,
    heard: bool,
    /// See [`NUDGE_MILLIS`].
    unanswered: bool,
    /// Whether a socket has had a message from it, and so relies on duplicates being known.
    has_delivered: bool,
    /// It is out of its host's table, and takes nothing more.
    forgotten: bool,
}

impl Peer {
    fn create(host: Arc<Host>, key: Key, map: Arc<Message>) -> Result<Arc<Self>> {
        let role = match key.mirror {
            true => Role::Passive,
            false => Role::between(host.address, key.remote),
        };
        let state = State {
            dialer: Dialer::new(role, kapi::random()),
            session: Session::new(),
            queue: SendQueue::new(map),
            link: None,
            assembly: Assembly::default(),
            their_map: None,
            next_check: 0,
            heard: false,
            unanswered: false,
            has_delivered: false,
            forgotten: false,
        };
        let pair = pin_init!(Pair {
            host,
            key,
            link_count: Atomic::new(0),
            state <- new_bh_lock!(state, c"rds_ib_rs::Peer"),
        });
        Job::new(pair, mem::sleeping()?)
    }

    pub(crate) fn remote(&self) -> Ipv4Addr {
        self.key.remote
    }

    /// Whether they have asked us not to send to `port`.
    pub(crate) fn is_congested(&self, port: u16) -> bool {
        self.state.lock().is_congested(port)
    }

    /// Queues `message` and sends what it can. Gives it back if the peer has been forgotten.
    pub(crate) fn send(
        self: &Arc<Self>,
        message: ListArc<Message>,
        urgent: bool,
    ) -> Result<(), ListArc<Message>> {
        let mut state = self.state.lock();
        if state.forgotten {
            return Err(message);
        }
        let was_idle = state.queue.is_empty();
        state.enqueue(message, urgent);
        if state.link.is_none() && was_idle {
            self.schedule();
        }
        self.pump(&mut state);
        Ok(())
    }

    /// Decides on a request from them.
    fn request(self: &Arc<Self>, request: Request<'_>, data: ConnectData) -> Result {
        Link::accept(self, request, data, |link| {
            let state = &mut *self.state.lock();
            if state.forgotten || !state.dialer.request_arrived(self.host.now()) {
                return false;
            }
            state.unlink();
            state.link = Some(link);
            self.schedule();
            true
        })
    }

    /// Moves the messages of `account` to `cancelled`.
    fn cancel(&self, account: &Arc<dyn Account>, cancelled: &mut List<Message>) {
        self.state.lock().queue.cancel(account, cancelled);
    }

    /// Sends our new congestion map.
    fn announce(self: &Arc<Self>, map: &Arc<Message>) {
        let mut state = self.state.lock();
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
    fn review(self: &Arc<Self>, path_changed: bool) {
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
        state.unlink();
        self.unschedule();
        true
    }

    fn is_wanted(&self, state: &State) -> bool {
        self.host.has_ports() && (state.is_waiting() || state.has_delivered)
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
        if let Cause::Peer(_) = cause {
            kapi::warn_limited(format_args!(
                "dropping the link from {local} to {remote}: {cause}"
            ));
        }
        hooks::note(format_args!("{local} to {remote}: down, {cause}"));
        let (link, progressed) = state.unlink();
        state.dialer.lost(self.host.now(), progressed);
        self.schedule();
        link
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

    fn transmit(&mut self) -> Result {
        match self.link.as_mut().and_then(Link::wired) {
            Some((connection, _)) => transmit(connection, &mut self.session, &mut self.queue),
            None => Ok(()),
        }
    }

    fn enqueue(&mut self, message: ListArc<Message>, urgent: bool) {
        message.stamp(self.session.number(), urgent);
        self.queue.push(message);
    }

    /// Forgets all that belongs to the link. Returns it, and whether it moved any message.
    fn unlink(&mut self) -> (Option<Link<Peer>>, bool) {
        self.assembly = Assembly::default();
        self.unanswered = false;
        (self.link.take(), self.session.link_lost(&mut self.queue))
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
            Action::Dial => Link::dial(peer).map_err(Cause::Local).map(|link| {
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
