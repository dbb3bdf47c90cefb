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
mod waiting;

use std::process::ExitCode;

struct Case {
    name: &'static str,
    run: fn() -> std::io::Result<()>,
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
       rds-selftest --list-unlike-c   name those where the C modules behave otherwise";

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
    let argument = std::env::args().nth(1).unwrap_or_default();
    match argument.as_str() {
        "--list" => cases.for_each(|case| println!("{}", case.name)),
        "--list-unlike-c" => {
            cases
                .filter(|case| case.differs)
                .for_each(|case| println!("{}", case.name));
        }
        name => {
            let Some(case) = cases.find(|case| case.name == name) else {
                eprintln!("{USAGE}");
                return ExitCode::from(2);
            };
            if let Err(error) = (case.run)() {
                eprintln!("{name}: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
