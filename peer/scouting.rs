// SPDX-License-Identifier: GPL-2.0

//! The echoes by which a peer that is down learns that its path has returned.

use super::{Directory, Peer, State};
use crate::{
    cause::Reason,
    kapi::{hooks, icmp::IcmpSocket},
    proto::scout::MAX_PACKET_LEN,
};
use kernel::sync::{atomic::Relaxed, Arc};

/// The most peers of a namespace that send echoes at once, as the kernel offers each ICMP packet to
/// all their sockets. Peers that have never been up, which any user can make, stop at fewer.
const MAX_SCOUTS: u32 = 512;
const MAX_SCOUTS_FOR_NEW: u32 = 128;

/// The most packets that are read at once. Peers of all types of service get each other's.
const MAX_PACKETS: usize = 512;

/// A peer's place among those, and its socket once it could be opened.
pub(super) struct Echoes {
    directory: Arc<Directory>,
    socket: Option<IcmpSocket>,
}

impl Echoes {
    fn new(directory: &Arc<Directory>, most: u32) -> Option<Self> {
        let others = directory.scouts.fetch_add(1, Relaxed);
        let echoes = Self {
            directory: directory.clone(),
            socket: None,
        };
        (others < most).then_some(echoes)
    }
}

impl Drop for Echoes {
    fn drop(&mut self) {
        self.directory.scouts.fetch_sub(1, Relaxed);
    }
}

impl Peer {
    /// Whether the peer is down in a way that the return of a path would mend.
    pub(super) fn is_scouting(&self, state: &State) -> bool {
        let last = state.history.last_reason();
        (state.dialer.is_handshaking() || last.is_some_and(Reason::may_be_the_path))
            && !(state.session.is_up() || state.forgotten || hooks::are_in_use())
            && self.key.remote != self.host.address
    }

    /// Reads the replies to our echoes and sends the next, if it is time. May sleep.
    pub(super) fn scout(&self) {
        let (now, directory) = (self.host.now(), &self.host.directory);
        let mut state = self.state.lock();
        if !self.is_scouting(&state) || (state.link.is_none() && !self.is_wanted(&state)) {
            state.echoes = None;
            return;
        }
        if now < state.scout.deadline() {
            return;
        }
        let most = match state.history.links {
            0 => MAX_SCOUTS_FOR_NEW,
            _ => MAX_SCOUTS,
        };
        let Some(mut echoes) = state.echoes.take().or_else(|| Echoes::new(directory, most)) else {
            return state.scout.postpone(now);
        };
        let request = state.scout.request(now);
        drop(state);

        // A request that cannot be sent leaves a gap, like one that is lost.
        let [local, remote] = [self.host.address, self.key.remote].map(|it| it.with_port(0));
        let open = || IcmpSocket::new(&directory.net, local, remote).ok();
        echoes.socket = echoes.socket.take().or_else(open);
        if let Some(socket) = &echoes.socket {
            let mut buffer = [0; MAX_PACKET_LEN];
            for _ in 0..MAX_PACKETS {
                let Ok(packet) = socket.receive(&mut buffer) else {
                    break;
                };
                let mut state = self.state.lock();
                if state.scout.ends_a_gap(packet) {
                    state.dialer.path_returned(now);
                }
            }
            let _ = socket.send(&request);
        }
        let mut state = self.state.lock();
        state.echoes = self.is_scouting(&state).then_some(echoes);
    }
}
