// SPDX-License-Identifier: GPL-2.0

//! How a peer takes messages from sockets, and gives them up when a socket cancels or closes.

use super::{Peer, PeerInner};
use crate::diag::{Counter, DropReason};
use crate::kapi::{mem, Task};
use crate::proto::{ActiveLink, OrphanFilter, MAP_LEN};
use crate::send::{Message, MessageInit, OrphanCopies, Orphaned, SockOwner, UninitMessage};
use kernel::list::List;
use kernel::prelude::*;
use kernel::sync::{Arc, ArcBorrow};

impl Peer {
    /// Queues a message and sends what is due. May sleep.
    ///
    /// Gives `init` back if the peer has been forgotten. Fails with `ENOSPC` if its queue is full.
    pub(crate) fn send(self: &Arc<Self>, init: MessageInit) -> Result<Option<MessageInit>> {
        let mut inner = self.inner.lock();
        let memory = if let Some(spare) = inner.state.session.queue.spare.take() {
            spare
        } else {
            drop(inner);
            // Without the review, a peer that was made for this message would never be forgotten.
            let memory = mem::charged().and_then(UninitMessage::new);
            let memory = memory.inspect_err(|_| self.review())?;
            inner = self.inner.lock();
            memory
        };
        if inner.is_forgotten {
            return Ok(Some(init));
        }
        if inner.state.session.queue.is_full() {
            return Err(ENOSPC);
        }
        if inner.state.is_down() && !inner.state.session.has_messages() {
            self.schedule();
        }
        let message = memory.fill(init, inner.state.session.number());
        let plain_len = message.extras.is_none().then(|| message.len());
        inner.state.session.queue.push(message);
        if let Some(mut transmitter) = inner.transmitter() {
            if let Err(error) = transmitter.message_queued(plain_len, || self.now()) {
                self.lose_link(&mut inner, error.into());
            }
        }
        Ok(None)
    }

    /// Sends what is due.
    pub(super) fn xmit(self: &Arc<Self>, inner: &mut PeerInner) {
        if let Some(Err(error)) = inner.transmitter().map(|mut it| it.transmit(|| self.now())) {
            self.lose_link(inner, error.into());
        }
    }

    /// Has what is queued acknowledged as soon as it is sent, for a process that waits for that.
    pub(crate) fn ask_for_ack(self: &Arc<Self>) {
        let inner = &mut *self.inner.lock();
        inner.state.session.ask_for_ack();
        self.xmit(inner);
    }

    /// Sends our new congestion map.
    pub(super) fn announce(self: &Arc<Self>, map: &Arc<Message>) {
        let inner = &mut *self.inner.lock();
        Counter::MapQueued.count();
        inner.state.session.queue.map = map.clone();
        (inner.state.active_link().iter_mut()).for_each(ActiveLink::map_changed);
        self.xmit(inner);
    }

    /// Asks the remote host again for the messages that we have refused, if there are any.
    pub(super) fn request_resend(self: &Arc<Self>) {
        let inner = &mut *self.inner.lock();
        let is_refusing = inner.state.link().is_some_and(|link| link.is_refusing());
        let link = inner.state.active_link().filter(|_| is_refusing);
        match link.map(|mut link| link.request_resend()) {
            Some(Err(reason)) => drop(self.lose_link(inner, reason.into())),
            Some(Ok(())) => self.xmit(inner),
            None => {}
        }
    }

    /// Discards the messages of `owner`, or those that it has for `port`. Returns their number.
    pub(super) fn cancel(
        self: &Arc<Self>,
        owner: &Arc<dyn SockOwner>,
        port: Option<u16>,
        why: DropReason,
    ) -> usize {
        // The messages are freed with no spinlock held.
        let mut removed = List::new();
        let count = (self.inner.lock().state.session.queue).cancel(owner, port, why, &mut removed);
        if count != 0 {
            self.review();
        }
        count
    }

    /// Whether the peer has messages of `owner`, and a link that is up or has not failed yet.
    pub(crate) fn expects_ack_for(&self, owner: &Arc<dyn SockOwner>) -> bool {
        let state = &self.inner.lock().state;
        let mut messages = state.session.queue.messages_of(owner);
        state.path.history.failed_attempts == 0 && messages.next().is_some()
    }

    /// Calls `f` on the messages of `owner`, oldest first, under a spinlock.
    pub(crate) fn for_each_of(
        &self,
        owner: &Arc<dyn SockOwner>,
        f: impl FnMut(ArcBorrow<'_, Message>),
    ) {
        let state = &self.inner.lock().state;
        state.session.queue.messages_of(owner).for_each(f);
    }

    /// Keeps those messages of a closing socket that can outlive its process, or their `copies`.
    pub(crate) fn orphan(
        &self,
        owner: &Arc<dyn SockOwner>,
        scratch: &mut [u8; MAP_LEN],
        copies: &mut OrphanCopies,
    ) -> Orphaned {
        // The messages are freed with no spinlock held.
        let mut removed = List::new();
        let mut inner = self.inner.lock();
        (inner.state.session.queue).orphan(owner, OrphanFilter::new(scratch), copies, &mut removed)
    }
}
