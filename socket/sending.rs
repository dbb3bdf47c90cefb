// SPDX-License-Identifier: GPL-2.0

//! `sendmsg`, and the two things that hold it back: congestion and the send buffer.

use super::{
    address,
    control::{flag, Control, Offer},
    obstacle::Obstacle,
    send_buffer::{Full, Meter},
    streak::{Place, Streak},
    Binding, Socket,
};
use crate::{
    address::Name,
    kapi::{
        errno::{ENETUNREACH, ENOBUFS, ENOTCONN, EOPNOTSUPP},
        mem,
        pages::{Access, Range, UserPages},
        socket::{abi, Call, Flag, SendMsg, Timeout},
    },
    message::{Draft, Extras},
    operation::{Account, Charge, Kind, Reporting},
    payload::Payload,
    peer::Peer,
    proto::{throttle::Admission, FRAGMENT_LEN, MAX_MESSAGE_LEN},
    stats::Counter,
};
use kernel::{prelude::*, sync::Arc};

/// Most of these mean nothing here, but the kernel adds them on the caller's behalf.
const FLAGS: u32 = abi::MSG_DONTWAIT
    | abi::MSG_ZEROCOPY
    | abi::MSG_NOSIGNAL
    | abi::MSG_EOR
    | abi::MSG_MORE
    | abi::MSG_BATCH
    | abi::MSG_CMSG_COMPAT;

/// One `sendmsg` whose arguments are good.
pub(super) struct Sending<'a, 'm> {
    pub(super) socket: &'a Arc<Socket>,
    pub(super) call: &'a Call<'a>,
    pub(super) request: &'a mut SendMsg<'m>,
    pub(super) bound: &'a Binding,
    pub(super) dest: Name,
    pub(super) tos: u8,
    /// `None` if it may not wait.
    pub(super) timeout: Option<Timeout>,
}

impl Socket {
    pub(super) fn send_message(
        self: &Arc<Self>,
        call: &Call<'_>,
        request: &mut SendMsg<'_>,
    ) -> Result<usize> {
        let flags = request.flags();
        if flags & !FLAGS != 0 {
            return Err(EOPNOTSUPP);
        }
        let mut state = self.state.lock();
        state.notices.forget_hint();
        let (default_dest, last_peer) = (state.default_dest, state.last_peer.clone());
        let (limit, is_metered) = (state.send_limit(), state.unacked.dest_limit != 0);
        let tos = state.options.tos;
        drop(state);

        let dest = match request.name() {
            [] => default_dest.ok_or(ENOTCONN)?,
            name => address::parse_unicast(name)?,
        };
        let bound = self.bound.as_ref().ok_or(ENOTCONN)?;
        address::check_pair(bound.host.address, dest.address)?;
        if self.is_off_device(call.bound_device(), bound.host.address) {
            return Err(ENETUNREACH);
        }
        let control = match request.control().is_empty() && flags & abi::MSG_ZEROCOPY == 0 {
            true => None,
            false => read_control(call, request)?,
        };
        let len = request.payload().len();
        if len > MAX_MESSAGE_LEN.min(limit) {
            return Err(EMSGSIZE);
        }

        self.sync_regions();
        let mut sending = Sending {
            socket: self,
            call,
            request,
            bound,
            dest,
            tos,
            timeout: (flags & abi::MSG_DONTWAIT == 0).then(|| call.send_timeout()),
        };
        match bound.is_loopback() {
            true => sending.loop_back(control.as_deref()),
            false => sending.over_rdma(last_peer, control.as_deref(), is_metered),
        }?;
        Ok(len)
    }

    fn remember(&self, peer: Option<Arc<Peer>>) -> Option<Arc<Peer>> {
        self.state.lock().last_peer.clone_from(&peer);
        peer
    }
}

/// Returns `None` if it asks for nothing.
fn read_control(call: &Call<'_>, request: &SendMsg<'_>) -> Result<Option<KBox<Control>>> {
    let control = Control::parse(request.control())?;
    control
        .operations
        .iter()
        .flatten()
        .try_for_each(|args| args.check())?;
    let is_zero_copy = request.flags() & abi::MSG_ZEROCOPY != 0;
    if is_zero_copy != control.zero_copy.is_some() || (is_zero_copy && !call.has(Flag::ZeroCopy)) {
        return Err(EINVAL);
    }
    if !control.is_needed() {
        return Ok(None);
    }
    Ok(Some(KBox::new(control, mem::charged()?)?))
}

