// SPDX-License-Identifier: GPL-2.0

//! Allocation flags, and who pays.
//!
//! Every allocation takes its flags from here, so that a test can fail each in turn.

use super::{ffi, hooks};
use kernel::{alloc::Flags, prelude::*};

/// For an allocation that may sleep.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn sleeping() -> Result<Flags> {
    hooks::fallible().map(|()| GFP_KERNEL)
}

/// For an allocation that may sleep, and is charged to the calling task's cgroup.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn charged() -> Result<Flags> {
    hooks::fallible().map(|()| GFP_KERNEL_ACCOUNT)
}

/// For an allocation that must not sleep, and whose failure the caller recovers from.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn atomic() -> Result<Flags> {
    hooks::fallible().map(|()| GFP_ATOMIC | __GFP_NOWARN)
}

/// How many pages of memory the machine has.
pub(crate) fn total_pages() -> usize {
    // SAFETY: It may be called at any time.
    unsafe { ffi::kapi_totalram_pages() }
}

/// A memory cgroup, for a worker to charge on behalf of a task.
///
/// # Invariants
///
/// It owns a reference to the cgroup, or is null if the kernel has none.
pub(crate) struct Cgroup(*mut ffi::mem_cgroup);

// SAFETY: The reference may be dropped in any context.
unsafe impl Send for Cgroup {}
// SAFETY: Any number of tasks may charge a cgroup at once.
unsafe impl Sync for Cgroup {}

impl Cgroup {
    /// That of the calling task.
    pub(crate) fn current() -> Self {
        // SAFETY: It may be called at any time.
        // INVARIANT: It returns a reference, or null.
        Self(unsafe { ffi::kapi_get_current_mem_cgroup() })
    }

    /// Calls `f`, and has this cgroup pay for what that allocates with [`charged`].
    pub(crate) fn pay_for<R>(&self, f: impl FnOnce() -> R) -> R {
        // SAFETY: By the invariant the cgroup is valid until the old one is put back, below.
        let old = unsafe { ffi::kapi_set_active_memcg(self.0) };
        let result = f();
        // SAFETY: Whoever set `old` is further up this stack, and so still has its reference.
        unsafe { ffi::kapi_set_active_memcg(old) };
        result
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference, or it is null, which is allowed.
        unsafe { ffi::kapi_mem_cgroup_put(self.0) }
    }
}
