// SPDX-License-Identifier: GPL-2.0

//! What two hosts that both run this module add to the wire, and how they agree on it for a link.

use super::FRAGMENT_LEN;
use crate::proto::cause::Violation;

/// The feature bits. A link that uses any feature has credits.
pub(crate) const PACKS: u8 = 0x01;
pub(crate) const LARGE_FRAMES: u8 = 0x02;
pub(crate) const CONTROL_FRAMES: u8 = 0x04;
const KNOWN: u8 = PACKS | LARGE_FRAMES | CONTROL_FRAMES;

/// The byte that marks an offer. The C modules send 0 in its place.
const MAGIC: u8 = 0x52;

/// A later version keeps this one's layout and meaning, and adds features.
const VERSION: u8 = 1;

/// The most fragments that we put in a frame, or take in one.
pub(crate) const MAX_FRAGS: usize = 15;

/// The fewest receives that are worth having, when buffers are joined into larger ones.
const MIN_WINDOW: usize = 15;

/// The extensions that one host offers for a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    features: u8,
    /// The most fragments in a frame.
    frags: u8,
    /// How many frames the host takes at first, whatever size of frame is agreed.
    pub(super) window: u8,
}

impl Offer {
    /// Offers those of `features` that exist, if any do.
    ///
    /// We have `buffers` receive buffers, at least 2, of which a request can name `gather`.
    pub(crate) fn new(features: u8, buffers: usize, gather: usize) -> Option<Self> {
        let frags = match features & LARGE_FRAMES {
            0 => 1,
            _ => (buffers / MIN_WINDOW).min(gather).clamp(1, MAX_FRAGS),
        };
        (features & KNOWN != 0).then_some(Self {
            features: features & KNOWN,
            frags: frags as u8,
            window: buffers.checked_div(frags)?.try_into().unwrap_or(u8::MAX),
        })
    }

    /// The reserved byte of the connect data, and its four bytes of padding.
    pub(super) fn encode(self) -> (u8, [u8; 4]) {
        (MAGIC, [VERSION, self.features, self.frags, self.window])
    }

    pub(super) fn decode(magic: u8, padding: [u8; 4]) -> Result<Option<Self>, Violation> {
        match (magic, padding) {
            (MAGIC, [(VERSION..), features, frags @ (1..), window @ (2..)]) => Ok(Some(Self {
                features,
                frags,
                window,
            })),
            (MAGIC, [(VERSION..), ..]) => Err(Violation::BadOffer),
            _ => Ok(None),
        }
    }

    /// How frames are made between us and `theirs`.
    pub(super) fn framing(self, theirs: Self) -> Framing {
        let common = self.features & theirs.features & KNOWN;
        Framing {
            packs: common & PACKS != 0,
            control: common & CONTROL_FRAMES != 0,
            frags: match common & LARGE_FRAMES {
                0 => 1,
                _ => self.frags.min(theirs.frags).into(),
            },
        }
    }
}

/// How frames are made on one link, in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Framing {
    /// Whether a frame may carry several messages.
    pub(crate) packs: bool,
    /// Whether there are [control frames](crate::proto::wire::control).
    pub(crate) control: bool,
    /// The most fragments that a frame carries.
    pub(crate) frags: usize,
}

impl Default for Framing {
    /// The framing of the C modules.
    fn default() -> Self {
        Self {
            packs: false,
            control: false,
            frags: 1,
        }
    }
}

impl Framing {
    /// The feature bits that this framing uses.
    pub(crate) fn features(self) -> u8 {
        PACKS * u8::from(self.packs)
            + LARGE_FRAMES * u8::from(self.frags > 1)
            + CONTROL_FRAMES * u8::from(self.control)
    }

    /// The most payload that a frame carries.
    pub(crate) fn frame_len(self) -> usize {
        self.frags * FRAGMENT_LEN
    }
}
