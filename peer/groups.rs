// SPDX-License-Identifier: GPL-2.0

//! The groups that a network namespace knows: its own, and those of other hosts.

use crate::diag::{GroupKind, GroupSnapshot};
use crate::kapi::{mem, net, Net};
use crate::proto::{AddressPair, Announcement, Group, Groups, MAX_MEMBERS};
use crate::types::tree::{entry_after, walk};
use core::net::IpAddr;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::{new_mutex, Arc, Mutex};

/// The most addresses of each [`GroupKind`] in a namespace.
const MAX_ENTRIES: usize = 16384;

/// The group of each address. A configured group stands under each of its members, and a learned
/// group only under the home that has announced it.
#[derive(Default)]
pub(super) struct GroupMap {
    entries: RBTree<(GroupKind, IpAddr), Group>,
    counts: [usize; 3],
}

impl GroupMap {
    fn get(&self, kind: GroupKind, address: IpAddr) -> Option<Group> {
        self.entries.get(&(kind, address)).copied()
    }

    pub(super) fn of(&self, AddressPair { local, remote }: AddressPair) -> Groups {
        let own = || self.get(GroupKind::Local, remote);
        Groups {
            local: self.get(GroupKind::Local, local),
            configured: self.get(GroupKind::Peer, remote).or_else(own),
            learned: self.get(GroupKind::Learned, remote),
        }
    }

    fn remove(&mut self, kind: GroupKind, address: IpAddr) {
        self.counts[kind as usize] -= usize::from(self.entries.remove(&(kind, address)).is_some());
    }

    fn insert(&mut self, kind: GroupKind, node: RBTreeNode<(GroupKind, IpAddr), Group>) {
        self.counts[kind as usize] += usize::from(self.entries.insert(node).is_none());
    }

    /// Removes the configured group that has `member`. Returns whether there was one.
    fn dissolve(&mut self, member: IpAddr) -> bool {
        let mut kinds = [GroupKind::Local, GroupKind::Peer].into_iter();
        let found = kinds.find_map(|kind| Some((kind, self.get(kind, member)?)));
        found
            .inspect(|(kind, group)| group.iter().for_each(|&it| self.remove(*kind, it)))
            .is_some()
    }
}

/// The groups of one namespace. Each method may sleep.
#[pin_data]
pub(crate) struct GroupTable {
    #[pin]
    pub(super) map: Mutex<GroupMap>,
    /// How often the groups have changed. A host that has never had one looks no further.
    generation: Atomic<u32>,
}

impl GroupTable {
    pub(super) fn generation(&self) -> u32 {
        self.generation.load(Relaxed)
    }

    pub(super) fn of(&self, homes: AddressPair) -> Groups {
        match self.generation() {
            0 => Groups::default(),
            _ => self.map.lock().of(homes),
        }
    }

    /// The group of one of our own addresses.
    pub(crate) fn local(&self, address: IpAddr) -> Option<Group> {
        (self.generation() != 0).then(|| self.map.lock().get(GroupKind::Local, address))?
    }

    /// Keeps what the remote home has announced. `map` is this table's.
    pub(super) fn learn(
        &self,
        map: &mut GroupMap,
        homes: AddressPair,
        announcement: Announcement,
    ) -> Result {
        let (kind, home, groups) = (GroupKind::Learned, homes.remote, map.of(homes));
        let learned = groups.learning(home, announcement);
        if learned == groups.learned {
            return Ok(());
        }
        self.generation.add(1, Relaxed);
        map.remove(kind, home);
        if let Some(group) = learned {
            // Any entry may make room. Its host announces it again with the next link.
            let after = |ip| entry_after(&map.entries, Some((kind, ip)), |_| ());
            let next = after(home).or_else(|| after([0; 4].into()));
            if let Some(((_, other), ())) =
                next.filter(|_| map.counts[kind as usize] >= MAX_ENTRIES)
            {
                map.remove(kind, other);
            }
            map.insert(
                kind,
                RBTreeNode::new((kind, home), group, mem::sleeping()?)?,
            );
        }
        Ok(())
    }

    /// Adds `group`, in place of the configured groups that share a member with it.
    pub(super) fn add(&self, kind: GroupKind, group: Group) -> Result {
        let mut nodes = [const { None }; MAX_MEMBERS];
        for (node, &member) in nodes.iter_mut().zip(group.iter()) {
            *node = Some(RBTreeNode::new((kind, member), group, mem::charged()?)?);
        }
        let mut map = self.map.lock();
        if map.counts[kind as usize] + group.len() > MAX_ENTRIES {
            return Err(ENOSPC);
        }
        for &member in group.iter() {
            map.dissolve(member);
        }
        nodes
            .into_iter()
            .flatten()
            .for_each(|it| map.insert(kind, it));
        self.generation.add(1, Relaxed);
        Ok(())
    }

    /// Removes the configured group that has `member`, and what `member` has announced.
    pub(super) fn remove(&self, member: IpAddr) -> Result {
        let mut map = self.map.lock();
        let is_found = map.dissolve(member) | map.get(GroupKind::Learned, member).is_some();
        map.remove(GroupKind::Learned, member);
        self.generation.add(1, Relaxed);
        is_found.then_some(()).ok_or(ENOENT)
    }

    pub(super) fn for_each(&self, mut f: impl FnMut(GroupSnapshot)) {
        let step = |after| {
            entry_after(&self.map.lock().entries, after, |&group| group).map(|it| (it.0, it))
        };
        for ((kind, home), group) in walk(step) {
            if group.len() > 1 && (kind == GroupKind::Learned || group.first() == Some(&home)) {
                f(GroupSnapshot { kind, home, group });
            }
        }
    }
}

/// The tables in which an administrator has put a group, by the cookies of their namespaces.
///
/// A namespace is only open while it has a socket, but its groups last for as long as it exists.
#[pin_data]
pub(super) struct GroupTables {
    #[pin]
    tables: Mutex<RBTree<u64, Arc<GroupTable>>>,
}

impl GroupTables {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            tables <- new_mutex!(RBTree::new(), "rds_ib_rs::GroupTables"),
        })
    }

    /// The table for a namespace that is being opened. May sleep.
    pub(super) fn open(&self, net: &Net) -> Result<Arc<GroupTable>> {
        if let Some(table) = self.tables.lock().get(&net.cookie()) {
            return Ok(table.clone());
        }
        let table = pin_init!(GroupTable {
            map <- new_mutex!(GroupMap::default(), "rds_ib_rs::GroupTable"),
            generation: Atomic::new(0),
        });
        Arc::pin_init(table, mem::charged()?)
    }

    /// Keeps the `table` of `net`, and frees those of the namespaces that are gone. May sleep.
    pub(super) fn keep(&self, net: &Net, table: &Arc<GroupTable>) -> Result {
        let node = RBTreeNode::new(net.cookie(), table.clone(), mem::charged()?)?;
        if self.tables.lock().insert(node).is_none() {
            let step =
                |after| entry_after(&self.tables.lock(), after, |_| ()).map(|it| (it.0, it.0));
            for cookie in walk(step).filter(|&it| !net::exists(it)) {
                self.tables.lock().remove(&cookie);
            }
        }
        Ok(())
    }
}
