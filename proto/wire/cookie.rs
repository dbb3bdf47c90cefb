// SPDX-License-Identifier: GPL-2.0

//! The cookie by which a program names a memory region to another host.

/// A remote key in the low 32 bits, and the address of the region's first byte in the high 32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cookie(pub(crate) u64);

impl Cookie {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn new(key: u32, address: u64) -> Self {
        Self(u64::from(key) | (address << 32))
    }

    pub(crate) fn key(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn address(self) -> u64 {
        self.0 >> 32
    }
}
