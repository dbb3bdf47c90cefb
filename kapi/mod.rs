// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the `kernel` crate lacks: RDMA, socket families and their support.
//!
//! All of the module's unsafe code is here, and nothing here knows RDS.
//!
//! One rule runs through it: **an id, a connection, a listener, a CQ or a PD may be dropped in any
//! context**. What must sleep to be destroyed lives in a [`shared::Shared`], which hands it to a
//! worker, and whatever it depends on is one of its fields. So the order of a teardown is the order
//! of ownership, and there is no function that destroys something out of turn.

pub(crate) mod buffers;
pub(crate) mod counters;
pub(crate) mod errno;
mod ffi;
pub(crate) mod hooks;
pub(crate) mod icmp;
pub(crate) mod lock;
pub(crate) mod mem;
pub(crate) mod module;
pub(crate) mod net;
pub(crate) mod pages;
pub(crate) mod rdma;
pub(crate) mod shared;
pub(crate) mod sheet;
pub(crate) mod socket;
pub(crate) mod sysctl;
pub(crate) mod trace;
pub(crate) mod work;

use kernel::{fmt::Arguments, prelude::*};

/// Logs a warning that others can provoke, and so at a limited rate. Returns whether it did.
pub(crate) fn warn_limited(line: Arguments<'_>) -> bool {
    // SAFETY: It may be called at any time.
    warn_if(unsafe { ffi::kapi_ratelimit() }, line)
}

/// The same at a rate of its own, for a change of state.
pub(crate) fn report_limited(line: Arguments<'_>) -> bool {
    // SAFETY: It may be called at any time.
    warn_if(unsafe { ffi::kapi_ratelimit_quietly() }, line)
}

fn warn_if(is_allowed: bool, line: Arguments<'_>) -> bool {
    if is_allowed {
        pr_warn!("{line}\n");
    }
    is_allowed
}

/// Logs a line whose rate the caller limits.
pub(crate) fn inform(line: Arguments<'_>) {
    pr_info!("{line}\n");
}

/// The id of the user behind the calling task, in the first user namespace.
///
/// All that runs in an ordinary user's own user namespaces counts as that user.
pub(crate) fn current_user() -> u32 {
    // SAFETY: It may be called by any task.
    unsafe { ffi::kapi_current_user() }
}

/// Returns a random number, which tells nothing of the others that it returns.
pub(crate) fn random() -> u32 {
    // SAFETY: It may be called at any time.
    unsafe { ffi::get_random_u32() }
}

/// The time of day, in nanoseconds since the epoch.
pub(crate) fn wall_clock() -> i64 {
    // SAFETY: It may be called at any time.
    unsafe { ffi::kapi_ktime_get_real() }
}

/// The monotonic clock, in nanoseconds.
pub(crate) fn steady_clock() -> i64 {
    // SAFETY: It may be called at any time.
    unsafe { ffi::ktime_get() }
}
