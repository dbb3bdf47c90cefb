// SPDX-License-Identifier: GPL-2.0

//! The private data of a connection request and of its reply.

use super::extension::{Framing, Offer};
use super::field;
use super::path::{PathFields, Purpose, Stamp};
use crate::proto::cause::Violation;
use core::net::IpAddr;
use core::ops::Deref;

/// The length of what follows the two addresses.
const TAIL_LEN: usize = 24;

/// The RDMA CM port on which RDS listens for addresses like `address`.
pub(crate) fn cm_port(address: IpAddr) -> u16 {
    match address {
        IpAddr::V4(_) => 18634,
        IpAddr::V6(_) => 16385,
    }
}

/// The InfiniBand service level of a link with this type of service.
pub(crate) fn service_level(tos: u8) -> u8 {
    tos & 0xf
}

/// A protocol version: major, minor. No version changes what frames mean.
type Version = (u8, u8);

/// The version that we propose. Oracle's kernel logs an error for each link with an older one.
const NEWEST: Version = (4, 1);

/// The version that every implementation accepts.
const OLDEST: Version = (3, 1);

/// The minor versions of major 4 that we speak, one bit each.
const MINOR_MASK: u16 = 0b11;

/// What one side tells the other while they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectData {
    pub(crate) source: IpAddr,
    pub(crate) dest: IpAddr,
    version: Version,
    minor_mask: u16,
    /// The type of service. Each type has a link of its own.
    pub(crate) tos: u8,
    /// How many frames the receiver of this data may send at first; 0 if credits are not used.
    pub(crate) credit: u32,
    pub(crate) offer: Option<Offer>,
    /// A request on the port for paths has these fields, and so has its reply.
    pub(crate) path: Option<PathFields>,
}

/// What a request and its reply have settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Agreement {
    /// How many frames each side takes at first; 0 if it does not say.
    pub(crate) our_credit: u32,
    pub(crate) their_credit: u32,
    pub(crate) framing: Framing,
    pub(crate) is_iwarp: bool,
    /// The stamp of the remote host, if the request went to the port for paths.
    pub(crate) stamp: Option<Stamp>,
}

/// What our end of a new link can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LinkEnd {
    /// How many receive buffers the link has.
    pub(crate) receives: u32,
    pub(crate) offer: Option<Offer>,
    pub(crate) is_iwarp: bool,
    /// Whether the administrator wants credits where the transport does not need them.
    pub(crate) wants_credits: bool,
}

impl ConnectData {
    /// Our request. It offers credits on iWARP, where a frame that finds no receive ends the link.
    pub(crate) fn request(local: IpAddr, remote: IpAddr, tos: u8, end: LinkEnd) -> Self {
        Self {
            source: local,
            dest: remote,
            version: NEWEST,
            minor_mask: MINOR_MASK,
            tos,
            credit: end.receives * u32::from(end.is_iwarp || end.wants_credits),
            offer: end.offer,
            path: None,
        }
    }

    /// Proposes the oldest version instead, if the previous request `was_rejected`.
    pub(crate) fn after_rejection(self, was_rejected: bool) -> Self {
        let version = if was_rejected { OLDEST } else { self.version };
        Self { version, ..self }
    }

    /// Adds the fields of the port for paths, if there is a `purpose`.
    pub(crate) fn stamped(self, purpose: Option<Purpose>, stamp: Stamp) -> Self {
        let path = purpose.map(|purpose| PathFields { purpose, stamp });
        Self { path, ..self }
    }

    /// What holds on a link where we sent this data, and the remote host sent `theirs`.
    pub(crate) fn agreement(&self, theirs: &Self, is_iwarp: bool) -> Agreement {
        let stamp = self.path.and(theirs.path).map(|it| it.stamp);
        match self.offer.zip(theirs.offer) {
            Some((ours, theirs)) => Agreement {
                our_credit: ours.window.into(),
                their_credit: theirs.window.into(),
                framing: ours.framing(theirs),
                is_iwarp,
                stamp,
            },
            None => Agreement {
                our_credit: self.credit,
                their_credit: theirs.credit,
                framing: Framing::default(),
                is_iwarp,
                stamp,
            },
        }
    }

    /// Reads and checks a request that reached `local` from `remote`.
    pub(crate) fn read_request(
        bytes: &[u8],
        local: IpAddr,
        remote: IpAddr,
    ) -> Result<Self, Violation> {
        let request = Self::decode(bytes, local)?;
        if (request.source, request.dest) != (remote, local) {
            return Err(Violation::Addresses);
        }
        // Other implementations have uses of their own for those bytes.
        Self {
            path: None,
            ..request
        }
        .with_reply_version()
    }

