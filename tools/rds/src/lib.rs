// SPDX-License-Identifier: GPL-2.0

//! AF_RDS sockets.
//!
//! All unsafe code of the user-space tools is in this crate. A failed system call returns the
//! kernel's errno unchanged, and is not retried, even after `EINTR`.

pub mod control;
mod errno;
pub mod info;
mod memory;
pub mod option;
pub mod paths;
mod poll;
pub mod raw;
pub mod signal;
mod socket;
pub mod status;
pub mod uapi;

pub use memory::{Memory, Span};
pub use poll::wait_readable;
pub use socket::{Address, Buffer, MAX_MESSAGE, PING_PORT, Received, Socket};
pub use uapi::SOL_RDS;
