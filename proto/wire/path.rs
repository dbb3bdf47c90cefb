// SPDX-License-Identifier: GPL-2.0

//! What a request on the port for paths adds to the private data, and the answer to a check.
//!
//! Such a request names the homes of a peer, whichever addresses it travels between. It needs a
//! port of its own, as the C modules would believe those names and drop their real link.

use super::field;
use core::net::IpAddr;

/// The length of [`PathFields`] on the wire.
pub(super) const PATH_FIELDS_LEN: usize = 10;

/// The first byte of a [`CheckAnswer`].
const MAGIC: u8 = 0x52;

/// The RDMA CM port for requests with [`PathFields`], to addresses like `address`.
pub(crate) fn path_port(address: IpAddr) -> u16 {
    match address {
        IpAddr::V4(_) => 18635,
        IpAddr::V6(_) => 18636,
    }
}

/// What a request on the port for paths asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Link = 1,
    /// A link on another path than the last. It wins against a request that crosses it.
    Failover = 2,
    /// No link, but only a [`CheckAnswer`].
    Check = 3,
    /// A link from an address to itself that never moves, and serves to register regions.
    Registration = 4,
}

/// Orders the requests and the replies of one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The low half of the id of the host's incarnation.
    pub(crate) incarnation: u32,
    /// A number that rises with each request and each reply of that incarnation.
    pub(crate) serial: u32,
}

impl Stamp {
    /// Whether the same host has made `other` after this stamp.
    pub(crate) fn precedes(self, other: Self) -> bool {
        self.incarnation == other.incarnation && (self.serial.wrapping_sub(other.serial) as i32) < 0
    }
}

/// The fields that a request on the port for paths has, and its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PathFields {
    pub(crate) purpose: Purpose,
    pub(crate) stamp: Stamp,
}

impl PathFields {
    pub(super) fn encode(self) -> [u8; PATH_FIELDS_LEN] {
        let mut bytes = [0; PATH_FIELDS_LEN];
        bytes[0] = self.purpose as u8;
        bytes[2..6].copy_from_slice(&self.stamp.incarnation.to_be_bytes());
        bytes[6..].copy_from_slice(&self.stamp.serial.to_be_bytes());
        bytes
    }

    pub(super) fn decode(bytes: [u8; PATH_FIELDS_LEN]) -> Option<Self> {
        use Purpose::*;
        let mut purposes = [Link, Failover, Check, Registration].into_iter();
        Some(Self {
            purpose: purposes.find(|&it| it as u8 == bytes[0])?,
            stamp: Stamp {
                incarnation: u32::from_be_bytes(field(&bytes, 2)),
                serial: u32::from_be_bytes(field(&bytes, 6)),
            },
        })
    }
}

/// The private data of the reject with which a host answers a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CheckAnswer {
    /// Whether the host would take a link on this path.
    pub(crate) is_admitted: bool,
    pub(crate) is_drained: bool,
    /// The same as in a [`Stamp`], or 0 if the check is not admitted.
    pub(crate) incarnation: u32,
}

impl CheckAnswer {
    pub(crate) fn encode(self) -> [u8; 8] {
        let [a, b, c, d] = self.incarnation.to_be_bytes();
        [
            MAGIC,
            self.is_admitted.into(),
            self.is_drained.into(),
            0,
            a,
            b,
            c,
            d,
        ]
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let &[MAGIC, is_admitted, is_drained, _, a, b, c, d] = bytes.first_chunk()? else {
            return None;
        };
        Some(Self {
            is_admitted: is_admitted != 0,
            is_drained: is_drained != 0,
            incarnation: u32::from_be_bytes([a, b, c, d]),
        })
    }
}
