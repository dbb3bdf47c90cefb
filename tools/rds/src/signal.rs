// SPDX-License-Identifier: GPL-2.0

//! Signals that end a wait rather than the process.

use crate::check;
use libc::c_int;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::{io, mem, ptr};

static CAUGHT: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count(_signal: c_int) {
    CAUGHT.fetch_add(1, Ordering::Relaxed);
}

/// Makes `signal` do nothing but add to [`caught`] and interrupt a system call.
///
/// With `restart`, calls that can be restarted are, rather than fail with `EINTR`.
pub fn catch(signal: c_int, restart: bool) -> io::Result<()> {
    // SAFETY: All zeros is a valid `sigaction`: no flags, and an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = count as extern "C" fn(c_int) as usize;
    action.sa_flags = if restart { libc::SA_RESTART } else { 0 };
    // SAFETY: `action` is valid, and its handler only touches an atomic, which is signal-safe.
    check(unsafe { libc::sigaction(signal, &action, ptr::null_mut()) }).map(drop)
}

/// Returns how many signals have been caught so far.
pub fn caught() -> usize {
    CAUGHT.load(Ordering::Relaxed)
}

/// Sends `signal` to one thread of this process.
pub fn send<T>(thread: &JoinHandle<T>, signal: c_int) -> io::Result<()> {
    // SAFETY: While its handle exists, the thread is neither joined nor detached, so its id is
    // valid.
    match unsafe { libc::pthread_kill(thread.as_pthread_t(), signal) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
