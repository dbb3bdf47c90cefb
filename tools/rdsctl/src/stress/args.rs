// SPDX-License-Identifier: GPL-2.0

//! The command line of `rdsctl stress`.

use super::sizes::Sizes;
use crate::units::{parse_count, parse_limit, parse_size};
use clap::value_parser;
use std::path::PathBuf;
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  On each of two hosts, in either order, naming the other:
    rdsctl stress --duration 10 --size 64,4k-1M OTHER-HOST
  On one host with two addresses:
    rdsctl stress --both-ends --count 10000 -I 192.0.2.1 192.0.2.3

  Without --count or --duration it runs until SIGINT or SIGTERM, or until the
  partner finishes.

Exit status:
  0  every message arrived once, whole and in order
  1  not so, or traffic stalled
  2  the test could not be run";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Direction {
    Both,
    Send,
    Receive,
}

impl Direction {
    pub fn sends(self) -> bool {
        self != Self::Receive
    }

    pub fn receives(self) -> bool {
        self != Self::Send
    }
}

#[derive(Clone, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct StressArgs {
    /// Host name or address of the other end
    pub peer: String,
    /// Local address or netdev [default: chosen by route]
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    pub source: Option<String>,
    /// Run the other end too; PEER is then an address of this host
    #[arg(long)]
    pub both_ends: bool,
    /// What this end does with messages
    #[arg(short, long, value_enum, default_value = "both")]
    pub direction: Direction,
    /// Sizes and ranges to send, such as 0,1,8k,64k-1M
    #[arg(short, long, value_name = "LIST", default_value = "1k")]
    pub size: Sizes,
    /// Send COUNT messages on each socket
    #[arg(short, long, value_parser = parse_count::<u64>)]
    pub count: Option<u64>,
    /// Finish this long after the ends have met
    #[arg(short = 't', long, value_name = "TIME", value_parser = parse_limit)]
    pub duration: Option<Duration>,
    /// Sockets at each end
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = parse_count::<u16>)]
    pub sockets: u16,
    /// Port of the first socket; the others follow it
    #[arg(short, long, default_value_t = 4000, value_parser = value_parser!(u16).range(2..))]
    pub port: u16,
    /// The other end's --port [default: the same]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(2..))]
    pub peer_port: Option<u16>,
    /// Send at most N messages a second, over all sockets
    #[arg(short, long, value_name = "N", value_parser = parse_count::<u32>)]
    pub rate: Option<u32>,
    /// Unconfirmed messages on each socket [default: 1024 / sockets, at least 16]
    #[arg(long, value_name = "N", value_parser = parse_count::<u64>)]
    pub window: Option<u64>,
    /// Send buffer of each socket [default: enough never to block]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub sndbuf: Option<usize>,
    /// Receive buffer of each socket [default: enough never to congest]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub rcvbuf: Option<usize>,
    /// Add a socket that is never read, and keep sending to the partner's
    #[arg(long)]
    pub stopped_reader: bool,
    /// Also keep sending to ADDRESS, which no host may have
    #[arg(long, value_name = "ADDRESS")]
    pub dead_host: Option<String>,
    /// Fail when nothing has arrived for this long
    #[arg(short = 'W', long, value_name = "TIME", default_value = "60", value_parser = parse_limit)]
    pub timeout: Duration,
    /// Outlive partners that finish or die, and start afresh with each new one
    #[arg(long, conflicts_with = "both_ends")]
    pub persist: bool,
    /// Choose the sizes from this seed [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Keep "SENT DELIVERED RECEIVED" message counts up to date in FILE
    #[arg(long, value_name = "FILE")]
    pub progress_file: Option<PathBuf>,
    /// Print the report as one line of JSON
    #[arg(long)]
    pub json: bool,
}
