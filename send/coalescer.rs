// SPDX-License-Identifier: GPL-2.0

//! Laying a socket's short messages side by side, so that a pack of them needs no copy.

use crate::kapi::{mem, PageFrag};
use crate::proto::{FRAGMENT_LEN, MAX_COPIED_LEN};
use crate::types::Address;
use kernel::prelude::*;

/// With this many messages queued, a socket starts no shared buffer. Failed and cancelled sends can
/// leave a single byte in each buffer, so this limit is what bounds their memory.
const MAX_QUEUED: usize = 4096;

/// A socket's latest messages, as far back as they all went to one address.
///
/// A single message keeps a whole shared buffer alive. A buffer therefore serves one destination,
/// and only after the socket has sent a buffer's worth of bytes there in a row. A peer that stops
/// answering then holds no memory of messages to other peers.
#[derive(Default)]
pub(crate) struct TxCoalescer {
    dest: Option<Address>,
    bytes: usize,
    frag: Option<PageFrag>,
}

/// Where a payload is to go.
pub(crate) enum Placement {
    /// The payload gets buffers of its own.
    Apart,
    Here(PageFrag),
    /// The payload starts a shared buffer, from [`TxCoalescer::new_frag`].
    NewFrag,
}

impl TxCoalescer {
    /// Counts a message of `len` bytes to `dest`, from a socket with `queued` messages.
    #[inline(always)]
    pub(crate) fn place(&mut self, dest: Address, len: usize, queued: usize) -> Placement {
        if self.dest != Some(dest) {
            (self.dest, self.bytes, self.frag) = (Some(dest), 0, None);
        }
        if len == 0 || len > MAX_COPIED_LEN {
            return Placement::Apart;
        }
        if self.bytes < FRAGMENT_LEN {
            self.bytes += len;
            return Placement::Apart;
        }
        match self.frag.as_mut().and_then(|frag| frag.cut(len)) {
            Some(front) => Placement::Here(front),
            None if queued < MAX_QUEUED => Placement::NewFrag,
            None => Placement::Apart,
        }
    }

    /// Returns the first `len` bytes of a new shared buffer, and the rest of it. May sleep.
    pub(crate) fn new_frag(len: usize) -> Result<(PageFrag, PageFrag)> {
        let mut frag = PageFrag::new(FRAGMENT_LEN, mem::charged()?)?;
        Ok((frag.cut(len).ok_or(EINVAL)?, frag))
    }

    /// Goes on with `frag`, unless another thread has sent elsewhere meanwhile.
    pub(crate) fn resume(&mut self, dest: Address, frag: PageFrag) {
        if self.dest == Some(dest) {
            self.frag = Some(frag);
        }
    }
}
