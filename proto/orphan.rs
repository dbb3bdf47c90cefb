// SPDX-License-Identifier: GPL-2.0

//! Orphans: the messages of a closed socket, which are still delivered, as in TCP.

use super::time::Millis;
use super::wire::cong_map;
use super::wire::cong_map::MAP_LEN;

/// How long the messages of a closed socket are tried, by default.
pub(crate) const DEFAULT_ORPHAN_TIMEOUT: Millis = 60_000;

/// The most closed sockets that have orphans, on the whole host.
const MAX_SOCKETS: usize = 16384;

/// One user may have this fraction of what the host allows.
const USER_SHARE: usize = 4;

/// What the orphans of some closed sockets hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OrphanUsage {
    sockets: usize,
    bytes: usize,
}

impl OrphanUsage {
    /// Counts one more socket, whose orphans hold `bytes`, for its `user` and for the `host`.
    ///
    /// Returns false, and counts nothing, if either would have more than its share of `max_bytes`.
    pub(crate) fn charge(user: &mut Self, host: &mut Self, bytes: usize, max_bytes: usize) -> bool {
        let fits = |usage: &Self, share: usize| {
            usage.sockets < MAX_SOCKETS / share
                && usage.bytes.saturating_add(bytes) <= max_bytes / share
        };
        let is_allowed = fits(user, USER_SHARE) && fits(host, 1);
        for usage in [user, host].into_iter().filter(|_| is_allowed) {
            usage.sockets += 1;
            usage.bytes += bytes;
        }
        is_allowed
    }

    /// Takes back what [`Self::charge`] counted for one socket.
    pub(crate) fn uncharge(&mut self, bytes: usize) {
        self.sockets = self.sockets.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

/// Decides which of a closing socket's messages to one host become orphans.
///
/// An RDMA operation, or the offer of a region, needs the memory of the process, and cannot outlive
/// the socket. Nor can a later message to the same port, which may say that the operation is done.
pub(crate) struct OrphanFilter<'a> {
    /// The ports to which a message has been discarded, laid out as a congestion map.
    cut_off: &'a mut [u8; MAP_LEN],
    /// Whether any message was discarded. Until then, `cut_off` is not initialised.
    has_cut: bool,
}

impl<'a> OrphanFilter<'a> {
    pub(crate) fn new(scratch: &'a mut [u8; MAP_LEN]) -> Self {
        Self {
            cut_off: scratch,
            has_cut: false,
        }
    }

    /// Whether the next message, which goes to `port`, is kept. Ask in the order of sending.
    pub(crate) fn keeps(&mut self, port: u16, needs_process: bool) -> bool {
        if !self.has_cut {
            if !needs_process {
                return true;
            }
            self.cut_off.fill(0);
            self.has_cut = true;
        }
        let (index, bit) = cong_map::locate(port);
        self.cut_off.get_mut(index).is_some_and(|byte| {
            *byte |= bit * u8::from(needs_process);
            *byte & bit == 0
        })
    }
}
