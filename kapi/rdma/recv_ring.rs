// SPDX-License-Identifier: GPL-2.0

//! The memory behind a QP's receive queue.
//!
//! | A slot is | when it is | and belongs to |
//! |---|---|---|
//! | posted | among the `posted` slots from `oldest` | the device, until it completes |
//! | spent | any other | the CPU, which sees it only through a [`Received`] |

use super::{
    cq::Tag,
    dma::{Buffer, Cells, Direction},
    Pd,
};
use crate::kapi::{ffi, hooks, mem};
use core::ptr;
use kernel::{error::to_result, prelude::*};

struct Slot {
    request: ffi::ib_recv_wr,
    sges: [ffi::ib_sge; 2],
    body: Buffer,
}

/// # Invariants
///
/// `posted <= slots.len()` and `oldest < slots.len()`; the module's table holds. Each body is
/// `body_len` long.
pub(super) struct RecvRing {
    slots: KVVec<Slot>,
    heads: Cells,
    body_len: usize,
    oldest: usize,
    posted: usize,
    tag: Tag,
    /// Dropped after the mappings.
    pd: Pd,
}

// SAFETY: The pointers in `slots` point into `slots`, and are followed only during `post`.
unsafe impl Send for RecvRing {}

impl RecvRing {
    /// Makes `count` slots that split a frame after `head_len` bytes. May sleep.
    pub(super) fn new(
        pd: &Pd,
        tag: Tag,
        count: usize,
        head_len: usize,
        body_len: usize,
    ) -> Result<Self> {
        if count == 0 || head_len == 0 || body_len == 0 {
            return Err(EINVAL);
        }
        let mut slots = KVVec::with_capacity(count, mem::charged()?)?;
        for _ in 0..count {
            // SAFETY: They are generated types.
            let (request, sges) = unsafe { ffi::zeroed() };
            let flags = mem::charged()?;
            // SAFETY: `pd` outlives this function, and then the `pd` field outlives the slots.
            let body = unsafe { Buffer::new(pd, body_len, Direction::FromDevice, flags) }?;
            slots.push_within_capacity(Slot {
                request,
                sges,
                body,
            })?;
        }
        // INVARIANT: Every slot is spent.
        Ok(Self {
            slots,
            // SAFETY: The `pd` field is dropped after this one.
            heads: unsafe { Cells::new(pd, count, head_len, Direction::FromDevice) }?,
            body_len,
            oldest: 0,
            posted: 0,
            tag,
            pd: pd.clone(),
        })
    }

    /// Posts every spent slot, as one chain.
    ///
    /// # Safety
    ///
    /// `qp` must be the QP that this ring was made for, and must be destroyed before the ring.
    pub(super) unsafe fn post(&mut self, qp: *mut ffi::ib_qp) -> Result {
        let (count, key) = (self.slots.len(), self.pd.dma_key());
        let slots = self.slots.as_mut_ptr();
        let mut chain = ptr::null_mut();
        for n in (self.posted..count).rev() {
            let index = (self.oldest + n) % count;
            // SAFETY: `index` is below the number of slots, and nothing else refers to this one.
            let slot = unsafe { &mut *slots.add(index) };
            let spans = [self.heads.cell(index)?, slot.body.span()];
            slot.sges = spans.map(|span| {
                span.sync_for_device();
                span.sge(key)
            });
            slot.request.__bindgen_anon_1.wr_id = self.tag.receive(index);
            slot.request.sg_list = slot.sges.as_mut_ptr();
            slot.request.num_sge = 2;
            slot.request.next = chain;
            chain = &raw mut slot.request;
        }
        if chain.is_null() {
            return Ok(());
        }
        // If posting fails half-way, the device may have any of them.
        self.posted = count;
        hooks::fallible()?;
        // SAFETY: The QP is valid, and the chain names memory that stays mapped and untouched until
        // it completes or the QP is destroyed.
        to_result(unsafe { ffi::kapi_ib_post_recv(qp, chain) })
    }

    /// Takes slot `index` back from the device. Receives complete in order.
    ///
    /// # Safety
    ///
    /// The request in slot `index` must have just completed, with `len` bytes written.
    pub(super) unsafe fn completed(&mut self, index: usize, len: usize) -> Result<Received<'_>> {
        let head_len = len.min(self.heads.cell_len());
        if self.posted == 0 || index != self.oldest || len - head_len > self.body_len {
            return Err(EIO);
        }
        self.oldest = if index + 1 < self.slots.len() {
            index + 1
        } else {
            0
        };
        self.posted -= 1;
        // INVARIANT: The device wrote the rest of the frame to the body, and the slot is now spent.
        Ok(Received {
            // SAFETY: The device wrote these bytes, and the slot is not posted again while `self`
            // is borrowed.
            head: unsafe { self.heads.cell(index)?.first(head_len).read() },
            body: &mut self.slots.get_mut(index).ok_or(EIO)?.body,
            len: len - head_len,
            capacity: self.body_len,
            pd: &self.pd,
        })
    }
}

/// A frame that has arrived. It borrows its connection, which cannot post it again meanwhile.
///
/// # Invariants
///
/// `body` is `capacity` long and belongs to a spent slot. The device wrote its first `len` bytes.
pub(crate) struct Received<'a> {
    head: &'a [u8],
    body: &'a mut Buffer,
    len: usize,
    capacity: usize,
    pd: &'a Pd,
}

impl Received<'_> {
    /// Its start: [`super::Shape::head_len`] bytes, or all of it if it is shorter.
    pub(crate) fn head(&self) -> &[u8] {
        self.head
    }

    /// How many bytes follow the head.
    pub(crate) fn body_len(&self) -> usize {
        self.len
    }

    /// Takes the bytes after the head. Does not sleep.
    ///
    /// A few are copied, so that they do not tie up a whole buffer. Otherwise the buffer itself is
    /// taken, and the slot gets a new one.
    pub(crate) fn into_body(self) -> Result<KVec<u8>> {
        if self.len <= self.capacity / 8 {
            let mut copy = KVec::new();
            // SAFETY: By the invariant the device wrote these bytes, and is done with them.
            let bytes = unsafe { self.body.span().first(self.len).read() };
            copy.extend_from_slice(bytes, mem::atomic()?)?;
            return Ok(copy);
        }
        // SAFETY: The new buffer goes into the ring, whose `pd` outlives it.
        let new = unsafe {
            Buffer::new(
                self.pd,
                self.capacity,
                Direction::FromDevice,
                mem::atomic()?,
            )
        }?;
        // SAFETY: By the invariant the device wrote `len` bytes, and is done with the buffer.
        Ok(unsafe { core::mem::replace(self.body, new).into_bytes(self.len) })
    }
}
