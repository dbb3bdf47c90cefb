// SPDX-License-Identifier: GPL-2.0

//! How a peer takes messages, and when it posts them.

use super::{Peer, State};
use crate::{
    cm::Link,
    discard::Discard,
    kapi::mem,
    message::{Blank, Copies, Draft, Message},
    operation::Account,
    proto::{
        congestion::MAP_LEN,
        extension::{MAX_SPAN, RECORD_LEN},
        orphan::Filter,
        FRAGMENT_LEN,
    },
    send::{self, Orphaned},
    stats::Counter,
};
use kernel::{
    list::{List, ListArc},
    prelude::*,
    sync::{Arc, ArcBorrow},
};

impl Peer {
    /// Queues `draft` and sends what it can. Gives it back if the peer has been forgotten. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if the queue is full.
    pub(crate) fn send(self: &Arc<Self>, draft: Draft) -> Result<Option<Draft>> {
        let mut state = self.state.lock();
        let blank = if let Some(spare) = state.queue.spare.take() {
            spare
        } else {
            drop(state);
            // A peer that was made for this message would otherwise stay.
            let blank = mem::charged().and_then(Blank::new);
            let blank = blank.inspect_err(|_| self.review(false))?;
            state = self.state.lock();
            blank
        };
        if state.forgotten {
            return Ok(Some(draft));
        }
        if state.queue.is_full() {
            return Err(ENOSPC);
        }
        let was_idle = !state.queue.has_sockets_waiting();
        let message = blank.fill(draft);
        let plain_len = message.extras.is_none().then(|| message.len());
        state.enqueue(message);
        if state.link.is_none() && was_idle {
            self.schedule();
        }
        let result = match plain_len {
            Some(len) => state.transmit_plain(len),
            None => state.transmit(),
        };
        if let Err(error) = result {
            self.lose(&mut state, error.into());
        }
        Ok(None)
    }

    /// Discards the messages of `account` for `why`: those for `port`, if that is given.
    pub(super) fn cancel(
        self: &Arc<Self>,
        account: &Arc<dyn Account>,
        port: Option<u16>,
        why: Discard,
    ) -> usize {
        // They are freed with no spinlock held.
        let mut removed = List::new();
        let count = self
            .state
            .lock()
            .queue
            .cancel(account, port, why, &mut removed);
        if count != 0 {
            self.review(false);
        }
        count
    }

    /// Whether it has messages of `account`, and a link that is up or has not failed yet.
    pub(crate) fn expects_ack_for(&self, account: &Arc<dyn Account>) -> bool {
        let state = self.state.lock();
        let has_some = |started| {
            state
                .queue
                .messages(started)
                .iter()
                .any(|it| it.is_from(account))
        };
        state.history.failed_attempts == 0 && (has_some(true) || has_some(false))
    }

    /// Calls `f` on the messages of `account`, oldest first, under a spinlock.
    pub(crate) fn for_each_of(
        &self,
        account: &Arc<dyn Account>,
        mut f: impl FnMut(ArcBorrow<'_, Message>),
    ) {
        let queue = &self.state.lock().queue;
        for started in [true, false] {
            let messages = queue.messages(started).iter();
            messages.filter(|it| it.is_from(account)).for_each(&mut f);
        }
    }

    /// Keeps those messages of a closing socket that can outlive its process, or their `copies`.
    pub(crate) fn orphan(
        &self,
        account: &Arc<dyn Account>,
        scratch: &mut [u8; MAP_LEN],
        copies: &mut Copies,
    ) -> Orphaned {
        // They are freed with no spinlock held.
        let mut removed = List::new();
        let mut state = self.state.lock();
        (state.queue).orphan(account, Filter::new(scratch), copies, &mut removed)
    }

    /// Has what is queued acknowledged as soon as it is sent, for a process that waits for that.
    pub(crate) fn ask_for_ack(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if !state.queue.is_empty() {
            state.session.ask_for_ack();
            self.pump(&mut state);
        }
    }

    /// Sends our new congestion map.
    pub(super) fn announce(self: &Arc<Self>, map: &Arc<Message>) {
        let mut state = self.state.lock();
        Counter::MapQueued.count();
        state.queue.map = map.clone();
        state.session.map_changed();
        self.pump(&mut state);
    }

    /// Sends what is due.
    pub(super) fn pump(self: &Arc<Self>, state: &mut State) {
        if let Err(error) = state.transmit() {
            self.lose(state, error.into());
        }
    }
}

impl State {
    /// Whether messages and acks are to wait for a beat. Never on iWARP, where a beat is a frame.
    fn is_stalled(&mut self) -> bool {
        self.watch.is_overdue()
            && (self.link.as_mut().and_then(Link::wired))
                .is_some_and(|(connection, _)| connection.is_beating())
    }

    /// Posts what is due, in one chain. While stalled, that is only receives and what is already staged.
    pub(super) fn transmit(&mut self) -> Result {
        if !self.is_stalled() {
            return self.flush();
        }
        let wired = self.link.as_mut().and_then(Link::wired);
        wired.map_or(Ok(()), |(connection, _)| connection.post())
    }

    /// Posts what is due, whatever is under way.
    pub(super) fn flush(&mut self) -> Result {
        let Some((connection, _)) = self.link.as_mut().and_then(Link::wired) else {
            return Ok(());
        };
        self.held = 0;
        if send::is_due(&self.session, &self.queue) {
            send::stage(connection, &mut self.session, &mut self.queue)?;
        }
        connection.post()
    }

    /// [`Self::transmit`] after a plain message of `len` bytes. That waits for company only behind a send
    /// that is under way, whose completion sends it, and only while another like it would fit the frame.
    ///
    /// A message that follows an answer is not worth a completion. From the second on, they are.
    fn transmit_plain(&mut self, len: usize) -> Result {
        if self.is_stalled() {
            return Ok(());
        }
        let Some((connection, _)) = self.link.as_mut().and_then(Link::wired) else {
            return Ok(());
        };
        self.held += RECORD_LEN + len;
        if connection.is_busy() && self.held + RECORD_LEN + len <= MAX_SPAN * FRAGMENT_LEN {
            return Ok(());
        }
        self.held = 0;
        send::stage(connection, &mut self.session, &mut self.queue)?;
        if core::mem::replace(&mut self.is_streaming, true) {
            connection.signal();
        }
        connection.post()
    }

    pub(super) fn enqueue(&mut self, message: ListArc<Message>) {
        message.stamp(self.session.number());
        self.queue.push(message);
    }
}
