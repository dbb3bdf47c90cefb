// SPDX-License-Identifier: GPL-2.0

//! How receive buffers become messages.

use crate::{
    address::{Address, Name},
    kapi::{self, mem, rdma::Received},
    payload::Payload,
    proto::{extension::RECORD_LEN, inbound::Arrival, marks::Marks, FRAGMENT_LEN},
    stats::Counter,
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

/// Something that has arrived whole.
pub(crate) enum Whole {
    Map(Payload),
    Message(Incoming),
    Ping { source_port: u16 },
}

/// The fragments so far of the message that is arriving from a peer.
pub(crate) struct Assembly {
    remote: Address,
    tos: u8,
    times: [i64; 2],
    payload: Payload,
}

impl Assembly {
    pub(crate) fn new(remote: Address, tos: u8) -> Self {
        Self {
            remote,
            tos,
            times: [0; 2],
            payload: Payload::default(),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.payload = Payload::default();
    }

    /// Does what the protocol decided with `part` of `frame`, which was `seen` then. Does not sleep.
    #[inline]
    pub(crate) fn add(
        &mut self,
        arrival: Arrival,
        frame: &mut Received<'_>,
        mut part: Range<usize>,
        seen: i64,
    ) -> Result<Option<Whole>> {
        if self.payload.len() == 0 {
            self.times = [seen, Tracer::now()];
        }
        let total = match arrival {
            Arrival::Part { total } => total,
            Arrival::Map | Arrival::Message { .. } => self.payload.len() + part.len(),
            _ => 0,
        };
        while total != 0 && !part.is_empty() {
            let len = part.len().min(FRAGMENT_LEN);
            self.payload
                .push(frame.take(part.start, len)?, total, mem::atomic()?)?;
            part.start += len;
        }
        Ok(self.finish(arrival))
    }

    #[inline]
    fn finish(&mut self, arrival: Arrival) -> Option<Whole> {
        match arrival {
            Arrival::Nothing | Arrival::Part { .. } | Arrival::Pack(_) => None,
            Arrival::Duplicate => {
                Counter::Duplicate.count();
                None
            }
            Arrival::Map => Some(Whole::Map(take(&mut self.payload))),
            Arrival::Message {
                source_port,
                dest_port,
                sequence,
                marks,
            } => Some(Whole::Message(Incoming {
                source: Name {
                    address: self.remote,
                    port: source_port,
                },
                dest_port,
                tos: self.tos,
                sequence,
                marks,
                times: self.times,
                payload: take(&mut self.payload),
            })),
            Arrival::Ping { source_port } => Some(Whole::Ping { source_port }),
        }
    }
}

/// Reads the record at `offset` in `pack`.
pub(crate) fn record(pack: &mut Received<'_>, offset: usize) -> Result<[u8; RECORD_LEN]> {
    let (mut record, mut filled) = ([0; RECORD_LEN], 0);
    pack.read(offset, RECORD_LEN, |piece| {
        match piece.first_chunk() {
            Some(whole) => record = *whole,
            None => record[filled..][..piece.len()].copy_from_slice(piece),
        }
        filled += piece.len();
        Ok(())
    })?;
    Ok(record)
}
