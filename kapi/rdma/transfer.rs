// SPDX-License-Identifier: GPL-2.0

//! Reads, writes and atomics on the other side's memory.

use super::cq::completion::Fault;
use super::device::RequestKind;
use crate::kapi::pages::UserPages;
use kernel::prelude::*;

/// What a [`Transfer`] does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Read,
    Write,
    /// An atomic addition, in which no carry leaves a bit that is set in `no_carry`.
    FetchAdd {
        add: u64,
        no_carry: u64,
    },
    /// An atomic that compares only the bits of `compare_mask`, and swaps only those of
    /// `swap_mask`.
    CompareSwap {
        compare: u64,
        swap: u64,
        compare_mask: u64,
        swap_mask: u64,
    },
}

impl Verb {
    /// The kind of request that carries the verb out.
    pub(crate) fn kind(&self) -> RequestKind {
        match self {
            Self::Read => RequestKind::Read,
            Self::Write => RequestKind::Write,
            Self::FetchAdd { no_carry: 0, .. }
            | Self::CompareSwap {
                compare_mask: u64::MAX,
                swap_mask: u64::MAX,
                ..
            } => RequestKind::Atomic,
            _ => RequestKind::MaskedAtomic,
        }
    }
}

/// An access to the other side's memory.
pub(crate) struct Transfer {
    pub(crate) verb: Verb,
    /// The source of a write, or else the destination. An atomic has 8 bytes of one page.
    pub(crate) pages: UserPages,
    pub(crate) key: u32,
    pub(crate) address: u64,
}

impl Transfer {
    /// How many work requests the transfer takes.
    pub(crate) fn steps(&self) -> usize {
        self.pages.pieces().len()
    }
}

/// Owns a [`Transfer`]. A connection keeps the owner for as long as the device may touch the pages.
pub(crate) trait TransferOwner: Send + Sync + 'static {
    fn transfer(&self) -> &Transfer;

    /// The last step was carried out, or any step has failed. Runs with bottom halves disabled.
    ///
    /// No call comes if the connection is dropped first, or for a write on iWARP, which completes
    /// before the remote side has seen it.
    fn ended(&self, result: Result<(), Fault>);
}
