// SPDX-License-Identifier: GPL-2.0

//! How receive buffers become messages.

use crate::{
    kapi::{mem, rdma::Received},
    message::Payload,
    proto::inbound::Arrival,
};
use kernel::prelude::*;

/// Something that has arrived whole.
pub(crate) enum Whole {
    Map(Payload),
    Message {
        source_port: u16,
        dest_port: u16,
        payload: Payload,
    },
    Ping {
        source_port: u16,
    },
}

/// The fragments so far of the message that is arriving on a link.
#[derive(Default)]
pub(crate) struct Assembly(Payload);

impl Assembly {
    /// Does with `frame` what the protocol decided. Does not sleep.
    pub(crate) fn add(&mut self, arrival: Arrival, frame: Received<'_>) -> Result<Option<Whole>> {
        Ok(match arrival {
            Arrival::Nothing => None,
            Arrival::Part { total } => {
                self.0.push(frame.into_body()?, total, mem::atomic()?)?;
                None
            }
            Arrival::Map => Some(Whole::Map(self.finish(frame)?)),
            Arrival::Message {
                source_port,
                dest_port,
            } => Some(Whole::Message {
                source_port,
                dest_port,
                payload: self.finish(frame)?,
            }),
            Arrival::Ping { source_port } => Some(Whole::Ping { source_port }),
        })
    }

    fn finish(&mut self, last: Received<'_>) -> Result<Payload> {
        let mut payload = core::mem::take(&mut self.0);
        let total = payload.len() + last.body_len();
        payload.push(last.into_body()?, total, mem::atomic()?)?;
        Ok(payload)
    }
}
