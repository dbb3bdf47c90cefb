// SPDX-License-Identifier: GPL-2.0

//! `rdsctl`: test and measure RDS.

mod generate;
mod net;
mod ping;
mod stress;
mod units;

use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

const AFTER_HELP: &str = "\
Exit status:
  0  all is well
  1  the test failed
  2  the command could not be run";

/// Test and measure RDS (Reliable Datagram Sockets).
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
                eprintln!("rdsctl: {error:#}");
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
