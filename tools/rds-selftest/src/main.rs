// SPDX-License-Identifier: GPL-2.0

//! Socket-level test cases, for a host that has 192.0.2.1 and 192.0.2.3 on an RDMA device.
//!
//! A case fails by returning an error or by panicking. It has no time limit of its own.

mod addressing;
mod backpressure;
mod congestion;
mod delivery;
mod fixture;
mod messages;
mod two_hosts;
mod waiting;

use std::io::{self, Write};
use std::process::ExitCode;

struct Case {
    name: &'static str,
    run: fn() -> io::Result<()>,
    /// The C modules behave otherwise, and fail this case.
    differs: bool,
}

/// Lists a module's cases: those that the C modules pass too, then those that they do not.
macro_rules! cases {
    (like_c: [$($same:ident),* $(,)?], unlike_c: [$($other:ident),* $(,)?] $(,)?) => {
        pub const CASES: &[crate::Case] = &[
            $(crate::Case { name: stringify!($same), run: $same, differs: false },)*
            $(crate::Case { name: stringify!($other), run: $other, differs: true },)*
        ];
    };
}
use cases;

const USAGE: &str = "\
Usage: rds-selftest CASE              run one case
       rds-selftest --list            name all cases
       rds-selftest --list-unlike-c   name those where the C modules behave otherwise
       rds-selftest --slow-reader LOCAL PEER
       rds-selftest --fast-writer LOCAL PEER
                                      the two halves of a congestion test between hosts";

fn main() -> ExitCode {
    let groups = [
        addressing::CASES,
        messages::CASES,
        waiting::CASES,
        delivery::CASES,
        backpressure::CASES,
        congestion::CASES,
    ];
    let mut cases = groups.into_iter().flatten();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    let addresses: Vec<_> = words.iter().filter_map(|word| word.parse().ok()).collect();
    let outcome = match (&words[..], &addresses[..]) {
        (["--list"], _) => Some(list(cases)),
        (["--list-unlike-c"], _) => Some(list(cases.filter(|case| case.differs))),
        (["--slow-reader", _, _], &[local, peer]) => Some(two_hosts::slow_reader(local, peer)),
        (["--fast-writer", _, _], &[local, peer]) => Some(two_hosts::fast_writer(local, peer)),
        (&[name], _) => cases
            .find(|case| case.name == name)
            .map(|case| (case.run)()),
        _ => None,
    };
    match outcome {
        Some(Ok(())) => ExitCode::SUCCESS,
        Some(Err(error)) => {
            eprintln!("{}: {error}", words[0]);
            ExitCode::FAILURE
        }
        None => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn list<'a>(mut cases: impl Iterator<Item = &'a Case>) -> io::Result<()> {
    cases.try_for_each(|case| writeln!(io::stdout(), "{}", case.name))
}
