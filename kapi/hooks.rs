// SPDX-License-Identifier: GPL-2.0

//! Fault injection and hold points for the selftests.
//!
//! The hooks exist only in a build with `RDS_IB_RS_TEST_HOOKS=y`, whose module parameters
//! (`hooks.c`) control them. In any other build each function here is empty.

use kernel::{fmt::Arguments, prelude::*};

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
    #[cfg(test_hooks)]
    Charge = 9,
}

/// Stands before each allocation and verb, and fails in its place when a test asks.
#[cfg_attr(test_hooks, track_caller)]
#[inline]
pub(crate) fn fallible() -> Result {
    #[cfg(test_hooks)]
    enabled::fallible(core::panic::Location::caller())?;
    Ok(())
}

/// Stands before each allocation that is charged to a cgroup.
#[inline]
pub(crate) fn charging() {
    #[cfg(test_hooks)]
    if enabled::is_held(Point::Charge) && enabled::is_chosen_charge() {
        pause(Point::Charge);
    }
}

/// Whether a test holds connections at `point`.
#[inline]
pub(crate) fn is_held(_point: Point) -> bool {
    #[cfg(test_hooks)]
    if enabled::is_held(_point) {
        // Every step of every link asks about the timers.
        if !matches!(_point, Point::Timers) {
            note(fmt!("held at {_point:?}"));
        }
        return true;
    }
    false
}

/// Whether a test holds connections anywhere or is counting sites, which no timer is to disturb.
#[inline]
pub(crate) fn are_in_use() -> bool {
    #[cfg(test_hooks)]
    if enabled::are_in_use() {
        return true;
    }
    false
}

/// Sleeps while a test holds connections at `point`.
#[inline]
pub(crate) fn pause(_point: Point) {
    #[cfg(test_hooks)]
    if is_held(_point) {
        enabled::wait_for_release(_point);
    }
}

/// Tells a test what happened, in the kernel's log.
#[inline]
pub(crate) fn note(_line: Arguments<'_>) {
    #[cfg(test_hooks)]
    pr_info!("{_line}\n");
}

#[cfg(test_hooks)]
mod enabled {
    use super::{super::ffi, note, Point};
    use core::{panic::Location, ptr};
    use kernel::{
        prelude::*,
        sync::atomic::{Atomic, Relaxed},
        time::{delay::fsleep, Delta},
    };

    /// The addresses of the sites that were reached since counting began, in that order.
    static SITES: [Atomic<usize>; 128] = [const { Atomic::new(0) }; 128];

    fn parameter(raw: *mut c_uint) -> &'static Atomic<u32> {
        // SAFETY: The callers pass statics of `hooks.c`. C reads and writes each with one aligned
        // access, which the kernel's memory model treats as atomic.
        unsafe { Atomic::from_ptr(raw) }
    }

    pub(super) fn fallible(site: &'static Location<'static>) -> Result {
        let target = parameter(&raw mut ffi::kapi_hook_fail_site);
        let skip = parameter(&raw mut ffi::kapi_hook_fail_skip);
        let wanted = target.load(Relaxed);
        if wanted == 0 {
            return Ok(());
        }
        if parameter(&raw mut ffi::kapi_hook_fail_reset).xchg(0, Relaxed) != 0 {
            SITES.iter().for_each(|slot| slot.store(0, Relaxed));
        }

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
            note(fmt!(
                "injected a failure at {}:{}",
                site.file(),
                site.line()
            ));
            return Err(ENOMEM);
        }
        Ok(())
    }

    pub(super) fn is_chosen_charge() -> bool {
        // SAFETY: It may be called at any time.
        let is_process = unsafe { ffi::kapi_current_flags() } & ffi::PF_KTHREAD == 0;
        is_process && parameter(&raw mut ffi::kapi_hook_fail_skip).fetch_sub(1, Relaxed) == 0
    }

    pub(super) fn are_in_use() -> bool {
        held() != 0 || parameter(&raw mut ffi::kapi_hook_fail_site).load(Relaxed) != 0
    }

    fn held() -> u32 {
        parameter(&raw mut ffi::kapi_hook_hold).load(Relaxed)
    }

    pub(super) fn is_held(point: Point) -> bool {
        held() & (1 << point as u32) != 0
    }

    /// Gives up after a minute, so that a test that dies does not wedge the module.
    pub(super) fn wait_for_release(point: Point) {
        for _ in (0..3000).take_while(|_| is_held(point)) {
            fsleep(Delta::from_millis(20));
        }
    }
}
