// SPDX-License-Identifier: GPL-2.0

//! A peer's queue of messages, and how they become work requests.

use crate::{
    address::Address,
    discard::Discard,
    kapi::{
        hooks::{self, Point},
        rdma::{Atomics, Connection, Handler, Operation as _},
    },
    message::{Blank, Message},
    operation::{Account, Charge, Status},
    pack::Pack,
    proto::{
        header::HEADER_LEN,
        outbound::{AckPace, Body, Envelope, Store},
        session::Session,
    },
    stats::Counter,
    tunables,
};
use kernel::{
    list::{List, ListArc},
    prelude::*,
    sync::Arc,
};

/// The most pongs that wait for one peer. Pings beyond go unanswered.
const MAX_PONGS: usize = 1024;

/// The most messages that wait for one peer, which bounds each walk under its lock.
const MAX_MESSAGES: usize = 1 << 20;

/// The slots that messages leave free, so that a busy link can still register a region.
const SPARE_SLOTS: usize = 1;

/// The indices of [`SendQueue::loads`].
const WAITING: usize = 0;
const STARTED: usize = 1;

/// A message's first frame, which waits until the operations before it are staged.
struct Prelude {
    header: [u8; HEADER_LEN],
    message: Arc<Message>,
    fragments: usize,
    /// Which operation is next, and which of its steps.
    operation: usize,
    step: usize,
}

/// Some of a peer's messages.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Load {
    fn add(&mut self, message: &Message) {
        self.messages += 1;
        self.bytes += message.len();
    }

    fn remove(&mut self, message: &Message) {
        self.messages -= 1;
        self.bytes -= message.len();
    }
}

/// The messages to one peer that it has not acknowledged, oldest first.
pub(crate) struct SendQueue {
    local: Address,
    remote: Address,
    started: List<Message>,
    waiting: List<Message>,
    prelude: Option<Prelude>,
    /// Those that are waiting, and those that are started.
    loads: [Load; 2],
    /// How many of all are pongs, which no socket accounts for.
    pongs: usize,
    /// Left by an acknowledged message, to spare the next an allocation.
    pub(crate) spare: Option<Blank>,
    /// Our congestion map.
    pub(crate) map: Arc<Message>,
    /// What the device of the current link can do.
    pub(crate) atomics: Atomics,
}

impl SendQueue {
    pub(crate) fn new(local: Address, remote: Address, map: Arc<Message>) -> Self {
        Self {
            local,
            remote,
            started: List::new(),
            waiting: List::new(),
            prelude: None,
            loads: Default::default(),
            pongs: 0,
            spare: None,
            map,
            atomics: Atomics::None,
        }
    }

    /// Of the messages that are waiting, and of those that are started.
    pub(crate) fn loads(&self) -> [Load; 2] {
        self.loads
    }

