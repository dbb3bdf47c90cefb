// SPDX-License-Identifier: GPL-2.0

//! The work requests of a send queue.

use super::device::RequestKind;
use super::transfer::{Transfer, Verb};
use crate::kapi::ffi;
use kernel::prelude::*;

/// A work request. Each field starts with an `ib_send_wr`, whose opcode says which field is in use.
#[derive(Zeroable)]
#[repr(C)]
pub(super) union SendWr {
    send: ffi::ib_send_wr,
    rdma: ffi::ib_rdma_wr,
    atomic: ffi::ib_atomic_wr,
    pub(super) region: ffi::ib_reg_wr,
}

impl SendWr {
    pub(super) fn common(&mut self) -> &mut ffi::ib_send_wr {
        // SAFETY: Every field of the union starts with an `ib_send_wr`.
        unsafe { &mut self.send }
    }

    /// The request for the part of `transfer` that starts at `position`, and its opcode.
    pub(super) fn for_step(transfer: &Transfer, position: usize) -> (Self, ffi::ib_wr_opcode) {
        let wr = pin_init::zeroed();
        let (rkey, remote_addr) = (transfer.key, transfer.address.wrapping_add(position as u64));
        let rdma = ffi::ib_rdma_wr {
            wr,
            remote_addr,
            rkey,
        };
        let atomic = |compare_add, swap, compare_add_mask, swap_mask| Self {
            atomic: ffi::ib_atomic_wr {
                wr,
                remote_addr,
                compare_add,
                swap,
                compare_add_mask,
                swap_mask,
                rkey,
            },
        };
        let is_masked = transfer.verb.kind() == RequestKind::MaskedAtomic;
        match transfer.verb {
            Verb::Read => (Self { rdma }, ffi::IB_WR_RDMA_READ),
            Verb::Write => (Self { rdma }, ffi::IB_WR_RDMA_WRITE),
            Verb::FetchAdd { add, no_carry } => (
                atomic(add, 0, no_carry, 0),
                match is_masked {
                    true => ffi::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD,
                    false => ffi::IB_WR_ATOMIC_FETCH_AND_ADD,
                },
            ),
            Verb::CompareSwap {
                compare,
                swap,
                compare_mask,
                swap_mask,
            } => (
                atomic(compare, swap, compare_mask, swap_mask),
                match is_masked {
                    true => ffi::IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
                    false => ffi::IB_WR_ATOMIC_CMP_AND_SWP,
                },
            ),
        }
    }
}
