// SPDX-License-Identifier: GPL-2.0

//! The commands that a case runs as an administrator would.

use crate::site::{device, driver, netdev};
use std::io::Result;

/// Runs a command whose words have no spaces in them.
pub fn run(command: &str) -> Result<()> {
    let mut words = command.split(' ');
    let program = words.next().expect("a program");
    let status = std::process::Command::new(program).args(words).status()?;
    assert!(status.success(), "{command}");
    Ok(())
}

pub fn unplug() -> Result<()> {
    run(&format!("rdma link delete {}", device()))
}

pub fn plug() -> Result<()> {
    let (device, driver, netdev) = (device(), driver(), netdev());
    run(&format!(
        "rdma link add {device} type {driver} netdev {netdev}"
    ))
}
