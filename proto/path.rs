// SPDX-License-Identifier: GPL-2.0

//! The path to a remote address: how it has failed lately, and when to try it again.

use super::cause::{Cause, LinkEvent, Reason};
use super::group::AddressPair;
use super::liveness::TimeoutBackoff;
use super::path_probe::PathProbe;
use super::time::Millis;
use core::net::IpAddr;

/// How long to wait for the remote address to answer ARP or neighbour discovery.
///
/// The RDMA core misses a reply that comes before it has queued its query, and looks again only
/// when the time is up. So the time is short, until the address has failed to answer.
const QUICK_RESOLVE: Millis = 400;
const PATIENT_RESOLVE: Millis = 5000;

/// A user may have this many peers that fail to connect, before they try less often.
const PROMPT_PEERS: usize = 100;

/// How much longer those peers then wait for each further one, which bounds the work of them all.
/// A peer that has had a link is more likely to return.
const STRETCH_UNTRIED: Millis = 40;
const STRETCH_KNOWN: Millis = 10;

/// The bounds of the longest wait between attempts to connect, which doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BackoffBounds {
    pub(crate) min: Millis,
    pub(crate) max: Millis,
}

impl BackoffBounds {
    pub(crate) const DEFAULT: Self = Self { min: 4, max: 1000 };
}

/// The wait between attempts to connect.
#[derive(Debug)]
pub(super) struct Backoff {
    /// When the next attempt may begin.
    pub(super) retry_at: Millis,
    /// The longest wait after the next failure.
    pub(super) delay: Millis,
    /// The state of Marsaglia's xorshift, which keeps hosts from reconnecting in step.
    jitter: u32,
}

impl Backoff {
    /// Plans the next attempt after a failure. The wait is longer by about `stretch`.
    pub(super) fn failed(&mut self, now: Millis, bounds: BackoffBounds, stretch: Millis) {
        self.jitter ^= self.jitter << 13;
        self.jitter ^= self.jitter >> 17;
        self.jitter ^= self.jitter << 5;
        let half = self.delay / 2 + stretch * 2 / 3;
        let wait = half + (Millis::from(self.jitter).saturating_mul(half + 1) >> 32);
        self.retry_at = now.saturating_add(wait);
        self.delay = self.delay.saturating_mul(2).min(bounds.max).max(bounds.min);
    }
}

/// What has happened on a path. It steers the next attempt, and the status shows it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathHistory {
    /// When the last link came up or went down, or else when the peer was first needed.
    pub(crate) since: Millis,
    /// Why the last link that was up went down.
    pub(crate) went_down: Option<Cause>,
    /// The last failure, of a link or of an attempt, and its time.
    pub(crate) failure: Option<(Cause, Millis)>,
    /// How many attempts have failed since a link was last up.
    pub(crate) failed_attempts: u32,
    /// How many links have come up.
    pub(crate) links: u64,
    /// Why the local device or port is out of use, if it is.
    pub(crate) outage: Option<Reason>,
}

impl PathHistory {
    pub(super) fn last_reason(&self) -> Option<Reason> {
        self.failure.map(|(cause, _)| cause.reason())
    }

    /// How long the next attempt waits for the remote address to be resolved.
    pub(crate) fn resolve_timeout(&self) -> Millis {
        match self.last_reason() {
            Some(Reason::Unreachable) => PATIENT_RESOLVE,
            _ => QUICK_RESOLVE,
        }
    }

    /// Whether the remote host rejected the last attempt. The next proposes an older version.
    pub(crate) fn was_rejected(&self) -> bool {
        self.failed_attempts != 0 && self.last_reason() == Some(Reason::Rejected)
    }

    /// How much longer than usual the peer waits, if it is one of so many `failing_peers`.
    pub(super) fn stretch(&self, failing_peers: usize) -> Millis {
        let step = match (self.failed_attempts, self.links) {
            (0, _) => 0,
            (_, 0) => STRETCH_UNTRIED,
            _ => STRETCH_KNOWN,
        };
        step * failing_peers.saturating_sub(PROMPT_PEERS) as Millis
    }

    /// Whether a cut in the path, or an address that is missing, can be behind the last failure.
    pub(super) fn may_be_cut(&self) -> bool {
        use Reason::*;
        let cuts = [NoRoute, Unreachable, TimedOut, Silent, Broken];
        let local = [NoDevice, AddressMoved, PortDown];
        (self.last_reason()).is_some_and(|it| cuts.contains(&it) || local.contains(&it))
    }

    /// Replaces `cause` with the outage of our own device or port, if the outage is behind it.
    ///
    /// A link may break before it is told of the outage, and then every attempt fails.
    pub(super) fn explain(&self, cause: Cause) -> Cause {
        use Reason::*;
        match (self.outage, cause.reason()) {
            (Some(outage), Disconnected | Broken | NoDevice) => outage.into(),
            (Some(DeviceRemoved), _) => cause,
            (Some(outage), NoRoute | Unreachable | TimedOut | Silent) => outage.into(),
            _ => cause,
        }
    }

    pub(super) fn came_up(&mut self, now: Millis) -> LinkEvent {
        let downtime = now.saturating_sub(self.since);
        (self.since, self.failed_attempts, self.outage) = (now, 0, None);
        self.links += 1;
        LinkEvent::Up { downtime }
    }

    /// Notes the end of a link that `was_up`, or else of an attempt.
    pub(super) fn failed(&mut self, now: Millis, cause: Cause, was_up: bool) -> LinkEvent {
        if cause.reason() == Reason::DeviceRemoved {
            self.outage = Some(Reason::DeviceRemoved);
        }
        let cause = self.explain(cause);
        self.failure = Some((cause, now));
        if !was_up {
            self.failed_attempts = self.failed_attempts.saturating_add(1);
            return LinkEvent::Failed(cause);
        }
        (self.since, self.went_down) = (now, Some(cause));
        LinkEvent::Down(cause)
    }
}

/// The path that a peer is on, and how its links have fared on any path.
#[derive(Debug)]
pub(crate) struct Path {
    /// The addresses that name the peer.
    pub(super) homes: AddressPair,
    /// The addresses of the current link or attempt, or else of the last.
    pub(crate) ends: AddressPair,
    pub(crate) history: PathHistory,
    pub(super) backoff: Backoff,
    pub(super) timeout_backoff: TimeoutBackoff,
    /// A path from an address to itself cannot be cut, and has no probe.
    pub(super) probe: Option<PathProbe>,
}

impl Path {
    /// A path that has not been tried. `seed` is a random number.
    pub(crate) fn new(local: IpAddr, remote: IpAddr, now: Millis, seed: u64) -> Self {
        let homes = AddressPair { local, remote };
        Self {
            homes,
            ends: homes,
            history: PathHistory {
                since: now,
                ..PathHistory::default()
            },
            backoff: Backoff {
                retry_at: 0,
                delay: 0,
                jitter: seed as u32 | 1,
            },
            timeout_backoff: TimeoutBackoff::default(),
            probe: (local != remote).then(|| PathProbe::new(remote.is_ipv4(), (seed >> 32) as u16)),
        }
    }

    /// An attempt begins between these `ends`.
    pub(super) fn move_to(&mut self, ends: AddressPair, now: Millis) {
        if core::mem::replace(&mut self.ends, ends) != ends {
            self.history.outage = None;
            self.restart_probe(now);
        }
    }

    /// A handshake begins or a link has ended, so earlier losses of echoes no longer matter.
    pub(super) fn restart_probe(&mut self, now: Millis) {
        self.probe.iter_mut().for_each(|probe| probe.restart(now));
    }
}
