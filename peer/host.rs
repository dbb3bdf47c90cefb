// SPDX-License-Identifier: GPL-2.0

//! One local address: its bound ports, its congestion map and its peers.

use super::{directory::Common, Key, Peer};
use crate::{
    device::Devices,
    kapi::{
        self,
        lock::{new_bh_lock, BhLock},
        mem,
        work::{Job, Task},
    },
    message::{Account, Message},
    proto::{
        congestion::{self, MAP_LEN},
        dial::Millis,
    },
};
use core::{mem::take, net::Ipv4Addr};
use kernel::{
    list::{List, ListArc},
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{new_mutex, Arc, Mutex},
};

/// The lowest port that can be bound: 0 answers pings, and the C modules reserve 1.
const FIRST_PORT: u16 = 2;

/// How long to wait for memory for a new map.
const RETRY_MILLIS: u32 = 10;

/// What became of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Queued,
    /// Nothing is bound to its port, so it is dropped.
    Closed,
    /// It is refused, and stays with its sender until [`Host::renew_links`].
    Full,
}

/// What is bound to a port. Both methods run with bottom halves disabled.
pub(crate) trait Port: Send + Sync {
    fn deliver(&self, message: ListArc<Message>) -> Delivery;

    /// Some remote port may no longer be congested.
    fn congestion_eased(&self);
}

/// A local address. As a job, it tells its peers what has changed, which sockets cannot do under
/// their own locks.
pub(crate) type Host = Job<Local>;

/// The task of a [`Host`].
#[pin_data]
pub(crate) struct Local {
    pub(crate) address: Ipv4Addr,
    common: Arc<Common>,
    #[pin]
    table: Mutex<Table>,
    #[pin]
    ports: BhLock<RBTree<u16, Arc<dyn Port>>>,
    #[pin]
    news: BhLock<News>,
}

struct Table {
    peers: RBTree<Key, Arc<Peer>>,
    /// The congestion map that all of them have.
    map: Arc<Message>,
    closed: bool,
}

/// What the job has yet to tell the peers.
struct News {
    congested: KVec<u8>,
    map_changed: bool,
    renew: bool,
}

impl Host {
    pub(super) fn create(address: Ipv4Addr, common: Arc<Common>) -> Result<Arc<Self>> {
        let congested = KVec::from_elem(0, MAP_LEN, mem::sleeping()?)?;
        let table = Table {
            peers: RBTree::new(),
            map: Message::map(&congested)?,
            closed: false,
        };
        let news = News {
            congested,
            map_changed: false,
            renew: false,
        };
        let local = pin_init!(Local {
            address,
            common,
            table <- new_mutex!(table, "rds_ib_rs::Host::table"),
            ports <- new_bh_lock!(RBTree::new(), c"rds_ib_rs::Host::ports"),
            news <- new_bh_lock!(news, c"rds_ib_rs::Host::news"),
        });
        Job::new(local, mem::sleeping()?)
    }

    pub(super) fn now(&self) -> Millis {
        self.common.now()
    }

    pub(super) fn devices(&self) -> &Devices {
        &self.common.devices
    }

    /// Binds `port`, or any free one if it is 0, and returns which. May sleep.
    pub(crate) fn bind(&self, port: u16, owner: Arc<dyn Port>) -> Result<u16> {
        let (first, tries) = match port {
            0 => (kapi::random() as u16, u16::MAX),
            FIRST_PORT.. => (port, 0),
            _ => return Err(EINVAL),
        };
        let node = RBTreeNodeReservation::new(mem::charged()?)?;
        for port in (0..=tries).map(|step| first.wrapping_add(step)) {
            if port < FIRST_PORT {
                continue;
            }
            if let Entry::Vacant(vacant) = self.ports.lock().entry(port) {
                vacant.insert(owner, node);
                return Ok(port);
            }
        }
        Err(EADDRINUSE)
    }

    /// Frees `port`, and discards what `account` has queued, if it has any. May sleep.
    pub(crate) fn unbind(&self, port: u16, account: Option<Arc<dyn Account>>) {
        let owner = self.ports.lock().remove_node(&port);
        drop(owner);
        let mut cancelled = List::new();
        for peer in self.table.lock().peers.values() {
            if let Some(account) = &account {
                peer.cancel(account, &mut cancelled);
            }
            peer.review(false);
        }
    }

