// SPDX-License-Identifier: GPL-2.0

//! Where reads land on iWARP.
//!
//! There the answer to a read is a write, to a key and an address that the other side is told. So
//! it must go to a region, and never to the DMA key. Each connection has one page for that.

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

    /// Describes room for `piece` to the device.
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
        // SAFETY: By the invariants both have room for a piece, and by the safety requirement that
        // may be written. No Rust reference to either exists.
        unsafe { ffi::memcpy_to_page(piece.page(), piece.offset(), self.bytes.cast(), piece.len()) }
    }
}
