// SPDX-License-Identifier: GPL-2.0

//! The memory behind a QP's send queue.
//!
//! | A slot is | when it is | and belongs to |
//! |---|---|---|
//! | free | outside the `used` slots from `oldest` | the CPU |
//! | staged | among the last `staged` of them | the device, which has not been told |
//! | posted | among the others | the device, until it or a later one completes |

use super::{
    cq::Tag,
    dma::{Cells, Direction, Mapping},
    Pd,
};
use crate::kapi::{ffi, hooks, mem};
use core::ptr;
use kernel::{error::to_result, prelude::*, sync::Arc};

/// Something that has buffers to send.
pub(crate) trait Source: Send + Sync + 'static {
    /// Its buffer number `index`.
    fn buffer(&self, index: usize) -> Option<&KVec<u8>>;
}

/// A buffer that the device reads in place.
struct Lent<S> {
    // Dropped in this order.
    _mapping: Mapping,
    _source: Arc<S>,
}

struct Slot<S> {
    request: ffi::ib_send_wr,
    sges: [ffi::ib_sge; 2],
    lent: Option<Lent<S>>,
}

/// # Invariants
///
/// `staged <= used <= slots.len()` and `oldest < slots.len()`; the module's table holds.
pub(super) struct SendRing<S> {
    slots: KVec<Slot<S>>,
    cells: Cells,
    oldest: usize,
    used: usize,
    staged: usize,
    /// How many requests have followed the last one that asks for a completion.
    unsignaled: usize,
    /// Whether one of those holds a buffer that its owner would like back.
    has_lent: bool,
    tag: Tag,
    /// Dropped after the mappings.
    pd: Pd,
}

// SAFETY: The pointers in `slots` point into `slots`, and are followed only during `post`.
unsafe impl<S: Source> Send for SendRing<S> {}

