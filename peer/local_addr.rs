// SPDX-License-Identifier: GPL-2.0

//! One local address: its bound ports, its congestion map and its peers.

use super::context::{NetContext, PeerKey};
use super::{AddrContext, Peer, PeerOwner};
use crate::device::AddressDevice;
use crate::diag::DropReason;
use crate::kapi::{impl_task, mem, new_bh_lock, BhLock, Task, UnloadGuard, WorkQueue, ENETDOWN};
use crate::proto::wire::cong_map;
use crate::proto::MAP_LEN;
use crate::recv::PortTable;
use crate::send::{Message, SockOwner};
use crate::types::{Address, Ends, Name};
use core::mem::{replace, take};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNodeReservation};
use kernel::sync::{new_mutex, Arc, Mutex};
use kernel::workqueue::{new_delayed_work, DelayedWork};

/// How long to wait for memory, in milliseconds.
const RETRY_MILLIS: u32 = 50;

/// The most destinations for which a loopback address numbers its messages.
const MAX_LOOPBACK_DESTS: usize = 64;

/// The namespace that a local address belongs to. Each method may sleep.
pub(super) trait AddrOwner: Send + Sync {
    /// Forgets `local`, if it has neither a port nor a peer.
    fn retire(&self, local: &LocalAddr);

    /// Has the sockets of all loopback addresses try again to send.
    fn wake_loopback_senders(&self);
}

/// A local address that has a bound port or a peer.
#[pin_data]
pub(crate) struct LocalAddr {
    pub(crate) context: AddrContext,
    owner: Arc<dyn AddrOwner>,
    #[pin]
    table: Mutex<PeerTable>,
    #[pin]
    pending: BhLock<PendingWork>,
    /// Tells the peers what has changed, which a socket cannot do under its own lock.
    #[pin]
    work: DelayedWork<Self>,
    unload_guard: UnloadGuard,
}

impl_task!(LocalAddr, WorkQueue::Timers);

struct PeerTable {
    peers: RBTree<PeerKey, Arc<Peer>>,
    /// The congestion map that all the peers have.
    map: Arc<Message>,
    /// The destinations of a loopback address, which has no peers, and how many messages each got.
    loopback_dests: KVec<(Address, u64)>,
    is_closed: bool,
}

/// What the work has yet to tell the peers.
#[derive(Default)]
struct PendingWork {
    /// The bits of our congestion map. A loopback address has none, as it has nobody to tell.
    congested: KVec<u8>,
    map_changed: bool,
    resend: bool,
    resend_later: bool,
}

impl LocalAddr {
    pub(super) fn new(
        address: Address,
        net: Arc<NetContext>,
        owner: Arc<dyn AddrOwner>,
    ) -> Result<Arc<Self>> {
        let (map_len, max_dests) = match address.ip().is_loopback() {
            true => (0, MAX_LOOPBACK_DESTS),
            false => (MAP_LEN, 0),
        };
        let table = PeerTable {
            peers: RBTree::new(),
            map: net.globals.empty_map.clone(),
            loopback_dests: KVec::with_capacity(max_dests, mem::charged()?)?,
            is_closed: false,
        };
        let pending = PendingWork {
            congested: KVec::from_elem(0, map_len, mem::charged()?)?,
            ..PendingWork::default()
        };
        let context = AddrContext {
            address,
            net,
            ports: PortTable::new(address)?,
            device: AddressDevice::new()?,
        };
        let local = try_pin_init!(Self {
            context,
            owner,
            table <- new_mutex!(table, "rds_ib_rs::LocalAddr::table"),
            pending <- new_bh_lock!(pending, c"rds_ib_rs::LocalAddr::pending"),
            work <- new_delayed_work!("rds_ib_rs::LocalAddr::work"),
            unload_guard: UnloadGuard::new()?,
        });
        Arc::try_pin_init(local, mem::charged()?)
    }

    #[inline]
    pub(crate) fn address(&self) -> Address {
        self.context.address
    }

    /// Frees `port`. May sleep.
    pub(crate) fn unbind(&self, port: u16) {
        self.context.ports.unbind(port);
        self.for_each_peer(Peer::review);
        self.owner.retire(self);
    }

    /// Discards the messages of `owner`, or those that it has for `dest`. May sleep.
    ///
    /// Returns how many messages that was.
    pub(crate) fn cancel(
        &self,
        owner: &Arc<dyn SockOwner>,
        dest: Option<Name>,
        why: DropReason,
    ) -> usize {
        let mut count = 0;
        self.for_each_peer(|peer| {
            if dest.is_none_or(|dest| dest.address.ip() == peer.remote().ip()) {
                count += peer.cancel(owner, dest.map(|dest| dest.port), why);
            }
        });
        count
    }

    /// Changes the bit of `port` in our congestion map.
    pub(crate) fn set_congested(self: &Arc<Self>, port: u16, is_congested: bool) {
        let (index, bit) = cong_map::locate(port);
        let mut pending = self.pending.lock();
        if let Some(byte) = pending.congested.get_mut(index) {
            *byte = (*byte & !bit) | (bit * u8::from(is_congested));
            pending.map_changed = true;
            self.schedule();
        }
    }

