// SPDX-License-Identifier: GPL-2.0

//! Allocation flags. Every allocation takes them from here, so that a test can fail each in turn.

use super::hooks;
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
