// SPDX-License-Identifier: GPL-2.0

//! `rdsctl`: inspect, test and measure RDS.

mod devices;
mod doctor;
mod generate;
mod module;
mod net;
mod output;
mod ping;
mod reset;
mod snapshot;
mod stats;
mod status;
mod stress;
mod units;

use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

const AFTER_HELP: &str = "\
Examples:
  rdsctl doctor      is this host ready for RDS?
  rdsctl ping db2    does that host answer?
  rdsctl status db2  if not, why not?

Exit status:
  0  all is well
  1  a test failed, a peer is not up, or doctor found a problem
  2  the command could not be run";

/// Inspect, test and measure RDS (Reliable Datagram Sockets).
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show devices, peers and sockets, and why a peer is down
    Status(status::Args),
    /// Show the counters
    Stats(stats::Args),
    /// Check this host's set-up, and say how to mend it
    Doctor(doctor::Args),
    /// Drop the links to a peer, and dial it again
    Reset(reset::Args),
    /// Ask a host's RDS module for echoes, and time them
    Ping(ping::Args),
    /// Stream numbered messages, and check every one
    Stress(stress::Args),
    /// Write the manual pages and shell completions
    #[command(hide = true)]
    Generate(generate::Args),
}

fn main() -> ExitCode {
    let passed = match Cli::parse().command {
        Command::Status(args) => status::run(&args),
        Command::Stats(args) => stats::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Reset(args) => reset::run(&args),
        Command::Ping(args) => ping::run(&args),
        Command::Stress(args) => stress::run(args),
        Command::Generate(args) => generate::run(&args, &Cli::command()),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            // A reader that has seen enough, such as `head`, deserves no complaint.
            let kind = error.downcast_ref().map(std::io::Error::kind);
            if kind != Some(std::io::ErrorKind::BrokenPipe) {
                output::complain(format_args!("{error:#}"));
            }
            ExitCode::from(2)
        }
    }
}

/// Makes SIGINT and SIGTERM count in [`rds::signal::caught`] rather than kill.
fn catch_stop_signals() -> std::io::Result<()> {
    rds::signal::catch(libc::SIGINT, false)?;
    rds::signal::catch(libc::SIGTERM, false)
}
