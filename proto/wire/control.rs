// SPDX-License-Identifier: GPL-2.0

//! Control frames, which two hosts that both run this module exchange beside their messages.
//!
//! A control frame is an unnumbered header. It has a type and a small argument, and its fields take
//! the place of the extension headers.

use super::field;
use core::net::{IpAddr, Ipv6Addr};

/// The length of a control frame's fields.
pub(super) const FIELDS_LEN: usize = 16;

const HELLO: u8 = 1;
const RESEND: u8 = 2;
const REWOUND: u8 = 3;
const CLOSE: u8 = 4;
const KEEP: u8 = 5;
const MEMBER: u8 = 6;
const MOVE: u8 = 7;
const AGREE: u8 = 8;
const STAY: u8 = 9;

/// Names a host's memory of a session. While it stays the same, the host knows each duplicate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Incarnation {
    /// A random number, which changes with a reboot, a reload, or a namespace that is opened anew.
    pub(crate) id: u64,
    /// How many tombstones the host had discarded when the session began.
    pub(crate) generation: u64,
}

/// What a control frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ControlFrame {
    /// Names the incarnation of its sender. No message is sent until this frame has arrived.
    Hello(Incarnation),
    /// The sender of this frame has refused messages, and wants them again as its map allows.
    Resend,
    /// The answer to [`Self::Resend`]. The unacknowledged messages follow, with new numbers.
    Rewound,
    /// The sender of this frame has no use for the link, and proposes that it be closed.
    Close,
    /// The answer to [`Self::Close`] from a host that does not close the link.
    Keep,
    /// Names the member with this `rank` among the `count` of the sender's group.
    Member {
        address: IpAddr,
        rank: u8,
        count: u8,
    },
    /// Proposes to move the link to a path that ends at this `address` of the receiver.
    Move { address: IpAddr, is_forced: bool },
    /// The answer to [`Self::Move`] from a host that has no operation under way any more.
    Agree,
    /// Declines a [`Self::Move`], or takes one back.
    Stay,
}

impl ControlFrame {
    /// Returns the frame's type and its argument, and its fields.
    pub(super) fn encode(self) -> ([u8; 2], [u8; FIELDS_LEN]) {
        let octets = |address| match address {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let bare = |kind| ([kind, 0], [0; FIELDS_LEN]);
        match self {
            Self::Hello(Incarnation { id, generation }) => {
                let fields = (u128::from(id) << 64) | u128::from(generation);
                ([HELLO, 0], fields.to_be_bytes())
            }
            Self::Resend => bare(RESEND),
            Self::Rewound => bare(REWOUND),
            Self::Close => bare(CLOSE),
            Self::Keep => bare(KEEP),
            Self::Member {
                address,
                rank,
                count,
            } => ([MEMBER, (count << 4) | rank], octets(address)),
            Self::Move { address, is_forced } => ([MOVE, is_forced.into()], octets(address)),
            Self::Agree => bare(AGREE),
            Self::Stay => bare(STAY),
        }
    }

    /// Returns `None` for a type that only a later version knows.
    pub(super) fn decode([kind, argument]: [u8; 2], fields: &[u8; FIELDS_LEN]) -> Option<Self> {
        let address = Ipv6Addr::from(*fields).to_canonical();
        Some(match kind {
            HELLO => Self::Hello(Incarnation {
                id: u64::from_be_bytes(field(fields, 0)),
                generation: u64::from_be_bytes(field(fields, 8)),
            }),
            RESEND => Self::Resend,
            REWOUND => Self::Rewound,
            CLOSE => Self::Close,
            KEEP => Self::Keep,
            MEMBER => Self::Member {
                address,
                rank: argument & 0xf,
                count: argument >> 4,
            },
            MOVE => Self::Move {
                address,
                is_forced: argument != 0,
            },
            AGREE => Self::Agree,
            STAY => Self::Stay,
            _ => return None,
        })
    }
}
