// SPDX-License-Identifier: GPL-2.0

//! What becomes of an RDMA operation, and of its message, when a link fails.
//!
//! An operation is never repeated: an atomic would count twice, and the remote program may have had
//! the message and put its memory to another use.

use super::cause::Reason;

/// How far a read, a write or an atomic has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpProgress {
    Queued,
    /// The operation was posted, and may have been carried out in whole or in part.
    InDoubt,
    Succeeded,
}

impl OpProgress {
    /// Whether the operation is posted ahead of its message.
    ///
    /// When a message is sent again, each of its operations has succeeded on an earlier link, or is
    /// ahead of the message on this link.
    pub(crate) fn must_post(self) -> bool {
        self == Self::Queued
    }
}

/// The progress of a message's read or write, and then of its atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MessageOps(pub(crate) [Option<OpProgress>; 2]);

impl MessageOps {
    pub(crate) fn is_empty(self) -> bool {
        self.0 == [None; 2]
    }

    /// Whether the message is abandoned if its link fails now.
    ///
    /// The message would otherwise tell its receiver of an operation that may not have happened.
    pub(crate) fn is_in_doubt(self) -> bool {
        self.0.contains(&Some(OpProgress::InDoubt))
    }
}

/// How many of the oldest operations in doubt count as refused, when their link ends for `reason`.
///
/// The remote adapter closes the link when it refuses an operation. The disconnect can overtake the
/// operation's own error, and iWARP reports no error at all. Operations complete in order except on
/// iWARP, so elsewhere only the oldest can be at fault, if it `is_known` which that is.
pub(super) fn suspected(reason: Reason, is_iwarp: bool, is_known: bool) -> usize {
    match reason {
        Reason::Broken | Reason::Disconnected if is_iwarp => usize::MAX,
        Reason::Disconnected if is_known => 1,
        Reason::Disconnected => usize::MAX,
        _ => 0,
    }
}

/// One socket's use of one key of the remote host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CookieUse {
    pub(crate) socket: usize,
    pub(crate) key: u32,
}

/// Finds a cookie that is stale, so that the operations queued with it need not each break a link.
#[derive(Debug, Default)]
pub(crate) struct StaleCookie {
    suspect: Option<CookieUse>,
    is_certain: bool,
}

impl StaleCookie {
    /// The remote adapter has denied an operation of `cookie`.
    pub(crate) fn denied(&mut self, cookie: CookieUse) {
        (self.suspect, self.is_certain) = (Some(cookie), true);
    }

    /// A link has broken with no error to show why, while only `cookie` had operations in doubt.
    ///
    /// That can have other causes, so it must happen twice with no success in between.
    pub(crate) fn suspected(&mut self, cookie: CookieUse) {
        self.is_certain = self.suspect.replace(cookie) == Some(cookie);
    }

    pub(crate) fn succeeded(&mut self, cookie: CookieUse) {
        self.suspect.take_if(|it| *it == cookie);
    }

    /// The link has been lost. Returns the cookie whose queued operations are to fail.
    pub(crate) fn take(&mut self) -> Option<CookieUse> {
        self.suspect.take_if(|_| self.is_certain)
    }
}
