// SPDX-License-Identifier: GPL-2.0

//! The receive queue, and `recvmsg`.

use super::{address, CongestionNotice, Socket};
use crate::{
    kapi::socket::{abi, Call, RecvMsg},
    message::Message,
    peer::{Delivery, Port},
};
use kernel::{list::ListArc, prelude::*, sync::Arc};

/// The oldest message: off the queue, or with `MSG_PEEK` still on it.
enum Oldest {
    Taken(ListArc<Message>),
    Peeked(Arc<Message>),
}

impl Socket {
    pub(super) fn receive_message(
        &self,
        call: &Call<'_>,
        reply: &mut RecvMsg<'_>,
    ) -> Result<usize> {
        let flags = reply.flags();
        if flags & abi::MSG_OOB != 0 {
            return Err(EOPNOTSUPP);
        }
        if flags & abi::MSG_ERRQUEUE != 0 {
            return Err(EAGAIN);
        }
        let peek = flags & abi::MSG_PEEK != 0;
        let oldest = match self.oldest(peek) {
            Some(oldest) => oldest,
            None if flags & abi::MSG_DONTWAIT != 0 => return Err(EAGAIN),
            None => call.wait(&mut call.receive_timeout(), || self.oldest(peek))?,
        };
        match oldest {
            Oldest::Peeked(message) => copy_out(&message, reply),
            Oldest::Taken(message) => {
                let result = copy_out(&message, reply);
                match result {
                    Ok(_) => self.consumed(&message),
                    Err(_) => self.put_back(message),
                }
                result
            }
        }
    }

    fn oldest(&self, peek: bool) -> Option<Oldest> {
        let mut state = self.state.lock();
        state.clear_notice();
        if peek {
            let first = state.received.iter().next();
            first.map(|message| Oldest::Peeked(message.into()))
        } else {
            state.received.pop_front().map(Oldest::Taken)
        }
    }

    fn put_back(&self, message: ListArc<Message>) {
        let mut state = self.state.lock();
        state.received.push_front(message);
        if let Some(sock) = &state.sock {
            sock.wake_readers();
        }
    }

    fn consumed(&self, message: &Message) {
        let Some(bound) = self.bound.as_ref() else {
            return;
        };
        let (len, memory) = (message.payload.len(), message.footprint());
        let mut state = self.state.lock();
        let (limit, was_congested) = (state.receive_limit(), state.backlog.is_congested());
        if state.backlog.remove(len, memory, limit) {
            bound.host.renew_links();
        }
        if was_congested && !state.backlog.is_congested() {
            bound.host.set_congested(bound.port, false);
        }
    }
}

fn copy_out(message: &Message, reply: &mut RecvMsg<'_>) -> Result<usize> {
    let (len, copied) = (
        message.payload.len(),
        message.payload.to_user(reply.payload())?,
    );
    reply.set_name(&address::encode(message.source));
    if copied < len {
        reply.report(abi::MSG_TRUNC);
    }
    let wants_len = reply.flags() & abi::MSG_TRUNC != 0;
    Ok(if wants_len { len } else { copied })
}

impl Port for Socket {
    fn deliver(&self, message: ListArc<Message>) -> Delivery {
        let state = &mut *self.state.lock();
        let (limit, was_congested) = (state.receive_limit(), state.backlog.is_congested());
        // Until `bind` has returned, the port is not yet the socket's.
        let (Some(sock), Some(bound)) = (&state.sock, self.bound.as_ref()) else {
            return Delivery::Closed;
        };
        let (len, memory) = (message.payload.len(), message.footprint());
        if !state.backlog.admit(len, memory, limit) {
            return Delivery::Full;
        }
        if !was_congested && state.backlog.is_congested() {
            bound.host.set_congested(bound.port, true);
        }
        state.received.push_back(message);
        sock.wake_readers();
        Delivery::Queued
    }

    fn congestion_eased(&self) {
        let state = &mut *self.state.lock();
        let Some(sock) = &state.sock else { return };
        if state.congestion == CongestionNotice::Wanted {
            state.congestion = CongestionNotice::Pending;
            sock.wake_readers();
        }
        sock.wake_writers();
    }
}
