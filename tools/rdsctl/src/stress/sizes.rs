// SPDX-License-Identifier: GPL-2.0

//! The size of each message, which both ends can work out from its number.

use super::mix::mix;
use crate::units::parse_size;
use std::str::FromStr;

/// The most ranges in a list. The list is sent to the partner, and must fit the smallest send
/// buffer.
const MAX_RANGES: usize = 64;

/// Inclusive ranges of sizes: at least one, none empty, none above [`rds::MAX_MESSAGE`].
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(Vec<(usize, usize)>);

impl Sizes {
    pub fn new(ranges: Vec<(usize, usize)>) -> Result<Self, String> {
        if !(1..=MAX_RANGES).contains(&ranges.len()) {
            return Err(format!("give 1 to {MAX_RANGES} sizes or ranges"));
        }
        if ranges.iter().any(|(low, high)| low > high) {
            return Err("a range must begin with its smaller size".into());
        }
        if ranges.iter().any(|&(_, high)| high > rds::MAX_MESSAGE) {
            return Err("an RDS message holds at most 1 MiB".into());
        }
        Ok(Self(ranges))
    }

    pub fn ranges(&self) -> &[(usize, usize)] {
        &self.0
    }

    pub fn max(&self) -> usize {
        self.0.iter().map(|&(_, high)| high).max().unwrap_or(0)
    }

    /// Returns the size of message `seq`.
    ///
    /// Each round uses every range once, so that a short test misses no range. A round starts at a
    /// random range, so that the loss of a whole round still shows.
    #[inline]
    pub fn pick(&self, seed: u64, seq: u64) -> usize {
        let (low, high) = match self.0[..] {
            [only] => only,
            _ => {
                let len = self.0.len() as u64;
                self.0[(mix(seed ^ (seq / len)).wrapping_add(seq % len) % len) as usize]
            }
        };
        if low == high {
            return low;
        }
        low + (mix(!seed ^ seq) % (high - low + 1) as u64) as usize
    }
}

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (low, high) = item.split_once('-').unwrap_or((item, item));
            Ok((parse_size(low)?, parse_size(high)?))
        };
        Self::new(text.split(',').map(range).collect::<Result<_, String>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn parses_lists_and_ranges() {
        assert_eq!("0,8k-1M".parse(), Ok(Sizes(vec![(0, 0), (8192, 1 << 20)])));
        for text in ["", "1,", "2-1", "1048577", "1-", "1-2-3"] {
            assert!(text.parse::<Sizes>().is_err(), "{text}");
        }
    }

    #[test]
    fn each_round_has_every_size() {
        let sizes: Sizes = "0,1,4095,4096,4097,1M".parse().unwrap();
        for round in 0..100 {
            let seen: BTreeSet<_> = (0..6).map(|i| sizes.pick(7, round * 6 + i)).collect();
            assert_eq!(seen.len(), 6);
        }
    }

    #[test]
    fn a_range_includes_both_ends() {
        let sizes: Sizes = "3-5".parse().unwrap();
        let seen: BTreeSet<_> = (0..100).map(|seq| sizes.pick(7, seq)).collect();
        assert_eq!(seen, [3, 4, 5].into());
    }
}
