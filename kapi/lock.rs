// SPDX-License-Identifier: GPL-2.0

//! A spinlock that may be shared with softirqs.

use super::ffi;
use kernel::{
    bindings,
    prelude::*,
    sync::lock::{spinlock::SpinLockBackend, Backend, Lock},
};

/// A spinlock that disables bottom halves while it is held.
pub(crate) type BhLock<T> = Lock<T, BhBackend>;

/// Creates a [`BhLock`] initialiser, with a lock class of its own.
macro_rules! new_bh_lock {
    ($inner:expr, $name:literal) => {
        $crate::kapi::lock::BhLock::new($inner, $name, kernel::static_lock_class!())
    };
}
pub(crate) use new_bh_lock;

/// The backend of [`BhLock`].
pub(crate) struct BhBackend;

// SAFETY: `spinlock_t` gives mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for BhBackend {
    type State = bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The caller meets the requirements of `Backend::init`, for the same `State`.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: The caller guarantees that the lock is initialised.
        unsafe { ffi::spin_lock_bh(ptr.cast()) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: The caller guarantees that the lock is initialised.
        unsafe { ffi::kapi_spin_trylock_bh(ptr.cast()) }.then_some(())
    }

    unsafe fn unlock(ptr: *mut Self::State, (): &()) {
        // SAFETY: The caller guarantees that it holds the lock.
        unsafe { ffi::spin_unlock_bh(ptr.cast()) }
    }

    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // Without lockdep the assertion would be a call that does nothing, on every acquisition.
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The caller guarantees that the lock is initialised.
            unsafe { SpinLockBackend::assert_is_held(ptr) }
        }
    }
}
