// SPDX-License-Identifier: GPL-2.0

//! The bytes of a message, in memory that belongs to no device.

use crate::{
    kapi::{
        buffers::{self, ByteBuf},
        mem,
        socket::copy_in,
    },
    proto::{congestion, FRAGMENT_LEN},
    stats::Counter,
};
use kernel::{
    alloc::Flags,
    iov::{IovIterDest, IovIterSource},
    prelude::*,
};

/// The bytes of a message, cut as on the wire, so that each fragment is one buffer.
#[derive(Default)]
pub(crate) struct Payload {
    /// Apart from the rest, which most messages do not have.
    first: ByteBuf,
    rest: KVec<ByteBuf>,
    len: usize,
}

impl Payload {
    /// Copies all of `source`, charged to the calling task. May sleep.
    #[inline]
    pub(crate) fn from_user(source: &mut IovIterSource<'_>) -> Result<Self> {
        let total = source.len();
        let mut payload = Self::default();
        while payload.len < total {
            let len = (total - payload.len).min(FRAGMENT_LEN);
            let flags = mem::charged()?;
            let mut fragment = ByteBuf::with_capacity(len, flags)?;
            if copy_in(source, &mut fragment, len) != len {
                return Err(EFAULT);
            }
            payload.push(fragment, total, flags)?;
        }
        Counter::CopiedIn.add(total);
        Ok(payload)
    }

    /// Copies `bytes`. May sleep.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut payload = Self::default();
        for chunk in bytes.chunks(FRAGMENT_LEN) {
            let flags = mem::charged()?;
            let mut fragment = ByteBuf::with_capacity(chunk.len(), flags)?;
            fragment.extend_from_slice(chunk, flags)?;
            payload.push(fragment, bytes.len(), flags)?;
        }
        Ok(payload)
    }

    /// Appends the next fragment of what will be `total` bytes.
    #[inline]
    pub(crate) fn push(&mut self, fragment: ByteBuf, total: usize, flags: Flags) -> Result {
        let len = fragment.len();
        if self.len == 0 {
            if total > FRAGMENT_LEN {
                self.rest.reserve((total - 1) / FRAGMENT_LEN, flags)?;
            }
            self.first = fragment;
        } else {
            self.rest.push(fragment, flags)?;
        }
        self.len += len;
        Ok(())
    }

    /// Appends a copy of `bytes` to one that only this has filled, and that will have at most `most`.
    #[inline]
    pub(crate) fn append(&mut self, mut bytes: &[u8], most: usize, flags: Flags) -> Result {
        while !bytes.is_empty() {
            let room = FRAGMENT_LEN - self.len % FRAGMENT_LEN;
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            match (room, self.rest.last_mut()) {
                (FRAGMENT_LEN, _) => {
                    let mut fragment = ByteBuf::with_capacity(FRAGMENT_LEN, flags)?;
                    buffers::append(&mut fragment, now)?;
                    self.push(fragment, most, flags)?;
                }
                (_, last) => {
                    buffers::append(last.unwrap_or(&mut self.first), now)?;
                    self.len += now.len();
                }
            }
            bytes = later;
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn fragment(&self, index: usize) -> Option<&ByteBuf> {
        match index.checked_sub(1) {
            None => Some(&self.first),
            Some(index) => self.rest.get(index),
        }
    }

    pub(crate) fn fragments(&self) -> impl Iterator<Item = &ByteBuf> {
        Iterator::chain(core::iter::once(&self.first), &self.rest)
    }

    /// About how much memory its buffers hold.
    pub(crate) fn footprint(&self) -> usize {
        // The allocator rounds up.
        let sizes = self
            .fragments()
            .map(|it| it.capacity().max(64).next_power_of_two());
        sizes.sum::<usize>() + self.rest.capacity() * size_of::<ByteBuf>()
    }

    /// Copies as much as fits to `dest`, and returns how much that was.
    pub(crate) fn to_user(&self, dest: &mut IovIterDest<'_>) -> Result<usize> {
        let wanted = self.len.min(dest.len());
        let mut copied = 0;
        for fragment in self.fragments() {
            let count = dest.copy_to_iter(fragment);
            copied += count;
            if count < fragment.len() {
                break;
            }
        }
        if copied < wanted {
            return Err(EFAULT);
        }
        Counter::CopiedOut.add(copied);
        Ok(copied)
    }

    /// Whether this, as a congestion map, marks `port`.
    pub(crate) fn marks(&self, port: u16) -> bool {
        let (byte, bit) = congestion::locate(port);
        self.fragment(byte / FRAGMENT_LEN)
            .and_then(|fragment| fragment.get(byte % FRAGMENT_LEN))
            .is_some_and(|byte| byte & bit != 0)
    }

    /// The [classes](congestion::class) of the ports that this congestion map marks and `new` does not.
    pub(crate) fn eased_by(&self, new: &Self) -> u64 {
        let pairs = self.fragments().zip(new.fragments());
        pairs.fold(0, |mask, (old, new)| mask | congestion::eased(old, new))
    }

    /// Whether this, as a congestion map, marks any port.
    pub(crate) fn marks_any(&self) -> bool {
        self.fragments()
            .any(|fragment| fragment.iter().fold(0, |any, byte| any | byte) != 0)
    }
}
