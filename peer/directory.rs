// SPDX-License-Identifier: GPL-2.0

//! The local addresses of one network namespace, and the way to them for requests.

use super::{history::Idle, ports::PortNode, throttles::Throttles, History, Host, Key, Port};
use crate::{
    address::{Address, Name},
    device::{DeviceTable, Devices},
    kapi::{
        self,
        errno::ENETDOWN,
        mem,
        net::Net,
        rdma::{self, Acceptor, Request},
    },
    message::Message,
    proto::{
        congestion::MAP_LEN,
        connect::ConnectData,
        dial::Millis,
        restart::{Slot, Tombstones},
    },
    region::Regions,
    stats::Counter,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    time::{Instant, Monotonic},
};

/// What all namespaces share.
#[pin_data]
pub(crate) struct Common {
    #[pin]
    pub(crate) throttles: Throttles,
    #[pin]
    pub(crate) devices: DeviceTable,
    pub(crate) regions: Arc<Regions>,
    /// The congestion map that marks no port.
    pub(super) empty_map: Arc<Message>,
    loaded: Instant<Monotonic>,
    peers: Atomic<u32>,
    max_peers: u32,
}

impl Common {
    pub(crate) fn new(max_peers: u32, max_regions: u32) -> Result<Arc<Self>> {
        let common = try_pin_init!(Self {
            throttles <- Throttles::new(),
            devices <- DeviceTable::new(),
            regions: Regions::new(max_regions)?,
            empty_map: Message::map(&[0; MAP_LEN])?,
            loaded: Instant::now(),
            peers: Atomic::new(0),
            max_peers,
        });
        Arc::try_pin_init(common, mem::sleeping()?)
    }

    pub(crate) fn now(&self) -> Millis {
        self.loaded.elapsed().as_millis().unsigned_abs()
    }

    /// # Errors
    ///
    /// `ENOSPC` if there are too many.
    pub(super) fn count_peer(&self) -> Result {
        if self.peers.fetch_add(1, Relaxed) >= self.max_peers {
            self.uncount_peer();
            let limit = self.max_peers;
            Counter::PeerRefused.count();
            kapi::warn_limited(format_args!(
                "refusing a new peer: max_peers ({limit}) is reached"
            ));
            return Err(ENOSPC);
        }
        Ok(())
    }

    pub(super) fn uncount_peer(&self) {
        self.peers.fetch_sub(1, Relaxed);
    }
}

/// How many forgotten peers of a namespace keep a tombstone.
const MAX_TOMBSTONES: usize = 4096;

type TombstoneSlots = KVVec<Slot<(Address, Key)>>;

type Hosts = RBTree<Address, Arc<Host>>;

/// The addresses of one namespace that have a port bound, or a peer.
#[pin_data]
pub(crate) struct Directory {
    pub(crate) common: Arc<Common>,
    pub(crate) net: Net,
    /// Each namespace has its own PDs, so that no key works in another.
    #[pin]
    pub(super) devices: Devices,
    /// `None` once closed.
    #[pin]
    hosts: Mutex<Option<Hosts>>,
    #[pin]
    pub(super) idle: Mutex<Idle>,
    #[pin]
    pub(super) tombstones: Mutex<Tombstones<TombstoneSlots>>,
    /// How many of its peers are sending echoes.
    pub(super) scouts: Atomic<u32>,
}

impl Directory {
    pub(crate) fn new(common: Arc<Common>, net: Net) -> Result<Arc<Self>> {
        let slots = KVVec::from_elem(None, MAX_TOMBSTONES, mem::charged()?)?;
        let incarnation = u64::from(kapi::random()) << 32 | u64::from(kapi::random());
        let tombstones = Tombstones::new(slots, incarnation);
        let directory = pin_init!(Self {
            common,
            net,
            scouts: Atomic::new(0),
            devices <- Devices::new(),
            hosts <- new_mutex!(Some(RBTree::new()), "rds_ib_rs::Directory"),
            idle <- new_mutex!(Idle::default(), "rds_ib_rs::Directory::idle"),
            tombstones <- new_mutex!(tombstones, "rds_ib_rs::Directory::tombstones"),
        });
        Arc::pin_init(directory, mem::charged()?)
    }

