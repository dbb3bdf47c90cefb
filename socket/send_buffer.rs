// SPDX-License-Identifier: GPL-2.0

//! How much a socket has sent that is not acknowledged: in all, and for each destination.

use crate::{address::Address, operation::Charge, tunables};
use kernel::rbtree::{RBTree, RBTreeNodeReservation};

/// The most messages that one socket has queued, so that it cannot fill a peer's queue by itself.
const MAX_MESSAGES: usize = 65536;

/// Memory for a destination that has nothing queued yet.
pub(super) type Meter = RBTreeNodeReservation<Address, usize>;

/// Why a message has to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Full {
    Socket,
    Destination,
}

pub(super) struct SendBuffer {
    total: usize,
    messages: usize,
    /// `RDS_DEST_SNDBUF`; 0 for none.
    pub(super) dest_limit: usize,
    /// Of the messages that were sent under that limit.
    by_dest: RBTree<Address, usize>,
}

impl SendBuffer {
    pub(super) fn new() -> Self {
        Self {
            total: 0,
            messages: 0,
            dest_limit: tunables::DEST_SNDBUF.get(),
            by_dest: RBTree::new(),
        }
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    pub(super) fn has_room(&self, limit: usize) -> bool {
        self.total < limit && self.messages < MAX_MESSAGES
    }

    /// Counts a message of `bytes`, unless a limit is reached. The last message may overshoot.
    ///
    /// They count for `dest` too if there is a `meter`, which is taken if it is needed. Returns
    /// whether a limit is now so near that the message needs an ack soon.
    pub(super) fn reserve(
        &mut self,
        bytes: usize,
        limit: usize,
        dest: Address,
        meter: &mut Option<Meter>,
    ) -> Result<bool, Full> {
        let metered = meter
            .as_ref()
            .map(|_| self.by_dest.get(&dest).copied().unwrap_or(0));
        if metered.is_some_and(|queued| self.dest_limit != 0 && queued >= self.dest_limit) {
            return Err(Full::Destination);
        }
        if !self.has_room(limit) {
            return Err(Full::Socket);
        }
        self.total += bytes;
        self.messages += 1;
        if let Some((queued, meter)) = metered.zip(meter.take()) {
            self.by_dest.insert(meter.into_node(dest, queued + bytes));
            if queued + bytes >= self.dest_limit / 2 {
                return Ok(true);
            }
        }
        Ok(self.total >= limit / 2 || self.messages >= MAX_MESSAGES / 2)
    }

    /// Takes back what [`Self::reserve`] counted. Returns which limit that has lifted, if any.
    pub(super) fn refund(
        &mut self,
        Charge { bytes, messages }: Charge,
        limit: usize,
        metered: Option<Address>,
    ) -> Option<Full> {
        let was_full = !self.has_room(limit);
        self.total = self.total.saturating_sub(bytes);
        self.messages = self.messages.saturating_sub(messages);
        let socket = (was_full && self.has_room(limit)).then_some(Full::Socket);
        let Some(mut queued) = metered.and_then(|dest| self.by_dest.find_mut(&dest)) else {
            return socket;
        };
        let (before, after) = (*queued.get(), queued.get().saturating_sub(bytes));
        *queued.get_mut() = after;
        if after == 0 {
            queued.remove();
        }
        let is_lifted = before >= self.dest_limit && after < self.dest_limit;
        is_lifted.then_some(Full::Destination).or(socket)
    }
}
