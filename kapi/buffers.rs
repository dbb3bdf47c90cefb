// SPDX-License-Identifier: GPL-2.0

//! A cache of the buffers that payloads are kept in.
//!
//! They are filled as soon as they are allocated, and `init_on_alloc` would have `kmalloc` clear each
//! first. A vector never shows what it has not been given, so that adds nothing here.

use super::{ffi, hooks};
use core::ptr::{self, NonNull};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Release},
};

/// The capacity of each.
pub(crate) const BUFFER_LEN: usize = ffi::KAPI_BUFFER_LEN as usize;

/// Null, or the cache of the module's one [`Cache`].
static CACHE: Atomic<*mut ffi::kmem_cache> = Atomic::new(ptr::null_mut());

/// # Invariants
///
/// It owns the cache in [`CACHE`].
pub(super) struct Cache(());

impl Cache {
    /// # Safety
    ///
    /// It must be called at most once, and nothing may call [`buffer`] while the result is dropped.
    pub(super) unsafe fn new() -> Result<Self> {
        /// The allocator does not clear the objects of a cache that has one.
        extern "C" fn construct(_: *mut c_void) {}

        hooks::fallible()?;
        // SAFETY: The function lasts as long as the module, which destroys the cache first.
        let cache = unsafe { ffi::kapi_create_buffer_cache(Some(construct)) };
        CACHE.store(NonNull::new(cache).ok_or(ENOMEM)?.as_ptr(), Release);
        // INVARIANT: It was just stored.
        Ok(Self(()))
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours, and nothing is allocating from it. If a buffer is
        // left, the kernel warns and keeps the cache.
        unsafe { ffi::kmem_cache_destroy(CACHE.xchg(ptr::null_mut(), Acquire)) }
    }
}

/// An empty vector with room for `len` bytes, which can be mapped for DMA.
pub(crate) fn buffer(len: usize, flags: Flags) -> Result<KVec<u8>> {
    let cache = CACHE.load(Acquire);
    if len <= BUFFER_LEN / 2 || len > BUFFER_LEN || cache.is_null() {
        return Ok(KVec::with_capacity(len, flags)?);
    }
    // SAFETY: The cache is not destroyed during this call, and `Flags` has nothing but a `gfp_t`.
    let raw = unsafe { ffi::kapi_kmem_cache_alloc(cache, core::mem::transmute::<Flags, u32>(flags)) };
    let raw = NonNull::new(raw).ok_or(ENOMEM)?;
    // SAFETY: It is a new slab object of that length. `Kmalloc` resizes and frees with `krealloc`,
    // which takes an object of any cache.
    Ok(unsafe { KVec::from_raw_parts(raw.as_ptr().cast(), 0, BUFFER_LEN) })
}
