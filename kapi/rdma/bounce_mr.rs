// SPDX-License-Identifier: GPL-2.0

//! The MR in which RDMA reads land on iWARP.
//!
//! On iWARP the answer to a read is a write, to a key and an address that the remote side is told.
//! So the answer must go to an MR, and never to the DMA key. Each connection has one page for that.

use super::backing::Backing;
use super::mr::Mr;
use super::pd::Pd;
use crate::kapi::pages::Piece;
use crate::kapi::{ffi, mem};
use kernel::alloc::flags::__GFP_ZERO;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;

/// # Invariants
///
/// `bytes` points to the `PAGE_SIZE` initialised bytes that `mr` owns and covers.
pub(super) struct BounceMr {
    pub(super) mr: Mr,
    bytes: *const u8,
}

impl BounceMr {
    /// May sleep.
    pub(super) fn new(pd: &Pd) -> Result<Self> {
        let mut page = KVec::with_capacity(PAGE_SIZE, mem::charged()? | __GFP_ZERO)?;
        let bytes = page.as_mut_ptr();
        // INVARIANT: The page was zeroed, and the region takes it.
        Ok(Self {
            mr: Mr::over(pd, Backing::Bounce(page))?,
            bytes,
        })
    }

    /// Returns the SGE for a read of the length of `piece`.
    pub(super) fn sge(&self, piece: &Piece) -> ffi::ib_sge {
        ffi::ib_sge {
            addr: self.mr.address(),
            length: piece.len() as u32,
            lkey: self.mr.key(),
        }
    }

    /// Copies what was read to `piece`.
    ///
    /// # Safety
    ///
    /// `piece` must be pinned for writing.
    pub(super) unsafe fn empty_into(&self, piece: &Piece) {
        self.mr.sync();
        // SAFETY: A piece is at most a page long, as `bytes` is, and the caller guarantees that
        // `piece` may be written. No Rust reference to either page exists.
        unsafe { ffi::memcpy_to_page(piece.page(), piece.offset(), self.bytes.cast(), piece.len()) }
    }
}
