// SPDX-License-Identifier: GPL-2.0

//! Laying a socket's short messages side by side, so that a pack of them needs no copy.

use crate::{
    address::Address,
    kapi::{mem, sheet::Sheet},
    proto::{extension::MAX_COPIED_LEN, FRAGMENT_LEN},
};
use kernel::prelude::*;

/// A socket's latest messages, as far back as they all went to one address.
///
/// One message keeps its whole sheet, so a sheet serves one streak, and one that has already had as
/// many bytes. Then at most half of the memory is wasted, whichever peers stop answering.
#[derive(Default)]
pub(super) struct Streak {
    dest: Option<Address>,
    bytes: usize,
    sheet: Option<Sheet>,
}

/// Where a payload is to go.
pub(super) enum Place {
    /// Into buffers of its own.
    Apart,
    Here(Sheet),
    /// At the start of a [new sheet](Streak::new_sheet).
    NewSheet,
}

impl Streak {
    /// Counts a message of `len` bytes to `dest`.
    #[inline]
    pub(super) fn place(&mut self, dest: Address, len: usize) -> Place {
        if self.dest != Some(dest) {
            (self.dest, self.bytes, self.sheet) = (Some(dest), 0, None);
        }
        if len == 0 || len > MAX_COPIED_LEN {
            return Place::Apart;
        }
        if self.bytes < FRAGMENT_LEN {
            self.bytes += len;
            return Place::Apart;
        }
        let front = self.sheet.as_mut().and_then(|sheet| sheet.cut(len));
        front.map_or(Place::NewSheet, Place::Here)
    }

    /// Returns the first `len` bytes of a new sheet, and the rest of it. May sleep.
    pub(super) fn new_sheet(len: usize) -> Result<(Sheet, Sheet)> {
        let mut sheet = Sheet::new(FRAGMENT_LEN, mem::charged()?)?;
        Ok((sheet.cut(len).ok_or(EINVAL)?, sheet))
    }

    /// Goes on with `sheet`, unless another thread has sent elsewhere meanwhile.
    pub(super) fn resume(&mut self, dest: Address, sheet: Sheet) {
        if self.dest == Some(dest) {
            self.sheet = Some(sheet);
        }
    }
}
