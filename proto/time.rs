// SPDX-License-Identifier: GPL-2.0

//! Time, which the caller always passes in.

/// A duration in milliseconds, or the milliseconds of a [`Timestamp`].
pub(crate) type Millis = u64;

/// A moment, in nanoseconds since any fixed start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) fn millis(self) -> Millis {
        self.0 / 1_000_000
    }
}
