// SPDX-License-Identifier: GPL-2.0

//! `sendmsg`, and the two things that hold it back: congestion and the send buffer.

use super::{address, Binding, CongestionNotice, Socket};
use crate::{
    kapi::{
        mem,
        socket::{abi, Call, SendMsg},
    },
    message::{Account, Message, Payload},
    peer::Peer,
    proto::{congestion, MAX_MESSAGE_LEN},
};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::{list::ListArc, prelude::*, sync::Arc};

/// All but `MSG_DONTWAIT` mean nothing here, but the kernel adds them on the caller's behalf.
const FLAGS: u32 = abi::MSG_DONTWAIT
    | abi::MSG_NOSIGNAL
    | abi::MSG_EOR
    | abi::MSG_MORE
    | abi::MSG_BATCH
    | abi::MSG_CMSG_COMPAT;

impl Socket {
    pub(super) fn send_message(
        self: &Arc<Self>,
        call: &Call<'_>,
        request: &mut SendMsg<'_>,
    ) -> Result<usize> {
        if request.flags() & !FLAGS != 0 {
            return Err(EOPNOTSUPP);
        }
        let may_wait = request.flags() & abi::MSG_DONTWAIT == 0;
        let (default_dest, limit, last_peer) = {
            let mut state = self.state.lock();
            state.clear_notice();
            (
                state.default_dest,
                state.send_limit(),
                state.last_peer.clone(),
            )
        };
        let dest = match request.name() {
            [] => default_dest.ok_or(ENOTCONN)?,
            name => address::parse_unicast(name)?,
        };
        let bound = self.bound.as_ref().ok_or(ENOTCONN)?;
        check_control(request.control())?;
        let len = request.payload().len();
        if len > MAX_MESSAGE_LEN.min(limit) {
            return Err(EMSGSIZE);
        }

        let peer = last_peer
            .filter(|peer| peer.remote() == *dest.ip())
            .or_else(|| self.remember(bound.host.find(*dest.ip())));
        let mut timeout = call.send_timeout();
        if let Some(peer) = peer.as_ref().filter(|peer| peer.is_congested(dest.port())) {
            if may_wait {
                let is_clear = || (!peer.is_congested(dest.port())).then_some(());
                call.wait(&mut timeout, is_clear)?;
            } else {
                self.refuse_while_congested(peer, dest)?;
            }
        }

        let charge = congestion::charge(len);
        let urgent = match self.reserve(charge) {
            Some(urgent) => urgent,
            None if may_wait => call.wait(&mut timeout, || self.reserve(charge))?,
            None => return Err(EAGAIN),
        };
        // Only now is the payload read: io_uring tries again after `EAGAIN` with the same iterator.
        self.compose(bound, dest, request)
            .and_then(|message| self.enqueue(bound, peer, *dest.ip(), message, urgent))
            .inspect_err(|_| self.refund(charge))?;
        Ok(len)
    }

    fn compose(
        self: &Arc<Self>,
        bound: &Binding,
        dest: SocketAddrV4,
        request: &mut SendMsg<'_>,
    ) -> Result<ListArc<Message>> {
        let payload = Payload::from_user(request.payload())?;
        let (source, account) = (bound.address(), Some(self.account()));
        Message::new(source, dest.port(), payload, account, mem::charged()?)
    }

    fn remember(&self, peer: Option<Arc<Peer>>) -> Option<Arc<Peer>> {
        self.state.lock().last_peer.clone_from(&peer);
        peer
    }

    fn refuse_while_congested(&self, peer: &Peer, dest: SocketAddrV4) -> Result {
        // Ask for the notice first and look again, or a map that comes in between is missed.
        self.state.lock().congestion = CongestionNotice::Wanted;
        if peer.is_congested(dest.port()) {
            return Err(ENOBUFS);
        }
        Ok(())
    }

    /// Counts `charge` against the send buffer, unless that is full. The last message may overshoot.
    ///
    /// Returns whether the buffer is now so full that the message needs an ack soon.
    fn reserve(&self, charge: usize) -> Option<bool> {
        let mut state = self.state.lock();
        let limit = state.send_limit();
        (state.unacked < limit).then(|| {
            state.unacked += charge;
            state.unacked >= limit / 2
        })
    }

    fn enqueue(
        &self,
        bound: &Binding,
        mut known: Option<Arc<Peer>>,
        remote: Ipv4Addr,
        mut message: ListArc<Message>,
        urgent: bool,
    ) -> Result {
        // A peer that is forgotten between the look-up and the send has left the table, so the next
        // look-up makes a new one.
        loop {
            if let Some(peer) = known {
                match peer.send(message, urgent) {
                    Ok(()) => return Ok(()),
                    Err(returned) => message = returned,
                }
            }
            known = self.remember(Some(bound.host.peer_for_sending(remote)?));
        }
    }
}

impl Account for Socket {
    fn refund(&self, bytes: usize) {
        let mut state = self.state.lock();
        let limit = state.send_limit();
        let was_full = state.unacked >= limit;
        state.unacked = state.unacked.saturating_sub(bytes);
        if let (true, Some(sock)) = (was_full && state.unacked < limit, &state.sock) {
            sock.wake_writers();
        }
    }
}

/// Skips the control messages of other levels, and refuses those of RDS: none is supported.
fn check_control(mut control: &[u8]) -> Result {
    const WORD: usize = size_of::<usize>();
    const HEADER_LEN: usize = WORD + 8;

    while let Some(header) = control.first_chunk::<HEADER_LEN>() {
        let (len, rest) = header.split_first_chunk::<WORD>().ok_or(EINVAL)?;
        let len = usize::from_ne_bytes(*len);
        if !(HEADER_LEN..=control.len()).contains(&len) {
            return Err(EINVAL);
        }
        if rest.starts_with(&abi::SOL_RDS.to_ne_bytes()) {
            return Err(EOPNOTSUPP);
        }
        control = control
            .get(len.next_multiple_of(WORD)..)
            .unwrap_or_default();
    }
    Ok(())
}