    fn len(&self) -> usize {
        self.loads[WAITING].messages + self.loads[STARTED].messages
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a message is waiting for its operations to be staged.
    pub(crate) fn is_operating(&self) -> bool {
        self.prelude.is_some()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() >= MAX_MESSAGES
    }

    /// Whether it holds more than pongs, which are not worth a link.
    pub(crate) fn has_sockets_waiting(&self) -> bool {
        self.len() > self.pongs
    }

    pub(crate) fn has_room_for_pong(&self) -> bool {
        self.pongs < MAX_PONGS
    }

    /// Those that have been started on the current link, or the others.
    pub(crate) fn messages(&self, started: bool) -> &List<Message> {
        match started {
            true => &self.started,
            false => &self.waiting,
        }
    }

    pub(crate) fn push(&mut self, message: ListArc<Message>) {
        Counter::Queued.count();
        self.loads[WAITING].add(&message);
        self.pongs += usize::from(message.account.is_none());
        self.waiting.push_back(message);
    }

    /// Whether a message of `account` has yet to be started.
    pub(crate) fn has_waiting(&self, account: &Arc<dyn Account>) -> bool {
        self.waiting.iter().any(|message| {
            let owner = message.account.as_ref();
            owner.is_some_and(|owner| Arc::ptr_eq(owner, account))
        })
    }

    /// Moves the messages of `account` to `cancelled`: those for `port`, if that is given.
    ///
    /// One that is half sent is still finished.
    pub(crate) fn cancel(
        &mut self,
        account: &Arc<dyn Account>,
        port: Option<u16>,
        cancelled: &mut List<Message>,
    ) {
        for (list, index) in [(&mut self.started, STARTED), (&mut self.waiting, WAITING)] {
            let mut cursor = list.cursor_front();
            while let Some(next) = cursor.peek_next() {
                let owner = next.account.as_ref();
                if owner.is_some_and(|owner| Arc::ptr_eq(owner, account))
                    && port.is_none_or(|port| port == next.dest_port)
                {
                    next.operations().for_each(|operation| operation.cancel());
                    refund(&next, Charge::default(), self.remote);
                    note(Discard::Cancelled, &next, self.local, self.remote);
                    self.loads[index].remove(&next);
                    cancelled.push_back(next.remove());
                } else {
                    cursor.move_next();
                }
            }
        }
    }

    /// Accounts for a message that has left the queue for good, and refunds `earlier` with it.
    fn retire(&mut self, message: &Message, earlier: Charge) {
        self.pongs -= usize::from(message.account.is_none());
        refund(message, earlier, self.remote);
    }

    /// The same for one whose operation has failed, or may have.
    fn abandon(&mut self, message: &Message) {
        note(Discard::OperationFailed, message, self.local, self.remote);
        self.retire(message, Charge::default());
    }
}

fn note(why: Discard, message: &Message, local: Address, remote: Address) {
    let (source, dest) = (
        local.name(message.source_port),
        remote.name(message.dest_port),
    );
    why.note(source, dest, message.len());
}

fn refund(message: &Message, earlier: Charge, remote: Address) {
    if let Some(account) = &message.account {
        let metered = message.is_metered.then_some(remote);
        account.refund(earlier.and(message.len()), metered);
    }
}

impl Store for SendQueue {
    type Payload = Arc<Message>;

    fn start_next(&mut self) -> Option<(Envelope, Arc<Message>)> {
        loop {
            let message = self.waiting.pop_front()?;
            self.loads[WAITING].remove(&message);
            let is_possible = message.extras.is_none()
                || message
                    .operations()
                    .all(|it| it.has_succeeded() || it.transfer().verb.needs() <= self.atomics);
            if is_possible {
                let started = (message.envelope(), message.clone_arc());
                self.loads[STARTED].add(&message);
                self.started.push_back(message);
                return Some(started);
            }
            message
                .operations()
                .for_each(|it| it.decide(Status::OtherError));
            self.abandon(&message);
        }
    }

    fn plain_lens(&self) -> impl Iterator<Item = usize> {
        let plain = self
            .waiting
            .iter()
            .take_while(|message| message.extras.is_none());
        plain.map(|message| message.len())
    }

    fn acknowledge(&mut self, sequence: u64) {
        // One refund covers a run of messages from one socket.
        let mut earlier = Charge::default();
        while self
            .started
            .iter()
            .next()
            .is_some_and(|it| it.sequence() <= sequence)
        {
            let Some(message) = self.started.pop_front() else {
                break;
            };
            self.loads[STARTED].remove(&message);
            message.operations().for_each(|it| it.acknowledged());
            match self.started.iter().next() {
                Some(next) if next.sequence() <= sequence && message.is_refunded_with(&next) => {
                    earlier = earlier.and(message.len());
                }
                _ => self.retire(&message, core::mem::take(&mut earlier)),
            }
            if self.spare.is_none() {
                self.spare = Blank::salvage(message);
            }
        }
    }

