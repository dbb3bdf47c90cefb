// SPDX-License-Identifier: GPL-2.0

//! Buffers that hold several payloads, which the device can then send without a copy.

use super::buffers;
use super::buffers::ByteBuf;
use core::mem::MaybeUninit;
use core::ops::{Deref, Range};
use core::ptr::NonNull;
use core::slice;
use kernel::alloc::Flags;
use kernel::iov::IovIterSource;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A range of a buffer, with a reference that keeps the buffer allocated.
///
/// # Invariants
///
/// The `len` bytes at `start` lie within the capacity of `buffer`, which nothing else reads.
#[derive(Clone)]
struct BufferPart {
    buffer: Arc<ByteBuf>,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: A `BufferPart` points to plain bytes, which any thread may use and free.
unsafe impl Send for BufferPart {}
// SAFETY: Nothing is written through a shared reference.
unsafe impl Sync for BufferPart {}

impl BufferPart {
    /// Covers the first `len` bytes of `buffer`, or its whole capacity if that is less.
    fn new(mut buffer: ByteBuf, len: usize, flags: Flags) -> Result<Self> {
        let start = NonNull::new(buffer.as_mut_ptr()).ok_or(EINVAL)?;
        let len = len.min(buffer.capacity());
        // INVARIANT: A vector's memory does not move with it.
        Ok(Self {
            buffer: Arc::new(buffer, flags)?,
            start,
            len,
        })
    }

    #[inline]
    fn get(&self, range: Range<usize>) -> Option<Self> {
        let len = range.end.checked_sub(range.start)?;
        // INVARIANT: The range is within this part.
        (range.end <= self.len).then(|| Self {
            buffer: self.buffer.clone(),
            // SAFETY: `range.start` is at most `self.len`, so the result is within the buffer.
            start: unsafe { self.start.add(range.start) },
            len,
        })
    }
}

/// Unwritten space in a buffer, which can be cut up and filled.
///
/// # Invariants
///
/// No other [`PageFrag`] or [`FragRef`] has any byte of the fragment.
pub(crate) struct PageFrag(BufferPart);

impl PageFrag {
    pub(crate) fn new(len: usize, flags: Flags) -> Result<Self> {
        // INVARIANT: The buffer is new.
        BufferPart::new(buffers::with_capacity(len, flags)?, len, flags).map(Self)
    }

    /// Cuts off the first `len` bytes, if the fragment has that many.
    #[inline]
    pub(crate) fn cut(&mut self, len: usize) -> Option<Self> {
        let front = self.0.get(0..len)?;
        // SAFETY: `get` has found that `len` is within the part.
        self.0.start = unsafe { self.0.start.add(len) };
        self.0.len -= len;
        // INVARIANT: These bytes have just left `self`.
        Some(Self(front))
    }

    /// Fills the whole fragment from `source`. May sleep.
    #[inline]
    pub(crate) fn fill(self, source: &mut IovIterSource<'_>) -> Result<FragRef> {
        let (start, len) = (self.0.start.cast::<MaybeUninit<u8>>(), self.0.len);
        // SAFETY: By the invariants the bytes are allocated, and are ours alone.
        let space = unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) };
        if source.copy_from_iter_raw(space).len() != len {
            return Err(EFAULT);
        }
        // INVARIANT: All the bytes were just written, and the `PageFrag` is consumed.
        Ok(FragRef(self.0))
    }
}

/// Bytes of a buffer that others may share.
///
/// # Invariants
///
/// The bytes are initialised, and no [`PageFrag`] has any of them.
#[derive(Clone)]
pub(crate) struct FragRef(BufferPart);

impl FragRef {
    /// Takes all the bytes of `buffer`.
    pub(crate) fn new(buffer: ByteBuf, flags: Flags) -> Result<Self> {
        let len = buffer.len();
        // INVARIANT: A vector's elements are initialised.
        BufferPart::new(buffer, len, flags).map(Self)
    }

    /// Shares the bytes in `range`, if `self` has them all.
    #[inline]
    pub(crate) fn part(&self, range: Range<usize>) -> Option<Self> {
        self.0.get(range).map(Self)
    }

    /// Extends `self` by `next`, if `next` follows it directly in the buffer. Returns whether it
    /// does.
    #[inline]
    pub(crate) fn join(&mut self, next: &Self) -> bool {
        let end = self.0.start.as_ptr().wrapping_add(self.0.len);
        let follows = self.is_beside(next) && end == next.0.start.as_ptr();
        if follows {
            // INVARIANT: The added bytes are those of a `FragRef` of the same buffer.
            self.0.len += next.0.len;
        }
        follows
    }

    /// Whether `self` and `other` refer to the same buffer.
    #[inline]
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.buffer, &other.0.buffer)
    }

    /// The size of the whole buffer, which `self` keeps allocated.
    pub(crate) fn capacity(&self) -> usize {
        self.0.buffer.capacity()
    }
}

impl Deref for FragRef {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: The bytes of a `FragRef` are allocated and initialised, and nobody can write
        // them.
        unsafe { slice::from_raw_parts(self.0.start.as_ptr(), self.0.len) }
    }
}

/// Borrowed bytes that can be mapped for DMA.
///
/// # Invariants
///
/// The slice is empty, or lies within one object of a slab.
#[derive(Clone, Copy)]
pub(crate) struct SlabBytes<'a>(&'a [u8]);

impl<'a> From<&'a ByteBuf> for SlabBytes<'a> {
    fn from(buffer: &'a ByteBuf) -> Self {
        Self(buffer)
    }
}

impl<'a> From<&'a FragRef> for SlabBytes<'a> {
    fn from(frag: &'a FragRef) -> Self {
        Self(frag)
    }
}

impl<'a> SlabBytes<'a> {
    #[inline]
    pub(crate) fn get(self) -> &'a [u8] {
        self.0
    }
}

impl Deref for SlabBytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0
    }
}
