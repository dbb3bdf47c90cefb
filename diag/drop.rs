// SPDX-License-Identifier: GPL-2.0

//! The ways in which a message can end without being read.

use super::stats::Counter;
use crate::kapi::tracepoints;
use crate::types::Name;
use core::fmt;

/// Why a message was dropped. `docs/monitoring.md` lists them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DropReason {
    NoSocket,
    ClosingSocket,
    Unread,
    Duplicate,
    SocketFull,
    MemoryFull,
    BehindRefused,
    TooLong,
    PingUnanswered,
    Cancelled,
    OperationFailed,
    PeerRestarted,
    OrphanExpired,
    OrphanLimit,
    OrphanOperation,
    OrphanUnloaded,
}

impl DropReason {
    /// Counts and traces a message of `len` bytes.
    #[cold]
    pub(crate) fn note(self, source: Name, dest: Name, len: usize) {
        let (name, counter) = match self {
            Self::NoSocket => (c"no_socket", Counter::NoSocket),
            Self::ClosingSocket => (c"closing_socket", Counter::ClosingSocket),
            Self::Unread => (c"unread", Counter::Unread),
            Self::Duplicate => (c"duplicate", Counter::Duplicate),
            Self::SocketFull => (c"socket_full", Counter::Refused),
            Self::MemoryFull => (c"memory_full", Counter::ReceiveMemoryRefused),
            Self::BehindRefused => (c"behind_refused", Counter::BehindRefused),
            Self::TooLong => (c"too_long", Counter::TooLong),
            Self::PingUnanswered => (c"ping_unanswered", Counter::PingUnanswered),
            Self::Cancelled => (c"cancelled", Counter::Cancelled),
            Self::OperationFailed => (c"operation_failed", Counter::DroppedWithOperation),
            Self::PeerRestarted => (c"peer_restarted", Counter::DroppedForRestart),
            Self::OrphanExpired => (c"orphan_expired", Counter::OrphanDropped),
            Self::OrphanLimit => (c"orphan_limit", Counter::OrphanDropped),
            Self::OrphanOperation => (c"orphan_operation", Counter::OrphanDropped),
            Self::OrphanUnloaded => (c"orphan_unloaded", Counter::OrphanDropped),
        };
        counter.count();
        tracepoints::dropped(source.into(), dest.into(), len, name);
    }
}

/// Why the messages of a closed socket were given up, for the log.
impl fmt::Display for DropReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OrphanExpired => "net.rds.orphan_timeout_ms has passed",
            Self::OrphanLimit => "closed sockets hold too much already (net.rds.max_orphan_bytes)",
            Self::OrphanOperation => "they need the memory of the process, or follow one that does",
            Self::OrphanUnloaded => "the module is being unloaded",
            _ => "they were discarded",
        })
    }
}
