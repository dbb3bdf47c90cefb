// SPDX-License-Identifier: GPL-2.0

//! The RDS protocol as pure functions and state machines.
//!
//! Every protocol decision is made here. Nothing here allocates, does I/O, reads a clock or uses
//! the kernel, so the same files run in the module and in the simulation on the host.
//!
//! [`peer::PeerState`] is the place to start: events go in, and actions come out. Its state has
//! three parts: the durable [`session`], the [`path`] to the remote address, and the [`link`], which
//! is made and dropped whole. [`wire`] has the formats that `docs/protocol.md` describes.

pub(crate) mod backlog;
pub(crate) mod cause;
pub(crate) mod connect_fsm;
mod credit;
pub(crate) mod link;
pub(crate) mod liveness;
pub(crate) mod log_limiter;
pub(crate) mod operation;
pub(crate) mod orphan;
pub(crate) mod path;
pub(crate) mod path_probe;
pub(crate) mod peer;
pub(crate) mod queue;
pub(crate) mod receiver;
pub(crate) mod restart;
pub(crate) mod send_buffer;
pub(crate) mod sender;
pub(crate) mod session;
pub(crate) mod throttle;
pub(crate) mod time;
pub(crate) mod wire;
