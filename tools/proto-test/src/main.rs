// SPDX-License-Identifier: GPL-2.0

//! `rds-sim`: runs the simulation over many seeds, or replays one.

use clap::{value_parser, Parser};
use proto_test::sim::{self, Options, Tally};
use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

/// Runs the simulation of the protocol over many seeds, or replays one.
#[derive(Parser)]
#[command(
    name = "rds-sim",
    after_help = "Exit status: 0 all passed, 1 a seed failed, 2 bad usage."
)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1 << 62))]
    seeds: u64,
    /// The first seed to run
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u64).range(..=1 << 62))]
    start: u64,
    /// Replay this one seed, with a trace
    #[arg(long, conflicts_with_all = ["seeds", "start"], value_parser = value_parser!(u64).range(..u64::MAX))]
    seed: Option<u64>,
}

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    let args = Args::parse();
    let seeds = (args.seed).map_or(args.start..args.start + args.seeds, |seed| seed..seed + 1);
    let options = Options {
        trace: args.seed.is_some(),
    };

    let total = seeds.end - seeds.start;
    let began = Instant::now();
    let mut next_report = PROGRESS_EVERY;
    let mut tally = Tally::default();
    for seed in seeds.clone() {
        if let Err(failure) = sim::run(seed, options, &mut tally) {
            println!("FAIL: {failure}");
            return ExitCode::FAILURE;
        }
        if began.elapsed() >= next_report {
            next_report += PROGRESS_EVERY;
            println!("{} of {total} seeds", seed - seeds.start + 1);
        }
    }
    for (name, count) in tally.counts() {
        println!("{count:>12} {name}");
    }
    println!(
        "PASS: {total} seeds from {} in {:.1?}",
        seeds.start,
        began.elapsed()
    );
    ExitCode::SUCCESS
}
