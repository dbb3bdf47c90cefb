// SPDX-License-Identifier: GPL-2.0

//! The formats of frames and of the private data of a connection.

pub(crate) mod cong_map;
pub(crate) mod connect;
pub(crate) mod control;
pub(crate) mod cookie;
pub(crate) mod ext_header;
pub(crate) mod extension;
pub(crate) mod header;
pub(crate) mod pack;
pub(crate) mod path;

/// The length of the fragments that a message is cut into. A plain frame carries one.
pub(crate) const FRAGMENT_LEN: usize = 4096;

/// The longest message that we send.
pub(crate) const MAX_MESSAGE_LEN: usize = 1 << 20;

/// The longest message that we deliver. Oracle's kernel sends a page more, which may have 64 KiB.
pub(crate) const MAX_RECEIVED_LEN: usize = MAX_MESSAGE_LEN + (64 << 10);

/// Returns the `N` bytes at `offset`, or zeroes if `bytes` ends before they do.
pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .map_or([0; N], |chunk| *chunk)
}
