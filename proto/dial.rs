// SPDX-License-Identifier: GPL-2.0

//! When to connect, when to give up, and whose request wins when both sides connect at once.

/// A time, in milliseconds since any fixed moment.
pub(crate) type Millis = u64;

/// How long an attempt may take, from either side.
const ATTEMPT_LIMIT: Millis = 10_000;

/// How long a link that moves nothing must last to count as having worked.
const PROVEN_AFTER: Millis = 1000;

/// How long after it went out a request can still be crossing one of theirs.
const FRESH_FOR: Millis = 500;

/// The least [`Dialer::patience`] that is not 0.
const MIN_PATIENCE: Millis = 400;

/// The bounds of the longest wait between attempts, which doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) min: Millis,
    pub(crate) max: Millis,
}

impl Backoff {
    pub(crate) const DEFAULT: Self = Self { min: 4, max: 1000 };
}

/// Our part in connecting to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Keeps its own request when two cross.
    Leader,
    /// Gives its own request up when two cross.
    Follower,
    /// Never dials: the accepting end of a link from an address to itself.
    Passive,
}

impl Role {
    /// Our role towards `remote`. The lower address leads.
    pub(crate) fn between<A: Ord>(local: A, remote: A) -> Self {
        if local <= remote {
            Self::Leader
        } else {
            Self::Follower
        }
    }
}

/// What the caller of [`Dialer::poll`] must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Nothing, until [`Dialer::deadline`].
    Wait,
    /// Make a link and start resolving.
    Dial,
    /// Drop the link, which took too long, and call [`Dialer::lost`].
    GiveUp,
    /// There is no link and no need of one: the peer can be forgotten.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// There is no link.
    Down,
    /// Our request has not gone out yet.
    Resolving,
    /// Our request is out; `crossed` once we have rejected one of theirs in its favour.
    Requested {
        crossed: bool,
    },
    Accepting,
    Up,
}

/// The connection state of one peer.
#[derive(Debug)]
pub(crate) struct Dialer {
    role: Role,
    phase: Phase,
    /// When `Down`, the next attempt; when `Up`, when the link counts as having worked; otherwise
    /// the end of this attempt.
    due: Millis,
    /// The longest wait after the next failure.
    backoff: Millis,
    jitter: u32,
    /// When our request or our reply went out.
    sent: Millis,
    /// How long a handshake is left alone though it seems lost. It doubles each time that one is
    /// given up for that, so a slow one finishes in the end.
    patience: Millis,
    /// Whether the path has returned, and no attempt has come up or run out since.
    is_prompted: bool,
}

impl Dialer {
    /// A dialer that is ready to dial. `seed` keeps hosts from redialling in step.
    pub(crate) fn new(role: Role, seed: u32) -> Self {
        Self {
            role,
            phase: Phase::Down,
            due: 0,
            backoff: 0,
            jitter: seed | 1,
            sent: 0,
            patience: 0,
            is_prompted: false,
        }
    }

    /// Says what to do at `now`. `wanted` is whether anything still depends on the peer.
    pub(crate) fn poll(&mut self, now: Millis, wanted: bool) -> Action {
        match self.phase {
            Phase::Up => Action::Wait,
            Phase::Down if !wanted => Action::Forget,
            Phase::Down if self.role == Role::Passive => Action::Wait,
            _ if now < self.due => Action::Wait,
            Phase::Down => {
                self.begin(Phase::Resolving, now);
                Action::Dial
            }
            _ => {
                self.is_prompted &= now < self.sent.saturating_add(ATTEMPT_LIMIT / 2);
                Action::GiveUp
            }
        }
    }

    /// When to call [`Self::poll`] again, if nothing happens before.
    pub(crate) fn deadline(&self) -> Option<Millis> {
        match self.phase {
            Phase::Up => None,
            Phase::Down if self.role == Role::Passive => None,
            _ => Some(self.due),
        }
    }

