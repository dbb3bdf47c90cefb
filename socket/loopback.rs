// SPDX-License-Identifier: GPL-2.0

//! Sending from a loopback address, which needs no device, peer or queue.
//!
//! The message goes straight to its socket. That holds the sender back only at its hard limit, as
//! one thread may well send more than `SO_RCVBUF` to itself before it reads.

use super::{
    control::{Control, Offer},
    sending::Sending,
};
use crate::kapi::errno::EOPNOTSUPP;
use crate::{
    address::Name,
    discard::Discard,
    operation::{Kind, Receipt, Reporting},
    payload::Payload,
    peer::Delivery,
    proto::marks::Marks,
    recv::{Incoming, Tracer},
    stats::Counter,
    tunables,
};
use kernel::prelude::*;

impl Sending<'_, '_> {
    pub(super) fn loop_back(&mut self, control: Option<&Control>) -> Result {
        let receipt = match control {
            None => None,
            Some(Control {
                offer: Some(Offer::Existing(_)),
                ..
            }) => return Err(EINVAL),
            Some(Control {
                offer: None,
                zero_copy: Some(cookie),
                ..
            }) => Some(
                self.socket
                    .make_receipt(Kind::Copied, (*cookie).into(), Reporting::All)?,
            ),
            Some(_) => return Err(EOPNOTSUPP),
        };
        let (dest, host) = (self.dest, &self.bound.host);
        let mut message = Incoming {
            payload: Payload::from_user(self.request.payload())?,
            source: self.bound.name(),
            dest_port: dest.port,
            tos: self.tos,
            sequence: host.number_loop(dest.address),
            marks: Marks::default(),
            times: [Tracer::now(); 2],
        };

        if dest.port == 0 {
            self.answer_ping(message)?;
        } else {
            self.despite_congestion(|| match host.directory.find(dest.address) {
                Some(host) => {
                    Some(host.deliver(&mut message)).filter(|it| *it != Ok(Delivery::Full))
                }
                None => {
                    message.discard(Discard::NoSocket, dest.address);
                    Some(Ok(Delivery::Closed))
                }
            })??;
        }
        Counter::Queued.count();
        receipt.iter().for_each(Receipt::arm);
        Ok(())
    }

    fn answer_ping(&self, ping: Incoming) -> Result {
        let (host, address) = (&self.bound.host, self.dest.address);
        let is_local = address.ip().is_loopback() || host.directory.find(address).is_some();
        if !is_local || tunables::PING_ENABLE.get() == 0 {
            ping.discard(Discard::NoSocket, address);
            return Ok(());
        }
        Counter::Ping.count();
        let mut pong = Incoming {
            source: Name { address, port: 0 },
            dest_port: self.bound.port,
            payload: Payload::Empty,
            ..ping
        };
        match host.deliver(&mut pong)? {
            Delivery::Queued => Counter::Pong.count(),
            _ => Counter::PingUnanswered.count(),
        }
        Ok(())
    }
}
