// SPDX-License-Identifier: GPL-2.0

//! The ways in which a stream can be wrong.

use std::ops::Add;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// Messages that were skipped, and have not arrived since.
    pub lost: u64,
    /// Messages that arrived more than once.
    pub repeated: u64,
    /// Messages that arrived after a later message.
    pub reordered: u64,
    /// Messages of the wrong length, or with a wrong byte.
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
