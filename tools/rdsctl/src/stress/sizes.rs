// SPDX-License-Identifier: GPL-2.0

//! The size of each message, which both ends can work out from its number.

use super::mix::mix;
use crate::units::{grouped_number, parse_size};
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

/// Refuses a list in which a comma may have been meant to separate thousands.
fn check_commas(text: &str) -> Result<(), String> {
    let is_power_of_two = |item: &str| item.parse().is_ok_and(u32::is_power_of_two);
    let is_padded =
        |item: &str| item.len() == 3 && item.starts_with('0') && item.parse::<u8>().is_ok();
    for part in text.split('-') {
        // Nobody means 64128 by 64,128.
        let is_one_size = grouped_number(part).is_some_and(|it| it <= rds::MAX_MESSAGE as u64)
            && !part.split(',').all(is_power_of_two);
        if is_one_size || part.split(',').skip(1).any(is_padded) {
            return Err(format!(
                "a comma in '{part}' can separate thousands or sizes: \
                 write 1024 for one size, and 1B,24B for two"
            ));
        }
    }
    Ok(())
}

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        check_commas(text)?;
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
    fn a_comma_that_may_separate_thousands_is_refused() {
        for text in [
            "1,024",
            "8,192",
            "1,500",
            "1,048,576",
            "64,4,096",
            "1-65,536",
            "100,200",
        ] {
            let error = text.parse::<Sizes>().unwrap_err();
            assert!(error.contains("thousands"), "{text}: {error}");
        }
        for text in [
            "64,128",
            "100B,200B",
            "100,200,300",
            "0,100",
            "1,24",
            "64,1024",
        ] {
            let sizes: Sizes = text.parse().unwrap();
            assert_eq!(sizes.ranges().len(), text.split(',').count());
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
