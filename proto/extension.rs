// SPDX-License-Identifier: GPL-2.0

//! What two hosts that both run this module add to the wire, and how they agree on it for a link.

use super::{field, header::Header, Violation, FRAGMENT_LEN};
use core::ops::Range;

/// The features. With any of them, the link has credits.
pub(crate) const PACKS: u8 = 0x01;
pub(crate) const LARGE_FRAMES: u8 = 0x02;
pub(crate) const CONTROL_FRAMES: u8 = 0x04;
const KNOWN: u8 = PACKS | LARGE_FRAMES | CONTROL_FRAMES;

/// The C modules send 0 in this byte.
const MAGIC: u8 = 0x52;

/// A later version keeps this one's layout and meaning, and adds features.
const VERSION: u8 = 1;

/// The most fragments that we put in a frame, or take in one.
pub(crate) const MAX_SPAN: usize = 15;

/// The fewest receives that are worth having, when buffers are joined into larger ones.
const MIN_WINDOW: usize = 15;

/// The longest message that a pack may copy. Longer ones are always sent from where they are.
pub(crate) const MAX_COPIED_LEN: usize = 2048;

/// The most messages in a pack, which bounds the work that one frame causes.
pub(super) const MAX_PACKED: usize = 256;

/// The length of what a pack says of each of its messages.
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
            control: common & CONTROL_FRAMES != 0,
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
    /// Whether there are [control frames](super::control).
    pub(crate) control: bool,
    /// The most fragments that a frame carries.
    pub(crate) span: usize,
}

impl Default for Framing {
    /// That of the C modules.
    fn default() -> Self {
        Self {
            packs: false,
            control: false,
            span: 1,
        }
    }
}

impl Framing {
    /// The features that it puts to use.
    pub(crate) fn features(self) -> u8 {
        PACKS * u8::from(self.packs)
            + LARGE_FRAMES * u8::from(self.span > 1)
            + CONTROL_FRAMES * u8::from(self.control)
    }

    /// The most payload that a frame carries.
    pub(crate) fn frame_len(self) -> usize {
        self.span * FRAGMENT_LEN
    }
}

/// Lays out what a pack keeps of a message's header.
pub(super) fn encode_record(header: &Header) -> [u8; RECORD_LEN] {
    let mut bytes = [0; RECORD_LEN];
    bytes[0..8].copy_from_slice(&header.sequence.to_be_bytes());
    bytes[8..12].copy_from_slice(&header.len.to_be_bytes());
    bytes[8] = header.flags;
    bytes[12..14].copy_from_slice(&header.source_port.to_be_bytes());
    bytes[14..16].copy_from_slice(&header.dest_port.to_be_bytes());
    bytes
}

/// Where the next message of a pack is. A pack has its payloads first, so that those of whole
/// fragments arrive in buffers of their own, and then their records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unpacker {
    payload: usize,
    payloads_end: usize,
    record: usize,
    end: usize,
}

impl Unpacker {
    pub(super) fn new(count: u32, body_len: usize) -> Option<Self> {
        let payloads_end = body_len.checked_sub((count as usize).checked_mul(RECORD_LEN)?)?;
        (1..=MAX_PACKED)
            .contains(&(count as usize))
            .then_some(Self {
                payload: 0,
                payloads_end,
                record: payloads_end,
                end: body_len,
            })
    }

    /// The offset of the next record, if there is one.
    pub(crate) fn next_record(&self) -> Option<usize> {
        (self.record < self.end).then_some(self.record)
    }

    /// Reads that record. Returns its message's header, and where the payload is.
    pub(super) fn read(
        &mut self,
        bytes: &[u8; RECORD_LEN],
    ) -> Result<(Header, Range<usize>), Violation> {
        let header = Header {
            sequence: u64::from_be_bytes(field(bytes, 0)),
            flags: bytes[8],
            len: u32::from_be_bytes(field(bytes, 8)) & 0xff_ffff,
            source_port: u16::from_be_bytes(field(bytes, 12)),
            dest_port: u16::from_be_bytes(field(bytes, 14)),
            ..Header::default()
        };
        let payload = self.payload..self.payload + header.len as usize;
        (self.payload, self.record) = (payload.end, self.record + RECORD_LEN);
        let fits = match self.next_record() {
            Some(_) => payload.end <= self.payloads_end,
            None => payload.end == self.payloads_end,
        };
        if header.has_no_ports() || !fits {
            return Err(Violation::BadPack);
        }
        Ok((header, payload))
    }
}

/// What is left of a pack that is being filled.
#[derive(Clone, Copy, Debug)]
pub(super) struct PackRoom {
    bytes: usize,
    /// How many more fragments it can gather; `None` if its messages are copied.
    fragments: Option<usize>,
}

impl PackRoom {
    /// For a pack whose first message has `len` bytes.
    pub(super) fn new(framing: Framing, len: usize) -> Self {
        Self {
            bytes: framing.frame_len(),
            fragments: (len > MAX_COPIED_LEN).then_some(framing.span),
        }
    }

    /// What is left after a message of `len` bytes, if that can join.
    pub(super) fn after(self, len: usize) -> Option<Self> {
        let fragments = match (self.fragments, len > MAX_COPIED_LEN) {
            (Some(left), true) => Some(left.checked_sub(len.div_ceil(FRAGMENT_LEN))?),
            (None, false) => None,
            _ => return None,
        };
        let bytes = self.bytes.checked_sub(RECORD_LEN + len)?;
        Some(Self { bytes, fragments })
    }
}