    fn rewind(&mut self) {
        (self.prelude, self.loads[STARTED]) = (None, Load::default());
        while let Some(message) = self.started.pop_back() {
            if message.operations().any(|it| it.is_in_doubt()) {
                self.abandon(&message);
            } else {
                self.loads[WAITING].add(&message);
                self.waiting.push_front(message);
            }
        }
    }

    fn map(&self) -> Arc<Message> {
        self.map.clone()
    }

    fn ack_pace(&self) -> AckPace {
        tunables::ack_pace()
    }
}

impl Prelude {
    /// Stages one more request. Returns whether that was the frame, which comes last.
    fn advance<H: Handler>(&mut self, connection: &mut Connection<H>) -> Result<bool> {
        while let Some(operation) = self.message.operations().nth(self.operation) {
            // One that succeeded on an earlier link is not repeated.
            if self.step < operation.transfer().steps() && !operation.has_succeeded() {
                if self.step == 0 {
                    operation.start();
                }
                connection.stage_step(operation.clone(), self.step)?;
                self.step += 1;
                return Ok(false);
            }
            (self.operation, self.step) = (self.operation + 1, 0);
        }
        if self.message.operations().any(|it| it.is_fenced) {
            connection.fence();
        }
        connection.stage_from(&self.header, self.message.clone(), 0..self.fragments)?;
        Ok(true)
    }
}

/// Posts a beat, and returns whether it did. A ring without room has completions coming anyway.
pub(crate) fn beat<H: Handler>(connection: &mut Connection<H>) -> Result<bool> {
    connection.post()?;
    if connection.room() <= SPARE_SLOTS {
        return Ok(false);
    }
    connection.stage_beat()?;
    connection.post().map(|()| true)
}

/// Whether [`stage`] may have something to do.
#[inline]
pub(crate) fn is_due(session: &Session<Arc<Message>>, queue: &SendQueue) -> bool {
    queue.loads[WAITING].messages != 0 || queue.prelude.is_some() || !session.is_idle()
}

/// Stages as many requests as are due and fit. Does not sleep.
pub(crate) fn stage<H: Handler>(
    connection: &mut Connection<H>,
    session: &mut Session<Arc<Message>>,
    queue: &mut SendQueue,
) -> Result {
    let is_busy = connection.is_busy();
    while is_due(session, queue) {
        if connection.room() <= SPARE_SLOTS {
            Counter::RingFull.count();
            break;
        }
        if let Some(prelude) = &mut queue.prelude {
            let is_iwarp = connection.device().is_iwarp();
            // On iWARP only frames show that we are alive, and a long read or write has none.
            if let Some(ack) = is_iwarp.then(|| session.next_ack()).flatten() {
                Counter::AckSent.count();
                connection.stage_copy(&ack, &[])?;
            } else if prelude.advance(connection)? {
                queue.prelude = None;
            }
            continue;
        }
        if session.is_mid_message() && hooks::is_held(Point::Fragment) {
            break;
        }
        let Some(frame) = session.next_frame(queue, is_busy) else {
            break;
        };
        match frame.body {
            Body::Fixed(bytes) => {
                connection.stage_copy(&frame.header, bytes)?;
                if bytes.is_empty() {
                    Counter::AckSent.count();
                    connection.signal();
                }
            }
            Body::Fragments {
                payload,
                index: 0,
                count,
            } if payload.operations().next().is_some() => {
                queue.prelude = Some(Prelude {
                    header: frame.header,
                    message: payload,
                    fragments: count,
                    operation: 0,
                    step: 0,
                });
            }
            Body::Fragments {
                payload,
                index,
                count,
            } => {
                connection.stage_from(&frame.header, payload, index..index + count)?;
            }
            Body::Pack { count } => {
                let len = queue.plain_lens().take(count).sum();
                let messages = core::iter::from_fn(|| session.next_packed(queue));
                let pack = Pack::new(count, len, messages)?;
                let buffers = 0..Pack::buffers(&pack).count();
                Counter::PackSent.count();
                connection.stage_from(&frame.header, pack, buffers)?;
                connection.signal();
            }
        }
    }
    Ok(())
}
