// SPDX-License-Identifier: GPL-2.0

//! The options of `docs/status-interface.md`. The C modules answer each with `ENOPROTOOPT`.

use crate::record::Record;
use crate::socket::{SOL_RDS, Socket};
use libc::c_int;
use std::io::Result;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

pub const PEERS: c_int = 1001;
pub const SOCKETS: c_int = 1002;
pub const RESET: c_int = 1003;
pub const DEVICES: c_int = 1004;

/// A record of [`PEERS`]. States, flags and reasons are raw, as later modules may add values.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub scope: u32,
    pub tos: u8,
    pub state: u8,
    pub flags: u8,
    pub extensions: u8,
    pub frame_bytes: u32,
    pub down_reason: u16,
    pub failure_reason: u16,
    pub errno: u32,
    pub failed_attempts: u32,
    pub since: Option<Duration>,
    pub since_failure: Option<Duration>,
    pub until_attempt: Option<Duration>,
    pub reconnects: u64,
    pub queued_bytes: u64,
    pub unacked_bytes: u64,
    pub queued_messages: u32,
    pub unacked_messages: u32,
    pub round_trip: Option<Duration>,
    pub device: String,
}

impl Peer {
    /// Reads a record, and ignores what later versions have added to it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let record = Record::new(bytes, 184)?;
        let time = |at| {
            let millis = record.u64(at);
            (millis != u64::MAX).then(|| Duration::from_millis(millis))
        };
        Ok(Self {
            local: record.ipv6(0),
            remote: record.ipv6(16),
            scope: record.u32(32),
            tos: record.u8(36),
            state: record.u8(37),
            flags: record.u8(38),
            extensions: record.u8(39),
            frame_bytes: record.u32(40),
            down_reason: record.u16(44),
            failure_reason: record.u16(46),
            errno: record.u32(48),
            failed_attempts: record.u32(52),
            since: time(56),
            since_failure: time(64),
            until_attempt: time(72),
            reconnects: record.u64(80),
            queued_bytes: record.u64(88),
            unacked_bytes: record.u64(96),
            queued_messages: record.u32(104),
            unacked_messages: record.u32(108),
            round_trip: Some(Duration::from_nanos(record.u64(112))).filter(|it| !it.is_zero()),
            device: record.text::<64>(120),
        })
    }
}

/// A record of [`SOCKETS`]. An address that the socket lacks is unspecified.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub bound: (IpAddr, u16),
    pub connected: (IpAddr, u16),
    pub scope: u32,
    pub inode: u64,
    pub unacked_bytes: u64,
    pub unread_bytes: u64,
    pub send_limit: u32,
    pub receive_limit: u32,
    pub tos: u8,
    pub flags: u8,
}

impl Endpoint {
    /// Reads a record, and ignores what later versions have added to it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let record = Record::new(bytes, 80)?;
        Ok(Self {
            bound: (record.ipv6(0), record.u16(36)),
            connected: (record.ipv6(16), record.u16(38)),
            scope: record.u32(32),
            inode: record.u64(40),
            unacked_bytes: record.u64(48),
            unread_bytes: record.u64(56),
            send_limit: record.u32(64),
            receive_limit: record.u32(68),
            tos: record.u8(72),
            flags: record.u8(73),
        })
    }
}

/// A record of [`DEVICES`]. The state is raw, as later modules may add values.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: String,
    pub state: u32,
}

impl Device {
    pub const USABLE: u32 = 0;
    /// Refused, as it gathers or scatters too few buffers in one request.
    pub const TOO_FEW_BUFFERS: u32 = 1;
    /// Refused, as it lets any host on the fabric reach all memory with remote key 0.
    pub const EXPOSES_MEMORY: u32 = 2;
    /// It reported a fatal error, and its driver has not registered it again.
    pub const FAILED: u32 = 3;

    /// Reads a record, and ignores what later versions have added to it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let record = Record::new(bytes, 68)?;
        Ok(Self {
            name: record.text::<64>(0),
            state: record.u32(64),
        })
    }

    pub fn is_usable(&self) -> bool {
        self.state == Self::USABLE
    }
}

impl Socket {
    /// Lists the peers of this socket's namespace.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        self.list(PEERS, Peer::parse)
    }

    /// Lists the sockets of this socket's namespace.
    pub fn endpoints(&self) -> Result<Vec<Endpoint>> {
        self.list(SOCKETS, Endpoint::parse)
    }

    /// Lists the host's RDMA devices.
    pub fn devices(&self) -> Result<Vec<Device>> {
        self.list(DEVICES, Device::parse)
    }

    /// Drops the links to `remote`, and has them dialled again. `None`, or a `scope` of 0, is any.
    pub fn reset(
        &self,
        local: Option<IpAddr>,
        remote: IpAddr,
        scope: u32,
        tos: Option<u8>,
    ) -> Result<()> {
        let wide = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let value = [
            &local.map_or(Ipv6Addr::UNSPECIFIED, wide).octets()[..],
            &wide(remote).octets(),
            &scope.to_ne_bytes(),
            &tos.map_or(-1, i32::from).to_ne_bytes(),
        ];
        // SAFETY: No field names memory.
        unsafe { self.set_bytes(SOL_RDS, RESET, &value.concat()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_record_reads_the_same_and_a_shorter_one_is_refused() {
        let bytes: Vec<u8> = (1..=200).collect();
        assert_eq!(
            Peer::parse(&bytes).unwrap(),
            Peer::parse(&bytes[..184]).unwrap()
        );
        assert_eq!(
            Endpoint::parse(&bytes).unwrap(),
            Endpoint::parse(&bytes[..80]).unwrap()
        );
        assert_eq!(
            Device::parse(&bytes).unwrap(),
            Device::parse(&bytes[..68]).unwrap()
        );
        assert!(Peer::parse(&bytes[..183]).is_err());
        assert!(Endpoint::parse(&bytes[..79]).is_err());
        assert!(Device::parse(&bytes[..67]).is_err());
    }

    #[test]
    fn a_device_has_a_padded_name_and_a_state() {
        let mut bytes = [0; 68];
        bytes[..6].copy_from_slice(b"hfi1_0");
        assert!(Device::parse(&bytes).unwrap().is_usable());
        bytes[64..].copy_from_slice(&2u32.to_ne_bytes());
        let device = Device::parse(&bytes).unwrap();
        assert_eq!(device.name, "hfi1_0");
        assert_eq!(device.state, Device::EXPOSES_MEMORY);
        assert!(!device.is_usable());
        bytes[..64].fill(b'x');
        assert_eq!(Device::parse(&bytes).unwrap().name, "x".repeat(64));
    }

    #[test]
    fn absent_times_are_none() {
        let mut bytes = [0; 184];
        bytes[56..64].copy_from_slice(&1500u64.to_ne_bytes());
        bytes[64..72].fill(0xff);
        let peer = Peer::parse(&bytes).unwrap();
        assert_eq!(peer.since, Some(Duration::from_millis(1500)));
        assert_eq!(peer.since_failure, None);
        assert_eq!(peer.until_attempt, Some(Duration::ZERO));
        assert_eq!(peer.round_trip, None);
    }
}
