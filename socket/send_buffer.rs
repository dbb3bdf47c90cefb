// SPDX-License-Identifier: GPL-2.0

//! How much a socket has sent that is not acknowledged: in all, and for each destination.

use crate::diag::sysctl;
use crate::proto::{Reachability, SendCharge, SendPools};
use crate::types::Address;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNodeReservation};

/// The memory for counting a destination that has nothing queued yet.
pub(super) type DestQuota = RBTreeNodeReservation<Address, usize>;

/// The limit that a message has to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendLimit {
    Socket,
    /// The limit of the messages that are stalled.
    Stalled,
    Destination,
}

pub(super) struct SendBuffer {
    pub(super) pools: SendPools,
    /// `RDS_DEST_SNDBUF`; 0 for none.
    pub(super) dest_limit: usize,
    /// The bytes that were sent under `dest_limit`.
    by_dest: RBTree<Address, usize>,
}

/// The charge of one destination. Only the whole socket has a limit on its number of messages.
fn dest_charge(bytes: usize) -> SendCharge {
    SendCharge { bytes, messages: 0 }
}

impl Default for SendBuffer {
    fn default() -> Self {
        Self {
            pools: SendPools::default(),
            dest_limit: sysctl::DEST_SNDBUF.get(),
            by_dest: RBTree::new(),
        }
    }
}

impl SendBuffer {
    /// Counts a message of `len` bytes, unless a limit is reached. Returns whether it needs an ack.
    ///
    /// The message counts for `dest` too if there is a `quota`, which is then taken.
    #[inline(always)]
    pub(super) fn reserve(
        &mut self,
        len: usize,
        limit: usize,
        dest: Address,
        peer: Reachability,
        quota: &mut Option<DestQuota>,
    ) -> Result<bool, SendLimit> {
        let to_dest = || dest_charge(self.by_dest.get(&dest).copied().unwrap_or(0));
        let to_dest = quota.is_some().then(to_dest);
        if to_dest.is_some_and(|it| self.dest_limit != 0 && !it.has_room(self.dest_limit)) {
            return Err(SendLimit::Destination);
        }
        if !self.pools.has_room(limit, peer) {
            return Err(match peer {
                Reachability::Up => SendLimit::Socket,
                _ => SendLimit::Stalled,
            });
        }
        self.pools.total = self.pools.total.and(len);
        if let Some((to_dest, quota)) = to_dest.zip(quota.take()) {
            let to_dest = to_dest.and(len);
            self.by_dest.insert(quota.into_node(dest, to_dest.bytes));
            if to_dest.needs_ack(self.dest_limit) {
                return Ok(true);
            }
        }
        Ok(self.pools.total.needs_ack(limit))
    }

    /// Takes back what [`Self::reserve`] counted. Returns a limit that this may have lifted.
    pub(super) fn uncharge(
        &mut self,
        charge: SendCharge,
        limit: usize,
        dest: Option<Address>,
    ) -> Option<SendLimit> {
        let was_full = !self.pools.total.has_room(limit);
        self.pools.total = self.pools.total.without(charge);
        let has_room = |peer| self.pools.has_room(limit, peer);
        let is_lifted = was_full && (has_room(Reachability::Up) || has_room(Reachability::Down));
        let socket = is_lifted.then_some(SendLimit::Socket);
        let Some(mut to_dest) = dest.and_then(|dest| self.by_dest.find_mut(&dest)) else {
            return socket;
        };
        let before = dest_charge(*to_dest.get());
        let left = before.without(charge);
        let is_lifted = !before.has_room(self.dest_limit) && left.has_room(self.dest_limit);
        *to_dest.get_mut() = left.bytes;
        if left.bytes == 0 {
            to_dest.remove();
        }
        is_lifted.then_some(SendLimit::Destination).or(socket)
    }
}
