// SPDX-License-Identifier: GPL-2.0

//! What two hosts that both run this module add to the wire, and how they agree on it for a link.

use super::{field, header::Header, Violation, FRAGMENT_LEN};

/// The features. With any of them, the link has credits.
pub(crate) const PACKS: u8 = 0x01;
pub(crate) const LARGE_FRAMES: u8 = 0x02;
const KNOWN: u8 = PACKS | LARGE_FRAMES;

/// The C modules send 0 in this byte.
const MAGIC: u8 = 0x52;

/// A later version keeps this one's layout and meaning, and adds features.
const VERSION: u8 = 1;

/// The most fragments that we put in a frame, or take in one.
pub(crate) const MAX_SPAN: usize = 8;

/// The fewest receives that are worth having, when buffers are joined into larger ones.
const MIN_WINDOW: usize = 16;

/// The longest message that is packed. Copying a longer one costs more than a frame of its own.
pub(crate) const MAX_PACKED_LEN: usize = 2048;

/// The length of what precedes each message in a pack.
pub(crate) const RECORD_LEN: usize = 16;

/// What one side can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    features: u8,
    /// The most fragments in a frame.
    span: u8,
    /// How many frames it takes at first, whatever span is agreed.
    pub(super) window: u8,
}

impl Offer {
    /// Offers those of `features` that exist, if any do.
    ///
    /// We have `buffers` receive buffers, at least 2, of which a request can name `gather`.
    pub(crate) fn new(features: u8, buffers: usize, gather: usize) -> Option<Self> {
        let span = match features & LARGE_FRAMES {
            0 => 1,
            _ => (buffers / MIN_WINDOW).min(gather).clamp(1, MAX_SPAN),
        };
        (features & KNOWN != 0).then_some(Self {
            features: features & KNOWN,
            span: span as u8,
            window: buffers.checked_div(span)?.try_into().unwrap_or(u8::MAX),
        })
    }

    /// The reserved byte of the connect data, and its four bytes of padding.
    pub(super) fn encode(self) -> (u8, [u8; 4]) {
        (MAGIC, [VERSION, self.features, self.span, self.window])
    }

    pub(super) fn decode(magic: u8, padding: [u8; 4]) -> Result<Option<Self>, Violation> {
        match (magic, padding) {
            (MAGIC, [(VERSION..), features, span @ (1..), window @ (2..)]) => Ok(Some(Self {
                features,
                span,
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
            span: match common & LARGE_FRAMES {
                0 => 1,
                _ => self.span.min(theirs.span).into(),
            },
        }
    }
}

/// How frames are made on one link, in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Framing {
    /// Whether a frame may carry several messages.
    pub(crate) packs: bool,
    /// The most fragments that a frame carries.
    pub(crate) span: usize,
}

impl Default for Framing {
    /// That of the C modules.
    fn default() -> Self {
        Self {
            packs: false,
            span: 1,
        }
    }
}

impl Framing {
    /// The most payload that a frame carries.
    pub(crate) fn frame_len(self) -> usize {
        self.span * FRAGMENT_LEN
    }
}

/// Lays out what a pack keeps of a message's header.
pub(super) fn encode_record(header: &Header) -> [u8; RECORD_LEN] {
    let mut bytes = [0; RECORD_LEN];
    bytes[0..8].copy_from_slice(&header.sequence.to_be_bytes());
    bytes[8..10].copy_from_slice(&(header.len as u16).to_be_bytes());
    bytes[10..12].copy_from_slice(&header.source_port.to_be_bytes());
    bytes[12..14].copy_from_slice(&header.dest_port.to_be_bytes());
    bytes[14] = header.flags;
    bytes
}

/// Reads the record of a message in a pack, of which `left` bytes remain, counting the record.
pub(super) fn decode_record(bytes: &[u8; RECORD_LEN], left: usize) -> Result<Header, Violation> {
    let header = Header {
        sequence: u64::from_be_bytes(field(bytes, 0)),
        len: u16::from_be_bytes(field(bytes, 8)).into(),
        source_port: u16::from_be_bytes(field(bytes, 10)),
        dest_port: u16::from_be_bytes(field(bytes, 12)),
        flags: bytes[14],
        ..Header::default()
    };
    let len = header.len as usize;
    if header.has_no_ports() || len > MAX_PACKED_LEN || RECORD_LEN + len > left {
        return Err(Violation::BadPack);
    }
    Ok(header)
}
