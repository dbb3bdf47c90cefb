// SPDX-License-Identifier: GPL-2.0

//! The names of adapters, sockets, peers and links.

use crate::proto::group::AddressPair;
use std::net::IpAddr;

pub(super) const MAX_ADAPTERS: usize = 3;
pub(super) const MAX_HOSTS: usize = 3;

pub(super) const FIRST_PORT: u16 = 2;

/// The slot of the end that accepts a host's link to itself. Other slots are remote hosts.
pub(super) const PASSIVE: usize = MAX_HOSTS;
pub(super) const SLOTS: usize = MAX_HOSTS + 1;

/// Adapter 0 has its host's home address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Adapter {
    pub(super) host: usize,
    pub(super) index: usize,
}

impl Adapter {
    pub(super) fn address(self) -> IpAddr {
        [192, 0, 2, (16 * self.index + self.host + 1) as u8].into()
    }

    /// The local adapter of `path`, and the remote one.
    pub(super) fn ends_of(path: AddressPair) -> [Self; 2] {
        [path.local, path.remote].map(|address| {
            let IpAddr::V4(address) = address else {
                panic!("no host has {address}");
            };
            let number = usize::from(address.octets()[3] - 1);
            Self {
                host: number % 16,
                index: number / 16,
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) host: usize,
    pub(super) port: u16,
}

impl Address {
    /// The place of its socket among those of its host.
    pub(super) fn index(self) -> usize {
        usize::from(self.port - FIRST_PORT)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerId {
    pub(super) host: usize,
    pub(super) slot: usize,
}

impl PeerId {
    pub(super) fn all(host: usize) -> impl Iterator<Item = Self> {
        (0..SLOTS).map(move |slot| Self { host, slot })
    }

    pub(super) fn remote(self) -> usize {
        if self.slot == PASSIVE {
            self.host
        } else {
            self.slot
        }
    }

    pub(super) fn homes(self) -> AddressPair {
        let [local, remote] =
            [self.host, self.remote()].map(|host| Adapter { host, index: 0 }.address());
        AddressPair { local, remote }
    }

    /// The peer that gets this one's requests.
    pub(super) fn opposite(self) -> Self {
        let slot = if self.slot == self.host {
            PASSIVE
        } else {
            self.host
        };
        Self {
            host: self.remote(),
            slot,
        }
    }
}

/// One end of one attempt to connect. Side 0 sends the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LinkId {
    pub(super) wire: usize,
    pub(super) side: usize,
}

impl LinkId {
    pub(super) fn other(self) -> Self {
        Self {
            side: 1 - self.side,
            ..self
        }
    }
}
