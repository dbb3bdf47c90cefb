// SPDX-License-Identifier: GPL-2.0

//! Judges the messages of one stream.
//!
//! A message too short to carry its number is recognised by its size and bytes. An unexpected short
//! message is certainly a fault, but the kind of fault is a best guess.

use super::faults::Faults;
use super::pattern::Pattern;
use std::collections::BTreeMap;

/// The distance from the expected number within which an unnumbered message is looked for.
const SEARCH: u64 = 16;

pub struct Checker {
    pattern: Pattern,
    next: u64,
    /// The ranges of lost messages. Each key is a first number, and its value is one past the last.
    gaps: BTreeMap<u64, u64>,
    pub faults: Faults,
}

impl Checker {
    pub fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            next: 0,
            gaps: BTreeMap::new(),
            faults: Faults::default(),
        }
    }

    /// Takes a message whose header says that it is number `seq`.
    #[inline]
    pub fn numbered(&mut self, seq: u64, bytes: &[u8]) {
        if !self.pattern.matches(seq, bytes) {
            self.faults.damaged += 1;
        }
        self.arrived(seq);
    }

    /// Takes a message that has no header.
    pub fn short(&mut self, bytes: &[u8]) {
        let is_it = |seq: &u64| self.pattern.matches(*seq, bytes);
        let nearby = (1..=SEARCH).flat_map(|by| [self.next.checked_sub(by), Some(self.next + by)]);
        let found = Some(self.next).filter(is_it).or_else(|| {
            let late = self
                .gaps
                .keys()
                .next_back()
                .copied()
                .filter(|seq| self.next - seq <= SEARCH);
            late.into_iter().chain(nearby.flatten()).find(is_it)
        });
        match found {
            Some(seq) => self.arrived(seq),
            None => self.unknown(bytes.len()),
        }
    }

    /// Takes `len` bytes that are no message of this stream.
    pub fn unknown(&mut self, len: usize) {
        self.faults.damaged += 1;
        // The bytes may be the next message, damaged. That message is then not also counted as
        // lost.
        if len == self.pattern.size(self.next) {
            self.next += 1;
        }
    }

    /// Takes the sender's word that it has sent `count` messages so far.
    pub fn expect(&mut self, count: u64) {
        self.skip_to(count);
        self.faults.repeated += self.next - count;
        self.next = count;
    }

    #[inline]
    fn arrived(&mut self, seq: u64) {
        if seq >= self.next {
            self.skip_to(seq);
            self.next += 1;
            return;
        }
        match self.gaps.range(..=seq).next_back() {
            Some((&start, &end)) if seq < end => {
                self.gaps.remove(&start);
                let rest = [(start, seq), (seq + 1, end)];
                self.gaps
                    .extend(rest.into_iter().filter(|(start, end)| start < end));
                self.faults.lost -= 1;
                self.faults.reordered += 1;
            }
            _ => self.faults.repeated += 1,
        }
    }

    #[inline]
    fn skip_to(&mut self, seq: u64) {
        if seq > self.next {
            self.gaps.insert(self.next, seq);
            self.faults.lost += seq - self.next;
            self.next = seq;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::pattern::Generator;
    use super::super::wire::{self, Message};
    use super::*;

    const COUNT: usize = 60;

    /// Makes a stream, lets `tamper` change it, and returns how many messages were lost, repeated,
    /// reordered and damaged.
    fn judge(sizes: &str, tamper: impl FnOnce(&mut Vec<Vec<u8>>)) -> [u64; 4] {
        let pattern = Pattern {
            key: 11,
            seed: 22,
            sizes: sizes.parse().unwrap(),
        };
        let mut generator = Generator::new(pattern.clone());
        let make = |seq| generator.message(seq, seq % 3 == 0).to_vec();
        let mut stream = (0..COUNT as u64).map(make).collect();
        tamper(&mut stream);
        let mut checker = Checker::new(pattern);
        for bytes in &stream {
            match wire::decode(11, bytes) {
                Message::Data { seq, .. } => checker.numbered(seq, bytes),
                Message::Short => checker.short(bytes),
                _ => checker.unknown(bytes.len()),
            }
        }
        checker.expect(COUNT as u64);
        let Faults {
            lost,
            repeated,
            reordered,
            damaged,
        } = checker.faults;
        [lost, repeated, reordered, damaged]
    }

    #[test]
    fn passes_a_sound_stream() {
        for sizes in ["0", "1", "15", "16", "0-40", "0,1,4095,4096,4097,1M"] {
            assert_eq!(judge(sizes, |_| ()), [0; 4], "{sizes}");
        }
    }

    #[test]
    fn counts_loss_at_head_middle_and_tail() {
        for sizes in ["0", "4", "16", "100-5000"] {
            for range in [0..3, 20..23, COUNT - 3..COUNT] {
                assert_eq!(
                    judge(sizes, |s| drop(s.drain(range))),
                    [3, 0, 0, 0],
                    "{sizes}"
                );
            }
        }
    }

    #[test]
    fn counts_repeats() {
        for sizes in ["0", "4", "16", "100-5000"] {
            let replay = |s: &mut Vec<Vec<u8>>| drop(s.splice(20..20, s[15..20].to_vec()));
            assert_eq!(judge(sizes, replay), [0, 5, 0, 0], "{sizes}");
        }
    }

    #[test]
    fn tells_reordering_from_loss_and_repeats() {
        for sizes in ["4", "16", "100-5000"] {
            assert_eq!(judge(sizes, |s| s.swap(7, 8)), [0, 0, 1, 0], "{sizes}");
            assert_eq!(
                judge(sizes, |s| s[10..15].reverse()),
                [0, 0, 4, 0],
                "{sizes}"
            );
            let late_twice = |s: &mut Vec<Vec<u8>>| {
                s.swap(7, 8);
                s.insert(9, s[8].clone());
            };
            assert_eq!(judge(sizes, late_twice), [0, 1, 1, 0], "{sizes}");
        }
    }

    #[test]
    fn sees_damage_to_any_byte() {
        for size in [4, 15, 16, 17, 200] {
            for at in 0..size {
                let faults = judge(&size.to_string(), |s| s[9][at] ^= 0x10);
                assert_eq!(faults, [0, 0, 0, 1], "byte {at} of {size}");
            }
        }
    }

    #[test]
    fn sees_a_wrong_length_or_a_misplaced_fragment() {
        assert_eq!(judge("12k", |s| s[9].truncate(8192)), [0, 0, 0, 1]);
        assert_eq!(judge("12k", |s| s[9].push(0)), [0, 0, 0, 1]);
        assert_eq!(
            judge("12k", |s| s[9][4096..].rotate_left(4096)),
            [0, 0, 0, 1]
        );
        let borrow = |s: &mut Vec<Vec<u8>>| {
            let other = s[8].clone();
            s[9][4096..8192].copy_from_slice(&other[4096..8192]);
        };
        assert_eq!(judge("12k", borrow), [0, 0, 0, 1]);
    }

    #[test]
    fn no_single_fault_hides_among_tiny_messages() {
        for sizes in ["1", "0,1", "0,1,64"] {
            for at in 0..COUNT - 1 {
                assert_ne!(judge(sizes, |s| drop(s.remove(at))), [0; 4]);
                assert_ne!(judge(sizes, |s| s.insert(at, s[at].clone())), [0; 4]);
                let mut differ = false;
                let faults = judge(sizes, |s| {
                    differ = s[at] != s[at + 1];
                    s.swap(at, at + 1);
                });
                assert_eq!(faults != [0; 4], differ, "{sizes} at {at}");
            }
        }
    }
}
