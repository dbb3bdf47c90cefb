// SPDX-License-Identifier: GPL-2.0

//! Why a link, or an attempt to connect, has ended.

use super::time::Millis;

/// A way in which the remote host broke the protocol. A violation costs that host its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    ShortHeader,
    Unreceivable,
    Checksum,
    FragmentLength,
    ForeignFragment,
    SequenceOrder,
    BadMap,
    BadPack,
    BadControl,
    AckOfUnsent,
    ShortConnectData,
    Version,
    Addresses,
    BadOffer,
}

impl Violation {
    /// Names the violation, for the log.
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::ShortHeader => "a frame is shorter than its header",
            Self::Unreceivable => "a frame is too long, or is not a send",
            Self::Checksum => "a header has the wrong checksum",
            Self::FragmentLength => "a fragment has the wrong length",
            Self::ForeignFragment => "a fragment belongs to another message",
            Self::SequenceOrder => "a sequence number is out of order",
            Self::BadMap => "a congestion map is malformed",
            Self::BadPack => "a pack of messages is malformed",
            Self::BadControl => "a control frame is malformed or out of turn",
            Self::BadOffer => "the offer of extensions is malformed",
            Self::AckOfUnsent => "an ack names a message that was not sent",
            Self::ShortConnectData => "the connect data is too short",
            Self::Version => "the protocol version is not supported",
            Self::Addresses => "the connect data names other addresses than the connection has",
        }
    }
}

/// A cause as an operator is told it. `docs/status-interface.md` explains each reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    NoRoute,
    Unreachable,
    NotListening,
    Rejected,
    TimedOut,
    Silent,
    DeviceRemoved,
    NoDevice,
    AddressMoved,
    Disconnected,
    Broken,
    Violation,
    Denied,
    Renewed,
    Reset,
    LocalError,
    Recalled,
    PortDown,
    DeviceFailed,
    Unused,
    Moved,
}

/// A reason, with the detail that the layer which saw the failure knows.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    Plain(Reason),
    /// A verb or an allocation failed with this positive errno.
    Errno(Reason, u16),
    Violation(Violation),
}

impl Cause {
    pub(crate) fn reason(self) -> Reason {
        match self {
            Self::Plain(reason) | Self::Errno(reason, _) => reason,
            Self::Violation(_) => Reason::Violation,
        }
    }
}

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self::Plain(reason)
    }
}

impl From<Violation> for Cause {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

/// A change in the state of a peer, for the log and the trace.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LinkEvent {
    Connecting,
    Accepting,
    Up {
        downtime: Millis,
    },
    /// A link that was up has gone down.
    Down(Cause),
    /// An attempt to connect has failed.
    Failed(Cause),
    Forgotten,
}
