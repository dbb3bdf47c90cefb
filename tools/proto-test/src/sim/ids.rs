// SPDX-License-Identifier: GPL-2.0

//! The names of sockets, peers and links.

pub(super) const MAX_HOSTS: usize = 3;

pub(super) const FIRST_PORT: u16 = 2;

/// The slot of the end that accepts a host's link to itself. Other slots are remote hosts.
pub(super) const PASSIVE: usize = MAX_HOSTS;
pub(super) const SLOTS: usize = MAX_HOSTS + 1;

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
