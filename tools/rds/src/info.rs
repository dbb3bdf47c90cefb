// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` lists, whose records `linux/rds.h` describes.

use crate::record::Record;
use crate::socket::Socket;
use libc::c_int;
use std::io::{ErrorKind, Result};
use std::net::IpAddr;

pub const COUNTERS: c_int = 10000;
pub const CONNECTIONS: c_int = 10001;
pub const SEND_MESSAGES: c_int = 10003;
pub const RETRANS_MESSAGES: c_int = 10004;
pub const RECV_MESSAGES: c_int = 10005;
pub const SOCKETS: c_int = 10006;
pub const IB_CONNECTIONS: c_int = 10008;

/// The list with IPv6 addresses that goes with `list`.
pub const fn for_ipv6(list: c_int) -> c_int {
    if list == CONNECTIONS { 10011 } else { list + 9 }
}

/// A record of [`CONNECTIONS`].
#[derive(Clone, Debug)]
pub struct Connection {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub transport: String,
    pub flags: u8,
    /// The list for IPv6 lacks it.
    pub tos: Option<u8>,
}

impl Connection {
    pub const CONNECTING: u8 = 2;
    pub const CONNECTED: u8 = 4;
}

/// A record of one of the lists of messages.
#[derive(Clone, Debug)]
pub struct Message {
    pub len: u32,
    pub local: (IpAddr, u16),
    pub remote: (IpAddr, u16),
    pub tos: u8,
}

/// A record of [`SOCKETS`]. An address that the socket lacks is unspecified.
#[derive(Clone, Debug)]
pub struct Binding {
    pub bound: (IpAddr, u16),
    pub connected: (IpAddr, u16),
    pub send_limit: u32,
    pub receive_limit: u32,
    pub inode: u64,
}

impl Socket {
    /// Returns the records of `list`, each as `parse` reads it.
    pub(crate) fn list<T>(
        &self,
        list: c_int,
        parse: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut buffer = vec![0; 8192];
        loop {
            match self.get_bytes(list, &mut buffer) {
                (Ok(each), len) => return buffer[..len].chunks(each.max(1)).map(parse).collect(),
                // The list may still be growing.
                (Err(error), len) if error.raw_os_error() == Some(libc::ENOSPC) => {
                    buffer.resize(len + len / 4, 0)
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// Returns the list for IPv6 that goes with `list`, or `None` if the kernel has no IPv6.
    fn wide_list<T>(
        &self,
        list: c_int,
        parse: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        match self.list(for_ipv6(list), parse) {
            Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Returns each counter's name and value.
    pub fn counters(&self) -> Result<Vec<(String, u64)>> {
        self.list(COUNTERS, |bytes| {
            Record::new(bytes, 40).map(|record| (record.text::<32>(0), record.u64(32)))
        })
    }

    /// Lists the connections of both families.
    pub fn connections(&self) -> Result<Vec<Connection>> {
        let mut all = self.list(CONNECTIONS, |bytes| {
            Record::new(bytes, 42).map(|record| Connection {
                local: record.ipv4(16),
                remote: record.ipv4(20),
                transport: record.text::<16>(24),
                flags: record.u8(40),
                tos: Some(record.u8(41)),
            })
        })?;
        let wide = self.wide_list(CONNECTIONS, |bytes| {
            Record::new(bytes, 65).map(|record| Connection {
                local: record.ipv6(16),
                remote: record.ipv6(32),
                transport: record.text::<16>(48),
                flags: record.u8(64),
                tos: None,
            })
        })?;
        all.extend(wide.into_iter().flatten().filter(|it| it.local.is_ipv6()));
        Ok(all)
    }

    /// Reads one of the three lists of messages, for both families. `None` if the kernel has no
    /// IPv6: the C modules' lists for IPv4 lack the addresses.
    pub fn messages(&self, list: c_int) -> Result<Option<Vec<Message>>> {
        self.wide_list(list, |bytes| {
            Record::new(bytes, 50).map(|record| Message {
                len: record.u32(8),
                local: (record.ipv6(12), record.be16(44)),
                remote: (record.ipv6(28), record.be16(46)),
                tos: record.u8(49),
            })
        })
    }

    /// Lists the sockets of both families.
    pub fn bindings(&self) -> Result<Vec<Binding>> {
        let wide = self.wide_list(SOCKETS, |bytes| {
            Record::new(bytes, 52).map(|record| Binding {
                send_limit: record.u32(0),
                bound: (record.ipv6(4), record.be16(36)),
                connected: (record.ipv6(20), record.be16(38)),
                receive_limit: record.u32(40),
                inode: record.u64(44),
            })
        })?;
        let narrow = |bytes: &[u8]| {
            Record::new(bytes, 28).map(|record| Binding {
                send_limit: record.u32(0),
                bound: (record.ipv4(4), record.be16(12)),
                connected: (record.ipv4(8), record.be16(14)),
                receive_limit: record.u32(16),
                inode: record.u64(20),
            })
        };
        wide.map_or_else(|| self.list(SOCKETS, narrow), Ok)
    }
}

/// Returns the records of `list`, for the caller's network namespace.
pub fn records(list: c_int) -> Result<Vec<Vec<u8>>> {
    Socket::new()?.list(list, |bytes| Ok(bytes.into()))
}

/// Returns each counter's name and value.
pub fn counters() -> Result<Vec<(String, u64)>> {
    Socket::new()?.counters()
}

/// Returns the value of one counter.
pub fn counter(name: &str) -> Result<u64> {
    let found = counters()?.into_iter().find(|counter| counter.0 == name);
    Ok(found.ok_or(ErrorKind::NotFound)?.1)
}
