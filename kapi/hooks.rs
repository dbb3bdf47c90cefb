// SPDX-License-Identifier: GPL-2.0

//! Fault injection and hold points for the selftests.
//!
//! The hooks exist only in a build with `RDS_IB_RS_TEST_HOOKS=y`, whose module parameters
//! (`hooks.c`) control them. In any other build each function here compiles to nothing.

use super::ffi;
use core::{panic::Location, ptr};
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::time::{delay::fsleep, Delta};
use kernel::{fmt::Arguments, prelude::*};

/// The addresses of the sites that were reached since counting began, in that order.
static SITES: [Atomic<usize>; 128] = [const { Atomic::new(0) }; 128];

/// A place at which a test can hold a connection. The value is a bit number of `hold`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Point {
    /// The address is resolved, and the route never is.
    Route = 0,
    /// A request is neither accepted nor rejected.
    Accept = 1,
    /// Sending stops after the first fragment of a message.
    Fragment = 2,
    /// A teardown pauses after the QP is destroyed, before the id is.
    Teardown = 3,
    /// The worker pauses while it owns the id, before it creates the QP.
    Build = 4,
    /// The worker pauses with the QP made, before it connects or accepts.
    Handshake = 5,
    /// Completion queues are not polled, so completions pile up in them.
    Poll = 6,
    /// A teardown pauses before it touches the QP.
    Retire = 7,
    /// Nothing times out and no retry is timed, so that a link stays in the state it is in.
    Timers = 8,
    /// One charged allocation of a process pauses, after `fail_skip` others, as at `memory.high`.
    Charge = 9,
}

/// Stands before each allocation and verb, and fails in its place when a test asks.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn fallible() -> Result {
    if !cfg!(test_hooks) {
        return Ok(());
    }
    let target = parameter(&raw mut ffi::kapi_hook_fail_site);
    let skip = parameter(&raw mut ffi::kapi_hook_fail_skip);
    let wanted = target.load(Relaxed);
    if wanted == 0 {
        return Ok(());
    }
    if parameter(&raw mut ffi::kapi_hook_fail_reset).xchg(0, Relaxed) != 0 {
        SITES.iter().for_each(|slot| slot.store(0, Relaxed));
    }

    let site = Location::caller();
    let key = ptr::from_ref(site).addr();
    let index = SITES.iter().position(|slot| {
        slot.cmpxchg(0, key, Relaxed)
            .map_or_else(|other| other == key, |_| true)
    });
    if index != Some(wanted as usize - 1) {
        return Ok(());
    }
    if let Some(left) = skip.load(Relaxed).checked_sub(1) {
        skip.store(left, Relaxed);
    } else if target.cmpxchg(wanted, 0, Relaxed).is_ok() {
        let (file, line) = (site.file(), site.line());
        note(fmt!("injected a failure at {file}:{line}"));
        return Err(ENOMEM);
    }
    Ok(())
}

/// Stands before each allocation that is charged to a cgroup.
#[inline]
pub(crate) fn charging() {
    if is_set(Point::Charge)
        // SAFETY: Any task may call the function.
        && unsafe { ffi::kapi_current_flags() } & ffi::PF_KTHREAD == 0
        && parameter(&raw mut ffi::kapi_hook_fail_skip).fetch_sub(1, Relaxed) == 0
    {
        pause(Point::Charge);
    }
}

/// Whether a test holds connections at `point`.
#[inline]
pub(crate) fn is_held(point: Point) -> bool {
    let is_held = is_set(point);
    // Every step of every link asks about the timers, which would flood the log.
    if is_held && !matches!(point, Point::Timers) {
        note(fmt!("held at {point:?}"));
    }
    is_held
}

/// Whether a test holds connections anywhere or is counting sites, which no timer is to disturb.
#[inline]
pub(crate) fn are_in_use() -> bool {
    cfg!(test_hooks)
        && (parameter(&raw mut ffi::kapi_hook_hold).load(Relaxed) != 0
            || parameter(&raw mut ffi::kapi_hook_fail_site).load(Relaxed) != 0)
}

/// Sleeps while a test holds connections at `point`.
///
/// The wait ends after a minute, so that a test that dies does not wedge the module.
#[inline]
pub(crate) fn pause(point: Point) {
    if cfg!(test_hooks) && is_held(point) {
        for _ in (0..3000).take_while(|_| is_set(point)) {
            fsleep(Delta::from_millis(20));
        }
    }
}

/// Tells a test what happened, in the kernel's log.
#[inline]
pub(crate) fn note(line: Arguments<'_>) {
    if cfg!(test_hooks) {
        pr_info!("{line}\n");
    }
}

#[inline]
fn is_set(point: Point) -> bool {
    cfg!(test_hooks)
        && parameter(&raw mut ffi::kapi_hook_hold).load(Relaxed) & (1 << point as u32) != 0
}

fn parameter(raw: *mut c_uint) -> &'static Atomic<u32> {
    // SAFETY: The callers pass statics of `hooks.c`. C reads and writes each with one aligned
    // access, which the kernel's memory model treats as atomic.
    unsafe { Atomic::from_ptr(raw) }
}
