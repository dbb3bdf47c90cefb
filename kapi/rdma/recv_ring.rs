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
    Pd, Shape,
};
use crate::kapi::{ffi, hooks, mem};
use core::{iter, ptr, slice};
use kernel::{error::to_result, prelude::*};

/// # Invariants
///
/// The first `count` of `requests` are the slots. `posted <= count`, and `oldest < count` unless
/// that is 0; the module's table holds. Slot `n` has head `n`, and `span` of `bodies` from `n * span`.
/// Each body is `body_len` long.
pub(super) struct RecvRing {
    requests: KVVec<ffi::ib_recv_wr>,
    /// `span + 1` for each slot.
    sges: KVVec<ffi::ib_sge>,
    heads: Cells,
    bodies: KVVec<Buffer>,
    body_len: usize,
    span: usize,
    count: usize,
    oldest: usize,
    posted: usize,
    tag: Tag,
    /// Dropped after the mappings.
    pd: Pd,
}

// SAFETY: The pointers in `requests` point into the ring, and are followed only during `post`.
unsafe impl Send for RecvRing {}

impl RecvRing {
    /// Makes the buffers of `shape`, and no slots yet. May sleep.
    pub(super) fn new(pd: &Pd, tag: Tag, shape: &Shape) -> Result<Self> {
        let (count, body_len) = (usize::from(shape.receives), shape.body_len);
        if count == 0 || shape.head_len == 0 || body_len == 0 {
            return Err(EINVAL);
        }
        let mut bodies = KVVec::with_capacity(count, mem::charged()?)?;
        for _ in 0..count {
            let flags = mem::charged()?;
            // SAFETY: `pd` outlives this function, and then the `pd` field outlives the bodies.
            let body = unsafe { Buffer::new(pd, body_len, Direction::FromDevice, flags) }?;
            bodies.push_within_capacity(body)?;
        }
        // SAFETY: They are generated types.
        let (request, sge) = unsafe { ffi::zeroed() };
        let flags = mem::charged()?;
        // INVARIANT: It has no slots.
        Ok(Self {
            requests: KVVec::from_elem(request, count, flags)?,
            sges: KVVec::from_elem(sge, 2 * count, flags)?,
            // SAFETY: The `pd` field is dropped after this one.
            heads: unsafe { Cells::new(pd, count, shape.head_len, Direction::FromDevice) }?,
            bodies,
            body_len,
            span: 0,
            count: 0,
            oldest: 0,
            posted: 0,
            tag,
            pd: pd.clone(),
        })
    }

    /// Divides the buffers among slots that each have `span`. That can be done once.
    pub(super) fn open(&mut self, span: usize) -> Result {
        let count = self.bodies.len().checked_div(span);
        // INVARIANT: There were no slots, so every new one is spent.
        self.count = count.filter(|&count| count != 0 && self.count == 0).ok_or(EINVAL)?;
        self.span = span;
        Ok(())
    }

    /// Posts every spent slot, as one chain.
    ///
    /// # Safety
    ///
    /// `qp` must be the QP that this ring was made for, and must be destroyed before the ring.
    pub(super) unsafe fn post(&mut self, qp: *mut ffi::ib_qp) -> Result {
        let (requests, sges) = (self.requests.as_mut_ptr(), self.sges.as_mut_ptr());
        let (key, mut chain) = (self.pd.dma_key(), ptr::null_mut());
        for n in (self.posted..self.count).rev() {
            let index = self.nth(n);
            // SAFETY: By the invariant there are that many requests, and at most twice as many SGEs
            // as bodies are needed. Nothing else refers to this slot's.
            let (request, list) = unsafe {
                let list = slice::from_raw_parts_mut(sges.add(index * (self.span + 1)), self.span + 1);
                (&mut *requests.add(index), list)
            };
            let bodies = self.bodies.iter_mut().skip(index * self.span).map(Buffer::span);
            let spans = Iterator::chain(iter::once(self.heads.cell(index)?), bodies);
            for (sge, span) in list.iter_mut().zip(spans) {
                span.sync_for_device();
                *sge = span.sge(key);
            }
            request.__bindgen_anon_1.wr_id = self.tag.receive(index);
            (request.num_sge, request.sg_list) = (list.len() as c_int, list.as_mut_ptr());
            request.next = chain;
            chain = request;
        }
        if chain.is_null() {
            return Ok(());
        }
        // If posting fails half-way, the device may have any of them.
        self.posted = self.count;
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
        if self.posted == 0 || index != self.oldest || len - head_len > self.span * self.body_len {
            return Err(EIO);
        }
        self.oldest = self.nth(1);
        self.posted -= 1;
        let bodies = self.bodies.get_mut(index * self.span..(index + 1) * self.span);
        // INVARIANT: The device wrote the rest of the frame to the bodies, and the slot is now spent.
        Ok(Received {
            // SAFETY: The device wrote these bytes, and the slot is not posted again while `self`
            // is borrowed.
            head: unsafe { self.heads.cell(index)?.first(head_len).read() },
            bodies: bodies.ok_or(EIO)?,
            current: &[],
            len: len - head_len,
            capacity: self.body_len,
            pd: &self.pd,
        })
    }

