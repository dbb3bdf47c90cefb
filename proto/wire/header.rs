// SPDX-License-Identifier: GPL-2.0

//! The header that starts every frame.

use super::control::ControlFrame;
use super::ext_header::ExtHeaders;
use super::field;
use crate::proto::cause::Violation;

/// The length of a header on the wire.
pub(crate) const HEADER_LEN: usize = 48;

/// The message is a congestion map.
pub(crate) const CONG_BITMAP: u8 = 0x01;
/// The sender wants an ack once the message is whole.
pub(crate) const ACK_REQUIRED: u8 = 0x02;
/// The message may have been received before.
pub(crate) const RETRANSMITTED: u8 = 0x04;
/// The message is a heartbeat of Oracle's kernel, which is empty and has no ports; or the answer.
pub(crate) const HEARTBEAT_PING: u8 = 0x08;
pub(crate) const HEARTBEAT_PONG: u8 = 0x10;
/// The payload holds several messages. The flag counts only on a link that has agreed on packs.
pub(crate) const PACK: u8 = 0x40;
/// The frame is a control frame. The flag counts only on a link that has agreed on those.
pub(crate) const CONTROL: u8 = 0x80;

/// A frame's header, less its checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// The message's number; 0 in acks and maps.
    pub(crate) sequence: u64,
    /// The last whole message that the frame's sender received on this link; 0 for none.
    pub(crate) ack: u64,
    /// The length of the whole message, not of this fragment.
    pub(crate) len: u32,
    pub(crate) source_port: u16,
    pub(crate) dest_port: u16,
    pub(crate) flags: u8,
    /// How many more frames the frame's receiver may send.
    pub(crate) credit: u8,
    pub(crate) ext_headers: ExtHeaders,
}

impl Header {
    /// Lays the header out for the wire, with its checksum.
    pub(crate) fn encode(&self) -> [u8; HEADER_LEN] {
        self.lay_out([0; 2], &self.ext_headers.encode())
    }

    /// Lays out a control frame that has this header's ack and credit.
    pub(crate) fn encode_control(mut self, control: ControlFrame) -> [u8; HEADER_LEN] {
        let (kind, fields) = control.encode();
        self.flags |= CONTROL;
        self.lay_out(kind, &fields)
    }

    /// Reads what a control frame says, unless its type is unknown.
    pub(crate) fn decode_control(bytes: &[u8]) -> Option<ControlFrame> {
        ControlFrame::decode(field(bytes, 26), &field(bytes, 32))
    }

    #[inline]
    fn lay_out(&self, kind: [u8; 2], tail: &[u8; 16]) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        bytes[0..8].copy_from_slice(&self.sequence.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.ack.to_be_bytes());
        bytes[16..20].copy_from_slice(&self.len.to_be_bytes());
        bytes[20..22].copy_from_slice(&self.source_port.to_be_bytes());
        bytes[22..24].copy_from_slice(&self.dest_port.to_be_bytes());
        bytes[24] = self.flags;
        bytes[25] = self.credit;
        [bytes[26], bytes[27]] = kind;
        bytes[32..].copy_from_slice(tail);
        let sum = checksum(&bytes);
        bytes[30..32].copy_from_slice(&sum.to_be_bytes());
        bytes
    }

    /// Reads the header at the start of `bytes`. A checksum of 0 means that there is none.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Violation> {
        let bytes: &[u8; HEADER_LEN] = bytes.first_chunk().ok_or(Violation::ShortHeader)?;
        if field(bytes, 30) != [0, 0] && checksum(bytes) != 0 {
            return Err(Violation::Checksum);
        }
        Ok(Self {
            sequence: u64::from_be_bytes(field(bytes, 0)),
            ack: u64::from_be_bytes(field(bytes, 8)),
            len: u32::from_be_bytes(field(bytes, 16)),
            source_port: u16::from_be_bytes(field(bytes, 20)),
            dest_port: u16::from_be_bytes(field(bytes, 22)),
            flags: bytes[24],
            credit: bytes[25],
            ext_headers: ExtHeaders::decode(&field(bytes, 32)),
        })
    }

    /// Whether neither end is a socket, as in acks, maps and probes.
    pub(crate) fn has_no_ports(&self) -> bool {
        self.source_port == 0 && self.dest_port == 0
    }
}

/// The Internet checksum (RFC 1071), which is 0 over bytes that include their own checksum.
///
/// `N` is a multiple of 4.
pub(crate) fn checksum<const N: usize>(bytes: &[u8; N]) -> u16 {
    let mut sum: u64 = bytes
        .chunks_exact(4)
        .map(|word| u64::from(u32::from_ne_bytes(field(word, 0))))
        .sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    // The sum of swapped words is the swapped sum.
    u16::from_be(!(sum as u16))
}
