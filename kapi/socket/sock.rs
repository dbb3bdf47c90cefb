// SPDX-License-Identifier: GPL-2.0

//! `struct sock`: its buffer sizes, its time-outs, and waiting on it.

use crate::kapi::ffi;
use core::{marker::PhantomData, mem::MaybeUninit, ptr::NonNull};
use kernel::{prelude::*, task::TASK_INTERRUPTIBLE};

/// A counted reference to a socket, which any context may use and drop.
///
/// # Invariants
///
/// It owns a reference to a `sock` that went through `sock_init_data`.
pub(crate) struct Sock(NonNull<ffi::sock>);

// SAFETY: The reference count is atomic, and `sock_put` may be called from any context.
unsafe impl Send for Sock {}
// SAFETY: The methods read with `READ_ONCE`, or call functions that are made for concurrent use.
unsafe impl Sync for Sock {}

impl Sock {
    /// # Safety
    ///
    /// `sk` must be a live socket that went through `sock_init_data`.
    pub(super) unsafe fn hold(sk: NonNull<ffi::sock>) -> Self {
        // SAFETY: By the safety requirement.
        unsafe { ffi::kapi_sock_hold(sk.as_ptr()) };
        // INVARIANT: The reference was just taken.
        Self(sk)
    }

    /// `SO_SNDBUF`, as `getsockopt` reports it.
    pub(crate) fn send_buffer(&self) -> usize {
        // SAFETY: By the invariant the socket is live.
        usize::try_from(unsafe { ffi::kapi_sock_sndbuf(self.0.as_ptr()) }).unwrap_or(0)
    }

    /// `SO_RCVBUF`, as `getsockopt` reports it.
    pub(crate) fn receive_buffer(&self) -> usize {
        // SAFETY: By the invariant the socket is live.
        usize::try_from(unsafe { ffi::kapi_sock_rcvbuf(self.0.as_ptr()) }).unwrap_or(0)
    }

    /// Wakes whoever waits, and those who poll for reading.
    pub(crate) fn wake_readers(&self) {
        // SAFETY: By the invariant the socket is live, and has the default callback, which copes
        // with a closed socket.
        unsafe { ffi::kapi_sk_data_ready(self.0.as_ptr()) }
    }

    /// Wakes whoever waits, and those who poll for writing.
    pub(crate) fn wake_writers(&self) {
        // SAFETY: As in `wake_readers`.
        unsafe { ffi::kapi_sk_write_space(self.0.as_ptr()) }
    }
}

impl Drop for Sock {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference.
        unsafe { ffi::kapi_sock_put(self.0.as_ptr()) }
    }
}

/// What is left of the time that a call may wait.
pub(crate) struct Timeout(c_long);

/// A socket for the length of one system call, during which it cannot be closed.
///
/// # Invariants
///
/// `sk` is live and is not orphaned for `'a`.
pub(crate) struct Call<'a> {
    sk: NonNull<ffi::sock>,
    _call: PhantomData<&'a ()>,
}

impl Call<'_> {
    /// # Safety
    ///
    /// `sk` must be live, and must not be orphaned, for as long as the result exists.
    pub(super) unsafe fn new(sk: NonNull<ffi::sock>) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            sk,
            _call: PhantomData,
        }
    }

    /// Whether the socket belongs to the first network namespace.
    pub(crate) fn is_in_initial_namespace(&self) -> bool {
        // SAFETY: By the invariant the socket is live.
        unsafe { ffi::kapi_sock_net(self.sk.as_ptr()) == &raw mut ffi::init_net }
    }

    /// `SO_SNDTIMEO`.
    pub(crate) fn send_timeout(&self) -> Timeout {
        // SAFETY: By the invariant the socket is live.
        Timeout(unsafe { ffi::kapi_sock_sndtimeo(self.sk.as_ptr(), false) })
    }

    /// `SO_RCVTIMEO`.
    pub(crate) fn receive_timeout(&self) -> Timeout {
        // SAFETY: By the invariant the socket is live.
        Timeout(unsafe { ffi::kapi_sock_rcvtimeo(self.sk.as_ptr(), false) })
    }

    /// Sleeps until `ready` yields, trying it whenever the socket is woken.
    ///
    /// `ready` must take a lock under which the waker changed what it looks at.
    ///
    /// # Errors
    ///
    /// `ERESTARTSYS` on a signal, and `ETIMEDOUT` once `timeout` is used up.
    pub(crate) fn wait<T>(
        &self,
        timeout: &mut Timeout,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let mut entry = MaybeUninit::<ffi::wait_queue_entry>::uninit();
        let entry = entry.as_mut_ptr();
        // SAFETY: By the invariant the socket has its wait queue until we return. `entry` does not
        // move, and is taken off the queue below, on the only way out.
        let queue = unsafe {
            let queue = ffi::kapi_sk_sleep(self.sk.as_ptr());
            ffi::kapi_init_woken_wait(entry);
            ffi::add_wait_queue(queue, entry);
            queue
        };
        let result = loop {
            if let Some(value) = ready() {
                break Ok(value);
            } else if current!().signal_pending() {
                break Err(ERESTARTSYS);
            } else if timeout.0 == 0 {
                break Err(ETIMEDOUT);
            }
            // SAFETY: `entry` is on a queue, with `woken_wake_function`.
            timeout.0 = unsafe { ffi::wait_woken(entry, TASK_INTERRUPTIBLE as c_uint, timeout.0) };
        };
        // SAFETY: `entry` was added to `queue` above.
        unsafe { ffi::remove_wait_queue(queue, entry) };
        result
    }
}