    /// The index of the slot that is `n` after the oldest, for `n` up to the number of slots.
    fn nth(&self, n: usize) -> usize {
        let index = self.oldest + n;
        index.checked_sub(self.count).unwrap_or(index)
    }
}

/// A frame that has arrived. It borrows its connection, which cannot post it again meanwhile.
///
/// # Invariants
///
/// `bodies` are each `capacity` long, and belong to a spent slot. The device wrote their first `len`
/// bytes, taken as one run.
pub(crate) struct Received<'a> {
    head: &'a [u8],
    /// What is left of the buffer that is being read. The others follow.
    current: &'a [u8],
    bodies: &'a mut [Buffer],
    len: usize,
    capacity: usize,
    pd: &'a Pd,
}

impl<'a> Received<'a> {
    /// Its start: [`super::Shape::head_len`] bytes, or all of it if it is shorter.
    pub(crate) fn head(&self) -> &[u8] {
        self.head
    }

    /// How many of the bytes after the head have not been taken.
    pub(crate) fn body_len(&self) -> usize {
        self.current.len() + self.len
    }

    /// Takes up to `most` bytes, as many as lie together. There are none only at the end.
    pub(crate) fn read(&mut self, most: usize) -> &'a [u8] {
        if self.current.is_empty() {
            if let Some((body, len)) = self.next_body() {
                // SAFETY: By the invariant the device wrote these bytes, and is done with them.
                self.current = unsafe { body.span().first(len).read() };
            }
        }
        let (bytes, rest) = self.current.split_at(most.min(self.current.len()));
        self.current = rest;
        bytes
    }

    /// Takes the next buffer's bytes. Does not sleep.
    ///
    /// A few are copied, so that they do not tie up a whole buffer. Otherwise the buffer itself is
    /// taken, and the slot gets a new one.
    pub(crate) fn take_buffer(&mut self) -> Result<KVec<u8>> {
        if self.len <= self.capacity / 8 || !self.current.is_empty() {
            let mut copy = KVec::new();
            copy.extend_from_slice(self.read(usize::MAX), mem::atomic()?)?;
            return Ok(copy);
        }
        let flags = mem::atomic()?;
        // SAFETY: The new buffer goes into the ring, whose `pd` outlives it.
        let new = unsafe { Buffer::new(self.pd, self.capacity, Direction::FromDevice, flags) }?;
        let (body, len) = self.next_body().ok_or(EIO)?;
        // SAFETY: By the invariant the device wrote `len` bytes, and is done with the buffer.
        Ok(unsafe { core::mem::replace(body, new).into_bytes(len) })
    }

    /// Takes the next buffer, with how many bytes the device wrote to it.
    fn next_body(&mut self) -> Option<(&'a mut Buffer, usize)> {
        let (body, rest) = core::mem::take(&mut self.bodies).split_first_mut()?;
        let len = self.len.min(self.capacity);
        // INVARIANT: Both lose the first buffer's share.
        (self.bodies, self.len) = (rest, self.len - len);
        Some((body, len))
    }
}
