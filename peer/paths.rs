// SPDX-License-Identifier: GPL-2.0

//! How a peer gets its groups, checks its idle paths, and keeps its regions where its link is.

use super::{Peer, PeerInner};
use crate::cm::{ConnectWork, Link};
use crate::diag::Counter;
use crate::kapi::rdma::Connection;
use crate::kapi::{log, mem, Task};
use crate::proto::{CheckAnswer, Millis, PathSet, Placed, Reason, RegionPlacement};
use core::mem::replace;
use kernel::prelude::*;
use kernel::sync::atomic::Relaxed;
use kernel::sync::Arc;

fn is_drained(connection: &Connection<ConnectWork<Peer>>) -> bool {
    connection.context().pd().state().is_drained.load(Relaxed)
}

impl Peer {
    /// Keeps what the remote host has announced, and takes the groups if those have changed.
    /// May sleep.
    pub(super) fn update_groups(self: &Arc<Self>, is_forced: bool) {
        let (table, homes) = (&self.local.net.groups, self.key.ends.pair());
        let inner = self.inner.lock();
        let is_current =
            inner.paths.generation == table.generation() && !inner.state.has_announcement();
        drop(inner);
        if is_current && !is_forced {
            return;
        }
        let mut map = table.map.lock();
        let announcement = self.inner.lock().state.take_announcement();
        if announcement
            .is_some_and(|it| !self.key.is_pinned && table.learn(&mut map, homes, it).is_err())
        {
            let remote = self.remote();
            log::warn_limited(format_args!("no memory for the group of {remote}"));
        }
        let (inner, now) = (&mut *self.inner.lock(), self.now().millis());
        inner.paths.generation = table.generation();
        if self.key.is_pinned || inner.is_forgotten {
            return;
        }
        // Without the memory, the next run of the timer tries again.
        let allocate = |paths: PathSet| {
            let boxed = mem::atomic()
                .ok()
                .and_then(|flags| KBox::new(paths, flags).ok());
            inner.paths.generation = inner.paths.generation.wrapping_sub(boxed.is_none().into());
            boxed
        };
        let result = (inner.state).set_groups(map.of(homes), now, inner.charges.config(), allocate);
        if let Err(reason) = result {
            self.lose_link(inner, reason.into());
        }
    }

    /// Has the peer take its groups and check its paths now.
    pub(crate) fn recheck_paths(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        inner.state.recheck_paths(self.now().millis());
        if !inner.is_forgotten {
            self.schedule();
        }
    }

    /// Lets the protocol move the link, and begin or give up a check.
    pub(super) fn steer(self: &Arc<Self>, inner: &mut PeerInner, now: Millis) {
        let (is_drained, config) = (
            inner.connection().is_some_and(|it| is_drained(it)),
            inner.charges.config(),
        );
        // No region is made between the decision to move and the count of that move.
        let mut placement = self.local.device.placement.lock();
        let check = inner
            .state
            .steer(now, is_drained, placement.usage(), config);
        self.place(inner, &mut placement);
        drop(placement);

        if let Some(plan) = check {
            Counter::PathCheck.count();
            inner.paths.check = Link::connect(self, plan, false).ok();
            if inner.paths.check.is_none() {
                let _ = inner
                    .state
                    .check_ended(now, Err(Reason::LocalError), false, config);
            }
        } else if !inner.state.paths().is_some_and(PathSet::is_checking) {
            inner.paths.check = None;
        }
    }

    /// Ends the check of `work`, which has failed for `reason` or was rejected with `answer`.
    pub(super) fn end_check(
        self: &Arc<Self>,
        inner: &mut PeerInner,
        work: &ConnectWork<Self>,
        reason: Reason,
        answer: &[u8],
    ) -> Option<Link<Self>> {
        let mut link = inner.paths.check.take_if(|it| it.is(work))?;
        let is_drained = link.qp().is_some_and(|it| is_drained(it.0));
        let (outcome, now) = (
            CheckAnswer::decode(answer).ok_or(reason),
            self.now().millis(),
        );
        if let Err(reason) =
            (inner.state).check_ended(now, outcome, is_drained, inner.charges.config())
        {
            self.lose_link(inner, reason.into());
        }
        self.schedule();
        Some(link)
    }

    /// Notes the path of a link that has just come up.
    pub(super) fn link_came_up_on_path(&self, inner: &mut PeerInner) {
        inner.link.iter().for_each(|link| link.cm.came_up());
        let path = inner.state.path.ends;
        let detour = (path != self.key.ends.pair()).then_some(path);
        let has_changed = replace(&mut inner.paths.detour, detour) != detour;
        if has_changed {
            inner.log.path_changed(path);
        }
        self.place(inner, &mut self.local.device.placement.lock());
        inner.paths.has_new_link = has_changed || inner.paths.placed.member.is_some();
    }

    /// Tells the `placement` of our address which member the peer uses, and whether it is moving.
    pub(super) fn place(&self, inner: &mut PeerInner, placement: &mut RegionPlacement) {
        if inner.is_forgotten {
            let group = inner.state.group();
            placement.count_peer(&mut inner.paths.placed, Placed::default(), group);
        } else if self.key.is_listed() {
            inner.state.place(&mut inner.paths.placed, placement);
        }
    }

    /// Revokes the regions that are no longer on the device of their links. May sleep.
    pub(super) fn revoke_misplaced(&self) {
        let mut inner = self.inner.lock();
        let is_up = inner.state.link().is_some() && self.key.is_listed();
        let is_new = core::mem::take(&mut inner.paths.has_new_link) && is_up;
        let link = is_new.then_some((self.key.ends, inner.state.path.ends.local));
        drop(inner);
        (self.local.net.globals.regions).revoke_misplaced(&self.local.device, link);
    }
}
