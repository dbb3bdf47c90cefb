// SPDX-License-Identifier: GPL-2.0

//! Allocation flags.
//!
//! Every allocation takes its flags from here, so that a test can fail each in turn.

use super::{ffi, hooks};
use kernel::alloc::Flags;
use kernel::prelude::*;

/// Returns the flags for an allocation that may sleep.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn sleeping() -> Result<Flags> {
    hooks::fallible().map(|()| GFP_KERNEL)
}

/// Returns the flags for an allocation that may sleep, and is charged to the caller's cgroup.
///
/// A cgroup over its `memory.high` sleeps for seconds here, so hold no lock that others need.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn charged() -> Result<Flags> {
    hooks::charging();
    hooks::fallible().map(|()| GFP_KERNEL_ACCOUNT)
}

/// Returns the flags for an allocation that must not sleep, and whose failure is harmless.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn atomic() -> Result<Flags> {
    hooks::fallible().map(|()| GFP_ATOMIC | __GFP_NOWARN)
}

/// How many pages of memory the machine has.
pub(crate) fn total_pages() -> usize {
    // SAFETY: The function may be called at any time.
    unsafe { ffi::totalram_pages() }
}
