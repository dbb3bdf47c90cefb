// SPDX-License-Identifier: GPL-2.0

//! Memory that is mapped for a device.
//!
//! These types do not know when the device is using them. The rings do, and keep them private.

use super::{Device, Pd};
use crate::kapi::{
    buffers::{self, ByteBuf},
    ffi, hooks, mem,
    pages::Piece,
};
use core::{mem::ManuallyDrop, ops::Range, ptr::NonNull, slice};
use kernel::{alloc::Flags, prelude::*};

/// Which way data flows through a mapping.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    ToDevice,
    FromDevice,
    Both,
}

impl Direction {
    fn raw(self) -> ffi::dma_data_direction {
        match self {
            Self::ToDevice => ffi::DMA_TO_DEVICE,
            Self::FromDevice => ffi::DMA_FROM_DEVICE,
            Self::Both => ffi::DMA_BIDIRECTIONAL,
        }
    }
}

/// A streaming mapping, which starts out owned by the device.
///
/// # Invariants
///
/// `addr` and `len` are a mapping on `device` in `direction`, and the device outlives it. It is of
/// a page if `is_page`, and else of a kernel address.
pub(super) struct Mapping {
    device: NonNull<Device>,
    addr: u64,
    len: usize,
    direction: Direction,
    is_page: bool,
}

// SAFETY: A mapping may be synced and unmapped by any thread.
unsafe impl Send for Mapping {}
// SAFETY: Its fields do not change, and syncs may run concurrently.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    ///
    /// `len` bytes at `cpu` must be from a slab. They, and a clone of `pd`, must outlive the
    /// result.
    pub(super) unsafe fn new(
        pd: &Pd,
        cpu: *const u8,
        len: usize,
        direction: Direction,
    ) -> Result<Self> {
        hooks::fallible()?;
        let (device, cpu) = (pd.device(), cpu.cast_mut().cast());
        // SAFETY: The device is valid, and by the safety requirement the memory can be mapped.
        unsafe {
            let addr = ffi::kapi_ib_dma_map_single(device.as_raw(), cpu, len, direction.raw());
            Self::checked(device, addr, len, direction, false)
        }
    }

    /// # Safety
    ///
    /// `piece` must stay pinned, and writable unless `direction` is to the device, and a clone of
    /// `pd` must exist, for as long as the result does.
    pub(super) unsafe fn of_page(pd: &Pd, piece: &Piece, direction: Direction) -> Result<Self> {
        hooks::fallible()?;
        let (device, offset, len) = (pd.device(), piece.offset(), piece.len());
        // SAFETY: The device is valid, and by the safety requirement so is the page.
        unsafe {
            let raw = device.as_raw();
            let addr = ffi::kapi_ib_dma_map_page(raw, piece.page(), offset, len, direction.raw());
            Self::checked(device, addr, len, direction, true)
        }
    }

    /// # Safety
    ///
    /// `addr` must be what mapping with these arguments just returned, and `device` must outlive
    /// the result.
    unsafe fn checked(
        device: &Device,
        addr: u64,
        len: usize,
        direction: Direction,
        is_page: bool,
    ) -> Result<Self> {
        // SAFETY: The device is valid.
        if unsafe { ffi::kapi_ib_dma_mapping_error(device.as_raw(), addr) } != 0 {
            return Err(ENOMEM);
        }
        // INVARIANT: By the safety requirement.
        Ok(Self {
            device: device.into(),
            addr,
            len,
            direction,
            is_page,
        })
    }

    /// Describes it to the device.
    pub(super) fn sge(&self, lkey: u32) -> ffi::ib_sge {
        ffi::ib_sge {
            addr: self.addr,
            length: self.len as u32,
            lkey,
        }
    }

    /// Whether the device and the CPU see each other's writes only after a sync.
    pub(super) fn needs_sync(&self) -> bool {
        // SAFETY: By the invariant this is a mapping on a live device.
        unsafe { ffi::kapi_ib_dma_need_sync(self.device(), self.addr) }
    }

    /// Shows the CPU what the device has written to `range`, as far as that is mapped.
    pub(super) fn sync_for_cpu(&self, range: Range<usize>) {
        let (addr, len) = self.clip(range);
        // SAFETY: By the invariant this is part of a mapping on a live device.
        unsafe {
            ffi::kapi_ib_dma_sync_single_for_cpu(self.device(), addr, len, self.direction.raw())
        }
    }

    /// Shows the device what the CPU has written to `range`, likewise.
    pub(super) fn sync_for_device(&self, range: Range<usize>) {
        let (addr, len) = self.clip(range);
        // SAFETY: As in `sync_for_cpu`.
        unsafe {
            ffi::kapi_ib_dma_sync_single_for_device(self.device(), addr, len, self.direction.raw())
        }
    }

    /// Unmaps a page that the device was never told of, and copies no bounce buffer back over it.
    pub(super) fn discard(self) {
        if self.is_page && self.needs_sync() {
            let this = ManuallyDrop::new(self);
            // SAFETY: By the invariant this is a mapping of a page on a live device, which uses the
            // DMA API, as it needs a sync. It is not unmapped again.
            unsafe {
                ffi::kapi_ib_dma_unmap_page_unsynced(
                    this.device(),
                    this.addr,
                    this.len,
                    this.direction.raw(),
                )
            }
        }
    }

    fn clip(&self, range: Range<usize>) -> (u64, usize) {
        let end = range.end.min(self.len);
        let start = range.start.min(end);
        (self.addr + start as u64, end - start)
    }

    fn device(&self) -> *mut ffi::ib_device {
        self.device.as_ptr().cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (device, direction) = (self.device(), self.direction.raw());
        // SAFETY: By the invariant this is a mapping of that kind on a live device.
        unsafe {
            if self.is_page {
                ffi::kapi_ib_dma_unmap_page(device, self.addr, self.len, direction);
            } else {
                ffi::kapi_ib_dma_unmap_single(device, self.addr, self.len, direction);
            }
        }
    }
}

