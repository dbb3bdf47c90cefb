// SPDX-License-Identifier: GPL-2.0

//! What a peer tells `RDS_INFO` and the status interface about itself.

use super::{History, Peer};
use crate::{
    cm::Link,
    kapi::rdma::Shape,
    message::Message,
    proto::{dial::Millis, extension::Framing},
    send::Load,
};

/// The state of a peer at one moment.
pub(crate) struct Report {
    pub(crate) history: History,
    /// The numbers of our next message, and of theirs.
    pub(crate) next_numbers: (u64, u64),
    pub(crate) is_connecting: bool,
    /// When the next attempt begins, or this one is given up.
    pub(crate) deadline: Option<Millis>,
    pub(crate) is_congested: bool,
    /// The messages that are waiting, and those that are unacknowledged.
    pub(crate) loads: [Load; 2],
    pub(crate) link: Option<LinkReport>,
}

/// That of a link which is up.
pub(crate) struct LinkReport {
    /// Ours and theirs.
    pub(crate) gids: [[u8; 16]; 2],
    pub(crate) shape: Shape,
    pub(crate) framing: Framing,
    pub(crate) is_refusing: bool,
    pub(crate) is_faint: bool,
    /// In nanoseconds; 0 before the first beat is answered.
    pub(crate) round_trip: u64,
}

impl Peer {
    /// Returns `None` for the accepting end of a link from an address to itself.
    pub(crate) fn report(&self) -> Option<Report> {
        let state = &mut *self.state.lock();
        let is_up = state.session.is_up();
        let is_connecting = !is_up && state.link.is_some();
        let wired = state.link.as_mut().and_then(Link::wired).filter(|_| is_up);
        let link = wired.map(|(connection, terms)| {
            // It may have been renamed.
            state.history.device = connection.device().name();
            LinkReport {
                gids: connection.gids(),
                shape: terms.shape,
                framing: state.session.framing(),
                is_refusing: state.session.is_refusing(),
                is_faint: state.watch.pulse.is_faint(),
                round_trip: state.watch.round_trip,
            }
        });
        (!self.key.mirror).then(|| Report {
            history: state.history,
            next_numbers: state.session.next_numbers(),
            is_connecting,
            deadline: state.dialer.deadline(),
            is_congested: state.their_map.is_some(),
            loads: state.queue.loads(),
            link,
        })
    }

    /// Calls `f` on the messages that have been `started`, or on the others, under a spinlock.
    pub(crate) fn for_each_message(&self, started: bool, mut f: impl FnMut(&Message)) {
        for message in self.state.lock().queue.messages(started) {
            f(&message);
        }
    }
}
