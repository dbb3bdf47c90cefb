// SPDX-License-Identifier: GPL-2.0

//! Orphans: the messages of a closed socket, which are still delivered, as in TCP.

use super::time::Millis;
use super::wire::cong_map;
use super::wire::cong_map::MAP_LEN;

/// How long the messages of a closed socket are tried, by default.
pub(crate) const DEFAULT_ORPHAN_TIMEOUT: Millis = 60_000;

/// How much longer they are tried, if a congested port has held them back until then.
///
/// They are then sent in spite of the congestion, as the receiver has room beyond its limit.
pub(crate) const ORPHAN_EXTENSION: Millis = 10_000;

/// The most closed sockets that have orphans, on the whole host.
pub(crate) const MAX_ORPHANS: usize = 16384;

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
