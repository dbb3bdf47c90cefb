// SPDX-License-Identifier: GPL-2.0

//! Waiting on several sockets.

use crate::check;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, ptr};

/// A socket, and the events to wait for on it.
#[repr(transparent)]
pub struct PollFd<'a>(libc::pollfd, PhantomData<BorrowedFd<'a>>);

impl<'a> PollFd<'a> {
    /// Asks for `events`, a set of `POLL*` bits.
    pub fn new(socket: &'a impl AsFd, events: i16) -> Self {
        let fd = socket.as_fd().as_raw_fd();
        Self(
            libc::pollfd {
                fd,
                events,
                revents: 0,
            },
            PhantomData,
        )
    }

    /// Returns the events that the last [`poll`] found.
    pub fn ready(&self) -> i16 {
        self.0.revents
    }
}

/// Waits at most `timeout` for any of `fds`, and returns how many are ready.
pub fn poll(fds: &mut [PollFd<'_>], timeout: Duration) -> io::Result<usize> {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: timeout.subsec_nanos() as _,
    };
    // SAFETY: `PollFd` is a transparent `pollfd`, so the pointer and the count describe an array
    // of those. The time-out outlives the call, and the signal mask may be null.
    check(unsafe {
        libc::ppoll(
            fds.as_mut_ptr().cast(),
            fds.len() as _,
            &timeout,
            ptr::null(),
        )
    })
}
