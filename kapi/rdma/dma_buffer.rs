// SPDX-License-Identifier: GPL-2.0

//! Buffers of the rings, which stay mapped for their device.

use super::dma::Mapping;
use super::pd::Pd;
use crate::kapi::buffers::ByteBuf;
use crate::kapi::{buffers, ffi, mem};
use core::slice;
use kernel::alloc::Flags;
use kernel::dma::DataDirection;
use kernel::prelude::*;

/// A buffer and its mapping.
///
/// # Invariants
///
/// `mapping` covers the start of the spare capacity of `bytes`, which is empty.
pub(super) struct DmaBuffer {
    // The fields are dropped in this order.
    mapping: Mapping,
    bytes: ByteBuf,
}

impl DmaBuffer {
    /// # Safety
    ///
    /// A clone of `pd` must outlive the result.
    pub(super) unsafe fn new(
        pd: &Pd,
        len: usize,
        direction: DataDirection,
        flags: Flags,
    ) -> Result<Self> {
        let mut bytes = buffers::on_node(len, flags, pd.node())?;
        // SAFETY: A `ByteBuf` is from a slab, and this one is dropped after the mapping.
        let mapping = unsafe { Mapping::new(pd.device(), bytes.as_mut_ptr(), len, direction) }?;
        // INVARIANT: The vector is empty, and its first `len` spare bytes were just mapped.
        Ok(Self { mapping, bytes })
    }

    /// The whole of it.
    pub(super) fn span(&mut self) -> DmaSpan<'_> {
        let len = self.mapping.len();
        DmaSpan {
            buffer: self,
            offset: 0,
            len,
        }
    }

    /// Unmaps the buffer, and returns its first `len` bytes.
    ///
    /// # Safety
    ///
    /// The device must have written those bytes, and be done with the buffer.
    pub(super) unsafe fn into_bytes(self, len: usize) -> ByteBuf {
        let Self { mapping, mut bytes } = self;
        drop(mapping);
        // SAFETY: The device has written `len` bytes, so they are initialised and within the
        // capacity.
        unsafe { bytes.inc_len(len) };
        bytes
    }
}

/// Part of a [`DmaBuffer`].
///
/// # Invariants
///
/// It lies within the buffer's mapping.
pub(super) struct DmaSpan<'a> {
    buffer: &'a mut DmaBuffer,
    offset: usize,
    len: usize,
}

impl<'a> DmaSpan<'a> {
    /// Cuts it to at most `len` bytes.
    pub(super) fn first(mut self, len: usize) -> Self {
        self.len = self.len.min(len);
        self
    }

    /// Cuts off up to `len` bytes at its start.
    pub(super) fn skip(mut self, len: usize) -> Self {
        let len = len.min(self.len);
        (self.offset, self.len) = (self.offset + len, self.len - len);
        self
    }

    /// Describes it to the device.
    pub(super) fn sge(&self, lkey: u32) -> ffi::ib_sge {
        ffi::ib_sge {
            addr: self.buffer.mapping.sge(lkey).addr + self.offset as u64,
            length: self.len as u32,
            lkey,
        }
    }

    /// Hands it to the device.
    pub(super) fn sync_for_device(&self) {
        (self.buffer.mapping).sync_for_device(self.offset..self.offset + self.len);
    }

    /// Takes it from the device, and returns what that wrote.
    ///
    /// # Safety
    ///
    /// The device must have written all of it, and must not use it during `'a`.
    pub(super) unsafe fn read(self) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        self.sync_for_cpu();
        // SAFETY: By the invariant it is in the buffer; the rest is the safety requirement.
        unsafe { slice::from_raw_parts(self.buffer.bytes.as_ptr().add(self.offset), self.len) }
    }

    /// Fills it with `first` and then `second`, and hands it to the device.
    ///
    /// # Safety
    ///
    /// The device must not be using it, and it must be as long as both together.
    pub(super) unsafe fn write(&mut self, first: &[u8], second: &[u8]) {
        self.sync_for_cpu();
        // SAFETY: By the invariant it is in the buffer; the rest is the safety requirement.
        unsafe {
            let to = self.buffer.bytes.as_mut_ptr().add(self.offset);
            to.copy_from_nonoverlapping(first.as_ptr(), first.len());
            to.add(first.len())
                .copy_from_nonoverlapping(second.as_ptr(), second.len());
        }
        self.sync_for_device();
    }

    fn sync_for_cpu(&self) {
        (self.buffer.mapping).sync_for_cpu(self.offset..self.offset + self.len);
    }
}

/// How much of the memory of [`DmaPool`] is mapped at a time.
const CHUNK_LEN: usize = 4096;

/// Many small buffers, mapped a chunk at a time. No two buffers share a cache line.
///
/// # Invariants
///
/// `len <= 1 << shift <= CHUNK_LEN`, and each of `chunks` is `CHUNK_LEN` long.
pub(super) struct DmaPool {
    chunks: KVec<DmaBuffer>,
    shift: u32,
    len: usize,
}

impl DmaPool {
    /// Makes `count` buffers of `len` bytes. May sleep.
    ///
    /// # Safety
    ///
    /// A clone of `pd` must outlive the result.
    pub(super) unsafe fn new(
        pd: &Pd,
        count: usize,
        len: usize,
        direction: DataDirection,
    ) -> Result<Self> {
        // SAFETY: The function only returns a constant of the architecture.
        let line = unsafe { ffi::dma_get_cache_alignment() } as usize;
        let stride = len.max(line).checked_next_power_of_two();
        let stride = stride.filter(|&stride| stride <= CHUNK_LEN).ok_or(EINVAL)?;

        let chunk_count = count.div_ceil(CHUNK_LEN / stride);
        let mut chunks = KVec::with_capacity(chunk_count, mem::sleeping()?)?;
        for _ in 0..chunk_count {
            // SAFETY: The caller's `Pd` outlives the pool, and so the chunk.
            let chunk = unsafe { DmaBuffer::new(pd, CHUNK_LEN, direction, mem::charged()?) }?;
            chunks.push_within_capacity(chunk)?;
        }
        // INVARIANT: `stride` is a power of two from `len` to `CHUNK_LEN`, the length of each
        // chunk.
        Ok(Self {
            chunks,
            shift: stride.trailing_zeros(),
            len,
        })
    }

    /// Leaks the buffers, which the device may still use.
    pub(super) fn leak(&mut self) {
        core::mem::forget(core::mem::take(&mut self.chunks));
    }

    /// How long each cell is.
    pub(super) fn cell_len(&self) -> usize {
        self.len
    }

    pub(super) fn cell(&mut self, index: usize) -> Result<DmaSpan<'_>> {
        let start = index << self.shift;
        // INVARIANT: By ours, a cell does not cross the end of its chunk.
        Ok(DmaSpan {
            buffer: self.chunks.get_mut(start / CHUNK_LEN).ok_or(EINVAL)?,
            offset: start % CHUNK_LEN,
            len: self.len,
        })
    }
}
