// SPDX-License-Identifier: GPL-2.0

//! Control frames, which two hosts that both run this module exchange beside their messages.
//!
//! A control frame is an unnumbered header. It has a type, and its fields take the place of the
//! extension headers.

use super::field;

/// The length of a control frame's fields.
pub(super) const FIELDS_LEN: usize = 16;

const HELLO: u8 = 1;
const RESEND: u8 = 2;
const REWOUND: u8 = 3;
const CLOSE: u8 = 4;
const KEEP: u8 = 5;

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
    /// The first frame on a link, which names the incarnation of its sender.
    Hello(Incarnation),
    /// The sender of this frame has refused messages, and wants them again as its map allows.
    Resend,
    /// The answer to [`Self::Resend`]. The unacknowledged messages follow, with new numbers.
    Rewound,
    /// The sender of this frame has no use for the link, and proposes that it be closed.
    Close,
    /// The answer to [`Self::Close`] from a host that does not close the link.
    Keep,
}

impl ControlFrame {
    /// Returns the frame's type and its fields.
    pub(super) fn encode(self) -> (u8, [u8; FIELDS_LEN]) {
        let mut fields = [0; FIELDS_LEN];
        let kind = match self {
            Self::Hello(incarnation) => {
                fields[..8].copy_from_slice(&incarnation.id.to_be_bytes());
                fields[8..].copy_from_slice(&incarnation.generation.to_be_bytes());
                HELLO
            }
            Self::Resend => RESEND,
            Self::Rewound => REWOUND,
            Self::Close => CLOSE,
            Self::Keep => KEEP,
        };
        (kind, fields)
    }

    /// Returns `None` for a type that only a later version knows.
    pub(super) fn decode(kind: u8, fields: &[u8; FIELDS_LEN]) -> Option<Self> {
        match kind {
            HELLO => Some(Self::Hello(Incarnation {
                id: u64::from_be_bytes(field(fields, 0)),
                generation: u64::from_be_bytes(field(fields, 8)),
            })),
            RESEND => Some(Self::Resend),
            REWOUND => Some(Self::Rewound),
            CLOSE => Some(Self::Close),
            KEEP => Some(Self::Keep),
            _ => None,
        }
    }
}
