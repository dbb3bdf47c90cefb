// SPDX-License-Identifier: GPL-2.0

//! One network namespace: its local addresses, its listeners and its sockets.

use super::context::NetContext;
use super::local_addr::{AddrOwner, LocalAddr};
use super::Peer;
use crate::cm::Listeners;
use crate::diag::{GroupKind, SocketInfo};
use crate::kapi::{mem, uapi, ENETDOWN, EOPNOTSUPP};
use crate::proto::Group;
use crate::recv::{Port, PortNode};
use crate::types::tree::{entry_after, walk};
use crate::types::{Address, Name};
use core::net::IpAddr;
use core::ptr;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation};
use kernel::sync::{new_mutex, Arc, LockedBy, Mutex};

/// The namespaces that are in use, by [`Net::key`](crate::kapi::Net::key).
pub(super) type NetMap = RBTree<usize, Arc<PerNet>>;

/// What is kept for a namespace, from its first socket until the last is closed and has no orphans.
///
/// Every cm_id pins its namespace, so the end of the namespace could never be what frees them.
#[pin_data]
pub(crate) struct PerNet {
    pub(crate) context: Arc<NetContext>,
    /// How many references keep the namespace open.
    pub(super) users: LockedBy<usize, NetMap>,
    /// The addresses that have a bound port or a peer; `None` once the namespace is closed.
    #[pin]
    addresses: Mutex<Option<RBTree<Address, Arc<LocalAddr>>>>,
    #[pin]
    listeners: Mutex<Option<Listeners>>,
    /// The sockets, by their addresses in memory.
    #[pin]
    sockets: Mutex<RBTree<usize, Arc<dyn SocketInfo>>>,
    /// Held while messages are listed, as each list of them has only one bookmark.
    #[pin]
    pub(super) listing: Mutex<()>,
}

impl PerNet {
    pub(super) fn new(context: Arc<NetContext>, all: &Mutex<NetMap>) -> Result<Arc<Self>> {
        let pernet = pin_init!(Self {
            context,
            users: LockedBy::new(all, 0),
            addresses <- new_mutex!(Some(RBTree::new()), "rds_ib_rs::PerNet::addresses"),
            listeners <- new_mutex!(None, "rds_ib_rs::PerNet::listeners"),
            sockets <- new_mutex!(RBTree::new(), "rds_ib_rs::PerNet::sockets"),
            listing <- new_mutex!((), "rds_ib_rs::PerNet::listing"),
        });
        Arc::pin_init(pernet, mem::charged()?)
    }

    /// Starts to listen, unless the namespace does already. The caller keeps it open. Sleeps.
    pub(crate) fn listen(self: &Arc<Self>) -> Result {
        let mut listeners = self.listeners.lock();
        if listeners.is_none() {
            let allows_paths = self.context.globals.parameters.allows_paths();
            *listeners = Some(Listeners::new(
                &self.context.net,
                self.clone(),
                allows_paths,
            )?);
        }
        Ok(())
    }

    /// Binds `name`, or any free port if its own is 0. Returns the address and the port. May sleep.
    pub(crate) fn bind(
        self: &Arc<Self>,
        name: Name,
        owner: Arc<dyn Port>,
    ) -> Result<(Arc<LocalAddr>, u16)> {
        let node = PortNode::new(mem::charged()?)?;
        self.with_address(name.address, |local| {
            let port = local.context.ports.bind(name.port, owner, node)?;
            Ok((local.clone(), port))
        })
    }

    /// Calls `f` on the entry for `address`, which is made if need be, and kept if `f` succeeds.
    pub(super) fn with_address<R>(
        self: &Arc<Self>,
        address: Address,
        f: impl FnOnce(&Arc<LocalAddr>) -> Result<R>,
    ) -> Result<R> {
        let mut new: Option<(Arc<LocalAddr>, RBTreeNodeReservation<_, _>)> = None;
        loop {
            let mut guard = self.addresses.lock();
            let addresses = guard.as_mut().get_mut().as_mut().ok_or(ENETDOWN)?;
            if let Some(local) = addresses.get(&address) {
                return f(local);
            }
            if let Some((local, node)) = new {
                addresses.insert(node.into_node(address, local.clone()));
                return f(&local).inspect_err(|_| drop(addresses.remove(&address)));
            }
            drop(guard);
            let node = RBTreeNodeReservation::new(mem::charged()?)?;
            let local = LocalAddr::new(address, self.context.clone(), self.clone())?;
            new = Some((local, node));
        }
    }