impl Sending<'_, '_> {
    /// Tries `attempt` until it yields, as the port takes no messages until then.
    pub(super) fn despite_congestion<T>(
        &mut self,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        if let Some(timeout) = &mut self.timeout {
            Counter::CongestionWaited.count();
            return self.call.wait(timeout, attempt);
        }
        // Ask for the notice first and look again, or a change that comes in between is missed.
        self.socket.state.lock().notices.watch(self.dest.port);
        attempt()
            .ok_or(ENOBUFS)
            .inspect_err(|_| Counter::CongestionRefused.count())
    }

    fn over_rdma(
        &mut self,
        last_peer: Option<Arc<Peer>>,
        control: Option<&Control>,
        is_metered: bool,
    ) -> Result {
        let (socket, Name { address, port }) = (self.socket, self.dest);
        let peer = last_peer
            .filter(|peer| peer.remote() == address && peer.tos() == self.tos)
            .or_else(|| socket.remember(self.bound.host.find(address, self.tos)));
        if let Some(peer) = &peer {
            self.despite_congestion(|| (!peer.is_congested(port)).then_some(()))?;
        }

        let len = self.request.payload().len();
        let charge = Charge::default().and(len);
        let plain_len = if control.is_none() { len } else { 0 };
        let (is_urgent, place) = self.reserve(charge.bytes, plain_len, is_metered)?;
        let draft = Draft {
            source_port: self.bound.port,
            dest_port: port,
            account: Some(socket.account()),
            is_metered,
            is_urgent,
            ..Draft::default()
        };
        // Only now is the payload read: io_uring tries again after `EAGAIN` with the same iterator.
        match control {
            None => self.queue_plain(peer, draft, place),
            Some(control) => self.queue_with(peer, draft, control),
        }
        .inspect_err(|_| socket.refund(charge, is_metered.then_some(address)))
    }

    /// Counts `charge` against the send buffer. Returns whether the message needs an ack soon, and
    /// a place for `len` bytes.
    fn reserve(&mut self, charge: usize, len: usize, is_metered: bool) -> Result<(bool, Place)> {
        let mut meter = match is_metered {
            true => Some(Meter::new(mem::charged()?)?),
            false => None,
        };
        let (socket, dest, may_wait) = (self.socket, self.dest, self.timeout.is_some());
        let mut attempt = || {
            let mut state = socket.state.lock();
            state.options.has_sent = true;
            let limit = state.send_limit();
            let result = state
                .unacked
                .reserve(charge, limit, dest.address, &mut meter);
            if result == Err(Full::Destination) && !may_wait {
                state.notices.watch(dest.port);
            }
            let queued = state.unacked.messages();
            result.map(|is_urgent| (is_urgent, state.streak.place(dest.address, len, queued)))
        };
        let full = match attempt() {
            Ok(reserved) => return Ok(reserved),
            Err(full) => full,
        };
        Counter::SendBufferFull.count();
        match (&mut self.timeout, full) {
            (Some(timeout), _) => self.call.wait(timeout, || attempt().ok()),
            (None, Full::Socket) => Err(EAGAIN),
            // `poll` says that the socket is writable, so `EAGAIN` would have the process spin.
            (None, Full::Destination) => Err(ENOBUFS),
        }
    }

    fn queue_plain(&mut self, peer: Option<Arc<Peer>>, mut draft: Draft, place: Place) -> Result {
        let source = self.request.payload();
        let sheet = match place {
            Place::Apart => None,
            Place::Here(sheet) => Some(sheet),
            Place::NewSheet => {
                let (front, rest) = Streak::new_sheet(source.len())?;
                self.socket
                    .state
                    .lock()
                    .streak
                    .resume(self.dest.address, rest);
                Some(front)
            }
        };
        draft.payload = match sheet {
            None => Payload::from_user(source)?,
            Some(sheet) => {
                let slice = sheet.fill(source)?;
                Counter::CopiedIn.add(slice.len());
                Payload::Shared(slice)
            }
        };
        self.enqueue(peer, draft)
    }

