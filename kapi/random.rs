// SPDX-License-Identifier: GPL-2.0

//! Random numbers, none of which can be predicted from the others.

use super::ffi;

pub(crate) fn u32() -> u32 {
    // SAFETY: The function may be called at any time.
    unsafe { ffi::get_random_u32() }
}

pub(crate) fn u64() -> u64 {
    // SAFETY: The function may be called at any time.
    unsafe { ffi::get_random_u64() }
}