    /// The entry for `address`, if it has a bound port or a peer. May sleep.
    pub(crate) fn find(&self, address: Address) -> Option<Arc<LocalAddr>> {
        self.addresses.lock().as_ref()?.get(&address).cloned()
    }

    pub(super) fn each_address(&self, mut f: impl FnMut(&Arc<LocalAddr>)) {
        let step = |after| entry_after(self.addresses.lock().as_ref()?, after, Arc::clone);
        walk(step).for_each(|local| f(&local));
    }

    /// Calls `f` on each peer of each address. May sleep.
    pub(crate) fn each_peer(&self, mut f: impl FnMut(&Arc<Peer>)) {
        self.each_address(|local| local.for_each_peer(&mut f));
    }

    /// Adds `socket` to those that are listed. May sleep.
    pub(crate) fn hash(&self, socket: Arc<dyn SocketInfo>) -> Result {
        let node = RBTreeNode::new(Arc::as_ptr(&socket).addr(), socket, mem::charged()?)?;
        self.sockets.lock().insert(node);
        Ok(())
    }

    pub(crate) fn unhash(&self, socket: &dyn SocketInfo) {
        self.sockets.lock().remove(&ptr::from_ref(socket).addr());
    }

    pub(super) fn each_socket(&self, mut f: impl FnMut(&Arc<dyn SocketInfo>)) {
        walk(|after| entry_after(&self.sockets.lock(), after, Arc::clone)).for_each(|it| f(&it));
    }

    /// Resets the peers that `which` names, or fails with `ENOENT` if there are none. May sleep.
    pub(crate) fn reset_peers(&self, which: &uapi::rds_peer_reset) -> Result {
        let tos = (which.tos != -1)
            .then(|| u8::try_from(which.tos))
            .transpose()?;
        let is = |address: Address, octets| {
            let scope = which.scope_id;
            address.octets() == octets && (scope == 0 || [0, scope].contains(&address.scope()))
        };
        let mut is_found = false;
        self.each_peer(|peer| {
            let ends = peer.key.ends;
            is_found |= (which.local_addr == [0; 16] || is(ends.local, which.local_addr))
                && is(ends.remote, which.remote_addr)
                && tos.is_none_or(|tos| tos == ends.tos)
                && peer.reset();
        });
        is_found.then_some(()).ok_or(ENOENT)
    }

    /// Adds a group, in place of those that share a member with it. May sleep.
    ///
    /// # Errors
    ///
    /// `EOPNOTSUPP` if the module offers no control frames; `ENOSPC` if there are too many groups.
    pub(crate) fn add_group(&self, kind: GroupKind, group: Group) -> Result {
        let NetContext {
            globals,
            net,
            groups,
            ..
        } = &*self.context;
        if !globals.parameters.allows_paths() {
            return Err(EOPNOTSUPP);
        }
        globals.group_tables.keep(net, groups)?;
        groups.add(kind, group).map(|()| self.groups_changed())
    }

    /// Removes the group that has `member`, or fails with `ENOENT`. May sleep.
    pub(crate) fn remove_group(&self, member: IpAddr) -> Result {
        (self.context.groups.remove(member)).map(|()| self.groups_changed())
    }

    fn groups_changed(&self) {
        self.each_address(|local| {
            let (device, group) = (
                &local.context.device,
                self.context.groups.local(local.address().ip()),
            );
            device.placement.lock().regroup(group);
            self.context.globals.regions.revoke_misplaced(device, None);
            local.for_each_peer(Peer::recheck_paths);
        });
    }

    /// Drops every listener and link, and refuses new links.
    pub(super) fn close(&self) {
        self.listeners.lock().take();
        let addresses = self.addresses.lock().take();
        for local in addresses.iter().flat_map(RBTree::values) {
            local.close();
        }
    }
}

impl AddrOwner for PerNet {
    fn retire(&self, local: &LocalAddr) {
        let mut addresses = self.addresses.lock();
        if let Some(addresses) = addresses.as_mut().get_mut() {
            if local.close_if_unused() {
                addresses.remove(&local.address());
            }
        }
    }
}
