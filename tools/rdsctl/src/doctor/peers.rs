// SPDX-License-Identifier: GPL-2.0

//! Checks for peers that are needed, and are down or in trouble.

use super::findings::{Findings, Level};
use super::receiving;
use crate::snapshot::{Peer, Snapshot, State};
use crate::units::{counted, format_time};

/// The seconds that a healthy peer may take to connect.
const GRACE: f64 = 3.0;

pub fn check(snapshot: &Snapshot, findings: &mut Findings) {
    let mut up = 0u64;
    let refusal_fix = receiving::memory_fix(&snapshot.sockets);
    for peer in &snapshot.peers {
        let title = peer.title();
        match peer.state {
            State::Idle => {}
            State::Up if peer.has_flag("silent") => findings.add(
                Level::Warning,
                "peer_silent",
                format!("{title} is up, but has been silent for a while"),
                "check that host, and the path to it",
            ),
            State::Up if peer.has_flag("refusing") => findings.add(
                Level::Warning,
                "peer_refused",
                format!("{title} has messages refused, as a socket or receive memory here is full"),
                &refusal_fix,
            ),
            State::Up => up += 1,
            _ => down(peer, findings),
        }
    }
    if up > 0 {
        findings.ok("peers_up", format!("{} up", counted(up, "peer")));
    }
}

fn down(peer: &Peer, findings: &mut Findings) {
    let is_lasting = match (peer.failed_attempts, peer.state_seconds) {
        (Some(failed), seconds) => failed > 0 || seconds.is_some_and(|it| it >= GRACE),
        // `RDS_INFO` lists connections that nothing needs, too.
        (None, _) => peer.queued_messages.max(peer.unacked_messages) != Some(0),
    };
    let mut text = match peer.state_seconds.map(format_time) {
        Some(time) => format!("{} has been down for {time}", peer.title()),
        None => format!("{} is down", peer.title()),
    };
    let mut fix = "run rdsctl doctor on that host, and check the path to it";
    if let Some(failure) = &peer.last_error {
        text += &format!(": {}", failure.words());
        fix = failure.reason.advice;
    }
    if is_lasting {
        findings.add(Level::Problem, "peer_down", text, fix);
    } else {
        let fix = "look again in a few seconds";
        findings.add(Level::Note, "peer_connecting", text, fix);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::samples::{peer, snapshot};

    fn faults(peer: Peer) -> Vec<(&'static str, Level)> {
        let mut findings = Findings::default();
        check(&snapshot(vec![peer]), &mut findings);
        findings.faults()
    }

    #[test]
    fn a_moment_of_connecting_is_no_problem() {
        let down = [("peer_down", Level::Problem)];
        let mut peer = peer(1, 0, 0);
        assert_eq!(faults(peer.clone()), [("peer_connecting", Level::Note)]);
        peer.state_seconds = Some(GRACE);
        assert_eq!(faults(peer.clone()), down);
        (peer.state_seconds, peer.failed_attempts) = (Some(0.0), Some(1));
        assert_eq!(faults(peer.clone()), down);
        peer.state = State::Idle;
        assert_eq!(faults(peer), []);
    }

    #[test]
    fn a_link_that_is_up_can_be_in_trouble() {
        assert_eq!(faults(peer(2, 0, 4)), [("peer_silent", Level::Warning)]);
        assert_eq!(faults(peer(2, 0, 2)), [("peer_refused", Level::Warning)]);
        assert_eq!(faults(peer(2, 0, 1)), []);
    }
}
