// SPDX-License-Identifier: GPL-2.0

//! Numbers under `/proc/sys` that the administrator may change.

use super::runtime::UnloadGuard;
use super::{ffi, hooks, mem};
use core::ptr;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};

/// One end of the range of a [`Tunable`].
pub(crate) enum Bound {
    Fixed(usize),
    /// The bound is the current value of another tunable.
    Of(&'static Tunable),
}

impl Bound {
    fn as_raw(&'static self) -> *mut c_void {
        match self {
            Self::Fixed(value) => ptr::from_ref(value).cast_mut().cast(),
            Self::Of(tunable) => tunable.value.as_ptr().cast(),
        }
    }
}

/// A number, with the name of its file and the range that a write must keep to.
pub(crate) struct Tunable {
    name: &'static CStr,
    value: Atomic<usize>,
    min: Bound,
    max: Bound,
}

impl Tunable {
    pub(crate) const fn new(name: &'static CStr, value: usize, min: Bound, max: Bound) -> Self {
        Self {
            name,
            value: Atomic::new(value),
            min,
            max,
        }
    }

    pub(crate) fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    pub(crate) fn set(&self, value: usize) {
        self.value.store(value, Relaxed);
    }
}

/// A directory of tunables in `init_net`. The drop sleeps.
///
/// # Invariants
///
/// `header` is the registration of `_table`.
pub(crate) struct Sysctls {
    header: NonNull<ffi::ctl_table_header>,
    _table: KVec<ffi::ctl_table>,
    _unload_guard: UnloadGuard,
}

// SAFETY: A table may be unregistered by any thread, and points only to statics.
unsafe impl Send for Sysctls {}
// SAFETY: `Sysctls` has no method that takes `&self`.
unsafe impl Sync for Sysctls {}

impl Sysctls {
    /// Offers `tunables` under `path`. May sleep.
    ///
    /// # Errors
    ///
    /// `EEXIST` if the kernel refuses, as it does if one of the files is there already.
    pub(crate) fn new(path: &'static CStr, tunables: &[&'static Tunable]) -> Result<Self> {
        let guard = UnloadGuard::new()?;
        let mut table = KVec::with_capacity(tunables.len(), mem::sleeping()?)?;
        for tunable in tunables {
            table.push_within_capacity(ffi::ctl_table {
                procname: tunable.name.as_char_ptr(),
                data: tunable.value.as_ptr().cast(),
                maxlen: size_of::<c_ulong>() as c_int,
                mode: 0o644,
                proc_handler: Some(ffi::proc_doulongvec_minmax),
                poll: ptr::null_mut(),
                extra1: tunable.min.as_raw(),
                extra2: tunable.max.as_raw(),
            })?;
        }
        hooks::fallible()?;
        // SAFETY: The table stays where it is until it is unregistered, and points to statics. The
        // handler only reads the bounds, and writes a value with one aligned store.
        let header = unsafe {
            ffi::register_net_sysctl_sz(
                &raw mut ffi::init_net,
                path.as_char_ptr(),
                table.as_mut_ptr(),
                table.len(),
            )
        };
        // INVARIANT: `table` was just registered as `header`.
        Ok(Self {
            header: NonNull::new(header).ok_or(EEXIST)?,
            _table: table,
            _unload_guard: guard,
        })
    }
}

impl Drop for Sysctls {
    fn drop(&mut self) {
        // SAFETY: `header` is registered. The call waits for running handlers.
        unsafe { ffi::unregister_net_sysctl_table(self.header.as_ptr()) }
    }
}
