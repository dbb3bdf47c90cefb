// SPDX-License-Identifier: GPL-2.0

//! Giving up what is queued: `close`, with `SO_LINGER`, and `RDS_CANCEL_SENT_TO`.

use super::{notices::Notices, Binding, Socket};
use crate::{
    address::Name,
    discard::Discard,
    kapi::socket::{Call, Flag, Timeout},
    peer::Peer,
    stats::Counter,
};
use core::mem::{replace, take};
use kernel::{list::List, sync::Arc};

/// The longest that an exiting process lingers, as nothing can interrupt it.
const EXIT_LINGER_MILLIS: u32 = 30_000;

/// The longest wait for the device to let go of a process's pages. They stay pinned until it has.
const OPERATION_MILLIS: u32 = 10_000;

impl Socket {
    pub(super) fn close(self: &Arc<Self>, call: &Call<'_>) {
        if let Some(bound) = self.bound.as_ref() {
            self.stop_receiving(bound);
            if call.has(Flag::Linger) && !call.is_in_a_hurry() {
                self.linger(call, bound);
            }
            if self.state.lock().unacked.total() != 0 {
                bound.host.cancel(&self.account(), None);
            }
            bound.host.unbind(bound.port);
            if !call.is_exiting() && !call.is_in_a_hurry() {
                self.wait_for_operations(call, Notices::has_operations);
            }
        }

        self.namespace.strike_off(self);
        let mut holdings = self.holdings.lock();
        let held = (take(&mut holdings.regions), holdings.member.take());
        drop(holdings);
        drop(held);

        let mut state = self.state.lock();
        let garbage = (
            state.sock.take(),
            state.last_peer.take(),
            take(&mut state.streak),
            state.options.tracer.take(),
        );
        drop(state);
        drop(garbage);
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

    /// Waits until all is acknowledged, the time is up, or a signal comes.
    fn linger(&self, call: &Call<'_>, bound: &Binding) {
        let is_done = || (self.state.lock().unacked.total() == 0).then_some(());
        if is_done().is_some() {
            return;
        }
        let mut timeout = call.linger_timeout();
        if call.is_exiting() {
            timeout = timeout.at_most(EXIT_LINGER_MILLIS);
        }
        bound.host.for_each_peer(Peer::ask_for_ack);
        // `close` has no way to report a failure.
        let _ = call.wait(&mut timeout, is_done);
    }

    pub(super) fn cancel_sent_to(self: &Arc<Self>, call: &Call<'_>, bound: &Binding, dest: Name) {
        bound.host.cancel(&self.account(), Some(dest));
        self.wait_for_operations(call, Notices::has_cancelled_operations);
    }

    /// So that the process can put its buffers to another use.
    fn wait_for_operations(&self, call: &Call<'_>, remain: fn(&Notices) -> bool) {
        let are_gone = || (!remain(&self.state.lock().notices)).then_some(());
        let _ = call.wait(&mut Timeout::millis(OPERATION_MILLIS), are_gone);
    }
}
