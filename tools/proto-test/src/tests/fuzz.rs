// SPDX-License-Identifier: GPL-2.0

//! The fuzz targets, on seeded bytes that are mostly zero so that they get past the first checks.

use crate::{fuzz, rng::Rng};

/// Runs `target` on bytes that are not zero only at `places`, and expects some to get through.
fn feed(len: usize, places: &[usize], repeats: usize, target: fn(&[u8]) -> bool) {
    let through = (0..3000).filter(|&seed| {
        let rng = &mut Rng::new(seed);
        let mut bytes = vec![0; len * repeats];
        for step in bytes.chunks_mut(len) {
            for &place in places {
                step[place] = rng.pick(&[
                    0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3, 4, 12, 0x20, 0x40, 0x52, 0x80, 0xff,
                ]);
            }
        }
        std::panic::catch_unwind(|| target(&bytes)).unwrap_or_else(|_| panic!("seed {seed} failed"))
    });
    assert!(through.count() > 10);
}

#[test]
fn connect_data() {
    feed(
        56,
        &[7, 8, 9, 11, 12, 13, 27, 28, 29, 30, 31, 32, 33, 35, 36],
        1,
        fuzz::connect_data,
    );
}

#[test]
fn frames() {
    let places = [7, 9, 11, 13, 15, 18, 19, 21, 23, 24, 25, 32, 37, 41, 46, 48];
    feed(fuzz::STEP_LEN, &places, 40, |bytes| {
        fuzz::frames(bytes) != 0
    });
}
