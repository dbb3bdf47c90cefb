// SPDX-License-Identifier: GPL-2.0

//! What is kept for each network namespace, from its first socket until the last is closed and has no orphans.
//!
//! Every cm_id pins its namespace, so the namespace's own end could never be what frees them.

use super::Socket;
use crate::{
    cause::Reason,
    kapi::{
        self,
        errno::{EADDRINUSE, EADDRNOTAVAIL},
        mem,
        net::{self, Net},
        rdma::{Device, DeviceEvent, DeviceState, Listener, Watcher},
    },
    peer::{Common, Directory, Peer},
    proto::connect,
};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta},
};

/// How often, 10 ms apart, to look whether the listener of a namespace's earlier sockets has gone.
const LISTEN_TRIES: u32 = 1000;

/// The namespaces that are in use, and how many [`Member`]s each has.
#[pin_data]
pub(crate) struct Namespaces {
    common: Arc<Common>,
    #[pin]
    all: Mutex<RBTree<usize, (Arc<Namespace>, usize)>>,
}

impl Namespaces {
    pub(crate) fn new(common: Arc<Common>) -> Result<Arc<Self>> {
        let namespaces = pin_init!(Self {
            common,
            all <- new_mutex!(RBTree::new(), "rds_ib_rs::Namespaces"),
        });
        Arc::pin_init(namespaces, mem::sleeping()?)
    }

    /// May sleep.
    pub(crate) fn join(self: &Arc<Self>, net: Net) -> Result<Member> {
        let (key, mut new) = (net.key(), None);
        let namespace = loop {
            let mut all = self.all.lock();
            if let Some(node) = new.take_if(|_| all.get(&key).is_none()) {
                all.insert(node);
            }
            if let Some((namespace, members)) = all.get_mut(&key) {
                *members += 1;
                break namespace.clone();
            }
            drop(all);
            let namespace = Namespace::new(Directory::new(self.common.clone(), net.clone())?)?;
            new = Some(RBTreeNode::new(key, (namespace, 0), mem::charged()?)?);
        };
        Ok(Member {
            namespaces: self.clone(),
            namespace,
        })
    }

    fn for_each_peer(&self, f: impl Fn(&Arc<Peer>)) {
        for (namespace, _) in self.all.lock().values() {
            let directory = &namespace.directory;
            directory.for_each_host(|host| host.for_each_peer(&f));
        }
    }
}

impl Watcher for Namespaces {
    fn device_added(&self, device: &Device, state: &Arc<DeviceState>) -> Result {
        self.common.devices.add(device, state)?;
        self.for_each_peer(|peer| peer.review(true));
        Ok(())
    }

    fn device_event(&self, device: &Device, event: DeviceEvent) {
        let (port, reason) = match event {
            DeviceEvent::Renamed => return self.common.devices.rename(device),
            DeviceEvent::PortUp => return self.for_each_peer(|peer| peer.review(true)),
            DeviceEvent::PortDown(port) => (Some(port), Reason::PortDown),
            DeviceEvent::Failed => {
                kapi::inform(format_args!("device {device} has had a fatal error"));
                (None, Reason::DeviceFailed)
            }
            DeviceEvent::Leaving => {
                self.common.devices.remove(device);
                (None, Reason::DeviceRemoved)
            }
        };
        self.for_each_peer(|peer| peer.note_outage(device.key(), port, reason));
        if port.is_none() {
            self.common.regions.revoke_all(device);
        }
    }
}

/// Keeps a namespace open. Dropping it sleeps, and the last one drops every link and listener.
pub(crate) struct Member {
    namespaces: Arc<Namespaces>,
    namespace: Arc<Namespace>,
}

impl Member {
    pub(crate) fn namespace(&self) -> &Arc<Namespace> {
        &self.namespace
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let (key, mut all) = (
            self.namespace.directory.net.key(),
            self.namespaces.all.lock(),
        );
        let Some((_, members)) = all.get_mut(&key) else {
            return;
        };
        *members -= 1;
        if *members == 0 {
            all.remove(&key);
            drop(all);
            self.namespace.listeners.lock().take();
            self.namespace.directory.close();
        }
    }
}

/// The sockets, listeners and addresses of one namespace.
#[pin_data]
pub(crate) struct Namespace {
    pub(super) directory: Arc<Directory>,
    /// For IPv4, and for IPv6 if that can be had.
    #[pin]
    listeners: Mutex<Option<(Listener, Option<Listener>)>>,
    /// By their addresses in memory.
    #[pin]
    sockets: Mutex<RBTree<usize, Arc<Socket>>>,
}

impl Namespace {
    fn new(directory: Arc<Directory>) -> Result<Arc<Self>> {
        let namespace = pin_init!(Self {
            directory,
            listeners <- new_mutex!(None, "rds_ib_rs::Namespace::listeners"),
            sockets <- new_mutex!(RBTree::new(), "rds_ib_rs::Namespace::sockets"),
        });
        Arc::pin_init(namespace, mem::charged()?)
    }

    /// Starts to listen, unless it does already. The caller has a [`Member`]. Sleeps.
    ///
    /// # Errors
    ///
    /// `EADDRINUSE` if something else listens on the port.
    pub(crate) fn listen(&self) -> Result {
        let mut listeners = self.listeners.lock();
        if listeners.is_some() {
            return Ok(());
        }
        let v4 = self.listener(Ipv4Addr::UNSPECIFIED.into())?;
        let v6 = match net::has_ipv6().then(|| self.listener(Ipv6Addr::UNSPECIFIED.into())) {
            Some(Err(error)) if error == ENOMEM || error == ERESTARTSYS => return Err(error),
            Some(Err(error)) => {
                kapi::warn_limited(format_args!("cannot listen for IPv6: {error:?}"));
                None
            }
            listener => listener.transpose()?,
        };
        *listeners = Some((v4, v6));
        Ok(())
    }

    fn listener(&self, like: IpAddr) -> Result<Listener> {
        let net = &self.directory.net;
        for _ in 0..LISTEN_TRIES {
            match Listener::new(net, like, connect::port(like), self.directory.clone()) {
                // The CM gives the second if either listener is on the wildcard address.
                Err(error) if error == EADDRINUSE || error == EADDRNOTAVAIL => {}
                result => return result,
            }
            // A worker destroys a listener, after its links. The first namespace had none before.
            if net.is_initial() {
                break;
            } else if current!().signal_pending() {
                return Err(ERESTARTSYS);
            }
            fsleep(Delta::from_millis(10));
        }
        Err(EADDRINUSE)
    }

    pub(super) fn enlist(&self, socket: &Arc<Socket>) -> Result {
        let node = RBTreeNode::new(Arc::as_ptr(socket).addr(), socket.clone(), mem::charged()?)?;
        self.sockets.lock().insert(node);
        Ok(())
    }

    pub(super) fn strike_off(&self, socket: &Arc<Socket>) {
        self.sockets.lock().remove(&Arc::as_ptr(socket).addr());
    }

    /// May sleep.
    pub(super) fn for_each_socket(&self, f: impl FnMut(&Arc<Socket>)) {
        self.sockets.lock().values().for_each(f);
    }
}
