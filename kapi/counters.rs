// SPDX-License-Identifier: GPL-2.0

//! Counters of which each CPU has its own copy, so that counting shares no cache line.

use super::ffi;

/// The number of counters. A higher index counts nothing.
pub(crate) const COUNT: u32 = ffi::KAPI_COUNTERS;

/// Adds `amount` to counter `index`, in any context.
#[inline]
pub(crate) fn add(index: u32, amount: u64) {
    if index < COUNT {
        // SAFETY: The index is within the array.
        unsafe { ffi::kapi_counter_add(index, amount) }
    }
}

/// The total of counter `index`.
pub(crate) fn sum(index: u32) -> u64 {
    if index >= COUNT {
        return 0;
    }
    // SAFETY: The index is within the array.
    unsafe { ffi::kapi_counter_sum(index) }
}
