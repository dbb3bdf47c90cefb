// SPDX-License-Identifier: GPL-2.0

//! What becomes of queued messages at `close`, and at `RDS_CANCEL_SENT_TO`.

use super::{Binding, Socket};
use crate::{
    address::Name,
    discard::Discard,
    kapi::{
        self, mem,
        socket::{Call, Flag, Timeout},
    },
    message::Copies,
    peer::Peer,
    proto::congestion::MAP_LEN,
    stats::Counter,
};
use core::mem::{replace, take};
use kernel::{list::List, prelude::*, sync::Arc};

/// The longest that an exiting process lingers, as nothing can interrupt it.
const EXIT_LINGER_MILLIS: u32 = 30_000;

/// How long `close` waits for messages that cannot outlive their socket, before it discards them.
const GRACE_MILLIS: u32 = 2000;

/// The longest wait for the device to let go of a process's pages. They stay pinned until it has.
const PAGES_MILLIS: u32 = 10_000;

impl Socket {
    pub(super) fn close(self: &Arc<Self>, call: &Call<'_>) {
        let mut has_orphans = false;
        if let Some(bound) = self.bound.as_ref() {
            self.stop_receiving(bound);
            has_orphans = !self.is_acknowledged() && self.stop_sending(call, bound);
            self.take_pages_back(call, bound);
            bound.host.unbind(bound.port);
        }

        self.namespace.strike_off(self);
        let regions = take(&mut self.holdings.lock().regions);
        drop(regions);
        if !has_orphans {
            self.leave_namespace();
        }

        let mut state = self.state.lock();
        state.is_closing = true;
        let garbage = (
            state.sock.take(),
            state.last_peer.take(),
            take(&mut state.streak),
            state.options.tracer.take(),
            state.notices.take_unread(),
        );
        drop(state);
        drop(garbage);
    }

    /// Gives up the messages that are still unacknowledged, for `reason`. May sleep.
    pub(super) fn give_up(self: &Arc<Self>, reason: Discard) {
        if let Some(bound) = self.bound.as_ref().filter(|_| !self.is_acknowledged()) {
            let count = bound.host.cancel(&self.account(), None, reason);
            self.log_loss(bound, count, reason);
        }
    }

    /// If no other socket keeps the namespace open, this drops its links. Sleeps.
    pub(super) fn leave_namespace(&self) {
        let member = self.holdings.lock().member.take();
        drop(member);
    }

    fn log_loss(&self, bound: &Binding, count: usize, reason: Discard) {
        if count != 0 {
            let (Name { address, port }, user) = (bound.name(), self.user);
            kapi::warn_limited(format_args!(
                "giving up {count} unacknowledged messages of the closed socket at {address} \
                 port {port} (user {user}): {reason}"
            ));
        }
    }

    fn is_acknowledged(&self) -> bool {
        self.state.lock().unacked.total() == 0
    }

    fn stop_receiving(&self, bound: &Binding) {
        let mut state = self.state.lock();
        state.is_closing = true;
        let (backlog, unread) = (
            take(&mut state.backlog),
            replace(&mut state.received, List::new()),
        );
        drop(state);
        for datagram in &unread {
            Counter::BytesFreed.add(datagram.len());
            datagram
                .message
                .discard(Discard::Unread, bound.host.address);
        }
        drop(unread);

        // Before the port is free, so that this cannot undo what its next owner sets.
        if backlog.is_congested() {
            bound.host.set_congested(bound.port, false);
        }
        if backlog.has_refused() {
            bound.host.invite_again();
        }
    }

    /// Returns whether the unacknowledged messages outlive the socket, as orphans.
    fn stop_sending(self: &Arc<Self>, call: &Call<'_>, bound: &Binding) -> bool {
        let linger = call.has(Flag::Linger).then(|| call.linger_timeout());
        if linger.as_ref().is_some_and(Timeout::is_zero) {
            bound.host.cancel(&self.account(), None, Discard::Cancelled);
            return false;
        }
        bound.host.for_each_peer(Peer::ask_for_ack);
        if let Some(timeout) = linger.filter(|_| !call.is_in_a_hurry()) {
            self.linger(call, timeout);
        }
        let bytes = self.detach_messages(call, bound);
        if self.is_acknowledged() {
            return false;
        }
        let result = bytes.and_then(|bytes| self.orphans.adopt(self, bytes));
        if result.is_err() {
            self.grant_grace(call, bound);
            self.give_up(Discard::OrphanLimit);
        }
        result.is_ok()
    }

    /// Waits until all is acknowledged, the time is up, or a signal comes.
    fn linger(&self, call: &Call<'_>, mut timeout: Timeout) {
        if call.is_exiting() {
            timeout = timeout.at_most(EXIT_LINGER_MILLIS);
        }
        // `close` has no way to report a failure.
        let _ = call.wait(&mut timeout, || self.is_acknowledged().then_some(()));
    }

    /// Waits a moment for messages that are about to be discarded, if their acks can be expected.
    fn grant_grace(self: &Arc<Self>, call: &Call<'_>, bound: &Binding) {
        let (account, mut is_expected) = (self.account(), false);
        (bound.host).for_each_peer(|peer| is_expected |= peer.expects_ack_for(&account));
        if is_expected && !call.is_in_a_hurry() {
            call.wait_uninterruptible(GRACE_MILLIS, || self.is_acknowledged());
        }
    }

    /// Makes the messages independent of the process, and returns the memory that they then hold.
    fn detach_messages(self: &Arc<Self>, call: &Call<'_>, bound: &Binding) -> Result<usize> {
        let state = self.state.lock();
        let needs_process = state.has_offered || state.notices.has_operations();
        drop(state);
        if needs_process {
            self.grant_grace(call, bound);
        }

        let (account, host) = (self.account(), &bound.host);
        let zero_copies = self.state.lock().notices.zero_copies();
        let mut copies = Copies::with_capacity(zero_copies)?;
        if zero_copies != 0 {
            host.for_each_peer(|peer| peer.for_each_of(&account, |message| copies.add(message)));
            copies.make();
        }
        let mut scratch = KBox::init(pin_init::init_zeroed::<[u8; MAP_LEN]>(), mem::sleeping()?)?;
        let (mut bytes, mut discarded) = (0, 0);
        host.for_each_peer(|peer| {
            let kept = peer.orphan(&account, &mut scratch, &mut copies);
            (bytes, discarded) = (bytes + kept.bytes, discarded + kept.discarded);
        });
        self.log_loss(bound, discarded, Discard::OrphanOperation);
        Ok(bytes)
    }

    /// Waits until the device has finished with the buffers of zero-copy sends and operations, which
    /// the process may now change. A link that keeps them for too long is dropped.
    fn take_pages_back(&self, call: &Call<'_>, bound: &Binding) {
        let are_back = || !self.state.lock().notices.lends_pages();
        if !call.wait_uninterruptible(GRACE_MILLIS, are_back) {
            bound.host.for_each_peer(Peer::reset_if_lending);
            call.wait_uninterruptible(PAGES_MILLIS, are_back);
        }
    }

    pub(super) fn cancel_sent_to(self: &Arc<Self>, call: &Call<'_>, bound: &Binding, dest: Name) {
        bound
            .host
            .cancel(&self.account(), Some(dest), Discard::Cancelled);
        // The process may then put the buffers of its operations to another use.
        let are_gone = || (!self.state.lock().notices.has_cancelled_operations()).then_some(());
        let _ = call.wait(&mut Timeout::millis(PAGES_MILLIS), are_gone);
    }
}
