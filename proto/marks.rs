// SPDX-License-Identifier: GPL-2.0

//! The extensions of a header, which say what a message has to do with remote memory.

use super::field;

/// The length of the extensions on the wire.
const MARKS_LEN: usize = 16;

const END: u8 = 0;
const RDMA: u8 = 2;
const RDMA_DEST: u8 = 3;

/// What a message says of remote memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// A region of the sender, for the receiver to use: its key, and above that an offset. 0 if none.
    pub(crate) cookie: u64,
    /// The key of the receiver's region that the sender has just read or written.
    pub(crate) used_key: Option<u32>,
}

impl Marks {
    pub(super) fn encode(&self) -> [u8; MARKS_LEN] {
        let mut bytes = [END; MARKS_LEN];
        let mut at = 0;
        if let Some(key) = self.used_key {
            bytes[0] = RDMA;
            bytes[1..5].copy_from_slice(&key.to_be_bytes());
            at = 5;
        }
        if self.cookie != 0 {
            bytes[at] = RDMA_DEST;
            bytes[at + 1..at + 9].copy_from_slice(&self.cookie.rotate_left(32).to_be_bytes());
        }
        bytes
    }

    /// Skips what it does not need, and stops at what it cannot skip.
    pub(super) fn decode(bytes: &[u8; MARKS_LEN]) -> Self {
        let mut marks = Self::default();
        let mut rest = bytes.as_slice();
        while let Some((&kind, after)) = rest.split_first() {
            let Some((body, after)) = body_len(kind).and_then(|len| after.split_at_checked(len))
            else {
                break;
            };
            match kind {
                RDMA => marks.used_key = Some(u32::from_be_bytes(field(body, 0))),
                RDMA_DEST => marks.cookie = u64::from_be_bytes(field(body, 0)).rotate_left(32),
                _ => {}
            }
            rest = after;
        }
        marks
    }
}

/// An extension's type implies its length. Types 7 and 9 are those of Oracle's kernel.
fn body_len(kind: u8) -> Option<usize> {
    match kind {
        1 | RDMA | 6 | 7 => Some(4),
        RDMA_DEST | 4 | 9 => Some(8),
        5 => Some(2),
        8 => Some(1),
        _ => None,
    }
}
