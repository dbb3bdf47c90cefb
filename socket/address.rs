// SPDX-License-Identifier: GPL-2.0

//! `struct sockaddr_in`, and the errors that each call gives for a bad one.

use crate::kapi::socket::{abi, Address};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::prelude::*;

const AF_INET: [u8; 2] = (abi::AF_INET as u16).to_ne_bytes();

/// # Errors
///
/// `EINVAL` if it is short, and `EAFNOSUPPORT` if it is of another family.
fn parse(bytes: &[u8]) -> Result<SocketAddrV4> {
    if *bytes.first_chunk().ok_or(EINVAL)? != AF_INET {
        return Err(EAFNOSUPPORT);
    }
    let &[_, _, high, low, a, b, c, d, ..]: &Address = bytes.first_chunk().ok_or(EINVAL)?;
    let port = u16::from_be_bytes([high, low]);
    Ok(SocketAddrV4::new(Ipv4Addr::new(a, b, c, d), port))
}

fn is_unicast(address: &SocketAddrV4) -> bool {
    let ip = address.ip();
    !(ip.is_unspecified() || ip.is_broadcast() || ip.is_multicast())
}

/// The address of `bind` or `sendmsg`.
pub(super) fn parse_unicast(bytes: &[u8]) -> Result<SocketAddrV4> {
    parse(bytes).ok().filter(is_unicast).ok_or(EINVAL)
}

/// The address of `connect`.
pub(super) fn parse_default_dest(bytes: &[u8]) -> Result<SocketAddrV4> {
    match parse(bytes)? {
        address if address.ip().is_unspecified() => Err(EDESTADDRREQ),
        address if is_unicast(&address) => Ok(address),
        _ => Err(EINVAL),
    }
}

pub(super) fn encode(address: SocketAddrV4) -> Address {
    let mut bytes = Address::default();
    bytes[0..2].copy_from_slice(&AF_INET);
    bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
    bytes[4..8].copy_from_slice(&address.ip().octets());
    bytes
}
