// SPDX-License-Identifier: GPL-2.0

//! Every local address, and the way to them for requests and for news of devices.

use super::{Host, Key};
use crate::{
    device::Devices,
    kapi::{
        self, mem,
        rdma::{self, Acceptor, Request, Watcher},
    },
    proto::{connect::ConnectData, dial::Millis},
};
use core::net::Ipv4Addr;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    time::{Instant, Monotonic},
};

/// What all hosts share.
#[pin_data]
pub(super) struct Common {
    #[pin]
    pub(super) devices: Devices,
    loaded: Instant<Monotonic>,
    peers: Atomic<u32>,
    max_peers: u32,
}

impl Common {
    pub(super) fn now(&self) -> Millis {
        self.loaded.elapsed().as_millis().unsigned_abs()
    }

    /// # Errors
    ///
    /// `ENOSPC` if there are too many.
    pub(super) fn count_peer(&self) -> Result {
        if self.peers.fetch_add(1, Relaxed) >= self.max_peers {
            self.uncount_peer();
            let limit = self.max_peers;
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

/// The local addresses that have been used. Only the administrator can add to their number.
#[pin_data]
pub(crate) struct Directory {
    common: Arc<Common>,
    /// `None` once closed.
    #[pin]
    hosts: Mutex<Option<RBTree<Ipv4Addr, Arc<Host>>>>,
}

impl Directory {
    pub(crate) fn new(max_peers: u32) -> Result<Arc<Self>> {
        let common = pin_init!(Common {
            devices <- Devices::new(),
            loaded: Instant::now(),
            peers: Atomic::new(0),
            max_peers,
        });
        let common = Arc::pin_init(common, mem::sleeping()?)?;
        let directory = pin_init!(Self {
            common,
            hosts <- new_mutex!(Some(RBTree::new()), "rds_ib_rs::Directory"),
        });
        Arc::pin_init(directory, mem::sleeping()?)
    }

    /// The host of `address`, for a socket to bind to. May sleep.
    ///
    /// # Errors
    ///
    /// `EADDRNOTAVAIL` if the address is not on an RDMA device.
    pub(crate) fn host_to_bind(&self, address: Ipv4Addr) -> Result<Arc<Host>> {
        if !rdma::has_device(address)? {
            return Err(EADDRNOTAVAIL);
        }
        self.host(address)
    }

    fn host(&self, address: Ipv4Addr) -> Result<Arc<Host>> {
        let mut hosts = self.hosts.lock();
        let hosts = hosts.as_mut().get_mut().as_mut().ok_or(ENETDOWN)?;
        if let Some(host) = hosts.get(&address) {
            return Ok(host.clone());
        }
        let host = Host::create(address, self.common.clone())?;
        hosts.try_create_and_insert(address, host.clone(), mem::sleeping()?)?;
        Ok(host)
    }

    /// Drops every link, and refuses new ones.
    pub(crate) fn close(&self) {
        let hosts = self.hosts.lock().take();
        for host in hosts.iter().flat_map(RBTree::values) {
            host.close();
        }
    }

    fn accept(&self, request: Request<'_>, data: ConnectData) -> Result {
        let (local, remote) = (request.local(), request.remote());
        let peer = self.host(local)?.peer(Key {
            remote,
            mirror: local == remote,
        })?;
        // If it is new and got no link, this has it forgotten again.
        peer.request(request, data)
            .inspect_err(|_| peer.review(false))
    }
}

impl Acceptor for Directory {
    fn request(self: Arc<Self>, request: Request<'_>) {
        let (local, remote) = (request.local(), request.remote());
        match ConnectData::read_request(request.data(), local, remote) {
            // If we lack the means to accept it now, it is rejected, and its sender tries again.
            Ok(data) => drop(self.accept(request, data)),
            Err(violation) => {
                let why = violation.describe();
                kapi::warn_limited(format_args!(
                    "rejecting a request from {remote} to {local}: {why}"
                ));
            }
        }
    }
}

impl Watcher for Directory {
    fn device_added(&self) {
        for host in self.hosts.lock().iter().flat_map(RBTree::values) {
            host.path_changed();
        }
    }
}
