// SPDX-License-Identifier: GPL-2.0

use crate::sim::{run, Options, Tally};

fn run_seeds(count: u64) -> Vec<(&'static str, u64)> {
    let mut tally = Tally::default();
    for seed in 0..count {
        run(seed, Options::default(), &mut tally).unwrap_or_else(|failure| panic!("{failure}"));
    }
    tally.counts().collect()
}

#[test]
fn messages_survive_every_kind_of_fault() {
    for (name, count) in run_seeds(1200) {
        assert!(count >= 10, "{name} happened only {count} times");
    }
}

#[test]
fn a_seed_replays() {
    assert_eq!(run_seeds(20), run_seeds(20));
}
