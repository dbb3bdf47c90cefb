// SPDX-License-Identifier: GPL-2.0

//! Memory that a device may change at any time.

use crate::check;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::{io, ptr, slice};

/// Whole pages, zeroed at first. It may be dropped while in use: the kernel keeps those pinned.
#[derive(Debug)]
pub struct Memory {
    base: *mut AtomicU8,
    len: usize,
}

// SAFETY: It owns its mapping, and reaches that only through atomics.
unsafe impl Send for Memory {}
// SAFETY: As above.
unsafe impl Sync for Memory {}

/// A stretch of a [`Memory`], laid out as `struct rds_iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Span<'a> {
    pub(crate) address: u64,
    pub(crate) len: u64,
    memory: PhantomData<&'a Memory>,
}

impl Span<'static> {
    /// A stretch that starts where nothing is ever mapped, for tests.
    pub fn unmapped(len: u64) -> Self {
        Self {
            address: crate::raw::UNMAPPED as u64,
            len,
            memory: PhantomData,
        }
    }
}

impl Memory {
    /// Maps `len` bytes.
    pub fn new(len: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: A new mapping disturbs no other.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
        check(base as isize)?;
        Ok(Self {
            base: base.cast(),
            len,
        })
    }

    /// Maps a copy of `bytes`.
    pub fn with(bytes: &[u8]) -> io::Result<Self> {
        Self::new(bytes.len()).inspect(|memory| memory.write(0, bytes))
    }

    /// Takes away the right to write, for tests. A later [`Self::write`] ends the process.
    pub fn read_only(self) -> io::Result<Self> {
        // SAFETY: The mapping is ours.
        check(unsafe { libc::mprotect(self.base.cast(), self.len, libc::PROT_READ) }).map(|_| self)
    }

    /// Names `len` bytes from `offset` on. Panics if they are not all there.
    pub fn span(&self, offset: usize, len: usize) -> Span<'_> {
        Span {
            address: self.bytes()[offset..][..len].as_ptr() as u64,
            len: len as u64,
            memory: PhantomData,
        }
    }

    /// Names all of it.
    pub fn whole(&self) -> Span<'_> {
        self.span(0, self.len)
    }

    /// Copies `len` bytes out, from `offset` on.
    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let bytes = &self.bytes()[offset..][..len];
        bytes.iter().map(|byte| byte.load(Relaxed)).collect()
    }

    /// Returns the `u64` at `offset`.
    pub fn word(&self, offset: usize) -> u64 {
        let bytes = &self.bytes()[offset..];
        u64::from_ne_bytes(std::array::from_fn(|index| bytes[index].load(Relaxed)))
    }

    /// Copies `bytes` in, from `offset` on.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        for (to, byte) in self.bytes()[offset..][..bytes.len()].iter().zip(bytes) {
            to.store(*byte, Relaxed);
        }
    }

    fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: The mapping has that length until `self` is dropped.
        unsafe { slice::from_raw_parts(self.base, self.len) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.base.cast(), self.len) };
    }
}