    /// Reads and checks a request that reached the port for paths on `local`.
    ///
    /// The caller finds out whether its sender may speak for the homes that it names.
    pub(crate) fn read_path_request(bytes: &[u8], local: IpAddr) -> Result<Self, Violation> {
        let request = Self::decode(bytes, local)?;
        let has_control = request.offer.is_some_and(|it| it.framing(it).control);
        if request.path.is_none() || !has_control {
            return Err(Violation::Version);
        }
        if [request.source, request.dest]
            .iter()
            .any(|it| it.to_canonical() != *it)
        {
            return Err(Violation::Addresses);
        }
        request.with_reply_version()
    }

    /// Replaces the version of a request with the one that we answer it with.
    fn with_reply_version(self) -> Result<Self, Violation> {
        let version = match self.version {
            (0, _) => (4, 0),
            (4, _) if self.minor_mask & 0b10 != 0 => (4, 1),
            (4, _) if self.minor_mask & 0b01 != 0 => (4, 0),
            OLDEST => OLDEST,
            _ => return Err(Violation::Version),
        };
        Ok(Self { version, ..self })
    }

    /// Our reply to this request. It offers credits, and extensions, only if the request does.
    pub(crate) fn reply(&self, end: LinkEnd) -> Self {
        Self {
            version: self.version,
            credit: if self.credit == 0 { 0 } else { end.receives },
            offer: self.offer.and(end.offer),
            ..Self::request(self.dest, self.source, self.tos, end)
        }
    }

    /// Reads and checks the reply to our request from `local`.
    pub(crate) fn read_reply(bytes: &[u8], local: IpAddr) -> Result<Self, Violation> {
        let reply = Self::decode(bytes, local)?;
        if reply.version.0 != 0 && reply.version < OLDEST {
            return Err(Violation::Version);
        }
        Ok(reply)
    }

    /// Lays the data out for the wire.
    pub(crate) fn encode(&self) -> PrivateData {
        let mut tail = [0; TAIL_LEN];
        (tail[0], tail[1]) = self.version;
        tail[2..4].copy_from_slice(&self.minor_mask.to_be_bytes());
        tail[4] = self.tos;
        if let Some(path) = self.path {
            tail[6..16].copy_from_slice(&path.encode());
        }
        tail[16..20].copy_from_slice(&self.credit.to_be_bytes());
        if let Some((magic, padding)) = self.offer.map(Offer::encode) {
            tail[5] = magic;
            tail[20..].copy_from_slice(&padding);
        }

        let mut encoded = PrivateData {
            bytes: [0; 32 + TAIL_LEN],
            len: 0,
        };
        for address in [self.source, self.dest] {
            match address {
                IpAddr::V4(address) => encoded.push(&address.octets()),
                IpAddr::V6(address) => encoded.push(&address.octets()),
            }
        }
        encoded.push(&tail);
        encoded
    }

    /// Reads data that has the layout for the address family of `like`.
    fn decode(bytes: &[u8], like: IpAddr) -> Result<Self, Violation> {
        let (source, dest, offset) = match like {
            IpAddr::V4(_) => (field::<4>(bytes, 0).into(), field::<4>(bytes, 4).into(), 8),
            IpAddr::V6(_) => (
                field::<16>(bytes, 0).into(),
                field::<16>(bytes, 16).into(),
                32,
            ),
        };
        let tail = bytes.get(offset..).and_then(<[u8]>::first_chunk);
        let tail: &[u8; TAIL_LEN] = tail.ok_or(Violation::ShortConnectData)?;
        Ok(Self {
            source,
            dest,
            version: (tail[0], tail[1]),
            minor_mask: u16::from_be_bytes(field(tail, 2)),
            tos: tail[4],
            credit: u32::from_be_bytes(field(tail, 16)),
            offer: Offer::decode(tail[5], field(tail, 20))?,
            path: PathFields::decode(field(tail, 6)),
        })
    }
}

/// [`ConnectData`] as it goes on the wire: 32 bytes for IPv4, and 56 for IPv6.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PrivateData {
    bytes: [u8; 32 + TAIL_LEN],
    len: usize,
}

impl PrivateData {
    fn push(&mut self, bytes: &[u8]) {
        for (to, from) in self.bytes.iter_mut().skip(self.len).zip(bytes) {
            *to = *from;
            self.len += 1;
        }
    }
}

impl Deref for PrivateData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}
