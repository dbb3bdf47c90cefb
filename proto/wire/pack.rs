// SPDX-License-Identifier: GPL-2.0

//! Packs: frames that carry several whole messages.
//!
//! A pack has the payloads first, so that those of whole fragments arrive in buffers of their own.
//! A record for each message follows them.

use super::extension::Framing;
use super::header::Header;
use super::{field, FRAGMENT_LEN};
use crate::proto::cause::Violation;
use core::ops::Range;

/// The longest message that a pack may copy. Longer messages are always sent from where they are.
pub(crate) const MAX_COPIED_LEN: usize = 2048;

/// The most messages in a pack, which bounds the work that one frame causes.
const MAX_PACKED: usize = 256;

/// The length of a record, which holds what a pack keeps of a message's header.
pub(crate) const RECORD_LEN: usize = 16;

pub(crate) fn encode_record(header: &Header) -> [u8; RECORD_LEN] {
    let mut bytes = [0; RECORD_LEN];
    bytes[0..8].copy_from_slice(&header.sequence.to_be_bytes());
    bytes[8..12].copy_from_slice(&header.len.to_be_bytes());
    bytes[8] = header.flags;
    bytes[12..14].copy_from_slice(&header.source_port.to_be_bytes());
    bytes[14..16].copy_from_slice(&header.dest_port.to_be_bytes());
    bytes
}

/// The position of the next message in a pack that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unpacker {
    payload: usize,
    payloads_end: usize,
    record: usize,
    end: usize,
}

impl Unpacker {
    pub(crate) fn new(count: u32, body_len: usize) -> Option<Self> {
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

    /// Reads the next record. Returns the header of its message, and where the payload is.
    pub(crate) fn read(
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

/// The room that is left in a frame which is being filled with messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackRoom {
    bytes: usize,
    /// How many more messages fit if they are copied, or else how many more fragments.
    pieces: usize,
    is_copied: bool,
}

impl PackRoom {
    /// The room in an empty frame, whose first message is to have `len` bytes.
    #[inline]
    pub(crate) fn new(framing: Framing, len: usize) -> Self {
        let is_copied = len <= MAX_COPIED_LEN;
        Self {
            bytes: framing.frame_len(),
            pieces: if is_copied { MAX_PACKED } else { framing.frags },
            is_copied,
        }
    }

    /// The room that is left after a message of `len` bytes, if that message can join the frame.
    #[inline]
    pub(crate) fn after(self, len: usize) -> Option<Self> {
        let pieces = match (self.is_copied, len <= MAX_COPIED_LEN) {
            (true, true) => 1,
            (false, false) => len.div_ceil(FRAGMENT_LEN),
            _ => return None,
        };
        Some(Self {
            bytes: self.bytes.checked_sub(RECORD_LEN + len)?,
            pieces: self.pieces.checked_sub(pieces)?,
            ..self
        })
    }
}
