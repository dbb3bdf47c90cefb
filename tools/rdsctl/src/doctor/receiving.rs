// SPDX-License-Identifier: GPL-2.0

//! The advice on refused messages, which depends on what is unread now.

use crate::snapshot::Socket;
use crate::units::format_size;

/// The unread bytes, of all sockets together, that cannot be the cause of a refusal.
const HARMLESS: u64 = 16 << 10;

const NO_BACKLOG: &str = "no socket of this network namespace has a backlog now";

const MORE_MEMORY: &str =
    "raise the sysctl net.rds.ib.max_recv_allocation, or memory.max of the receiver's cgroup";

/// Returns the fix for messages that were refused for lack of memory.
pub fn memory_fix(sockets: &[Socket]) -> String {
    match slowest_reader(sockets) {
        Some(advice) => format!("{advice}, or {MORE_MEMORY}"),
        None => format!(
            "{NO_BACKLOG}; if refusals go on, run rdsctl status in the other namespaces, or \
             {MORE_MEMORY}"
        ),
    }
}

/// Returns the fix for messages that met the hard limit of their socket.
pub fn overflow_fix(sockets: &[Socket]) -> String {
    match slowest_reader(sockets) {
        Some(advice) => format!("{advice}, or raise its SO_RCVBUF"),
        None => format!("{NO_BACKLOG}; if refusals go on, find the socket with rdsctl status"),
    }
}

/// Names the socket with the most unread bytes, unless next to nothing is unread.
fn slowest_reader(sockets: &[Socket]) -> Option<String> {
    let backlogs = sockets
        .iter()
        .filter_map(|it| Some((it.unread_bytes?, it.local?)));
    let total: u64 = backlogs.clone().map(|(bytes, _)| bytes).sum();
    let (most, name) = backlogs.max().filter(|_| total > HARMLESS)?;
    Some(format!(
        "{name} holds {} of the {} unread: have its program read sooner",
        format_size(most as f64),
        format_size(total as f64)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Host;
    use crate::snapshot::samples::Name;

    fn socket(port: u16, unread: u64) -> Socket {
        let address = Host::new([192, 0, 2, 1].into(), 0);
        Socket {
            local: Some(Name { address, port }),
            remote: None,
            inode: port.into(),
            tos: None,
            unacked_bytes: None,
            unread_bytes: Some(unread),
            send_limit_bytes: 0,
            receive_limit_bytes: 0,
            congested: None,
        }
    }

    #[test]
    fn reading_sooner_is_advised_only_for_a_backlog() {
        for fix in [memory_fix, overflow_fix] {
            for sockets in [&[][..], &[socket(1, 0)], &[socket(1, 0), socket(2, 64)]] {
                assert!(fix(sockets).starts_with(NO_BACKLOG));
                assert!(!fix(sockets).contains("sooner"));
            }
            let advice = fix(&[socket(1, 1 << 20), socket(2, 3 << 20), socket(3, 0)]);
            assert!(advice.starts_with("192.0.2.1:2 holds 3.0 MiB of the 4.0 MiB unread"));
            assert!(advice.contains("read sooner"));
        }
    }
}
