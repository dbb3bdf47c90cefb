// SPDX-License-Identifier: GPL-2.0

//! Laying a socket's short messages side by side, so that a pack of them needs no copy.

use crate::{
    address::Address,
    kapi::{mem, sheet::Sheet},
    proto::{extension::MAX_COPIED_LEN, FRAGMENT_LEN},
};
use kernel::prelude::*;

/// With this many messages queued, a socket starts no sheet. Failed and cancelled sends can leave a
/// single byte in each, so this is what bounds their memory.
const MAX_QUEUED: usize = 4096;

/// A socket's latest messages, as far back as they all went to one address.
///
/// One message keeps its whole sheet, so a sheet serves one streak, and one that has already had as
/// many bytes. Then a peer that stops answering does not hold the room of messages to others.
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
    /// Counts a message of `len` bytes to `dest`, which makes `queued` unacknowledged ones.
    #[inline]
    pub(super) fn place(&mut self, dest: Address, len: usize, queued: usize) -> Place {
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
        match self.sheet.as_mut().and_then(|sheet| sheet.cut(len)) {
            Some(front) => Place::Here(front),
            None if queued < MAX_QUEUED => Place::NewSheet,
            None => Place::Apart,
        }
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
