// SPDX-License-Identifier: GPL-2.0

//! Groups: the addresses of one host that can stand in for each other.
//!
//! A peer is named by its two *home* addresses, which are those that programs see. Its link may run
//! between any member of the one home's group and any member of the other's.

use core::net::IpAddr;
use core::ops::Deref;

/// The most addresses in a group.
pub(crate) const MAX_MEMBERS: usize = 4;

/// A local address and a remote one: the homes of a peer, or the ends of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddressPair {
    pub(crate) local: IpAddr,
    pub(crate) remote: IpAddr,
}

/// One to [`MAX_MEMBERS`] different addresses of one family, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    members: [IpAddr; MAX_MEMBERS],
    len: u8,
}

/// Whether `address` names one host wherever it is used. A link-local address needs a netdev too.
fn is_routable(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(ip) => ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_special || address.is_unspecified() || address.is_multicast() || address.is_loopback())
}

impl Group {
    /// The group of an address that has no other beside it.
    pub(crate) fn of(home: IpAddr) -> Self {
        Self {
            members: [home; MAX_MEMBERS],
            len: 1,
        }
    }

    /// Returns `None` unless there are at least two `members`, which can form a group.
    pub(crate) fn new(mut members: impl Iterator<Item = IpAddr>) -> Option<Self> {
        let first = Self::of(members.next()?);
        (members.try_fold(first, Self::with)).filter(|group| group.len > 1)
    }

    /// The same members, with `first` ahead of the others.
    pub(crate) fn led_by(self, first: IpAddr) -> Self {
        (self.iter()).fold(Self::of(first), |all, &it| all.with(it).unwrap_or(all))
    }

    /// The group with one more member, if that can join it.
    pub(super) fn with(mut self, member: IpAddr) -> Option<Self> {
        let fits = |&other: &IpAddr| {
            other != member && other.is_ipv4() == member.is_ipv4() && is_routable(other)
        };
        if !(is_routable(member) && self.iter().all(fits)) {
            return None;
        }
        *self.members.get_mut(usize::from(self.len))? = member;
        self.len += 1;
        Some(self)
    }
}

impl Deref for Group {
    type Target = [IpAddr];

    fn deref(&self) -> &[IpAddr] {
        self.members.get(..self.len.into()).unwrap_or_default()
    }
}

/// What a link has shown of the remote host's group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Announcement {
    /// The host has no control frames, or is not the host that had the address before.
    Nothing,
    Ungrouped,
    Group(Group),
}

/// What a host knows of the groups of one peer's homes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Groups {
    pub(crate) local: Option<Group>,
    /// The remote group as the administrator has named it, and as the remote host has announced it.
    pub(crate) configured: Option<Group>,
    pub(crate) learned: Option<Group>,
}

impl Groups {
    /// What is to be kept as learned, now that the remote `home` has made an `announcement`.
    pub(crate) fn learning(&self, home: IpAddr, announcement: Announcement) -> Option<Group> {
        match announcement {
            Announcement::Group(group) if group.contains(&home) => Some(group),
            Announcement::Nothing => None,
            // It is still worth knowing that the host takes links from our other addresses.
            _ => self.local.map(|_| Group::of(home)),
        }
    }

    /// The remote group, if the remote host is known to take links on other paths.
    ///
    /// The announced order comes first, so that both hosts rank their paths alike.
    pub(super) fn remote(&self) -> Option<Group> {
        let Some(learned) = self.learned.filter(|it| it.len > 1) else {
            return self.configured.or(self.learned);
        };
        let named = self.configured.as_deref().unwrap_or_default().iter();
        Some(named.fold(learned, |all, &member| all.with(member).unwrap_or(all)))
    }

    /// Whether a request that has come over `path` may speak for the peer with these `homes`.
    ///
    /// The remote host cannot vouch for itself. Its address must be its home, or be configured for
    /// that, or have been announced on a link that was admitted in turn.
    pub(crate) fn admits(&self, homes: AddressPair, path: AddressPair) -> bool {
        let has = |group: Option<Group>, member| group.is_some_and(|it| it.contains(&member));
        (path.local == homes.local || has(self.local, path.local))
            && (path.remote == homes.remote || has(self.remote(), path.remote))
            && (homes == path || is_routable(homes.local) && is_routable(homes.remote))
    }

    /// The members at our end and at the remote end of the paths between `homes`.
    pub(super) fn sides(&self, homes: AddressPair) -> [Group; 2] {
        let ours = self.local.unwrap_or(Group::of(homes.local));
        match self
            .remote()
            .filter(|_| is_routable(homes.local) && is_routable(homes.remote))
        {
            _ if homes.local == homes.remote => [ours; 2],
            Some(remote) => [ours, remote],
            None => [homes.local, homes.remote].map(Group::of),
        }
    }
}
