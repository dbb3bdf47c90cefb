// SPDX-License-Identifier: GPL-2.0

//! The private data of a connection request and of its reply.

use super::{field, Violation};
use core::net::Ipv4Addr;

/// The RDMA CM port on which RDS listens for IPv4.
pub(crate) const PORT: u16 = 18634;

/// The length of the data on the wire.
pub(crate) const CONNECT_DATA_LEN: usize = 32;

/// A protocol version: major, minor. No version changes what frames mean.
type Version = (u8, u8);

/// What every implementation accepts.
const PROPOSED: Version = (3, 1);

/// The minor versions of major 4 that we speak, one bit each.
const MINOR_MASK: u16 = 0b11;

/// What one side tells the other while they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectData {
    source: Ipv4Addr,
    dest: Ipv4Addr,
    version: Version,
    minor_mask: u16,
    tos: u8,
    /// How many frames the other side may send at first; 0 if credits are not used.
    pub(crate) credit: u32,
}

impl ConnectData {
    /// Our request. It offers `credit`, if that is not 0.
    pub(crate) fn request(local: Ipv4Addr, remote: Ipv4Addr, credit: u32) -> Self {
        Self {
            source: local,
            dest: remote,
            version: PROPOSED,
            minor_mask: MINOR_MASK,
            tos: 0,
            credit,
        }
    }

    /// Reads and checks a request that reached `local` from `remote`.
    pub(crate) fn read_request(
        bytes: &[u8],
        local: Ipv4Addr,
        remote: Ipv4Addr,
    ) -> Result<Self, Violation> {
        let mut request = Self::decode(bytes)?;
        if (request.source, request.dest) != (remote, local) {
            return Err(Violation::Addresses);
        }
        if request.tos != 0 {
            return Err(Violation::TypeOfService);
        }
        request.version = match request.version {
            (0, _) => (4, 0),
            (4, _) if request.minor_mask & 0b10 != 0 => (4, 1),
            (4, _) if request.minor_mask & 0b01 != 0 => (4, 0),
            PROPOSED => PROPOSED,
            _ => return Err(Violation::Version),
        };
        Ok(request)
    }

    /// Our reply to this request, once we have posted `receives`.
    ///
    /// Credits are used only if the request offers them.
    pub(crate) fn reply(&self, receives: u32) -> Self {
        let credit = if self.credit == 0 { 0 } else { receives };
        Self {
            version: self.version,
            ..Self::request(self.dest, self.source, credit)
        }
    }

    /// Reads and checks the reply to our request.
    pub(crate) fn read_reply(bytes: &[u8]) -> Result<Self, Violation> {
        let reply = Self::decode(bytes)?;
        if reply.version.0 != 0 && reply.version < PROPOSED {
            return Err(Violation::Version);
        }
        Ok(reply)
    }

    /// Lays the data out for the wire.
    pub(crate) fn encode(&self) -> [u8; CONNECT_DATA_LEN] {
        let mut bytes = [0; CONNECT_DATA_LEN];
        bytes[0..4].copy_from_slice(&self.source.octets());
        bytes[4..8].copy_from_slice(&self.dest.octets());
        (bytes[8], bytes[9]) = self.version;
        bytes[10..12].copy_from_slice(&self.minor_mask.to_be_bytes());
        bytes[12] = self.tos;
        bytes[24..28].copy_from_slice(&self.credit.to_be_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Violation> {
        let bytes: &[u8; CONNECT_DATA_LEN] =
            bytes.first_chunk().ok_or(Violation::ShortConnectData)?;
        Ok(Self {
            source: Ipv4Addr::from(field::<4>(bytes, 0)),
            dest: Ipv4Addr::from(field::<4>(bytes, 4)),
            version: (bytes[8], bytes[9]),
            minor_mask: u16::from_be_bytes(field(bytes, 10)),
            tos: bytes[12],
            credit: u32::from_be_bytes(field(bytes, 24)),
        })
    }
}
