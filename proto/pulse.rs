// SPDX-License-Identifier: GPL-2.0

//! When a link that is up has been silent for too long.

use super::dial::Millis;

/// The bounds of the time between beats, which is otherwise a fifth of the timeout.
const MIN_INTERVAL: Millis = 20;
const MAX_INTERVAL: Millis = 1000;

const MAX_DOUBLINGS: u8 = 5;

/// The timeout is at least this many of the last round trip, up to that many doublings.
const ROUND_TRIPS: Millis = 8;

pub(crate) const DEFAULT_TIMEOUT: Millis = 3000;

/// What [`Pulse::poll`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// It is not yet time to look.
    Early,
    /// Send a beat.
    Beat,
    /// There is no timeout, so no beat is needed.
    Unwatched,
    /// Drop the link.
    Dead,
}

/// Stretches the timeout for a peer whose links fall silent before any message has crossed.
///
/// A beat waits behind what was posted before it. On a path so slow that this takes longer than the
/// timeout, the same message would otherwise be started again for ever.
#[derive(Debug, Default)]
pub(crate) struct Leniency(u8);

impl Leniency {
    /// A link was given up as silent. It `is_stuck` if it had messages, and moved none.
    pub(crate) fn link_fell_silent(&mut self, is_stuck: bool) {
        self.0 = (self.0 + u8::from(is_stuck)).min(MAX_DOUBLINGS);
    }

    /// The timeout for a link, which is only ever stretched while it `is_stuck`.
    pub(crate) fn apply(&self, timeout: Millis, is_stuck: bool) -> Millis {
        timeout.saturating_mul(1 << (self.0 * u8::from(is_stuck)))
    }
}

/// Watches one link for signs of life.
///
/// It counts the looks that found none, and not the time that has passed. So a stall of our own,
/// however long, is one look, and is never taken for the other side's death.
#[derive(Debug, Default)]
pub(crate) struct Pulse {
    due: Millis,
    missed: u64,
    is_alive: bool,
    /// How long the last answer took: to a beat, or at first to the handshake.
    round_trip: Millis,
}

fn interval(timeout: Millis) -> Millis {
    match timeout {
        0 => MAX_INTERVAL,
        _ => (timeout / 5).clamp(MIN_INTERVAL, MAX_INTERVAL),
    }
}

/// The ack timeout of a QP: it sends a packet again after 4.096 µs times 2 to this power.
///
/// An adapter may take four times as long, and has to try within the four intervals that a link with
/// the peer `timeout` may stay silent. The least is 67 ms, as switches may hold a packet for long.
pub(crate) fn ack_timeout(timeout: Millis) -> u8 {
    (interval(timeout) * 1_000_000 / 4096).ilog2().max(14) as u8
}

impl Pulse {
    /// That of a link which came up at `now`, after a handshake of `round_trip`.
    pub(crate) fn new(now: Millis, timeout: Millis, round_trip: Millis) -> Self {
        Self {
            due: now.saturating_add(interval(timeout)),
            missed: 0,
            is_alive: true,
            round_trip,
        }
    }

    /// A frame has arrived, or a request has completed.
    pub(crate) fn felt(&mut self) {
        self.is_alive = true;
    }

    /// A beat was answered. A host that is slow to do so is given longer next time.
    pub(crate) fn answered(&mut self, round_trip: Millis) {
        self.round_trip = round_trip;
    }

    /// Looks, if it is time. A `timeout` of 0 is none.
    pub(crate) fn poll(&mut self, now: Millis, timeout: Millis) -> Finding {
        if now < self.due {
            return Finding::Early;
        }
        let longest = timeout.saturating_mul(1 << MAX_DOUBLINGS);
        let timeout = self
            .round_trip
            .saturating_mul(ROUND_TRIPS)
            .clamp(timeout, longest);
        let interval = interval(timeout);
        self.due = now.saturating_add(interval);
        if core::mem::take(&mut self.is_alive) || timeout == 0 {
            self.missed = 0;
        } else {
            self.missed += 1;
        }
        // The silence may have begun an interval before the first miss, and timers run late.
        match timeout {
            0 => Finding::Unwatched,
            _ if self.missed >= (timeout / interval).max(5) - 2 => Finding::Dead,
            _ => Finding::Beat,
        }
    }

    /// When to call [`Self::poll`] again.
    pub(crate) fn deadline(&self) -> Millis {
        self.due
    }

    /// Whether a beat has gone unanswered for a whole interval.
    pub(crate) fn is_faint(&self) -> bool {
        self.missed != 0 && !self.is_alive
    }
}
