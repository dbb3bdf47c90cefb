// SPDX-License-Identifier: GPL-2.0

//! Checks for limits that are too low for some programs, or that have been reached.

use super::findings::{Findings, Level};
use super::receiving;
use crate::devices::read;
use crate::snapshot::{Snapshot, Socket};
use crate::units::format_size;
use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};

const PEER_LIMIT_FIX: &str = "the kernel log names the limit (see: dmesg), of which a user other \
    than root gets a third; raise the sysctl net.rds.ib.max_link_bytes, or put 'options rds_ib_rs \
    max_peers=N' in /etc/modprobe.d, which applies from the next boot; a lower \
    net.rds.idle_timeout_ms frees unused peers sooner";

const SENDER_FIX: &str = "the kernel log names the sender (see: dmesg)";

/// Counters that should stay 0: the finding's id, the counter, what it counts, and the fix.
fn alarms(sockets: &[Socket]) -> [(&'static str, &'static str, &'static str, String); 5] {
    [
        (
            "max_peers_reached",
            "conn_peer_limit",
            "peers were refused for the limit on peers or on the memory of links",
            PEER_LIMIT_FIX.into(),
        ),
        (
            "receive_memory_reached",
            "ib_rx_alloc_limit",
            "messages were refused for lack of receive memory",
            receiving::memory_fix(sockets),
        ),
        (
            "socket_overflowed",
            "recv_refused",
            "messages were refused for a full socket",
            receiving::overflow_fix(sockets),
        ),
        (
            "bad_frames",
            "recv_bad_frame",
            "frames broke the protocol",
            SENDER_FIX.into(),
        ),
        (
            "bad_requests",
            "conn_bad_request",
            "requests to connect broke the protocol",
            SENDER_FIX.into(),
        ),
    ]
}

pub fn check(snapshot: &Snapshot, findings: &mut Findings) -> Result<()> {
    let before = findings.0.len();
    let buffers = [
        ("wmem_max", "send a message larger than that"),
        ("rmem_max", "have more than that unread before senders wait"),
    ];
    for (name, what) in buffers {
        let is_low = |&bytes: &u64| bytes < rds::MAX_MESSAGE as u64;
        if let Some(bytes) = sysctl(&format!("core/{name}")).filter(is_low) {
            let size = format_size(bytes as f64);
            findings.add(
                Level::Warning,
                name,
                format!("net.core.{name} is {size}: without CAP_NET_ADMIN, no socket can {what}"),
                format!("sysctl net.core.{name}=4194304, and the same in /etc/sysctl.d"),
            );
        }
    }
    let (memlock, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    let page = sysconf(SysconfVar::PAGE_SIZE)?.context("the size of a page is not known")?;
    if memlock < region_bytes(page.try_into()?) {
        findings.add(
            Level::Warning,
            "memlock",
            format!(
                "RLIMIT_MEMLOCK is {} here: without CAP_IPC_LOCK, regions and zero-copy sends \
                 can pin no more",
                format_size(memlock as f64)
            ),
            "raise ulimit -l, memlock in /etc/security/limits.conf, or a service's LimitMEMLOCK=",
        );
    }
    if sysctl("rds/peer_timeout_ms") == Some(0) {
        findings.add(
            Level::Note,
            "peer_timeout_off",
            "net.rds.peer_timeout_ms is 0, so a peer that goes silent is noticed late or never",
            "sysctl net.rds.peer_timeout_ms=3000",
        );
    }
    if sysctl("rds/path_probes") == Some(0) {
        findings.add(
            Level::Note,
            "path_probes_off",
            "net.rds.path_probes is 0, so a path that returns may be noticed later",
            "sysctl net.rds.path_probes=1",
        );
    }
    if sysctl("rds/ping_enable") == Some(0) {
        findings.add(
            Level::Note,
            "pings_off",
            "net.rds.ping_enable is 0, so this host answers no RDS ping",
            "sysctl net.rds.ping_enable=1",
        );
    }
    if snapshot.module.is_some() {
        let counters = crate::counters::read()?;
        for (id, name, what, fix) in alarms(&snapshot.sockets) {
            if let Some(count @ 1..) = counters.get(name) {
                let text = format!("since the module was loaded, {what} ({name} is {count})");
                findings.add(Level::Warning, id, text, fix);
            }
        }
    }
    if findings.0.len() == before {
        findings.ok("limits", "no limit is low, or has been met");
    }
    Ok(())
}

/// Returns the bytes that the largest region pins. A region need not be page-aligned, so it can
/// span one more page than its length needs.
fn region_bytes(page: u64) -> u64 {
    (rds::MAX_MESSAGE as u64 / page + 1) * page
}

fn sysctl(name: &str) -> Option<u64> {
    read(format!("/proc/sys/net/{name}"))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_region_pins_whole_pages() {
        assert_eq!(region_bytes(4096), 257 * 4096);
        assert_eq!(region_bytes(65536), 17 * 65536);
    }
}
