// SPDX-License-Identifier: GPL-2.0

//! What a peer does as time passes: it dials, gives up, and watches its link and its path.

use super::{Pair, Peer, State};
use crate::{
    cause::{Cause, Reason},
    cm::Link,
    kapi::{self, hooks, work::Task},
    proto::{
        dial::{Action, Millis},
        pulse::{Finding, Pulse},
        session::HEARTBEAT_INTERVAL,
    },
    send,
    stats::Counter,
    tunables,
};
use core::mem::take;
use kernel::{prelude::*, sync::Arc};

/// How often a new iWARP link repeats itself, until the other side answers or the first beat is due.
///
/// siw sends its reply to a request before it listens for frames. One that comes in between lies
/// unread until another follows, and the side that accepted may not speak first.
const NUDGE_MILLIS: Millis = 100;

/// How long a beat may be under way before messages and acks wait for it.
///
/// rxe starts its retry timer of 537 ms anew with each request, and ignores NAKs once it has retried.
/// So after a cut, a trickle of requests would put the retry off for ever. None of them could
/// overtake the beat, whose completion sends them.
const OVERDUE_NANOS: i64 = 250_000_000;

/// What is watched on a link that is up.
#[derive(Default)]
pub(super) struct Watch {
    pub(super) pulse: Pulse,
    /// When to look whether frames have stopped coming, and whether one came since the last look.
    next_check: Millis,
    pub(super) heard: bool,
    /// See [`NUDGE_MILLIS`].
    pub(super) unanswered: bool,
    /// When the beat that is under way was posted, and how long the last one took, in nanoseconds.
    beat_posted: Option<i64>,
    pub(super) round_trip: u64,
}

impl Watch {
    pub(super) fn new(now: Millis, handshake: Millis) -> Self {
        Self {
            pulse: Pulse::new(now, tunables::peer_timeout(), handshake),
            next_check: now + HEARTBEAT_INTERVAL,
            ..Self::default()
        }
    }

    pub(super) fn is_beating(&self) -> bool {
        self.beat_posted.is_some()
    }

    /// See [`OVERDUE_NANOS`].
    pub(super) fn is_overdue(&self) -> bool {
        self.beat_posted
            .is_some_and(|posted| kapi::steady_clock() - posted > OVERDUE_NANOS)
    }

    #[cold]
    pub(super) fn beat_answered(&mut self) {
        if let Some(posted) = self.beat_posted.take() {
            self.round_trip = (kapi::steady_clock() - posted).unsigned_abs().max(1);
            self.pulse.answered(self.round_trip / 1_000_000);
        }
    }

    /// When the job is to run next.
    pub(super) fn deadline(&self, now: Millis) -> Millis {
        match self.unanswered {
            true => self.pulse.deadline().min(now + NUDGE_MILLIS),
            false => self.pulse.deadline(),
        }
    }
}

impl Task for Pair {
    fn run(peer: &Arc<Peer>) {
        peer.scout();
        let mut state = peer.state.lock();
        if state.forgotten {
            return;
        }
        let (now, wanted) = (peer.host.now(), peer.is_wanted(&state));
        state.history.tell_log(now);
        let result = match state.dialer.poll(now, wanted) {
            Action::Wait if state.session.is_up() => peer.watch(&mut state, now),
            Action::Wait => Ok(()),
            Action::Dial => peer.dial(&mut state),
            Action::GiveUp => Err(Reason::TimedOut.into()),
            Action::Forget => {
                drop(state);
                return peer.host.forget(peer);
            }
        };
        match result {
            Ok(()) => peer.set_timer(&state, now),
            Err(cause) => drop(peer.lose(&mut state, cause)),
        }
    }
}

impl Peer {
    /// Has the job run when the next thing is due.
    pub(super) fn set_timer(self: &Arc<Self>, state: &State, now: Millis) {
        if hooks::is_held(hooks::Point::Timers) && !state.watch.unanswered {
            return;
        }
        let deadlines = [
            state.dialer.deadline(),
            state.session.is_up().then(|| state.watch.deadline(now)),
            self.is_scouting(state).then(|| state.scout.deadline()),
        ];
        if let Some(time) = deadlines.into_iter().flatten().min() {
            self.schedule_in(u32::try_from(time.saturating_sub(now)).unwrap_or(u32::MAX));
        }
    }

    fn dial(self: &Arc<Self>, state: &mut State) -> Result<(), Cause> {
        let is_prompted = state.dialer.is_prompted();
        let link = Link::dial(self, is_prompted);
        // Earlier attempts are still stuck in TCP.
        state.link = Some(link.map_err(|error| if error == EBUSY { ETIMEDOUT } else { error })?);
        Counter::Attempt.count();
        state.history.trace(c"dialing", None);
        Ok(())
    }

    /// Finds out whether a link that is up is still of use.
    fn watch(&self, state: &mut State, now: Millis) -> Result<(), Cause> {
        let is_watched = !hooks::are_in_use();
        let timeout = tunables::peer_timeout() * Millis::from(is_watched);
        let is_stuck = !state.queue.is_empty() && !state.session.has_delivered();
        let timeout = state.leniency.apply(timeout, is_stuck);
        let finding = state.watch.pulse.poll(now, timeout);
        if finding == Finding::Early {
            if state.watch.unanswered {
                state.watch.unanswered = state.session.heartbeat();
            }
            return Ok(state.transmit()?);
        }
        state.watch.unanswered = false;
        let Some((connection, terms)) = state.link.as_mut().and_then(Link::wired) else {
            return Ok(());
        };
        let netdev = self
            .host
            .directory
            .net
            .netdev_with(self.host.address.with_port(0));
        if is_watched && netdev != terms.netdev {
            return Err(Reason::AddressMoved.into());
        }
        if finding == Finding::Dead {
            Counter::Silent.count();
            state.leniency.link_fell_silent(is_stuck);
            return Err(Reason::Silent.into());
        }
        if finding == Finding::Beat && terms.is_iwarp {
            // No adapter answers a write there, and siw can fail a read of no bytes. A receiver that
            // is refusing messages acknowledges none, so each beat goes whatever became of the last.
            state
                .watch
                .beat_posted
                .get_or_insert_with(kapi::steady_clock);
            state.session.beat();
            state.transmit()?;
        } else if finding == Finding::Beat && !state.watch.is_beating() {
            let posted = kapi::steady_clock();
            state.watch.beat_posted = send::beat(connection)?.then_some(posted);
        }
        Self::prompt(state, now)
    }

    /// Has a frame sent on a link on which we only wait.
    fn prompt(state: &mut State, now: Millis) -> Result<(), Cause> {
        if now >= state.watch.next_check {
            state.watch.next_check = now + HEARTBEAT_INTERVAL;
            if !take(&mut state.watch.heard) && state.is_waiting() {
                // An ack that we only held back is no sign of a dead link.
                state.flush()?;
                if !state.session.heartbeat() {
                    return Err(Reason::Silent.into());
                }
                state.flush()?;
            }
        }
        Ok(())
    }
}
