// SPDX-License-Identifier: GPL-2.0

//! The bound ports of one local address.

use crate::{address::Address, proto::congestion, recv::Incoming};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::Arc,
};

/// What became of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Queued,
    /// Nothing is bound to its port, so it is dropped.
    Closed,
    /// It is refused, and stays with its sender until [`super::Host::invite_again`].
    Full,
}

/// What is bound to a port. Neither method sleeps.
pub(crate) trait Port: Send + Sync {
    /// Takes the payload out of `message` if it is queued, and else counts it as dropped at `local`.
    fn deliver(&self, message: &mut Incoming, local: Address) -> Result<Delivery>;

    /// Some port of each of these [classes](congestion::class) may take messages again, from
    /// senders with that type of service, or else from all.
    fn congestion_eased(&self, classes: u64, tos: Option<u8>);
}

/// The owner of the port that a frame last delivered to, to spare its other messages the look-up.
pub(super) type LastPort = Option<(u16, Arc<dyn Port>)>;

/// The memory for binding a port.
pub(super) type PortNode = RBTreeNodeReservation<u16, Arc<dyn Port>>;

pub(super) struct Ports {
    owners: RBTree<u16, Arc<dyn Port>>,
    /// How many are bound of each class, and the classes of which any is.
    counts: [u16; 64],
    classes: u64,
}

impl Ports {
    pub(super) fn new() -> Self {
        Self {
            owners: RBTree::new(),
            counts: [0; 64],
            classes: 0,
        }
    }

    pub(super) fn get(&self, port: u16) -> Option<&Arc<dyn Port>> {
        self.owners.get(&port)
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = &Arc<dyn Port>> {
        self.owners.values()
    }

    /// The [classes](congestion::class) of the bound ports.
    pub(super) fn classes(&self) -> u64 {
        self.classes
    }

    /// `port`, the key of `node`, must be free.
    pub(super) fn insert(&mut self, port: u16, node: RBTreeNode<u16, Arc<dyn Port>>) {
        self.owners.insert(node);
        self.counts[usize::from(port % 64)] += 1;
        self.classes |= congestion::class(port);
    }

    pub(super) fn remove(&mut self, port: u16) -> Option<Arc<dyn Port>> {
        let owner = self.owners.remove(&port)?;
        let count = &mut self.counts[usize::from(port % 64)];
        *count -= 1;
        if *count == 0 {
            self.classes &= !congestion::class(port);
        }
        Some(owner)
    }
}
