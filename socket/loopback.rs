// SPDX-License-Identifier: GPL-2.0

//! Sending from or to a loopback address, which needs no device, peer or queue.
//!
//! The message goes straight to its socket. The sender waits only at the socket's hard limit, as
//! one thread may well send more than `SO_RCVBUF` to itself before it reads.

use super::cmsg::{RegionOffer, SendControl};
use super::sendmsg::SendCall;
use crate::diag::{sysctl, Counter, DropReason};
use crate::kapi::EOPNOTSUPP;
use crate::proto::{Delivery, ExtHeaders};
use crate::recv::{Incoming, LatencyTrace};
use crate::send::{CompletionToken, TokenKind};
use crate::types::{Name, Payload};
use kernel::prelude::*;

impl SendCall<'_, '_> {
    pub(super) fn loop_back(&mut self, control: Option<&SendControl>) -> Result {
        let completion = match control.map(|it| (&it.offer, it.zero_copy)) {
            None => None,
            Some((Some(RegionOffer::Existing(_)), _)) => return Err(EINVAL),
            Some((None, Some(cookie))) => Some(self.zero_copy_token(TokenKind::Copied, cookie)?),
            Some(_) => return Err(EOPNOTSUPP),
        };
        let (dest, local) = (self.dest, &self.bound.local);
        let mut message = Incoming {
            payload: Payload::from_user(self.request.payload())?,
            source: self.bound.name(),
            dest_port: dest.port,
            tos: self.tos,
            from_plain_link: false,
            sequence: local.number_loopback(dest.address),
            ext_headers: ExtHeaders::default(),
            times: [LatencyTrace::now(); 2],
        };

        Counter::CopiedIn.add(message.payload.len());
        if dest.port == 0 {
            self.answer_ping(message)?;
        } else {
            let (socket, mut was_refused) = (self.socket, false);
            self.wait_for_port(|| {
                if core::mem::replace(&mut was_refused, true) {
                    socket.pernet.context.await_loopback(socket.as_owner())?;
                }
                let Some(local) = socket.pernet.find(dest.address) else {
                    message.note_dropped(DropReason::NoSocket, dest.address);
                    return Ok(false);
                };
                Ok(local.context.ports.deliver(&mut message, &mut None)? == Delivery::Full)
            })?;
        }
        Counter::Queued.count();
        completion.iter().for_each(CompletionToken::arm);
        Ok(())
    }

    fn answer_ping(&self, ping: Incoming) -> Result {
        let (local, address) = (&self.bound.local, self.dest.address);
        let is_local = address.ip().is_loopback() || self.socket.pernet.find(address).is_some();
        if !is_local || sysctl::PING_ENABLE.get() == 0 {
            ping.note_dropped(DropReason::NoSocket, address);
            return Ok(());
        }
        Counter::Ping.count();
        let mut pong = Incoming {
            source: Name { address, port: 0 },
            dest_port: self.bound.port,
            payload: Payload::Empty,
            ..ping
        };
        match local.context.ports.deliver(&mut pong, &mut None)? {
            Delivery::Queued => Counter::Pong.count(),
            _ => Counter::PingUnanswered.count(),
        }
        Ok(())
    }
}
