// SPDX-License-Identifier: GPL-2.0

//! The network namespaces that are in use, and the references that keep them open.

use super::context::{Globals, NetContext};
use super::pernet::{NetMap, PerNet};
use super::Peer;
use crate::device::{DeviceUser, Outage};
use crate::kapi::{mem, Net};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_mutex, Arc, Mutex};

/// All the namespaces that are in use.
#[pin_data]
pub(crate) struct Namespaces {
    globals: Arc<Globals>,
    #[pin]
    all: Mutex<NetMap>,
}

impl Namespaces {
    pub(crate) fn new(globals: Arc<Globals>) -> Result<Arc<Self>> {
        let namespaces = pin_init!(Self {
            globals,
            all <- new_mutex!(RBTree::new(), "rds_ib_rs::Namespaces"),
        });
        Arc::pin_init(namespaces, mem::sleeping()?)
    }

    /// Opens `net`, or takes another reference to it if it is open. May sleep.
    pub(crate) fn get(self: &Arc<Self>, net: Net) -> Result<NetRef> {
        let (key, mut new) = (net.key(), None);
        loop {
            let mut all = self.all.lock();
            if let Some(node) = new.take_if(|_| all.get(&key).is_none()) {
                all.insert(node);
            }
            if let Some(pernet) = all.get(&key).cloned() {
                *pernet.users.access_mut(&mut all) += 1;
                let namespaces = self.clone();
                return Ok(NetRef { namespaces, pernet });
            }
            drop(all);
            let context = NetContext::new(self.globals.clone(), net.clone())?;
            let pernet = PerNet::new(context, &self.all)?;
            new = Some(RBTreeNode::new(key, pernet, mem::charged()?)?);
        }
    }

    fn each_peer(&self, f: impl Fn(&Arc<Peer>)) {
        self.all.lock().values().for_each(|net| net.each_peer(&f));
    }
}

impl DeviceUser for Namespaces {
    fn path_changed(&self) {
        self.each_peer(Peer::path_changed);
    }

    fn outage(&self, outage: Outage) {
        self.each_peer(|peer| peer.note_outage(outage));
    }
}

/// Keeps a namespace open. Dropping a reference sleeps, and the last drops every link and listener.
pub(crate) struct NetRef {
    namespaces: Arc<Namespaces>,
    pub(crate) pernet: Arc<PerNet>,
}

impl Drop for NetRef {
    fn drop(&mut self) {
        let mut all = self.namespaces.all.lock();
        let users = self.pernet.users.access_mut(&mut all);
        *users -= 1;
        if *users == 0 {
            all.remove(&self.pernet.context.net.key());
            drop(all);
            self.pernet.close();
        }
    }
}
