// SPDX-License-Identifier: GPL-2.0

//! The RDS protocol as pure functions and state machines.
//!
//! Every protocol decision is made here. Nothing here allocates, does I/O, reads a clock or uses
//! the kernel, so the same files run in the module and in the tests and simulation on the host.
//! `docs/protocol.md` describes the wire.

pub(crate) mod congestion;
pub(crate) mod connect;
pub(crate) mod control;
mod credit;
pub(crate) mod dial;
pub(crate) mod extension;
pub(crate) mod header;
pub(crate) mod inbound;
pub(crate) mod marks;
pub(crate) mod notice;
pub(crate) mod orphan;
pub(crate) mod outbound;
pub(crate) mod pulse;
pub(crate) mod restart;
pub(crate) mod scout;
pub(crate) mod session;
pub(crate) mod throttle;

/// The pieces that a message is cut into. A plain frame carries one.
pub(crate) const FRAGMENT_LEN: usize = 4096;

/// The longest message that we send.
pub(crate) const MAX_MESSAGE_LEN: usize = 1 << 20;

/// The longest that we deliver. Oracle's kernel sends a page more, and a page may have 64 KiB.
pub(crate) const MAX_RECEIVED_LEN: usize = MAX_MESSAGE_LEN + (64 << 10);

/// A way in which the other side broke the protocol. It costs that side its link.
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
    /// Names the cause, for the log.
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

/// Returns the `N` bytes at `offset`, or zeroes if `bytes` ends before they do.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .map_or([0; N], |chunk| *chunk)
}
