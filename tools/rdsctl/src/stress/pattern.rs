// SPDX-License-Identifier: GPL-2.0

//! The bytes of each message.
//!
//! A message is a slice of one fixed block of noise, at an offset that depends on its number, with
//! a header over its start if there is room. Making a message therefore copies nothing, checking
//! one is a `memcmp`, and a piece of a neighbouring message never passes the check.

use super::mix::mix;
use super::sizes::Sizes;
use super::wire::{self, HEADER};
use std::sync::LazyLock;

const OFFSETS: u64 = 1021;
const STRIDE: usize = 8;
const SLACK: usize = OFFSETS as usize * STRIDE;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; SLACK + rds::MAX_MESSAGE];
    for (word, index) in noise.chunks_exact_mut(8).zip(0..) {
        word.copy_from_slice(&mix(index).to_le_bytes());
    }
    noise
});

/// Everything that decides the messages of one direction of one lane.
#[derive(Clone)]
pub struct Pattern {
    /// The stream's key, which differs for each run, lane and direction.
    pub key: u64,
    pub seed: u64,
    pub sizes: Sizes,
}

impl Pattern {
    #[inline]
    pub fn size(&self, seq: u64) -> usize {
        self.sizes.pick(self.seed, seq)
    }

    #[inline]
    fn offset(&self, seq: u64) -> usize {
        (self.key.wrapping_add(seq) % OFFSETS) as usize * STRIDE
    }

    /// Tells whether `bytes`, apart from any header, are message `seq`.
    #[inline]
    pub fn matches(&self, seq: u64, bytes: &[u8]) -> bool {
        let skip = if bytes.len() < HEADER { 0 } else { HEADER };
        bytes.len() == self.size(seq)
            && bytes[skip..] == NOISE[self.offset(seq)..][skip..bytes.len()]
    }
}

/// Makes the messages of a [`Pattern`].
pub struct Generator {
    pub pattern: Pattern,
    noise: Vec<u8>,
    /// The offset at which the last header may have overwritten `noise`.
    dirty: usize,
}

impl Generator {
    pub fn new(pattern: Pattern) -> Self {
        let noise = NOISE[..SLACK + pattern.sizes.max().max(HEADER)].to_vec();
        Self {
            pattern,
            noise,
            dirty: 0,
        }
    }

    /// Returns message `seq`. A message that is too short for a header cannot ask for an `echo`.
    #[inline]
    pub fn message(&mut self, seq: u64, echo: bool) -> &[u8] {
        self.noise[self.dirty..][..HEADER].copy_from_slice(&NOISE[self.dirty..][..HEADER]);
        self.dirty = self.pattern.offset(seq);
        let message = &mut self.noise[self.dirty..][..self.pattern.size(seq)];
        if let Some(header) = message.first_chunk_mut() {
            *header = wire::data_header(self.pattern.key, seq, echo);
        }
        message
    }
}
