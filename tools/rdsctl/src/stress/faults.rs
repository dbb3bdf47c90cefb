// SPDX-License-Identifier: GPL-2.0

//! The ways in which a stream can be wrong.

use std::ops::Add;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// Skipped, and not seen since.
    pub lost: u64,
    /// Seen again.
    pub repeated: u64,
    /// Seen after a later one.
    pub reordered: u64,
    /// Of the wrong length, or with a wrong byte.
    pub damaged: u64,
}

impl Add for Faults {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            repeated: self.repeated + other.repeated,
            reordered: self.reordered + other.reordered,
            damaged: self.damaged + other.damaged,
        }
    }
}
