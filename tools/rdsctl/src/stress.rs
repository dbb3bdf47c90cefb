// SPDX-License-Identifier: GPL-2.0

//! `rdsctl stress`.
//!
//! A test has two *ends*. Socket N of one talks to socket N of the other, and such a *lane* has
//! a sending and a receiving thread at each end. What passes between two given ends is a *run*;
//! [`wire`] shows its course. The main thread only watches counters.

mod args;
mod checker;
mod end;
mod faults;
mod hopeless;
mod lane;
mod mix;
mod monitor;
mod pattern;
mod receiver;
mod report;
mod sender;
mod sizes;
mod wire;

use crate::net::{Route, with_port};
use crate::signals::catch_stop_signals;
use anyhow::{Result, ensure};
pub use args::StressArgs;
use end::End;

/// Runs the test, prints its report, and returns the verdict.
pub fn run(args: StressArgs) -> Result<bool> {
    let route = Route::find(args.source.as_deref(), &args.peer)?;
    let same_address = route.local == route.peer;
    let has_hopeless = args.stopped_reader || args.dead_host.is_some();
    let ports = args
        .sockets
        .saturating_add(if has_hopeless { hopeless::PORTS } else { 0 });
    let beside = (args.both_ends && same_address).then(|| args.port.saturating_add(ports));
    let peer_port = args.peer_port.or(beside).unwrap_or(args.port);
    ensure!(
        args.port.max(peer_port).checked_add(ports - 1).is_some(),
        "{ports} sockets would need ports above 65535"
    );
    ensure!(
        !same_address || args.port.abs_diff(peer_port) >= ports,
        "both ends would use the same ports of {}: give --source, --peer-port or --both-ends",
        route.peer.ip()
    );
    ensure!(
        args.count.is_none() || args.both_ends || args.direction.sends(),
        "--count limits sending: give it to the end that sends"
    );
    let (local, peer) = (
        with_port(route.local, args.port),
        with_port(route.peer, peer_port),
    );

    catch_stop_signals()?;
    let near = End::start(&args, local, peer, args.direction.sends())?;
    let far = args
        .both_ends
        .then(|| End::start(&args, peer, local, args.direction.receives()));
    let report = monitor::watch(&args, &near, far.transpose()?.as_ref())?;
    report.print(args.json)?;
    // The threads end with the process: the C modules give no way to end a blocked send.
    Ok(report.error.is_none())
}
