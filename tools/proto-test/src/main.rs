// SPDX-License-Identifier: GPL-2.0

//! `rds-sim`: runs the simulation over many seeds, or replays one.

use proto_test::sim::{self, Options, Tally};
use std::{
    ops::Range,
    process::ExitCode,
    time::{Duration, Instant},
};

const USAGE: &str = "\
usage: rds-sim [--seeds N] [--start S]   run N seeds (10000) from S (0)
       rds-sim --seed X                  replay one seed, with a trace

Exit status: 0 all passed, 1 a seed failed, 2 bad usage.";

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

fn parse(mut args: impl Iterator<Item = String>) -> Result<(Range<u64>, Options), String> {
    let (mut start, mut count, mut replay) = (0, 10_000, None);
    let mut options = Options::default();
    while let Some(arg) = args.next() {
        let mut number = || {
            let value = args.next().and_then(|value| value.parse::<u64>().ok());
            value.ok_or_else(|| format!("{arg} needs a number"))
        };
        match arg.as_str() {
            "--seeds" => count = number()?,
            "--start" => start = number()?,
            "--seed" => replay = Some(number()?),
            _ => return Err(format!("unknown argument {arg}")),
        }
    }
    if let Some(seed) = replay {
        (start, count, options.trace) = (seed, 1, true);
    }
    match start.checked_add(count) {
        Some(end) if end > start => Ok((start..end, options)),
        _ => Err("the range of seeds is empty or too high".into()),
    }
}

fn main() -> ExitCode {
    if std::env::args().any(|arg| arg == "--help" || arg == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let (seeds, options) = match parse(std::env::args().skip(1)) {
        Ok(parsed) => parsed,
        Err(problem) => {
            eprintln!("rds-sim: {problem}\n{USAGE}");
            return ExitCode::from(2);
        }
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