/// A buffer and its mapping.
///
/// # Invariants
///
/// `mapping` covers the start of the spare capacity of `bytes`, which is empty.
pub(super) struct Buffer {
    // Dropped in this order.
    mapping: Mapping,
    bytes: ByteBuf,
}

impl Buffer {
    /// # Safety
    ///
    /// A clone of `pd` must outlive the result.
    pub(super) unsafe fn new(
        pd: &Pd,
        len: usize,
        direction: Direction,
        flags: Flags,
    ) -> Result<Self> {
        let mut bytes = buffers::on_node(len, flags, pd.node())?;
        // SAFETY: A `ByteBuf` is from a slab, and this one is dropped after the mapping.
        let mapping = unsafe { Mapping::new(pd, bytes.as_mut_ptr(), len, direction) }?;
        // INVARIANT: As just made.
        Ok(Self { mapping, bytes })
    }

    /// The whole of it.
    pub(super) fn span(&mut self) -> Span<'_> {
        let len = self.mapping.len;
        Span {
            buffer: self,
            offset: 0,
            len,
        }
    }

    /// Unmaps it, and keeps its first `len` bytes.
    ///
    /// # Safety
    ///
    /// The device must have written them, and be done with the buffer.
    pub(super) unsafe fn into_bytes(self, len: usize) -> ByteBuf {
        let Self { mapping, mut bytes } = self;
        drop(mapping);
        // SAFETY: By the safety requirement they are initialised, and so within the capacity.
        unsafe { bytes.inc_len(len) };
        bytes
    }
}

/// Part of a [`Buffer`].
///
/// # Invariants
///
/// It lies within the buffer's mapping.
pub(super) struct Span<'a> {
    buffer: &'a mut Buffer,
    offset: usize,
    len: usize,
}

impl<'a> Span<'a> {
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
            addr: self.addr(),
            length: self.len as u32,
            lkey,
        }
    }

    /// Hands it to the device.
    pub(super) fn sync_for_device(&self) {
        let mapping = &self.buffer.mapping;
        let (device, direction) = (mapping.device(), mapping.direction.raw());
        // SAFETY: By the invariants this is part of a mapping on a live device.
        unsafe { ffi::kapi_ib_dma_sync_single_for_device(device, self.addr(), self.len, direction) }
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

    fn addr(&self) -> u64 {
        self.buffer.mapping.addr + self.offset as u64
    }

    fn sync_for_cpu(&self) {
        let mapping = &self.buffer.mapping;
        let (device, direction) = (mapping.device(), mapping.direction.raw());
        // SAFETY: By the invariants this is part of a mapping on a live device.
        unsafe { ffi::kapi_ib_dma_sync_single_for_cpu(device, self.addr(), self.len, direction) }
    }
}

/// How much of the memory of [`Cells`] is mapped at a time.
const SHEET_LEN: usize = 4096;

/// Many small buffers, mapped a sheet at a time. No two share a cache line.
///
/// # Invariants
///
/// `len <= 1 << shift <= SHEET_LEN`, and each of `sheets` is `SHEET_LEN` long.
pub(super) struct Cells {
    sheets: KVec<Buffer>,
    shift: u32,
    len: usize,
}

impl Cells {
    /// Makes `count` cells of `len` bytes. May sleep.
    ///
    /// # Safety
    ///
    /// A clone of `pd` must outlive the result.
    pub(super) unsafe fn new(
        pd: &Pd,
        count: usize,
        len: usize,
        direction: Direction,
    ) -> Result<Self> {
        // SAFETY: It only returns a constant of the architecture.
        let line = unsafe { ffi::kapi_dma_get_cache_alignment() } as usize;
        let stride = len.max(line).checked_next_power_of_two();
        let stride = stride.filter(|&stride| stride <= SHEET_LEN).ok_or(EINVAL)?;

        let sheet_count = count.div_ceil(SHEET_LEN / stride);
        let mut sheets = KVec::with_capacity(sheet_count, mem::sleeping()?)?;
        for _ in 0..sheet_count {
            // SAFETY: The caller's `Pd` outlives the cells, and so this.
            let sheet = unsafe { Buffer::new(pd, SHEET_LEN, direction, mem::charged()?) }?;
            sheets.push_within_capacity(sheet)?;
        }
        // INVARIANT: As checked above.
        Ok(Self {
            sheets,
            shift: stride.trailing_zeros(),
            len,
        })
    }

    /// Leaves them to the device for ever.
    pub(super) fn leak(&mut self) {
        core::mem::forget(core::mem::take(&mut self.sheets));
    }

    /// How long each cell is.
    pub(super) fn cell_len(&self) -> usize {
        self.len
    }

    pub(super) fn cell(&mut self, index: usize) -> Result<Span<'_>> {
        let start = index << self.shift;
        // INVARIANT: By ours, a cell does not cross the end of its sheet.
        Ok(Span {
            buffer: self.sheets.get_mut(start / SHEET_LEN).ok_or(EINVAL)?,
            offset: start % SHEET_LEN,
            len: self.len,
        })
    }
}
