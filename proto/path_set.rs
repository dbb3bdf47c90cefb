// SPDX-License-Identifier: GPL-2.0

//! The paths of a peer that has several: which of them work, and which one a link should take.

use super::cause::Reason;
use super::group::{AddressPair, Group, MAX_MEMBERS};
use super::placement::RegionUse;
use super::time::Millis;

/// The default of `net.rds.path_check_ms`.
pub(crate) const DEFAULT_CHECK_INTERVAL: Millis = 5000;

/// How long a check may take.
const CHECK_LIMIT: Millis = 3000;

/// A path must have been up for this many check intervals before a link returns to it. Each further
/// failure of the path doubles that, up to [`MAX_FLAPS`] failures.
const HOLD_DOWN: Millis = 2;
const MAX_FLAPS: u8 = 7;

/// The failures of a path are forgiven once it has been up for this many check intervals.
const FORGIVEN_AFTER: Millis = HOLD_DOWN << MAX_FLAPS;

/// A path is checked this many times as often while a link is waiting to return to it.
const HOLD_DOWN_CHECKS: Millis = 5;

/// A path that may well not exist is checked this many times less often.
const UNLIKELY_CHECKS: Millis = 12;

/// What is known of one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathHealth {
    Unknown,
    Up,
    /// The path works, but the device at one of its ends is drained.
    Drained,
    Down(Reason),
}

/// One path of a [`PathSet`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct PathEntry {
    pub(crate) ends: AddressPair,
    pub(crate) health: PathHealth,
    /// When the health last changed.
    pub(crate) since: Millis,
    /// How often the path has gone down lately.
    pub(crate) flaps: u8,
    /// Whether the path has ever worked, or joins members of the same rank.
    ///
    /// Other pairs of members are often on networks that do not meet, which is no fault.
    pub(crate) is_expected: bool,
    /// When a link was last tried on the path.
    tried_at: Millis,
    check_at: Millis,
}

impl PathEntry {
    pub(super) fn is_down(&self) -> bool {
        matches!(self.health, PathHealth::Down(_))
    }

    /// Notes the `health` that a link, an attempt or a check has found.
    fn set(&mut self, health: PathHealth, now: Millis, interval: Millis) {
        let earlier = core::mem::replace(&mut self.health, health);
        if earlier == PathHealth::Up && self.is_down() {
            let is_forgiven = now >= self.since + FORGIVEN_AFTER * interval;
            self.flaps = (self.flaps * u8::from(!is_forgiven) + 1).min(MAX_FLAPS);
        }
        if core::mem::discriminant(&earlier) != core::mem::discriminant(&health) {
            self.since = now;
        }
        self.is_expected |= matches!(health, PathHealth::Up | PathHealth::Drained);
        self.check_at = now + interval * if self.is_expected { 1 } else { UNLIKELY_CHECKS };
    }

    /// When the path will have been up for long enough to draw a link back.
    fn held_until(&self, interval: Millis) -> Millis {
        self.since + ((HOLD_DOWN * interval) << self.flaps.saturating_sub(1))
    }
}

/// The paths between two groups, best first.
#[derive(Debug)]
pub(crate) struct PathSet {
    entries: [Option<PathEntry>; MAX_MEMBERS * MAX_MEMBERS],
    homes: AddressPair,
    /// Whether we have a group. A host without one checks only whether the remote home is back.
    is_grouped: bool,
    /// The path that is being checked, and when that check is given up.
    check: Option<(AddressPair, Millis)>,
    /// The path of the last link that was up.
    pub(super) last_up: Option<AddressPair>,
    /// The path that both hosts have agreed on for the next link.
    pub(super) agreed: Option<AddressPair>,
    /// Whether the last link has lost its path, and another path is still worth trying.
    pub(super) is_failing_over: bool,
    /// Whether the next request between the homes is one that the C modules understand.
    pub(super) tries_plain: bool,
    /// No move is proposed before this time.
    pub(super) may_move_at: Millis,
    pub(super) regions: RegionUse,
}

impl PathSet {
    /// A set without paths, which needs [`Self::regroup`].
    pub(super) fn new(homes: AddressPair, last_up: Option<AddressPair>) -> Self {
        Self {
            entries: Default::default(),
            homes,
            is_grouped: false,
            check: None,
            last_up,
            agreed: None,
            is_failing_over: false,
            tries_plain: false,
            may_move_at: 0,
            regions: RegionUse::default(),
        }
    }