    /// Our request is about to go out, or our reply to theirs.
    pub(crate) fn requesting(&mut self, now: Millis) {
        self.sent = now;
        if self.phase == Phase::Resolving {
            self.phase = Phase::Requested { crossed: false };
        }
    }

    /// Whether a request is out, or has come in, and the link is not yet up.
    pub(crate) fn is_handshaking(&self) -> bool {
        matches!(self.phase, Phase::Requested { .. } | Phase::Accepting)
    }

    /// A request came in. Returns whether it is accepted, in place of any link there is.
    ///
    /// A request beats a link that is up, as its sender has evidently lost that link. A leader
    /// defends its own request only once, and only while that is fresh: a follower that had seen it
    /// would not ask, so it was lost, and waiting for the CM to repeat it would take seconds.
    pub(crate) fn request_arrived(&mut self, now: Millis) -> bool {
        if self.role == Role::Leader && self.phase == (Phase::Requested { crossed: false }) {
            if self.handshake_age(now) < FRESH_FOR + self.patience {
                self.phase = Phase::Requested { crossed: true };
                return false;
            }
            self.grow_patience();
        }
        self.begin(Phase::Accepting, now);
        self.sent = now;
        true
    }

    /// The path was cut during this handshake or since the last, and works again.
    pub(crate) fn path_returned(&mut self, now: Millis) {
        let due = match self.phase {
            Phase::Up => return,
            Phase::Resolving => self.due,
            Phase::Down => now,
            _ => self.sent.saturating_add(self.patience),
        };
        if due < self.due && self.is_handshaking() {
            self.grow_patience();
            self.backoff = 0;
        }
        self.due = self.due.min(due);
        self.is_prompted = true;
    }

    /// Whether the next attempt has better reason to succeed than the last.
    pub(crate) fn is_prompted(&self) -> bool {
        self.is_prompted
    }

    fn grow_patience(&mut self) {
        self.patience = (2 * self.patience).clamp(MIN_PATIENCE, ATTEMPT_LIMIT);
    }

    /// How long ago our request or our reply went out.
    pub(crate) fn handshake_age(&self, now: Millis) -> Millis {
        now.saturating_sub(self.sent)
    }

    /// The link is up.
    pub(crate) fn established(&mut self, now: Millis) {
        self.phase = Phase::Up;
        (self.patience, self.is_prompted) = (0, false);
        self.due = now.saturating_add(PROVEN_AFTER);
    }

    /// The link, or the attempt, is gone. `progressed` is whether it moved any message.
    ///
    /// A link that fails at once counts as a failed attempt, or a peer that accepts and then
    /// misbehaves would be redialled without pause.
    pub(crate) fn lost(&mut self, now: Millis, progressed: bool, bounds: Backoff) {
        if self.phase == Phase::Up && (progressed || now >= self.due) {
            self.backoff = 0;
        }
        let half = self.backoff / 2;
        let wait = half + (Millis::from(self.random()).saturating_mul(half + 1) >> 32);
        self.phase = Phase::Down;
        self.due = now.saturating_add(wait);
        self.backoff = self
            .backoff
            .saturating_mul(2)
            .min(bounds.max)
            .max(bounds.min);
    }

    /// A device has arrived, so earlier failures say nothing about the next attempt.
    pub(crate) fn path_changed(&mut self, now: Millis) {
        self.backoff = 0;
        if self.phase == Phase::Down {
            self.due = now;
        }
    }

    fn begin(&mut self, phase: Phase, now: Millis) {
        self.phase = phase;
        self.due = now.saturating_add(ATTEMPT_LIMIT);
    }

    /// Marsaglia's xorshift.
    fn random(&mut self) -> u32 {
        self.jitter ^= self.jitter << 13;
        self.jitter ^= self.jitter >> 17;
        self.jitter ^= self.jitter << 5;
        self.jitter
    }
}
