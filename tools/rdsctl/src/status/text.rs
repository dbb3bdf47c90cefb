// SPDX-License-Identifier: GPL-2.0

//! Shows a snapshot as text for people, in 80 columns.

use crate::devices::Port;
use crate::output::paragraph;
use crate::snapshot::{Interface, Peer, Snapshot, Socket, State};
use crate::units::{counted, format_size, format_time};

/// The width of the first column of sockets. A longer name gets a line to itself.
const NAME_WIDTH: usize = 28;

/// Returns the text of `snapshot`. Without `is_whole`, the text is about one peer, and does not
/// mention that there are no devices or no sockets.
pub fn render(snapshot: &Snapshot, is_whole: bool) -> String {
    let mut sections = Vec::new();
    let notice = match snapshot.interface {
        None => Some("No RDS module is loaded."),
        Some(Interface::Status) => None,
        Some(Interface::RdsInfo) => Some(
            "The C modules are loaded, so this comes from RDS_INFO, which has no errors, times or \
             extensions.",
        ),
    };
    sections.extend(notice.map(|text| paragraph("", text)));

    if !snapshot.devices.is_empty() {
        sections.push(devices(&snapshot.devices));
    } else if is_whole {
        sections.push("No RDMA devices.\n".into());
    }
    if !snapshot.groups.is_empty() && is_whole {
        sections.push(crate::group::render(&snapshot.groups));
    }
    if snapshot.peers.is_empty() {
        sections.push("No peers.\n".into());
    } else {
        sections.push(snapshot.peers.iter().map(peer).collect());
    }
    if !snapshot.sockets.is_empty() {
        let heading = socket_row("SOCKET", ["UNACKED", "SEND LIMIT", "UNREAD", "RECV LIMIT"]);
        sections.push(heading + &snapshot.sockets.iter().map(socket).collect::<String>());
    } else if is_whole {
        sections.push("No sockets.\n".into());
    }
    sections.join("\n")
}

