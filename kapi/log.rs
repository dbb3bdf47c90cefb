// SPDX-License-Identifier: GPL-2.0

//! Lines in the kernel's log.

use super::ffi;
use kernel::fmt::Arguments;
use kernel::prelude::*;

/// Logs a warning that others can provoke, at a limited rate. Returns whether it was logged.
pub(crate) fn warn_limited(line: Arguments<'_>) -> bool {
    // SAFETY: The function may be called at any time.
    warn_if(unsafe { ffi::kapi_ratelimit() }, line)
}

/// Logs a change of state, under a rate limit of its own. Returns whether it was logged.
pub(crate) fn report_limited(line: Arguments<'_>) -> bool {
    // SAFETY: The function may be called at any time.
    warn_if(unsafe { ffi::kapi_ratelimit_quietly() }, line)
}

fn warn_if(is_allowed: bool, line: Arguments<'_>) -> bool {
    if is_allowed {
        pr_warn!("{line}\n");
    }
    is_allowed
}

/// Logs a line whose rate the caller limits.
pub(crate) fn info(line: Arguments<'_>) {
    pr_info!("{line}\n");
}
