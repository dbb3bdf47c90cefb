// SPDX-License-Identifier: GPL-2.0

//! How receive buffers become messages.

use crate::{
    address::{Address, Name},
    kapi::{self, mem, rdma::Received},
    payload::Payload,
    proto::{extension::RECORD_LEN, inbound::Arrival, marks::Marks},
    stats::Counter,
};
use core::mem::take;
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

    /// Does with `frame`, which was `seen` then, what the protocol decided. Does not sleep.
    pub(crate) fn add(&mut self, arrival: Arrival, frame: &mut Received<'_>, seen: i64) -> Result<Option<Whole>> {
        if self.payload.len() == 0 {
            self.times = [seen, Tracer::now()];
        }
        let total = match arrival {
            Arrival::Part { total } => total,
            Arrival::Map | Arrival::Message { .. } => self.payload.len() + frame.body_len(),
            _ => 0,
        };
        while total != 0 && frame.body_len() != 0 {
            self.payload.push(frame.take_buffer()?, total, mem::atomic()?)?;
        }
        Ok(self.finish(arrival))
    }

    /// The same for the next `len` bytes of `pack`, which are one whole message.
    pub(crate) fn add_packed(&mut self, arrival: Arrival, pack: &mut Received<'_>, len: usize, seen: i64) -> Result<Option<Whole>> {
        self.times = [seen, Tracer::now()];
        let flags = mem::atomic()?;
        let mut bytes = KVec::with_capacity(len, flags)?;
        while let piece @ [_, ..] = pack.read(len - bytes.len()) {
            bytes.extend_from_slice(piece, flags)?;
        }
        if let Arrival::Message { .. } = arrival {
            self.payload.push(bytes, len, flags)?;
        }
        Ok(self.finish(arrival))
    }

    fn finish(&mut self, arrival: Arrival) -> Option<Whole> {
        match arrival {
            Arrival::Nothing | Arrival::Part { .. } | Arrival::Pack => None,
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

/// Takes the next record out of `pack`. If that is cut off, the rest is zeroes.
pub(crate) fn record(pack: &mut Received<'_>) -> [u8; RECORD_LEN] {
    let (mut record, mut filled) = ([0; RECORD_LEN], 0);
    while let piece @ [_, ..] = pack.read(RECORD_LEN - filled) {
        record[filled..][..piece.len()].copy_from_slice(piece);
        filled += piece.len();
    }
    record
}