    #[inline(never)]
    fn queue_with(&mut self, peer: Option<Arc<Peer>>, draft: Draft, control: &Control) -> Result {
        let cookie = match &control.offer {
            None => 0,
            Some(Offer::Existing(cookie)) if self.socket.has_region(*cookie) => *cookie,
            Some(Offer::Existing(_)) => return Err(EINVAL),
            Some(Offer::New(args)) => loop {
                match self.socket.make_region(args) {
                    Err(error) if error == ENODEV => self.wait_out(Obstacle::NoDevice)?,
                    result => break result?,
                }
            },
        };
        let result = self
            .embellish(draft, control, cookie)
            .and_then(|draft| self.enqueue(peer, draft));
        if let (Err(_), Some(Offer::New(_))) = (result, &control.offer) {
            // Another thread may have freed it already.
            let _ = self.socket.free_region(cookie);
        }
        result
    }

    fn wait_out(&mut self, obstacle: Obstacle) -> Result {
        (self.socket).wait_out(obstacle, self.call, self.timeout.as_mut())
    }

    /// Waits until the user may send an operation. Returns whether that is a slowed user's one try.
    fn admit_operation(&mut self) -> Result<bool> {
        let common = &self.socket.namespace.directory.common;
        loop {
            match common.throttles.admit(self.socket.user, common.now()) {
                Admission::Wait => self.wait_out(Obstacle::Slowed)?,
                admission => return Ok(admission == Admission::Try),
            }
        }
    }

    /// Adds the payload, and all that `control` asks for.
    fn embellish(&mut self, mut draft: Draft, control: &Control, cookie: u64) -> Result<Draft> {
        let is_try = control.has_operations() && self.admit_operation()?;
        let mut extras = KBox::new(Extras::default(), mem::charged()?)?;
        extras.marks.cookie = cookie;
        if cookie != 0 {
            self.socket.state.lock().has_offered = true;
        }
        extras.marks.used_key = control.operations[0].map(|args| args.cookie as u32);
        // The last operation succeeds only if the one before it has.
        let last = control.operations.iter().rposition(Option::is_some);
        for (index, (operation, args)) in extras
            .operations
            .iter_mut()
            .zip(&control.operations)
            .enumerate()
        {
            *operation = args
                .as_ref()
                .map(|args| {
                    self.socket
                        .make_operation(args, is_try && last == Some(index))
                })
                .transpose()?;
        }

        let len = self.request.payload().len();
        if let Some(cookie) = control.zero_copy {
            // Less than a frame is cheaper to copy, and frames cannot gather many buffers.
            if let Some(start) = self.request.user_address().filter(|_| len >= FRAGMENT_LEN) {
                let range = Range::new(start as u64, len as u64)?;
                extras.pages = Some(UserPages::pin(&[range], Access::Read)?);
                self.request.payload().advance(len);
                Counter::ZeroCopy.count();
            }
            let kind = extras
                .pages
                .as_ref()
                .map_or(Kind::Copied, |_| Kind::ZeroCopy);
            extras.zero_copy =
                Some((self.socket).make_receipt(kind, cookie.into(), Reporting::All)?);
        }
        extras.is_silent = len == 0
            && control.has_operations()
            && control
                .operations
                .iter()
                .flatten()
                .all(|args| args.flags & flag::SILENT != 0);
        draft.payload = match extras.is_silent {
            // Without a byte, a probe would be taken for an ack.
            true => Payload::from_bytes(&[0], mem::charged()?)?,
            false => Payload::from_user(self.request.payload())?,
        };
        draft.is_urgent |= control.has_operations() || control.zero_copy.is_some();
        draft.extras = Some(extras);
        Ok(draft)
    }

    fn enqueue(&self, mut known: Option<Arc<Peer>>, mut draft: Draft) -> Result {
        let remote = self.dest.address;
        // A peer that is forgotten between the look-up and the send has left the table, so the next
        // look-up makes a new one.
        loop {
            if let Some(peer) = known {
                match peer.send(draft)? {
                    None => return Ok(()),
                    Some(returned) => draft = returned,
                }
            }
            known = self
                .socket
                .remember(Some(self.bound.host.peer_for_sending(remote, self.tos)?));
        }
    }
}
