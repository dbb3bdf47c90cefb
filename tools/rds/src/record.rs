// SPDX-License-Identifier: GPL-2.0

//! The fields of a record from the kernel, by offset.

use std::io::{Error, ErrorKind, Result};
use std::net::{IpAddr, Ipv6Addr};

/// A record whose length is checked. Reading beyond that length is a bug, and panics.
pub(crate) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    pub fn new(bytes: &'a [u8], len: usize) -> Result<Self> {
        bytes.get(..len).map(Self).ok_or_else(|| {
            let text = format!("a record has {} bytes, not {len}", bytes.len());
            Error::new(ErrorKind::InvalidData, text)
        })
    }

    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    pub fn u8(&self, at: usize) -> u8 {
        self.0[at]
    }

    pub fn u16(&self, at: usize) -> u16 {
        u16::from_ne_bytes(self.bytes(at))
    }

    pub fn be16(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.bytes(at))
    }

    pub fn u32(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.bytes(at))
    }

    pub fn u64(&self, at: usize) -> u64 {
        u64::from_ne_bytes(self.bytes(at))
    }

    pub fn ipv4(&self, at: usize) -> IpAddr {
        self.bytes::<4>(at).into()
    }

    /// A mapped IPv4 address comes back as IPv4.
    pub fn ipv6(&self, at: usize) -> IpAddr {
        Ipv6Addr::from(self.bytes::<16>(at)).to_canonical()
    }

    /// The text before the first zero.
    pub fn text<const N: usize>(&self, at: usize) -> String {
        let bytes = self.bytes::<N>(at);
        let len = bytes.iter().position(|&byte| byte == 0).unwrap_or(N);
        String::from_utf8_lossy(&bytes[..len]).into()
    }
}
