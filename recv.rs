// SPDX-License-Identifier: GPL-2.0

//! How receive buffers become messages.

use crate::{
    address::{Address, Name},
    kapi::{self, mem, rdma::Received},
    payload::Payload,
    proto::{inbound::Arrival, marks::Marks},
    stats::Counter,
};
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
    pub(crate) fn add(
        &mut self,
        arrival: Arrival,
        frame: Received<'_>,
        seen: i64,
    ) -> Result<Option<Whole>> {
        if self.payload.len() == 0 {
            self.times = [seen, Tracer::now()];
        }
        Ok(match arrival {
            Arrival::Nothing => None,
            Arrival::Duplicate => {
                Counter::Duplicate.count();
                None
            }
            Arrival::Part { total } => {
                self.payload
                    .push(frame.into_body()?, total, mem::atomic()?)?;
                None
            }
            Arrival::Map => Some(Whole::Map(self.finish(frame)?)),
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
                payload: self.finish(frame)?,
            })),
            Arrival::Ping { source_port } => Some(Whole::Ping { source_port }),
        })
    }

    fn finish(&mut self, last: Received<'_>) -> Result<Payload> {
        let mut payload = core::mem::take(&mut self.payload);
        let total = payload.len() + last.body_len();
        payload.push(last.into_body()?, total, mem::atomic()?)?;
        Ok(payload)
    }
}
