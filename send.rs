// SPDX-License-Identifier: GPL-2.0

//! A peer's queue of messages, and how they become work requests.

use crate::{
    kapi::{
        hooks::{self, Point},
        rdma::{Connection, Handler},
    },
    message::{Account, Message},
    proto::{
        congestion,
        outbound::{Body, Envelope, Store},
        session::Session,
    },
};
use kernel::{
    list::{List, ListArc},
    prelude::*,
    sync::Arc,
};

/// The most pongs that wait for one peer. Pings beyond go unanswered.
const MAX_PONGS: usize = 1024;

/// The messages to one peer that it has not acknowledged, oldest first.
pub(crate) struct SendQueue {
    started: List<Message>,
    waiting: List<Message>,
    /// How many of them are pongs, which no socket accounts for.
    pongs: usize,
    /// Our congestion map.
    pub(crate) map: Arc<Message>,
}

impl SendQueue {
    pub(crate) fn new(map: Arc<Message>) -> Self {
        Self {
            started: List::new(),
            waiting: List::new(),
            pongs: 0,
            map,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.started.is_empty() && self.waiting.is_empty()
    }

    pub(crate) fn has_room_for_pong(&self) -> bool {
        self.pongs < MAX_PONGS
    }

    pub(crate) fn push(&mut self, message: ListArc<Message>) {
        self.pongs += usize::from(message.account.is_none());
        self.waiting.push_back(message);
    }

    /// Moves the messages of `account` to `cancelled`. One that is half sent is still finished.
    pub(crate) fn cancel(&mut self, account: &Arc<dyn Account>, cancelled: &mut List<Message>) {
        for list in [&mut self.started, &mut self.waiting] {
            let mut cursor = list.cursor_front();
            while let Some(next) = cursor.peek_next() {
                let owner = next.account.as_ref();
                if owner.is_some_and(|owner| Arc::ptr_eq(owner, account)) {
                    cancelled.push_back(next.remove());
                } else {
                    cursor.move_next();
                }
            }
        }
    }
}

impl Store for SendQueue {
    type Payload = Arc<Message>;

    fn start_next(&mut self) -> Option<(Envelope, Arc<Message>)> {
        let message = self.waiting.pop_front()?;
        let started = (message.envelope(), message.clone_arc());
        self.started.push_back(message);
        Some(started)
    }

    fn acknowledge(&mut self, sequence: u64) {
        while let Some(message) = self.started.pop_front() {
            if message.envelope().sequence > sequence {
                self.started.push_front(message);
                break;
            }
            match &message.account {
                Some(account) => account.refund(congestion::charge(message.payload.len())),
                None => self.pongs -= 1,
            }
        }
    }

    fn rewind(&mut self) {
        self.started.push_all_back(&mut self.waiting);
        core::mem::swap(&mut self.started, &mut self.waiting);
    }

    fn map(&self) -> Arc<Message> {
        self.map.clone()
    }
}

/// Posts as many frames as are due and fit, in one chain. Does not sleep.
pub(crate) fn transmit<H: Handler>(
    connection: &mut Connection<H, Message>,
    session: &mut Session<Arc<Message>>,
    queue: &mut SendQueue,
) -> Result {
    while connection.has_room() && !(session.is_mid_message() && hooks::is_held(Point::Fragment)) {
        let Some(frame) = session.next_frame(queue) else {
            break;
        };
        match frame.body {
            Body::Fixed(bytes) => connection.stage_copy(&frame.header, bytes)?,
            Body::Fragment { payload, index } => {
                connection.stage_from(&frame.header, payload, index)?;
            }
        }
    }
    connection.post()
}
