// SPDX-License-Identifier: GPL-2.0

//! Peers and sockets from the status interface.

use super::{Failure, Name, Peer, Reason, Socket, State};
use crate::net::Host;
use rds::status;
use std::time::Duration;

pub fn read(socket: &rds::Socket) -> std::io::Result<(Vec<Peer>, Vec<Socket>)> {
    let peers = socket.peers()?.into_iter().map(peer).collect();
    let sockets = socket.endpoints()?.into_iter().map(endpoint).collect();
    Ok((peers, sockets))
}

pub fn peer(record: status::Peer) -> Peer {
    let state = match record.state {
        0 => State::Waiting,
        1 => State::Connecting,
        2 => State::Up,
        3 => State::Idle,
        _ => State::Unknown,
    };
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let due = seconds(record.until_attempt);
    Peer {
        local: Host::new(record.local, record.scope),
        remote: Host::new(record.remote, record.scope),
        tos: Some(record.tos),
        transport: "rdma".into(),
        state,
        state_seconds: seconds(record.since),
        device: Some(record.device).filter(|name| !name.is_empty()),
        last_error: Reason::new(record.failure_reason).map(|reason| Failure {
            reason,
            errno: i32::try_from(record.errno).ok().filter(|&errno| errno != 0),
            seconds_ago: seconds(record.since_failure),
        }),
        down_reason: Reason::new(record.down_reason),
        failed_attempts: Some(record.failed_attempts),
        next_attempt_seconds: due.filter(|_| state == State::Waiting),
        give_up_seconds: due.filter(|_| state == State::Connecting),
        reconnects: Some(record.reconnects),
        queued_bytes: Some(record.queued_bytes),
        queued_messages: Some(record.queued_messages.into()),
        unacked_bytes: Some(record.unacked_bytes),
        unacked_messages: Some(record.unacked_messages.into()),
        round_trip_seconds: seconds(record.round_trip),
        extensions: Some(bits(
            record.extensions,
            &["packs", "large_frames", "control_frames"],
        )),
        frame_bytes: Some(record.frame_bytes).filter(|&bytes| bytes != 0),
        flags: Some(bits(record.flags, &["congested", "refusing", "silent"])),
    }
}

fn endpoint(record: status::Endpoint) -> Socket {
    Socket {
        local: Name::new(record.bound, record.scope),
        remote: Name::new(record.connected, record.scope),
        inode: record.inode,
        tos: Some(record.tos),
        unacked_bytes: Some(record.unacked_bytes),
        unread_bytes: Some(record.unread_bytes),
        send_limit_bytes: record.send_limit,
        receive_limit_bytes: record.receive_limit,
        congested: Some(record.flags & 1 != 0),
    }
}

/// Names the bits that are set, from the lowest. One that has no name is given in hexadecimal.
fn bits(set: u8, names: &[&str]) -> Vec<String> {
    let name = |bit: usize| match names.get(bit) {
        Some(&name) => name.into(),
        None => format!("{:#04x}", 1 << bit),
    };
    (0..8)
        .filter(|bit| (set >> bit) & 1 != 0)
        .map(name)
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::snapshot::samples;
    use serde_json::json;

    #[test]
    fn unknown_values_are_passed_on() {
        let peer = serde_json::to_value(samples::peer(9, 99, 0x41)).unwrap();
        assert_eq!(peer["state"], "unknown");
        assert_eq!(peer["last_error"]["reason"], "unknown");
        assert_eq!(peer["last_error"]["code"], 99);
        assert_eq!(peer["extensions"], json!(["packs", "0x40"]));
        assert_eq!(peer["flags"], json!(["congested", "0x40"]));
    }

    #[test]
    fn every_key_is_documented() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/rdsctl.md");
        let page = std::fs::read_to_string(page).unwrap();
        let record = rds::status::Endpoint::parse(&[1; 80]).unwrap();
        let peer = json!(samples::peer(2, 1, 1));
        let socket = json!(super::endpoint(record));
        let whole = json!(samples::snapshot(Vec::new()));
        for object in [&peer, &peer["last_error"], &socket, &whole] {
            for key in object.as_object().unwrap().keys() {
                assert!(page.contains(&format!("`{key}`")), "{key}");
            }
        }
    }
}
