// SPDX-License-Identifier: GPL-2.0

//! One local address: its bound ports, its congestion map and its peers.

use super::{
    ports::{LastPort, PortNode, Ports},
    Delivery, Directory, Key, Peer, Port,
};
use crate::{
    address::{Address, Name},
    discard::Discard,
    kapi::{
        self,
        errno::{EADDRINUSE, ENETDOWN},
        lock::{new_bh_lock, BhLock},
        mem,
        work::{Job, Task},
    },
    message::Message,
    operation::Account,
    proto::{
        congestion::{self, MAP_LEN},
        dial::Millis,
    },
    recv::Incoming,
    region::AddressDevice,
};
use core::mem::take;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{new_mutex, Arc, Mutex},
};

/// The lowest port that can be bound: 0 answers pings, and the C modules reserve 1.
const FIRST_PORT: u16 = 2;

/// How long to wait for memory.
const RETRY_MILLIS: u32 = 50;

/// The most destinations for which a loopback address numbers its messages.
const MAX_LOOPS: usize = 64;

/// A local address. As a job, it tells its peers what has changed, which sockets cannot do under
/// their own locks.
pub(crate) type Host = Job<Local>;

/// The task of a [`Host`].
#[pin_data]
pub(crate) struct Local {
    pub(crate) address: Address,
    pub(crate) directory: Arc<Directory>,
    pub(super) device: Arc<AddressDevice>,
    #[pin]
    table: Mutex<Table>,
    #[pin]
    ports: BhLock<Ports>,
    #[pin]
    news: BhLock<News>,
}

struct Table {
    peers: RBTree<Key, Arc<Peer>>,
    /// The congestion map that all of them have.
    map: Arc<Message>,
    /// A loopback address has no peers. These are its destinations, and how much each was sent.
    loops: KVec<(Address, u64)>,
    closed: bool,
}

/// What the job has yet to tell the peers.
#[derive(Default)]
struct News {
    /// Empty for a loopback address, which has nobody to tell.
    congested: KVec<u8>,
    map_changed: bool,
    invite: bool,
    invite_later: bool,
}

impl Host {
    pub(super) fn create(address: Address, directory: Arc<Directory>) -> Result<Arc<Self>> {
        let (map_len, max_loops) = match address.ip().is_loopback() {
            true => (0, MAX_LOOPS),
            false => (MAP_LEN, 0),
        };
        let table = Table {
            peers: RBTree::new(),
            map: directory.common.empty_map.clone(),
            loops: KVec::with_capacity(max_loops, mem::charged()?)?,
            closed: false,
        };
        let device = AddressDevice::new()?;
        let news = News {
            congested: KVec::from_elem(0, map_len, mem::charged()?)?,
            ..News::default()
        };
        let local = pin_init!(Local {
            address,
            directory,
            device,
            table <- new_mutex!(table, "rds_ib_rs::Host::table"),
            ports <- new_bh_lock!(Ports::new(), c"rds_ib_rs::Host::ports"),
            news <- new_bh_lock!(news, c"rds_ib_rs::Host::news"),
        });
        Job::new(local, mem::charged()?)
    }

    pub(crate) fn now(&self) -> Millis {
        self.directory.common.now()
    }

    /// Binds `port`, or any free one if it is 0, and returns which.
    pub(super) fn bind(&self, port: u16, owner: Arc<dyn Port>, node: PortNode) -> Result<u16> {
        let (first, tries) = match port {
            0 => (kapi::random() as u16, u16::MAX),
            FIRST_PORT.. => (port, 0),
            _ => return Err(EINVAL),
        };
        for port in (0..=tries).map(|step| first.wrapping_add(step)) {
            let mut ports = self.ports.lock();
            if port >= FIRST_PORT && ports.get(port).is_none() {
                ports.insert(port, node.into_node(port, owner));
                return Ok(port);
            }
        }
        Err(EADDRINUSE)
    }

    /// Frees `port`. May sleep.
    pub(crate) fn unbind(&self, port: u16) {
        let owner = self.ports.lock().remove(port);
        drop(owner);
        self.for_each_peer(|peer| peer.review(false));
        self.directory.retire(self);
    }

    /// Discards what `account` has queued for `why`: for `dest`, if that is given. Returns how many
    /// messages that was. May sleep.
    pub(crate) fn cancel(
        &self,
        account: &Arc<dyn Account>,
        dest: Option<Name>,
        why: Discard,
    ) -> usize {
        let mut count = 0;
        self.for_each_peer(|peer| {
            if dest.is_none_or(|dest| dest.address.ip() == peer.remote().ip()) {
                count += peer.cancel(account, dest.map(|dest| dest.port), why);
            }
        });
        count
    }

    /// The [classes](congestion::class) of its bound ports.
    pub(super) fn bound_classes(&self) -> u64 {
        self.ports.lock().classes()
    }

    /// Offers `message` to its port. Does not sleep.
    pub(crate) fn deliver(&self, message: &mut Incoming) -> Result<Delivery> {
        self.deliver_by(&mut None, message)
    }

    #[inline]
    pub(super) fn deliver_by(
        &self,
        last: &mut LastPort,
        message: &mut Incoming,
    ) -> Result<Delivery> {
        let number = message.dest_port;
        if last.as_ref().is_none_or(|(known, _)| *known != number) {
            let owner = self.ports.lock().get(number).cloned();
            *last = owner.map(|owner| (number, owner));
        }
        let Some((_, port)) = last else {
            message.discard(Discard::NoSocket, self.address);
            return Ok(Delivery::Closed);
        };
        port.deliver(message, self.address)
    }

