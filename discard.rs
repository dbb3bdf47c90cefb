// SPDX-License-Identifier: GPL-2.0

//! The ways in which a message can end without being read.

use crate::{address::Name, kapi::trace, stats::Counter};

/// Why a message was dropped. `docs/monitoring.md` lists them.
#[derive(Clone, Copy)]
pub(crate) enum Discard {
    NoSocket,
    ClosingSocket,
    Unread,
    Duplicate,
    SocketFull,
    MemoryFull,
    BehindRefused,
    PingUnanswered,
    Cancelled,
    OperationFailed,
}

impl Discard {
    /// Counts and traces a message of `len` bytes.
    #[cold]
    pub(crate) fn note(self, source: Name, dest: Name, len: usize) {
        let (name, counter) = match self {
            Self::NoSocket => (c"no_socket", Some(Counter::NoSocket)),
            Self::ClosingSocket => (c"closing_socket", Some(Counter::ClosingSocket)),
            Self::Unread => (c"unread", None),
            Self::Duplicate => (c"duplicate", Some(Counter::Duplicate)),
            Self::SocketFull => (c"socket_full", Some(Counter::Refused)),
            Self::MemoryFull => (c"memory_full", Some(Counter::ReceiveMemoryRefused)),
            Self::BehindRefused => (c"behind_refused", None),
            Self::PingUnanswered => (c"ping_unanswered", Some(Counter::PingUnanswered)),
            Self::Cancelled => (c"cancelled", None),
            Self::OperationFailed => (c"operation_failed", None),
        };
        counter.into_iter().for_each(Counter::count);
        trace::dropped(source.into(), dest.into(), len, name);
    }
}
