// SPDX-License-Identifier: GPL-2.0

//! The regions of one socket, by their keys.

use crate::device::Region;
use crate::peer::{Peer, PerNet};
use crate::proto::Cookie;
use kernel::rbtree::{RBTree, RBTreeNodeReservation};
use kernel::sync::Arc;

/// How many of a socket's freed keys are not used again. A message that names one may still come,
/// and must not free a newer region.
const RECENT_KEYS: usize = 32;

/// A region of a socket.
pub(super) struct SocketRegion {
    // The fields are dropped in this order.
    pub(super) region: Region,
    pub(super) _flush: Option<FlushReads>,
    pub(super) len: u64,
    /// Whether the region is freed by the first message that says it was used.
    pub(super) use_once: bool,
    /// A copy of what the MR says, which spares the lock of the module's regions.
    pub(super) needs_sync: bool,
}

/// On siw a link may keep the memory of a freed region. Dropping this has each link release that.
pub(super) struct FlushReads(pub(super) Arc<PerNet>);

impl Drop for FlushReads {
    fn drop(&mut self) {
        self.0.each_peer(Peer::flush_reads);
    }
}

/// The regions of a socket. Dropping one sleeps.
#[derive(Default)]
pub(super) struct RegionTable {
    pub(super) by_key: RBTree<u32, SocketRegion>,
    /// The keys that were freed last, newest first.
    recent: [u32; RECENT_KEYS],
}

impl RegionTable {
    /// The region that has the key of `cookie`, and contains its address.
    pub(super) fn get(&self, cookie: Cookie) -> Option<&SocketRegion> {
        let held = self.by_key.get(&cookie.key())?;
        let offset = cookie.address().checked_sub(held.region.cookie.address())?;
        (offset < held.len).then_some(held)
    }

    /// Adds `region`, or gives it back if the socket has its key or has had that lately.
    pub(super) fn insert(
        &mut self,
        node: RBTreeNodeReservation<u32, SocketRegion>,
        region: SocketRegion,
    ) -> Option<SocketRegion> {
        let key = region.region.cookie.key();
        if self.by_key.get(&key).is_some() || self.recent.contains(&key) {
            return Some(region);
        }
        self.by_key.insert(node.into_node(key, region));
        None
    }

    pub(super) fn remove(&mut self, key: u32) -> Option<SocketRegion> {
        self.recent.rotate_right(1);
        self.recent[0] = key;
        self.by_key.remove(&key)
    }
}