    pub(super) fn wake_senders(&self, classes: u64, tos: Option<u8>) {
        for port in self.ports.lock().owners() {
            port.congestion_eased(classes, tos);
        }
    }

    /// Changes the bit of `port` in our map.
    pub(crate) fn set_congested(self: &Arc<Self>, port: u16, congested: bool) {
        let (index, bit) = congestion::locate(port);
        let mut news = self.news.lock();
        if let Some(byte) = news.congested.get_mut(index) {
            *byte = if congested { *byte | bit } else { *byte & !bit };
            news.map_changed = true;
            self.schedule();
        }
    }

    /// Has refused messages sent again, now that their socket has drained or closed.
    pub(crate) fn invite_again(self: &Arc<Self>) {
        let mut news = self.news.lock();
        news.invite = true;
        self.schedule();
    }

    /// The same after a while, for a socket that has nothing to drain.
    pub(crate) fn invite_again_later(self: &Arc<Self>) {
        let mut news = self.news.lock();
        if !news.invite && !news.invite_later {
            news.invite_later = true;
            self.schedule();
        }
    }

    /// The peer that sends to `remote`, if there is one. May sleep.
    pub(crate) fn find(&self, remote: Address, tos: u8) -> Option<Arc<Peer>> {
        self.table.lock().peers.get(&Key::to(remote, tos)).cloned()
    }

    /// The peer that sends to `remote`, made now if need be. May sleep.
    pub(crate) fn peer_for_sending(
        self: &Arc<Self>,
        remote: Address,
        tos: u8,
    ) -> Result<Arc<Peer>> {
        self.peer(Key::to(remote, tos))
    }

    /// A new peer does nothing until it is sent to, gets a request, or is reviewed.
    pub(super) fn peer(self: &Arc<Self>, key: Key) -> Result<Arc<Peer>> {
        if let Some(peer) = self.table.lock().peers.get(&key) {
            return Ok(peer.clone());
        }
        let node = RBTreeNodeReservation::new(mem::charged()?)?;
        let peer = Peer::create(self.clone(), key)?;
        let mut table = self.table.lock();
        if let Some(peer) = table.peers.get(&key) {
            return Ok(peer.clone());
        }
        if table.closed {
            return Err(ENETDOWN);
        }
        self.directory.common.count_peer()?;
        peer.resume(&table.map);
        table.peers.insert(node.into_node(key, peer.clone()));
        Ok(peer)
    }

    /// May sleep.
    pub(crate) fn for_each_peer(&self, f: impl FnMut(&Arc<Peer>)) {
        self.table.lock().peers.values().for_each(f);
    }

    /// Numbers a loopback message to `dest`, or returns 0. The number is only ever shown. May sleep.
    pub(crate) fn number_loop(&self, dest: Address) -> u64 {
        let loops = &mut self.table.lock().loops;
        if let Some((_, count)) = loops.iter_mut().find(|(to, _)| *to == dest) {
            *count += 1;
            return *count;
        }
        loops.push_within_capacity((dest, 1)).is_ok().into()
    }

    /// Calls `f` with each loopback destination, and its last number. May sleep.
    pub(crate) fn for_each_loop(&self, mut f: impl FnMut(Address, u64)) {
        self.table
            .lock()
            .loops
            .iter()
            .for_each(|&(dest, count)| f(dest, count));
    }

    /// Takes `peer` out of the table, if still nothing depends on it.
    pub(super) fn forget(&self, peer: &Arc<Peer>) {
        let mut table = self.table.lock();
        if !table.closed && peer.forget(false) {
            table.peers.remove(&peer.key);
            peer.bequeath();
            self.directory.common.uncount_peer();
            drop(table);
            self.directory.retire(self);
        }
    }

    /// Returns whether it did so now.
    pub(super) fn close_if_unused(&self) -> bool {
        let mut table = self.table.lock();
        let is_unused = !table.closed && table.peers.is_empty() && self.bound_classes() == 0;
        table.closed |= is_unused;
        is_unused
    }

    /// Drops every peer and link, for good.
    pub(super) fn close(&self) {
        let mut table = self.table.lock();
        table.closed = true;
        for peer in take(&mut table.peers).values() {
            peer.forget(true);
            self.directory.common.uncount_peer();
        }
    }

    fn announce_map(&self) -> Result {
        let mut bits = KVec::with_capacity(MAP_LEN, mem::sleeping()?)?;
        bits.extend_from_slice(&self.news.lock().congested, mem::atomic()?)?;
        let map = Message::map(&bits)?;
        let mut table = self.table.lock();
        for peer in table.peers.values() {
            peer.announce(&map);
        }
        table.map = map;
        Ok(())
    }
}

impl Task for Local {
    fn run(host: &Arc<Host>) {
        let (map_changed, invite) = {
            let mut news = host.news.lock();
            let due = (take(&mut news.map_changed), take(&mut news.invite));
            if take(&mut news.invite_later) {
                news.invite = true;
                host.schedule_in(RETRY_MILLIS);
            }
            due
        };
        if map_changed && host.announce_map().is_err() {
            let mut news = host.news.lock();
            news.map_changed = true;
            host.schedule_in(RETRY_MILLIS);
        }
        if invite {
            host.for_each_peer(Peer::renew);
            host.directory.for_each_host(|sender| {
                if sender.address.ip().is_loopback() {
                    sender.wake_senders(u64::MAX, None);
                }
            });
        }
    }
}
