// SPDX-License-Identifier: GPL-2.0

//! What a peer tells `RDS_INFO` about itself.

use super::Peer;
use crate::{cm::Link, kapi::rdma::Shape, message::Message};

/// The state of a peer at one moment.
pub(crate) struct Report {
    /// The numbers of our next message, and of theirs.
    pub(crate) next_numbers: (u64, u64),
    pub(crate) is_connecting: bool,
    /// If the link is up: our GID and theirs, and its rings.
    pub(crate) link: Option<([[u8; 16]; 2], Shape)>,
}

impl Peer {
    /// Returns `None` for the accepting end of a link from an address to itself.
    pub(crate) fn report(&self) -> Option<Report> {
        let state = &mut *self.state.lock();
        let is_up = state.session.is_up();
        let is_connecting = !is_up && state.link.is_some();
        let wired = state.link.as_mut().and_then(Link::wired).filter(|_| is_up);
        (!self.key.mirror).then(|| Report {
            next_numbers: state.session.next_numbers(),
            is_connecting,
            link: wired.map(|(connection, terms)| (connection.gids(), terms.shape)),
        })
    }

    /// Calls `f` on the messages that have been `started`, or on the others, under a spinlock.
    pub(crate) fn for_each_message(&self, started: bool, mut f: impl FnMut(&Message)) {
        for message in self.state.lock().queue.messages(started) {
            f(&message);
        }
    }
}
