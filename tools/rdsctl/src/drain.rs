// SPDX-License-Identifier: GPL-2.0

//! `rdsctl drain`.

use crate::module;
use crate::output::{complain, print};
use crate::snapshot::{Peer, Snapshot, State};
use crate::units::parse_limit;
use anyhow::{Context, Result, bail};
use std::time::{Duration, Instant};

/// How often to look whether the links have left.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const AFTER_HELP: &str = "\
Examples:
  rdsctl drain mlx5_0          before its maintenance
  rdsctl drain --undo mlx5_0   if it was not removed after all

  Each link moves to another path of its groups (see: rdsctl group), with no
  failed operation. The regions on the device are revoked. A drained device is
  still used if no other path works, and is drained until it is removed.
  It needs CAP_NET_ADMIN.

Exit status:
  0  no link of this network namespace is on the device
  1  a link has no other path that works, or the time ran out
  2  another error: no such device, no privilege, or a module that cannot do it";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct DrainArgs {
    /// The RDMA device, or its netdev
    device: String,
    /// Let links use the device again
    #[arg(short, long)]
    undo: bool,
    /// How long to wait for the links to leave
    #[arg(short = 'W', long, value_name = "TIME", default_value = "30", value_parser = parse_limit)]
    timeout: Duration,
}

/// Finds the device that `name` stands for: its own name, that of its only port, or its netdev.
fn find(name: &str, snapshot: &Snapshot) -> Result<String> {
    let ports = &snapshot.devices;
    if ports.iter().any(|port| port.name == name) {
        return Ok(name.into());
    }
    let Some(port) = ports
        .iter()
        .find(|it| it.label() == name || it.netdevs.iter().any(|it| it == name))
    else {
        bail!("there is no RDMA device {name} (see: rdma link)");
    };
    if ports.iter().filter(|it| it.name == port.name).count() > 1 {
        bail!(
            "{name} is one port of {0}, and only a whole device can be drained: name {0}",
            port.name
        );
    }
    Ok(port.name.clone())
}

/// Whether the link of `peer` has another path that is not known to be down or drained.
fn can_leave(peer: &Peer) -> bool {
    (peer.paths.iter()).any(|path| !path.active && matches!(path.state, "up" | "unknown"))
}

/// Drains the device, and returns whether all links have left it.
pub fn run(args: &DrainArgs) -> Result<bool> {
    let device = find(&args.device, &Snapshot::of_module()?)?;
    if let Err(error) = module::open()?.drain(&device, !args.undo) {
        match error.raw_os_error() {
            Some(libc::EPERM) => bail!("a drain needs CAP_NET_ADMIN over the host (try: sudo)"),
            Some(libc::ENOPROTOOPT) => {
                bail!("the C modules cannot drain a device: that takes rds_ib_rs")
            }
            _ => return Err(error).with_context(|| format!("cannot drain {device}")),
        }
    }
    if args.undo {
        return Ok(true);
    }
    let deadline = Instant::now() + args.timeout;
    loop {
        let mut peers = Snapshot::of_module()?.peers;
        let is_moving = peers.iter().any(|it| {
            it.state != State::Up
                && it.state != State::Idle
                && it.failed_attempts == Some(0)
                && can_leave(it)
        });
        peers.retain(|it| it.state == State::Up && it.device.as_ref() == Some(&device));
        if (is_moving || peers.iter().any(can_leave)) && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            continue;
        }
        for peer in &peers {
            let why = if can_leave(peer) {
                "it has not moved in time"
            } else {
                "it has no other path that works"
            };
            complain(format_args!(
                "the link to {} is still on {device}: {why}",
                peer.title()
            ));
        }
        if peers.is_empty() {
            print(&format!("{device} is drained\n"))?;
        }
        return Ok(peers.is_empty());
    }
}
