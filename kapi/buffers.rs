// SPDX-License-Identifier: GPL-2.0

//! Caches for the buffers that payloads are kept in.
//!
//! A buffer is filled as soon as it is allocated, and `init_on_alloc` would have `kmalloc` clear it
//! first. A vector never exposes its spare capacity, so clearing would add nothing here.

use super::{ffi, hooks};
use core::alloc::Layout;
use core::ptr;
use core::ptr::NonNull;
use kernel::alloc::{AllocError, Allocator, Flags, NumaNode};
use kernel::prelude::*;
use kernel::str::CString;
use kernel::sync::atomic::{Atomic, Relaxed};

/// Up to 4 KiB that can be mapped for DMA. The buffer cannot grow beyond its first capacity.
pub(crate) type ByteBuf = Vec<u8, Buffers>;

/// The object size of the first cache. Each later cache has objects of twice the size.
const SHORTEST: usize = 64;

/// What follows the module's name in the name of each cache.
const NAMES: [&str; 7] = ["64", "128", "256", "512", "1k", "2k", "4k"];

/// Each entry is null, or a cache that the module's one [`Caches`] owns.
static CACHES: [Atomic<*mut ffi::kmem_cache>; NAMES.len()] =
    [const { Atomic::new(ptr::null_mut()) }; NAMES.len()];

/// Owns the caches.
pub(super) struct Caches(());

impl Caches {
    /// # Safety
    ///
    /// Only one call is allowed, and no [`ByteBuf`] may be made while the result is dropped.
    pub(super) unsafe fn new(module: &str) -> Result<Self> {
        /// The allocator does not clear the objects of a cache that has a constructor.
        extern "C" fn construct(_: *mut c_void) {}

        // SAFETY: The function only returns a constant of the architecture.
        let line = unsafe { ffi::kapi_dma_get_cache_alignment() } as c_uint;
        // SAFETY: The function may be called at any time.
        let wipes = unsafe { ffi::want_init_on_free() };
        // A constructor would also keep freed payloads from being wiped.
        let construct = (!wipes).then_some(construct as unsafe extern "C" fn(_));
        let this = Self(());
        for (class, (slot, name)) in CACHES.iter().zip(NAMES).enumerate() {
            let name = CString::try_from_fmt(format_args!("{module}-{name}"))?;
            let (name, len) = (name.as_char_ptr(), (SHORTEST << class) as c_uint);
            let align = len.max(line);
            hooks::fallible()?;
            // SAFETY: The name is copied, and the cache is destroyed before `construct` is
            // unloaded.
            let cache = unsafe { ffi::kapi_create_buffer_cache(name, len, align, construct) };
            slot.store(NonNull::new(cache).ok_or(ENOMEM)?.as_ptr(), Relaxed);
        }
        Ok(this)
    }
}

impl Drop for Caches {
    fn drop(&mut self) {
        for slot in &CACHES {
            // SAFETY: The cache is ours or null, and nothing allocates from it. If a buffer is
            // left, the kernel warns and keeps the cache.
            unsafe { ffi::kmem_cache_destroy(slot.xchg(ptr::null_mut(), Relaxed)) }
        }
    }
}

/// The allocator of a [`ByteBuf`].
pub(crate) struct Buffers;

// SAFETY: An allocation is an object of a slab that is long enough and aligned to its length, and
// stays valid until it is freed. Resizing an allocation fails, and leaves it as it was.
unsafe impl Allocator for Buffers {
    const MIN_ALIGN: usize = 1;

    #[inline]
    unsafe fn realloc(
        old: Option<NonNull<u8>>,
        layout: Layout,
        old_layout: Layout,
        flags: Flags,
        node: NumaNode,
    ) -> Result<NonNull<[u8]>, AllocError> {
        let raw = match (old.filter(|_| old_layout.size() != 0), layout.size()) {
            (old, 0) => {
                if let Some(old) = old {
                    // SAFETY: The caller guarantees that `old` is our allocation, and is done with
                    // it.
                    unsafe { ffi::kfree(old.as_ptr().cast()) };
                }
                ptr::without_provenance_mut(layout.align())
            }
            (None, len) => {
                let class =
                    usize::BITS - ((len.max(layout.align()) - 1) / SHORTEST).leading_zeros();
                let cache = CACHES.get(class as usize).ok_or(AllocError)?.load(Relaxed);
                let cache = NonNull::new(cache).ok_or(AllocError)?;
                // SAFETY: The cache is not destroyed meanwhile. `Flags` has nothing but a `gfp_t`,
                // and `NumaNode` nothing but the number of a node or `NUMA_NO_NODE`.
                unsafe {
                    ffi::kapi_kmem_cache_alloc(
                        cache.as_ptr(),
                        core::mem::transmute::<Flags, u32>(flags),
                        core::mem::transmute::<NumaNode, c_int>(node),
                    )
                }
                .cast()
            }
            (Some(_), _) => ptr::null_mut(),
        };
        Ok(NonNull::slice_from_raw_parts(
            NonNull::new(raw).ok_or(AllocError)?,
            layout.size(),
        ))
    }
}

/// Replaces [`Vec::with_capacity`], which is not inlined and would cost more than the allocation.
#[inline]
pub(crate) fn with_capacity(len: usize, flags: Flags) -> Result<ByteBuf> {
    on_node(len, flags, NumaNode::NO_NODE)
}

/// Allocates a buffer for `len` bytes, on `node` if that node has memory to spare.
#[inline]
pub(super) fn on_node(len: usize, flags: Flags, node: NumaNode) -> Result<ByteBuf> {
    let layout = Layout::array::<u8>(len).map_err(|_| ENOMEM)?;
    let start = Buffers::alloc(layout, flags, node)?;
    // SAFETY: `start` came from `Buffers`, for `len` bytes, which `layout` shows to be a valid
    // size.
    Ok(unsafe { ByteBuf::from_raw_parts(start.as_ptr().cast(), 0, len) })
}

/// Appends `bytes` to `buffer`, or fails if they do not fit.
#[inline]
pub(crate) fn append(buffer: &mut ByteBuf, bytes: &[u8]) -> Result {
    let spare = buffer
        .spare_capacity_mut()
        .get_mut(..bytes.len())
        .ok_or(EINVAL)?;
    // SAFETY: `bytes` and `spare` have the same length, and `spare` is borrowed exclusively. The
    // bytes that the buffer gains were just written.
    unsafe {
        ptr::copy_nonoverlapping(bytes.as_ptr(), spare.as_mut_ptr().cast(), bytes.len());
        buffer.inc_len(bytes.len());
    }
    Ok(())
}