    /// Has every peer ask again for the messages that it has refused.
    pub(crate) fn request_resend(self: &Arc<Self>) {
        let mut pending = self.pending.lock();
        pending.resend = true;
        self.schedule();
    }

    /// Calls [`Self::request_resend`] after a while, for a socket that is waiting for memory.
    pub(crate) fn request_resend_later(self: &Arc<Self>) {
        let mut pending = self.pending.lock();
        if !pending.resend && !replace(&mut pending.resend_later, true) {
            self.schedule();
        }
    }

    /// The key of the peer that sends to `remote`.
    fn key_for_sending(&self, remote: Address, tos: u8) -> PeerKey {
        let local = self.address();
        PeerKey {
            ends: Ends { local, remote, tos },
            is_mirror: false,
        }
    }

    /// The peer that sends to `remote`, if there is one. May sleep.
    pub(crate) fn find(&self, remote: Address, tos: u8) -> Option<Arc<Peer>> {
        let key = self.key_for_sending(remote, tos);
        self.table.lock().peers.get(&key).cloned()
    }

    /// The peer that sends to `remote`, which is made now if need be. May sleep.
    pub(crate) fn find_or_make(self: &Arc<Self>, remote: Address, tos: u8) -> Result<Arc<Peer>> {
        self.peer(self.key_for_sending(remote, tos))
    }

    /// Finds or makes a peer. A new peer is idle until it gets a message, a request or a review.
    pub(super) fn peer(self: &Arc<Self>, key: PeerKey) -> Result<Arc<Peer>> {
        if let Some(peer) = self.table.lock().peers.get(&key) {
            return Ok(peer.clone());
        }
        let node = RBTreeNodeReservation::new(mem::charged()?)?;
        let peer = Peer::new(key, self.context.clone(), self.clone())?;
        let mut table = self.table.lock();
        if let Some(peer) = table.peers.get(&key) {
            return Ok(peer.clone());
        }
        if table.is_closed {
            return Err(ENETDOWN);
        }
        self.context.net.globals.count_peer()?;
        peer.resume(&table.map);
        table.peers.insert(node.into_node(key, peer.clone()));
        Ok(peer)
    }

    /// Calls `f` on each peer. May sleep.
    pub(crate) fn for_each_peer(&self, f: impl FnMut(&Arc<Peer>)) {
        self.table.lock().peers.values().for_each(f);
    }

    /// Numbers a loopback message to `dest`, or returns 0. Only lists show the number. May sleep.
    pub(crate) fn number_loopback(&self, dest: Address) -> u64 {
        let dests = &mut self.table.lock().loopback_dests;
        if let Some((_, count)) = dests.iter_mut().find(|(to, _)| *to == dest) {
            *count += 1;
            return *count;
        }
        dests.push_within_capacity((dest, 1)).is_ok().into()
    }

    /// Calls `f` with each loopback destination, and the number of its last message. May sleep.
    pub(super) fn for_each_loopback(&self, mut f: impl FnMut(Ends, u64)) {
        for &(remote, count) in &self.table.lock().loopback_dests {
            f(self.key_for_sending(remote, 0).ends, count);
        }
    }

    /// Closes the address if it has neither a port nor a peer. Returns whether it did so now.
    pub(super) fn close_if_unused(&self) -> bool {
        let mut table = self.table.lock();
        let is_unused =
            !table.is_closed && table.peers.is_empty() && self.context.ports.mask() == 0;
        table.is_closed |= is_unused;
        is_unused
    }

    /// Drops every peer and link, for good.
    pub(super) fn close(&self) {
        let mut table = self.table.lock();
        table.is_closed = true;
        for peer in take(&mut table.peers).values() {
            peer.close(true);
            self.context.net.globals.uncount_peer();
        }
    }

    /// Tells the peers what is pending. May sleep.
    fn run(self: &Arc<Self>) {
        let mut pending = self.pending.lock();
        let (map_changed, resend) = (take(&mut pending.map_changed), take(&mut pending.resend));
        if take(&mut pending.resend_later) {
            pending.resend = true;
            self.schedule_in(RETRY_MILLIS);
        }
        drop(pending);
        if map_changed && self.announce_map().is_err() {
            let mut pending = self.pending.lock();
            pending.map_changed = true;
            self.schedule_in(RETRY_MILLIS);
        }
        if resend {
            self.for_each_peer(Peer::request_resend);
            self.owner.wake_loopback_senders();
        }
    }

    fn announce_map(&self) -> Result {
        let mut bits = KVec::with_capacity(MAP_LEN, mem::sleeping()?)?;
        bits.extend_from_slice(&self.pending.lock().congested, mem::atomic()?)?;
        let map = Message::map(&bits)?;
        let mut table = self.table.lock();
        for peer in table.peers.values() {
            peer.announce(&map);
        }
        table.map = map;
        Ok(())
    }
}

impl PeerOwner for LocalAddr {
    fn forget(&self, peer: &Arc<Peer>) {
        let mut table = self.table.lock();
        if !table.is_closed && peer.close(false) {
            table.peers.remove(&peer.key);
            peer.save_remains();
            self.context.net.globals.uncount_peer();
            drop(table);
            self.owner.retire(self);
        }
    }
}