fn devices(ports: &[Port]) -> String {
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let mut rows = vec![["DEVICE", "STATE", "LINKS", "NETDEV", "ADDRESSES"].map(String::from)];
    rows.extend(ports.iter().map(|port| {
        let addresses: Vec<_> = port.addresses.iter().map(|it| it.ip.to_string()).collect();
        [
            port.label(),
            port.state.clone().unwrap_or_default() + if port.drained { ",drained" } else { "" },
            port.links.to_string(),
            port.netdevs.join(","),
            addresses.join(" "),
        ]
        .map(or_dash)
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let [a, b, c, d] = [0, 1, 2, 3].map(width);
    let line = |[name, state, links, netdevs, addresses]: &[String; 5]| {
        let lead = format!("{name:a$}  {state:b$}  {links:>c$}  {netdevs:d$}  ");
        // The longest address has 39 characters.
        if lead.len() + 39 > crate::output::WIDTH {
            return paragraph("", lead.trim_end()) + &paragraph("    ", addresses);
        }
        paragraph(&lead, addresses)
    };
    rows.iter().map(line).collect()
}

fn peer(peer: &Peer) -> String {
    let mut state = String::from(match peer.state {
        State::Up => "up",
        State::Idle => "idle",
        State::Unknown => "in an unknown state",
        State::Waiting | State::Connecting | State::Down => "DOWN",
    });
    if let Some(seconds) = peer.state_seconds {
        state += &format!(" for {}", format_time(seconds));
    }
    if let Some(device) = &peer.device {
        state += &format!(" on {device}");
    }
    let (title, mut text) = (peer.title(), String::new());
    if title.len() < crate::output::WIDTH {
        text += &paragraph("", &format!("{title}: {state}"));
    } else {
        text += &paragraph("", &format!("{title}:"));
        text += &paragraph("    ", &state);
    }
    let mut field = |name: &str, parts: &[Option<String>]| {
        let parts: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
        if !parts.is_empty() {
            text += &paragraph(&format!("    {name:<12}"), &parts.join(", "));
        }
    };

    let failure = peer.last_error.as_ref();
    let ago = failure.and_then(|it| it.seconds_ago);
    let ago = ago.map(|seconds| format!("{} ago", format_time(seconds)));
    field("last error", &[failure.map(|it| it.words()), ago]);
    let first = peer.down_reason.as_ref();
    let first = first.filter(|&reason| failure.is_none_or(|it| it.reason != *reason));
    field("went down", &[first.map(|reason| reason.text.clone())]);

    let next = match (peer.state, peer.give_up_seconds) {
        (State::Connecting, Some(left)) => {
            Some(format!("connecting, for up to {} more", format_time(left)))
        }
        (State::Connecting, None) => Some("connecting".into()),
        (State::Idle, _) => Some("none planned, as nothing waits for it".into()),
        _ => (peer.next_attempt_seconds).map(|left| format!("next in {}", format_time(left))),
    };
    let failed = peer.failed_attempts.filter(|&count| count > 0);
    field("attempts", &[next, failed.map(|it| format!("{it} failed"))]);

    let round_trip = peer.round_trip_seconds.map(format_time);
    let extensions = peer.extensions.as_ref().filter(|_| peer.state == State::Up);
    field(
        "link",
        &[
            round_trip.map(|time| format!("round trip {time}")),
            peer.reconnects.map(|count| counted(count, "reconnect")),
            extensions.map(|names| match &names[..] {
                [] => "no extensions".into(),
                _ => format!("extensions: {}", names.join(" ")),
            }),
        ],
    );
    for path in peer.paths.iter().filter(|it| peer.needs(it)) {
        let state = match path.state {
            "down" => "DOWN",
            "unknown" => "not checked",
            state => state,
        };
        let (local, remote, time) = (path.local, path.remote, format_time(path.state_seconds));
        field(
            "path",
            &[
                Some(format!("{local} to {remote}: {state} for {time}")),
                path.active.then(|| "in use".into()),
                path.down_reason.as_ref().map(|it| it.text.clone()),
            ],
        );
    }
    let backlog = |what, bytes: Option<u64>, messages| {
        let size = format_size(bytes? as f64);
        Some(match messages? {
            0u64 => format!("{size} {what}"),
            count => format!("{size} {what} ({})", counted(count, "message")),
        })
    };
    field(
        "backlog",
        &[
            backlog("queued", peer.queued_bytes, peer.queued_messages),
            backlog("unacknowledged", peer.unacked_bytes, peer.unacked_messages),
        ],
    );
    for flag in peer.flags.iter().flatten() {
        let words = match flag.as_str() {
            "congested" => "a port of theirs is congested".into(),
            "refusing" => {
                "its messages are refused, as a socket or receive memory here is full".into()
            }
            "silent" => "it has been silent for a while".into(),
            other => format!("unknown flag {other}"),
        };
        field("warning", &[Some(words)]);
    }
    text
}

fn socket_row(name: &str, [a, b, c, d]: [&str; 4]) -> String {
    let own_line = if name.len() > NAME_WIDTH {
        format!("{name}\n{:NAME_WIDTH$}", "")
    } else {
        format!("{name:NAME_WIDTH$}")
    };
    format!("{own_line} {a:>11} {b:>11} {c:>11} {d:>11}\n")
}

fn socket(socket: &Socket) -> String {
    let sizes = [
        socket.unacked_bytes,
        Some(socket.send_limit_bytes.into()),
        socket.unread_bytes,
        Some(socket.receive_limit_bytes.into()),
    ];
    let sizes = sizes.map(|size| size.map_or("-".into(), |size| format_size(size as f64)));
    let name = socket.local.map_or("unbound".into(), |it| it.to_string());
    let mut text = socket_row(&name, sizes.each_ref().map(String::as_str));
    let notes = [
        socket.remote.map(|name| format!("connected to {name}")),
        (socket.tos.filter(|&tos| tos != 0)).map(|tos| format!("tos {tos}")),
        (socket.congested == Some(true)).then(|| "congested".into()),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    if !notes.is_empty() {
        text += &paragraph("    ", &notes.join(", "));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::samples::{self, Name};

    #[test]
    fn the_longest_values_fit_a_terminal() {
        let states = (0..5).flat_map(|state| (0..18).map(move |reason| (state, reason)));
        let peers = states.map(|(state, reason)| samples::peer(state, reason, 0xf7));
        let mut snapshot = samples::snapshot(peers.collect());
        let address = snapshot.peers[0].local;
        let name = Some(Name {
            address,
            port: 65535,
        });
        snapshot.devices.push(Port {
            name: "rocep129s0f0".into(),
            port: 1,
            state: Some("active".into()),
            protocol: "roce",
            netdevs: vec!["enp129s0f0np0".into(), "vlan1000".into()],
            addresses: vec![address; 3],
            links: 4096,
            drained: true,
        });
        snapshot.sockets.push(Socket {
            local: name,
            remote: name,
            inode: u64::MAX,
            tos: Some(255),
            unacked_bytes: Some(1023 << 20),
            unread_bytes: None,
            send_limit_bytes: u32::MAX,
            receive_limit_bytes: 1023 << 10,
            congested: Some(true),
        });
        for line in render(&snapshot, true).lines() {
            assert!(line.len() <= 80, "{line}");
        }
    }

    #[test]
    fn a_fallback_is_announced() {
        let mut snapshot = samples::snapshot(Vec::new());
        assert!(!render(&snapshot, true).contains("RDS_INFO"));
        snapshot.interface = Some(Interface::RdsInfo);
        let text = render(&snapshot, true);
        assert!(
            text.contains("C modules") && text.contains("RDS_INFO"),
            "{text}"
        );
    }
}