    pub(super) fn has_ports(&self) -> bool {
        !self.ports.lock().is_empty()
    }

    pub(super) fn deliver(&self, message: ListArc<Message>) -> Delivery {
        let port = self.ports.lock().get(&message.dest_port).cloned();
        port.map_or(Delivery::Closed, |port| port.deliver(message))
    }

    pub(super) fn wake_senders(&self) {
        for port in self.ports.lock().values() {
            port.congestion_eased();
        }
    }

    /// Changes the bit of `port` in our map.
    pub(crate) fn set_congested(self: &Arc<Self>, port: u16, congested: bool) {
        let (index, bit) = congestion::locate(port);
        let mut news = self.news.lock();
        if let Some(byte) = news.congested.get_mut(index) {
            *byte = if congested { *byte | bit } else { *byte & !bit };
        }
        news.map_changed = true;
        self.schedule();
    }

    /// Has refused messages sent again, now that their socket has drained or closed.
    pub(crate) fn renew_links(self: &Arc<Self>) {
        let mut news = self.news.lock();
        news.renew = true;
        self.schedule();
    }

    /// The peer that sends to `remote`, if there is one. May sleep.
    pub(crate) fn find(&self, remote: Ipv4Addr) -> Option<Arc<Peer>> {
        let key = Key {
            remote,
            mirror: false,
        };
        self.table.lock().peers.get(&key).cloned()
    }

    /// The peer that sends to `remote`, made now if need be. May sleep.
    pub(crate) fn peer_for_sending(self: &Arc<Self>, remote: Ipv4Addr) -> Result<Arc<Peer>> {
        self.peer(Key {
            remote,
            mirror: false,
        })
    }

    /// A new peer does nothing until it is sent to, gets a request, or is reviewed.
    pub(super) fn peer(self: &Arc<Self>, key: Key) -> Result<Arc<Peer>> {
        let mut table = self.table.lock();
        if let Some(peer) = table.peers.get(&key) {
            return Ok(peer.clone());
        }
        if table.closed {
            return Err(ENETDOWN);
        }
        let node = RBTreeNodeReservation::new(mem::sleeping()?)?;
        let peer = Peer::create(self.clone(), key, table.map.clone())?;
        self.common.count_peer()?;
        table.peers.insert(node.into_node(key, peer.clone()));
        Ok(peer)
    }

    /// Takes `peer` out of the table, if still nothing depends on it.
    pub(super) fn forget(&self, peer: &Arc<Peer>) {
        let mut table = self.table.lock();
        if !table.closed && peer.forget(false) {
            table.peers.remove(&peer.key);
            self.common.uncount_peer();
        }
    }

    /// Has its peers redial now.
    pub(super) fn path_changed(&self) {
        for peer in self.table.lock().peers.values() {
            peer.review(true);
        }
    }

    /// Drops every peer and link, for good.
    pub(super) fn close(&self) {
        let mut table = self.table.lock();
        table.closed = true;
        for peer in take(&mut table.peers).values() {
            peer.forget(true);
        }
    }

    fn announce_map(&self, table: &mut Table) -> Result {
        let mut bits = KVec::with_capacity(MAP_LEN, mem::sleeping()?)?;
        bits.extend_from_slice(&self.news.lock().congested, mem::atomic()?)?;
        table.map = Message::map(&bits)?;
        for peer in table.peers.values() {
            peer.announce(&table.map);
        }
        Ok(())
    }
}

impl Task for Local {
    fn run(host: &Arc<Host>) {
        let mut table = host.table.lock();
        let (map_changed, renew) = {
            let mut news = host.news.lock();
            (take(&mut news.map_changed), take(&mut news.renew))
        };
        if map_changed && !table.closed && host.announce_map(&mut table).is_err() {
            let mut news = host.news.lock();
            news.map_changed = true;
            host.schedule_in(RETRY_MILLIS);
        }
        if renew {
            table.peers.values().for_each(Peer::renew);
        }
    }
}
