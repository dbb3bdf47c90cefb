// SPDX-License-Identifier: GPL-2.0

//! How receive buffers become messages.

use crate::{
    address::{Address, Name},
    discard::Discard,
    kapi::{
        self,
        buffers::{self, ByteBuf},
        mem,
        rdma::Received,
        sheet::Slice,
    },
    payload::Payload,
    proto::{
        extension::{MAX_COPIED_LEN, RECORD_LEN},
        marks::Marks,
        FRAGMENT_LEN,
    },
};
use core::{mem::take, ops::Range};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// How many sockets want to know how long their messages took.
static TRACERS: Atomic<u32> = Atomic::new(0);

/// Has arrivals timed for as long as it exists.
pub(crate) struct Tracer(());

impl Tracer {
    pub(crate) fn new() -> Self {
        TRACERS.add(1, Relaxed);
        Self(())
    }

    /// The time in nanoseconds, or 0 if nobody wants it.
    pub(crate) fn now() -> i64 {
        match TRACERS.load(Relaxed) {
            0 => 0,
            _ => kapi::steady_clock(),
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        TRACERS.fetch_sub(1, Relaxed);
    }
}

/// A message that has arrived for a port.
pub(crate) struct Incoming {
    pub(crate) source: Name,
    pub(crate) dest_port: u16,
    pub(crate) tos: u8,
    pub(crate) sequence: u64,
    pub(crate) marks: Marks,
    /// By [`Tracer::now`]: when its first header was seen, and when that was found good.
    pub(crate) times: [i64; 2],
    pub(crate) payload: Payload,
}

impl Incoming {
    /// Notes that it is dropped, on its way to `local`.
    #[cold]
    pub(crate) fn discard(&self, why: Discard, local: Address) {
        why.note(self.source, local.name(self.dest_port), self.payload.len());
    }
}

/// What follows the header of a frame that has arrived. Its parts are taken in order.
pub(crate) struct Body<'a> {
    frame: Received<'a>,
    /// By [`Tracer::now`].
    seen: i64,
    /// The buffers that end by here hold nothing but the payloads of a pack, which can share them.
    shareable: usize,
    /// The last of those that has left the frame, and where it starts.
    shared: Option<(usize, Slice)>,
}

impl<'a> Body<'a> {
    /// `shareable` is where the payloads of a pack end, or 0.
    pub(crate) fn new(frame: Received<'a>, seen: i64, shareable: usize) -> Self {
        Self {
            frame,
            seen,
            shareable,
            shared: None,
        }
    }

    /// Reads the record of a pack at `offset`.
    #[inline]
    pub(crate) fn record(&mut self, offset: usize) -> Result<[u8; RECORD_LEN]> {
        let (mut record, mut filled) = ([0; RECORD_LEN], 0);
        self.frame.read(offset, RECORD_LEN, |piece| {
            match piece.first_chunk() {
                Some(whole) => record = *whole,
                None => record[filled..][..piece.len()].copy_from_slice(piece),
            }
            filled += piece.len();
            Ok(())
        })?;
        Ok(record)
    }

    /// Returns `part` without a copy, if it is short and within a buffer that can be shared.
    #[inline]
    fn share(&mut self, part: &Range<usize>) -> Result<Option<Slice>> {
        let start = part.start - part.start % FRAGMENT_LEN;
        let end = start + FRAGMENT_LEN;
        if end > self.shareable || part.end > end || part.is_empty() {
            return Ok(None);
        }
        if self.shared.as_ref().is_none_or(|(at, _)| *at != start) {
            if part.len() > MAX_COPIED_LEN {
                return Ok(None);
            }
            let buffer = self.frame.take(start, FRAGMENT_LEN)?;
            self.shared = Some((start, Slice::new(buffer, mem::atomic()?)?));
        }
        let within = part.start - start..part.end - start;
        Ok(self.shared.as_ref().and_then(|(_, all)| all.part(within)))
    }

    /// Takes `len` bytes from `start` on, which is at most a fragment.
    #[inline]
    fn take(&mut self, start: usize, len: usize) -> Result<ByteBuf> {
        let shared = self.shared.as_ref();
        match shared.and_then(|(at, all)| all.get(start.checked_sub(*at)?..)) {
            None | Some([]) => self.frame.take(start, len),
            // They start in the buffer that has left the frame, and go on beyond it.
            Some(head) => {
                let mut copy = buffers::with_capacity(len, mem::atomic()?)?;
                buffers::append(&mut copy, head)?;
                let (start, len) = (start + head.len(), len - head.len());
                self.frame
                    .read(start, len, |tail| buffers::append(&mut copy, tail))?;
                Ok(copy)
            }
        }
    }
}

/// The message or map that is arriving from a peer.
pub(crate) struct Assembly(Incoming);

impl Assembly {
    pub(crate) fn new(remote: Address, tos: u8) -> Self {
        Self(Incoming {
            source: Name {
                address: remote,
                port: 0,
            },
            dest_port: 0,
            tos,
            sequence: 0,
            marks: Marks::default(),
            times: [0; 2],
            payload: Payload::Empty,
        })
    }

    /// Takes the payload out, and so starts afresh.
    #[inline]
    pub(crate) fn take(&mut self) -> Payload {
        take(&mut self.0.payload)
    }

    /// Adds `part` of `body` to what will be `total` bytes, or else ends with it. Does not sleep.
    ///
    /// Returns the message so far, whose ports, number and marks are for the caller to fill in.
    #[inline]
    pub(crate) fn add(
        &mut self,
        body: &mut Body<'_>,
        mut part: Range<usize>,
        total: Option<usize>,
    ) -> Result<&mut Incoming> {
        let message = &mut self.0;
        if matches!(message.payload, Payload::Empty) {
            message.times = [body.seen, Tracer::now()];
            if let Some(slice) = body.share(&part)? {
                message.payload = Payload::Shared(slice);
                return Ok(message);
            }
        }
        let total = total.unwrap_or_else(|| message.payload.len() + part.len());
        while !part.is_empty() {
            let len = part.len().min(FRAGMENT_LEN);
            let fragment = body.take(part.start, len)?;
            message.payload.push(fragment, total, mem::atomic()?)?;
            part.start += len;
        }
        Ok(message)
    }
}
