// SPDX-License-Identifier: GPL-2.0

//! Which member of a group gets the regions of a home address.
//!
//! A key is good on one device. A region that is made for one peer goes where that peer's link is.
//! Any peer may use the other regions, which are *shared*. They go where most links are, so a
//! fault at one remote host does not take them away from the others.

use super::group::{Group, MAX_MEMBERS};
use core::net::IpAddr;

/// What the regions of a home address mean for its links.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RegionUse {
    pub(crate) has_any: bool,
    /// The member that has the shared regions, if there are any.
    pub(crate) shared_at: Option<IpAddr>,
}

impl RegionUse {
    /// Whether a link may move between two members when nothing forces it to.
    pub(super) fn allows(self, from: IpAddr, to: IpAddr) -> bool {
        !self.has_any || to == from || Some(to) == self.shared_at
    }
}

/// What a [`RegionPlacement`] counts for one peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Placed {
    pub(crate) member: Option<IpAddr>,
    pub(crate) is_moving: bool,
}

/// Where the links and the shared regions of one home address are.
#[derive(Debug)]
pub(crate) struct RegionPlacement {
    home: IpAddr,
    /// How many peers use each member. The slots suffice for an old group and a new one.
    peers: [(IpAddr, usize); 2 * MAX_MEMBERS],
    shared_at: IpAddr,
    /// How many regions there are for one peer, and how many shared ones.
    regions: [usize; 2],
    /// Whether [`Self::shared_at`] has changed since the caller last revoked regions for that.
    pub(crate) has_changed: bool,
    /// How many links are on their way to a path of their choice. Shared regions wait for those.
    pub(crate) moves: usize,
}

impl RegionPlacement {
    pub(crate) fn new(home: IpAddr) -> Self {
        Self {
            home,
            peers: [(home, 0); 2 * MAX_MEMBERS],
            shared_at: home,
            regions: [0; 2],
            has_changed: false,
            moves: 0,
        }
    }

    pub(crate) fn usage(&self) -> RegionUse {
        RegionUse {
            has_any: self.regions != [0; 2],
            shared_at: (self.regions[1] != 0).then_some(self.shared_at),
        }
    }

    /// The member where a shared region belongs. One that is elsewhere is revoked.
    pub(crate) fn shared_at(&self) -> IpAddr {
        self.shared_at
    }

    /// The number of the regions that are for one peer, or of those that are shared.
    pub(crate) fn count(&mut self, is_shared: bool) -> &mut usize {
        &mut self.regions[usize::from(is_shared)]
    }

    fn peers_at(&self, member: IpAddr) -> usize {
        (self.peers.iter().find(|it| it.0 == member)).map_or(0, |it| it.1)
    }

    /// Counts `new` for a peer that knows our `group`, in place of what was `counted`.
    pub(crate) fn count_peer(&mut self, counted: &mut Placed, new: Placed, group: Option<Group>) {
        let old = core::mem::replace(counted, new);
        self.moves = self.moves + usize::from(new.is_moving) - usize::from(old.is_moving);
        if old.member != new.member {
            self.peer_moved(old.member, new.member, group);
        }
    }

    /// A peer has left the member `from`, or has come `to` one, or both.
    ///
    /// A peer that is new takes no regions away from the others. Its link is moved to them.
    fn peer_moved(&mut self, from: Option<IpAddr>, to: Option<IpAddr>, group: Option<Group>) {
        let slot = |peers: &[(IpAddr, usize)], member| peers.iter().position(|it| it.0 == member);
        if let Some(index) = from.and_then(|from| slot(&self.peers, from)) {
            self.peers[index].1 = self.peers[index].1.saturating_sub(1);
        }
        let free = self.peers.iter().position(|it| it.1 == 0);
        if let Some((to, index)) = to.and_then(|to| Some((to, slot(&self.peers, to).or(free)?))) {
            self.peers[index] = (to, self.peers[index].1 + 1);
        }
        self.regroup(group);
        if self.regions[1] == 0 || from == Some(self.shared_at) {
            let members = group.as_deref().unwrap_or_default().iter();
            let most = members.rev().max_by_key(|&&it| self.peers_at(it));
            if let Some(&member) =
                most.filter(|&&it| self.peers_at(it) > self.peers_at(self.shared_at))
            {
                self.share_at(member);
            }
        }
    }

    /// A peer at `member` has no path to the shared regions. They go there if no peer has them.
    pub(super) fn peer_stranded(&mut self, member: IpAddr) {
        if self.peers_at(self.shared_at) == 0 {
            self.share_at(member);
        }
    }

    /// The address has got another `group`, or has none any more.
    pub(crate) fn regroup(&mut self, group: Option<Group>) {
        if !group.is_some_and(|it| it.contains(&self.shared_at)) {
            self.share_at(self.home);
        }
    }

    /// The member for a new region that no link has a claim on.
    pub(crate) fn default_member(&mut self) -> IpAddr {
        if self.regions[1] == 0 && self.peers_at(self.shared_at) == 0 {
            self.share_at(self.home);
        }
        self.shared_at
    }

    /// Puts the shared regions on `member` from now on.
    pub(crate) fn share_at(&mut self, member: IpAddr) {
        self.has_changed |= core::mem::replace(&mut self.shared_at, member) != member;
    }
}
