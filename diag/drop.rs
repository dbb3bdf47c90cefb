// SPDX-License-Identifier: GPL-2.0

//! The ways in which a message can end without being read.

use super::stats::Counter;
use crate::kapi::tracepoints;
use crate::types::Name;
use core::ffi::CStr;
use core::fmt;

macro_rules! drop_reasons {
    ($($variant:ident = $name:literal, $counter:ident;)*) => {
        /// Why a message was dropped. `docs/monitoring.md` lists the reasons.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum DropReason {
            $($variant,)*
        }

        /// The name in a trace, and the counter, of each reason.
        const REPORTS: &[(&CStr, Counter)] = &[$(($name, Counter::$counter),)*];
    };
}

drop_reasons! {
    NoSocket = c"no_socket", NoSocket;
    ClosingSocket = c"closing_socket", ClosingSocket;
    Unread = c"unread", Unread;
    Duplicate = c"duplicate", Duplicate;
    SocketFull = c"socket_full", Refused;
    MemoryFull = c"memory_full", ReceiveMemoryRefused;
    BehindRefused = c"behind_refused", BehindRefused;
    TooLong = c"too_long", TooLong;
    PingUnanswered = c"ping_unanswered", PingUnanswered;
    Cancelled = c"cancelled", Cancelled;
    OperationFailed = c"operation_failed", DroppedWithOperation;
    PeerRestarted = c"peer_restarted", DroppedForRestart;
    OrphanExpired = c"orphan_expired", OrphanDropped;
    OrphanLimit = c"orphan_limit", OrphanDropped;
    OrphanOperation = c"orphan_operation", OrphanDropped;
    OrphanUnloaded = c"orphan_unloaded", OrphanDropped;
}

impl DropReason {
    /// Counts and traces a message of `len` bytes.
    #[cold]
    pub(crate) fn note(self, source: Name, dest: Name, len: usize) {
        let (name, counter) = REPORTS[self as usize];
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