    /// Makes a path of each pair of members, and keeps what is known of the paths that stay.
    ///
    /// Members of the same rank come first, as they share no adapter and most likely a network.
    /// Both hosts arrive at the same order, as the leader's ranks break ties.
    pub(super) fn regroup(&mut self, [ours, theirs]: [Group; 2], is_leader: bool, now: Millis) {
        let mut ranks: [_; MAX_MEMBERS * MAX_MEMBERS] =
            core::array::from_fn(|index| (index / MAX_MEMBERS, index % MAX_MEMBERS));
        ranks.sort_unstable_by_key(|&(i, j)| (i.abs_diff(j), i + j, if is_leader { i } else { j }));
        let homes = self.homes;
        let mut entries = ranks.into_iter().filter_map(|(i, j)| {
            let (local, remote) = (*ours.get(i)?, *theirs.get(j)?);
            let ends = AddressPair { local, remote };
            let new = PathEntry {
                ends,
                health: PathHealth::Unknown,
                since: now,
                flaps: 0,
                is_expected: i == j || ends == homes,
                tried_at: 0,
                check_at: now,
            };
            // An address reaches itself through one adapter at a time.
            (homes.local != homes.remote || i == j).then(|| self.get(ends).copied().unwrap_or(new))
        });
        self.entries = core::array::from_fn(|_| entries.next());
        self.is_grouped = ours.len() > 1;
        self.check = self.check.filter(|check| self.get(check.0).is_some());
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PathEntry> {
        self.entries.iter().flatten()
    }

    pub(super) fn get(&self, ends: AddressPair) -> Option<&PathEntry> {
        self.iter().find(|it| it.ends == ends)
    }

    pub(super) fn is_down(&self, ends: AddressPair) -> bool {
        self.get(ends).is_some_and(PathEntry::is_down)
    }

    fn get_mut(&mut self, ends: AddressPair) -> Option<&mut PathEntry> {
        self.entries.iter_mut().flatten().find(|it| it.ends == ends)
    }

    pub(super) fn set(
        &mut self,
        ends: AddressPair,
        health: PathHealth,
        now: Millis,
        interval: Millis,
    ) {
        if let Some(entry) = self.get_mut(ends) {
            entry.set(health, now, interval);
        }
    }

    /// The path for the next attempt. If all are down, those that are expected to work take turns.
    pub(super) fn choose(&mut self, now: Millis) -> AddressPair {
        let agreed = self.agreed.take();
        let best = self.iter().min_by_key(|it| {
            let (class, turn) = match it.health {
                _ if Some(it.ends) == agreed => (0, 0),
                // A reconnect is no way around the hold-down of a better path.
                PathHealth::Up if Some(it.ends) == self.last_up => (1, 0),
                PathHealth::Up => (2, 0),
                PathHealth::Unknown if it.is_expected => (2, 0),
                PathHealth::Drained => (3, 0),
                PathHealth::Unknown => (4, 0),
                PathHealth::Down(_) => (5 + u8::from(!it.is_expected), it.tried_at),
            };
            (class, turn, Some(it.ends.local) != self.regions.shared_at)
        });
        let ends = best.map_or(self.homes, |it| it.ends);
        self.get_mut(ends)
            .into_iter()
            .for_each(|it| it.tried_at = now + 1);
        ends
    }

    /// The path that a link on `current` is to move to, and whether the administrator demands that.
    pub(super) fn better(
        &self,
        current: AddressPair,
        now: Millis,
        interval: Millis,
    ) -> Option<(AddressPair, bool)> {
        let is_up = |it: &&PathEntry| it.health == PathHealth::Up;
        let mut others = self.iter().filter(is_up);
        if self.get(current)?.health == PathHealth::Drained {
            return Some((others.find(|it| it.ends.local != current.local)?.ends, true));
        }
        let target = match self.regions.shared_at.filter(|&it| it != current.local) {
            Some(member) => others.find(|it| it.ends.local == member),
            None => (self
                .iter()
                .take_while(|it| it.ends != current)
                .filter(is_up))
            .find(|it| {
                now >= it.held_until(interval) && self.regions.allows(current.local, it.ends.local)
            }),
        };
        Some((target?.ends, false))
    }

    /// Something has happened to a device, so the paths are checked now. What was known of those
    /// that `is_outdated` picks no longer counts.
    pub(super) fn recheck(&mut self, now: Millis, is_outdated: impl Fn(PathHealth) -> bool) {
        for entry in self.entries.iter_mut().flatten() {
            entry.check_at = now;
            if is_outdated(entry.health) {
                (entry.health, entry.since) = (PathHealth::Unknown, now);
            }
        }
        self.may_move_at = now;
    }

    /// The paths that are checked while the peer is on `current`.
    fn idle(&self, current: AddressPair) -> impl Iterator<Item = &PathEntry> {
        let home = self.homes.remote;
        (self.iter())
            .filter(move |it| it.ends != current && (self.is_grouped || it.ends.remote == home))
    }

    /// When the check that is under way is given up, or else when the next is due.
    pub(super) fn check_deadline(&self, current: AddressPair) -> Option<Millis> {
        let next = || self.idle(current).map(|it| it.check_at).min();
        self.check.map(|check| check.1).or_else(next)
    }

    pub(crate) fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    /// Gives up a check that has taken too long, and begins the next, if one is due.
    pub(super) fn next_check(
        &mut self,
        current: AddressPair,
        now: Millis,
        interval: Millis,
    ) -> Option<AddressPair> {
        if self.check.is_some_and(|check| now >= check.1) {
            self.check_ended(
                Some(PathHealth::Down(Reason::TimedOut)),
                current,
                now,
                interval,
            );
        }
        let due = self
            .idle(current)
            .filter(|it| self.check.is_none() && now >= it.check_at);
        let ends = due.min_by_key(|it| it.check_at)?.ends;
        self.check = Some((ends, now + CHECK_LIMIT));
        Some(ends)
    }

    /// The path that is being checked.
    pub(super) fn checked(&self) -> Option<AddressPair> {
        self.check.map(|check| check.0)
    }

    /// Ends the check, which may have found the `health` of its path.
    pub(super) fn check_ended(
        &mut self,
        health: Option<PathHealth>,
        current: AddressPair,
        now: Millis,
        interval: Millis,
    ) {
        // A link or an attempt that has come to the path meanwhile knows better.
        let Some((ends, _)) = self.check.take().filter(|check| check.0 != current) else {
            return;
        };
        let is_better = self
            .iter()
            .take_while(|it| it.ends != current)
            .any(|it| it.ends == ends);
        if let Some(entry) = self.get_mut(ends) {
            entry.set(health.unwrap_or(entry.health), now, interval);
            if is_better && entry.health == PathHealth::Up && now < entry.held_until(interval) {
                entry.check_at = now + interval / HOLD_DOWN_CHECKS;
            }
        }
    }
}