    /// Whether `address` is on an RDMA device that can be used. Sleeps.
    pub(crate) fn has_device(&self, address: Address) -> Result<bool> {
        let device = rdma::device_of(&self.net, address.with_port(0))?;
        Ok(device.is_some_and(|key| self.common.devices.usable(key).is_some()))
    }

    /// Binds `name`, or any free port if its own is 0. Returns the host and the port. May sleep.
    pub(crate) fn bind(
        self: &Arc<Self>,
        name: Name,
        owner: Arc<dyn Port>,
    ) -> Result<(Arc<Host>, u16)> {
        let node = PortNode::new(mem::charged()?)?;
        self.with_host(name.address, |host| {
            Ok((host.clone(), host.bind(name.port, owner, node)?))
        })
    }

    /// Calls `f` on the host of `address`, which is made if need be, and kept if `f` puts it to use.
    fn with_host<R>(
        self: &Arc<Self>,
        address: Address,
        f: impl FnOnce(&Arc<Host>) -> Result<R>,
    ) -> Result<R> {
        let mut new: Option<(Arc<Host>, RBTreeNodeReservation<_, _>)> = None;
        loop {
            let mut guard = self.hosts.lock();
            let hosts = guard.as_mut().get_mut().as_mut().ok_or(ENETDOWN)?;
            if let Some(host) = hosts.get(&address) {
                return f(host);
            }
            if let Some((host, node)) = new {
                hosts.insert(node.into_node(address, host.clone()));
                return f(&host).inspect_err(|_| drop(hosts.remove(&address)));
            }
            drop(guard);
            let node = RBTreeNodeReservation::new(mem::charged()?)?;
            new = Some((Host::create(address, self.clone())?, node));
        }
    }

    /// Forgets `host`, if it has neither a port nor a peer. May sleep.
    pub(super) fn retire(&self, host: &Host) {
        let mut hosts = self.hosts.lock();
        if let Some(hosts) = hosts.as_mut().get_mut() {
            if host.close_if_unused() {
                hosts.remove(&host.address);
            }
        }
    }

    /// May sleep.
    pub(crate) fn find(&self, address: Address) -> Option<Arc<Host>> {
        self.hosts.lock().as_ref()?.get(&address).cloned()
    }

    /// May sleep.
    pub(crate) fn for_each_host(&self, f: impl FnMut(&Arc<Host>)) {
        self.hosts
            .lock()
            .iter()
            .flat_map(RBTree::values)
            .for_each(f);
    }

    /// Calls `f` on the last peers that failed and were forgotten. May sleep.
    pub(crate) fn for_each_idle(&self, f: impl FnMut(&History)) {
        self.idle.lock().iter().for_each(f);
    }

    /// Drops every link, and refuses new ones.
    pub(crate) fn close(&self) {
        let hosts = self.hosts.lock().take();
        for host in hosts.iter().flat_map(RBTree::values) {
            host.close();
        }
    }

    fn accept(self: &Arc<Self>, request: Request<'_>, data: ConnectData) -> Result {
        let (local, remote) = (request.local().into(), request.remote().into());
        let key = Key {
            remote,
            tos: data.tos,
            mirror: local == remote,
        };
        let peer = self.with_host(local, |host| host.peer(key))?;
        // If it is new and got no link, this has it forgotten again.
        peer.request(request, data)
            .inspect_err(|_| peer.review(false))
    }
}

impl Acceptor for Directory {
    fn request(self: Arc<Self>, request: Request<'_>) {
        let (local, remote) = (
            Address::from(request.local()),
            Address::from(request.remote()),
        );
        match ConnectData::read_request(request.data(), local.ip(), remote.ip()) {
            // If we lack the means to accept it now, it is rejected, and its sender tries again.
            Ok(data) => drop(self.accept(request, data)),
            Err(violation) => {
                let why = violation.describe();
                Counter::BadRequest.count();
                kapi::warn_limited(format_args!(
                    "rejecting a request from {remote} to {local}: {why}"
                ));
            }
        }
    }
}
