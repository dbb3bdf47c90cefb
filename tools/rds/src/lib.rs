// SPDX-License-Identifier: GPL-2.0

//! AF_RDS sockets.
//!
//! All unsafe code of the user-space tools is in this crate. Each call is one system call, and
//! returns the kernel's errno unchanged: nothing is retried, not even after `EINTR`.

pub mod control;
pub mod info;
mod memory;
pub mod option;
mod poll;
pub mod raw;
mod record;
pub mod signal;
mod socket;
pub mod status;

pub use memory::{Memory, Span};
pub use poll::{PollFd, poll};
pub use socket::{Address, Buffer, Received, Socket};

/// The level of options and control messages.
pub const SOL_RDS: libc::c_int = 276;

/// The largest payload of one message.
pub const MAX_MESSAGE: usize = 1 << 20;

/// The port whose messages the kernel answers with an empty one.
pub const PING_PORT: u16 = 0;

/// Turns a system call's return value into a count, or into the error in `errno`.
fn check(result: impl TryInto<usize>) -> std::io::Result<usize> {
    result
        .try_into()
        .map_err(|_| std::io::Error::last_os_error())
}