impl<S: Source> SendRing<S> {
    /// Makes `count` slots that can each hold a copy of `cell_len` bytes. May sleep.
    pub(super) fn new(pd: &Pd, tag: Tag, count: usize, cell_len: usize) -> Result<Self> {
        if count == 0 {
            return Err(EINVAL);
        }
        let mut slots = KVec::with_capacity(count, mem::sleeping()?)?;
        for _ in 0..count {
            // SAFETY: They are generated types.
            let (request, sges) = unsafe { ffi::zeroed() };
            slots.push_within_capacity(Slot {
                request,
                sges,
                lent: None,
            })?;
        }
        // INVARIANT: Every slot is free.
        Ok(Self {
            slots,
            // SAFETY: The `pd` field is dropped after this one.
            cells: unsafe { Cells::new(pd, count, cell_len, Direction::ToDevice) }?,
            oldest: 0,
            used: 0,
            staged: 0,
            unsignaled: 0,
            has_lent: false,
            tag,
            pd: pd.clone(),
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.used < self.slots.len()
    }

    /// Stages a copy of `head` and `body`.
    pub(super) fn stage_copy(&mut self, head: &[u8], body: &[u8]) -> Result {
        self.stage(head, body, None)
    }

    /// Stages a copy of `head`, and a buffer of `source`: copied if it fits, and else in place.
    pub(super) fn stage_from(&mut self, head: &[u8], source: Arc<S>, index: usize) -> Result {
        let body = source.buffer(index).ok_or(EINVAL)?;
        if head.len() + body.len() <= self.cells.cell_len() {
            return self.stage(head, body, None);
        }
        let (start, len) = (body.as_ptr(), body.len());
        // SAFETY: A `KVec` is from `kmalloc`. This one is borrowed from `source`, so it can neither
        // change nor go while `Lent` keeps that, and our `pd` outlives the slots.
        let mapping = unsafe { Mapping::new(&self.pd, start, len, Direction::ToDevice) }?;
        let sge = ffi::ib_sge {
            addr: mapping.addr(),
            length: len.try_into()?,
            lkey: self.pd.dma_key(),
        };
        let lent = Lent {
            _mapping: mapping,
            _source: source,
        };
        self.stage(head, &[], Some((sge, lent)))
    }

    fn stage(&mut self, head: &[u8], body: &[u8], lent: Option<(ffi::ib_sge, Lent<S>)>) -> Result {
        let len = head.len() + body.len();
        if !self.has_room() || len == 0 || len > self.cells.cell_len() {
            return Err(EINVAL);
        }
        let index = self.nth(self.used);
        let count = self.slots.len();
        let slot = self.slots.get_mut(index).ok_or(EINVAL)?;
        let mut cell = self.cells.cell(index)?.first(len);
        // SAFETY: The slot is free, and the cell was cut to `len`, which fits.
        unsafe { cell.write(head, body) };

        slot.sges[0] = cell.sge(self.pd.dma_key());
        slot.request.__bindgen_anon_1.wr_id = self.tag.send(index);
        slot.request.opcode = ffi::IB_WR_SEND;
        slot.request.num_sge = 1;
        slot.request.send_flags = 0;
        if let Some((sge, lent)) = lent {
            slot.sges[1] = sge;
            slot.request.num_sge = 2;
            slot.lent = Some(lent);
            self.has_lent = true;
        }
        // Only a completion frees slots, so ask for one well before the ring is full.
        self.unsignaled += 1;
        if self.unsignaled >= count.div_ceil(4) {
            slot.request.send_flags = ffi::IB_SEND_SIGNALED as c_int;
            (self.unsignaled, self.has_lent) = (0, false);
        }
        self.used += 1;
        self.staged += 1;
        Ok(())
    }

    /// Posts what is staged, as one chain whose last request wakes the other side.
    ///
    /// # Safety
    ///
    /// `qp` must be the QP that this ring was made for, and must be destroyed before the ring.
    pub(super) unsafe fn post(&mut self, qp: *mut ffi::ib_qp) -> Result {
        let staged = core::mem::take(&mut self.staged);
        if staged == 0 {
            return Ok(());
        }
        let mut flags = ffi::IB_SEND_SOLICITED;
        if core::mem::take(&mut self.has_lent) {
            flags |= ffi::IB_SEND_SIGNALED;
            self.unsignaled = 0;
        }
        let slots = self.slots.as_mut_ptr();
        let mut chain = ptr::null_mut();
        for n in (self.used - staged..self.used).rev() {
            // SAFETY: `nth` is below the number of slots, and nothing else refers to them.
            unsafe {
                let slot = slots.add(self.nth(n));
                (*slot).request.sg_list = (&raw mut (*slot).sges).cast();
                (*slot).request.send_flags |= core::mem::take(&mut flags) as c_int;
                (*slot).request.next = chain;
                chain = &raw mut (*slot).request;
            }
        }
        hooks::fallible()?;
        // SAFETY: The QP is valid, and the chain names memory that stays mapped and unchanged until
        // it completes or the QP is destroyed. If posting fails half-way, it all stays so.
        to_result(unsafe { ffi::kapi_ib_post_send(qp, chain) })
    }

    /// Frees the slots up to `index`. Sends complete in order.
    ///
    /// # Safety
    ///
    /// The request in slot `index` must have just completed.
    pub(super) unsafe fn completed(&mut self, index: usize) -> Result {
        let count = self.slots.len();
        let done = (index + count - self.oldest) % count + 1;
        if done > self.used - self.staged {
            return Err(EIO);
        }
        for _ in 0..done {
            if let Some(slot) = self.slots.get_mut(self.oldest) {
                slot.lent = None;
            }
            self.oldest = self.nth(1);
        }
        self.used -= done;
        Ok(())
    }

    /// The index of the slot that is `n` after the oldest, for `n` up to the number of slots.
    fn nth(&self, n: usize) -> usize {
        let index = self.oldest + n;
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }
}
