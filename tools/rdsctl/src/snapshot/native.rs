// SPDX-License-Identifier: GPL-2.0

//! Peers and sockets from the status interface.

use super::{Failure, Name, Peer, Reason, Socket, State};
use crate::net::Host;
use rds::{status, uapi};
use std::time::Duration;

const EXTENSIONS: [(u8, &str); 3] = [
    (uapi::RDS_EXTENSION_PACKS, "packs"),
    (uapi::RDS_EXTENSION_LARGE_FRAMES, "large_frames"),
    (uapi::RDS_EXTENSION_CONTROL_FRAMES, "control_frames"),
];

const FLAGS: [(u8, &str); 3] = [
    (uapi::RDS_PEER_CONGESTED, "congested"),
    (uapi::RDS_PEER_REFUSING, "refusing"),
    (uapi::RDS_PEER_SUSPECT, "silent"),
];

pub fn read(socket: &rds::Socket) -> std::io::Result<(Vec<Peer>, Vec<Socket>)> {
    let peers = socket.peers()?.into_iter().map(peer).collect();
    let sockets = socket.endpoints()?.into_iter().map(endpoint).collect();
    Ok((peers, sockets))
}

pub fn peer(record: status::Peer) -> Peer {
    let state = match record.state {
        uapi::RDS_PEER_WAITING => State::Waiting,
        uapi::RDS_PEER_CONNECTING => State::Connecting,
        uapi::RDS_PEER_UP => State::Up,
        uapi::RDS_PEER_IDLE => State::Idle,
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
        extensions: Some(bits(record.extensions, &EXTENSIONS)),
        frame_bytes: Some(record.frame_bytes).filter(|&bytes| bytes != 0),
        flags: Some(bits(record.flags, &FLAGS)),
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
        congested: Some(record.flags & uapi::RDS_SOCKET_CONGESTED != 0),
    }
}

/// Names the bits that are set, from the lowest. One that has no name is given in hexadecimal.
fn bits(set: u8, names: &[(u8, &str)]) -> Vec<String> {
    let name = |bit: u8| match names.iter().find(|named| named.0 == bit) {
        Some(&(_, name)) => name.into(),
        None => format!("{bit:#04x}"),
    };
    let all = (0..8).map(|shift| 1 << shift);
    all.filter(|bit| set & bit != 0).map(name).collect()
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
