// SPDX-License-Identifier: GPL-2.0

//! What an operator sees and sets: events, counters, sysctls, and lists of peers and sockets.
//!
//! The other layers report to this one. It reads their state only through [`snapshot`].

pub(crate) mod drop;
pub(crate) mod event;
pub(crate) mod info_writer;
pub(crate) mod rds_info;
pub(crate) mod reason;
pub(crate) mod snapshot;
pub(crate) mod stats;
pub(crate) mod status;
pub(crate) mod sysctl;

pub(crate) use drop::DropReason;
pub(crate) use event::{LinkLog, RdmaTracepoints};
pub(crate) use info_writer::UserList;
pub(crate) use snapshot::{
    GroupKind, GroupSnapshot, LastDevice, LinkSnapshot, MessageList, MessageSnapshot, NetInfo,
    PathSnapshot, PeerRecord, PeerSnapshot, QueueLoad, SocketInfo, SocketSnapshot,
};
pub(crate) use stats::Counter;
pub(crate) use sysctl::Parameters;
