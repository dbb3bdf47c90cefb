// SPDX-License-Identifier: GPL-2.0

//! A peer's queue of unacknowledged messages, and the ways in which a message leaves it.

use super::Prelude;
use crate::{
    address::Address,
    discard::Discard,
    kapi::{
        self,
        rdma::{DeviceState, Operation as _},
    },
    message::{Blank, Copies, Message},
    operation::{Account, Charge, Status},
    proto::{
        orphan::Filter,
        outbound::{AckPace, Envelope, Store},
        restart,
    },
    stats::Counter,
    tunables,
};
use kernel::{
    list::{List, ListArc},
    sync::{Arc, ArcBorrow},
};

/// The most pongs that wait for one peer. Pings beyond go unanswered.
const MAX_PONGS: usize = 1024;

/// The most messages that wait for one peer, which bounds each walk under its lock.
const MAX_MESSAGES: usize = 1 << 20;

/// The indices of [`SendQueue::loads`].
const WAITING: usize = 0;
const STARTED: usize = 1;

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

/// What became of a closing socket's messages to one peer.
#[derive(Default)]
pub(crate) struct Orphaned {
    /// The memory of those that stay.
    pub(crate) bytes: usize,
    pub(crate) discarded: usize,
}

/// What [`SendQueue::sift`] does with a message.
enum Fate {
    Keep,
    Replace(ListArc<Message>),
    Discard(Discard),
}

/// The messages to one peer that it has not acknowledged, oldest first.
pub(crate) struct SendQueue {
    local: Address,
    remote: Address,
    started: List<Message>,
    waiting: List<Message>,
    pub(super) prelude: Option<Prelude>,
    /// Those that are waiting, and those that are started.
    loads: [Load; 2],
    /// How many of all are pongs, which no socket accounts for.
    pongs: usize,
    /// The last message with an operation that was started on this link, until it is acknowledged.
    last_operation: Option<u64>,
    /// The last such message that left the queue while its operation was in doubt, and its user.
    withdrawn: Option<(u64, u32)>,
    /// The last message that has left the queue while the link may still use pages of its process.
    last_recalled: Option<u64>,
    /// Left by an acknowledged message, to spare the next an allocation.
    pub(crate) spare: Option<Blank>,
    /// Our congestion map.
    pub(crate) map: Arc<Message>,
    /// The device of the current link.
    pub(crate) device: Option<Arc<DeviceState>>,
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
            last_operation: None,
            withdrawn: None,
            last_recalled: None,
            spare: None,
            map,
            device: None,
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

    /// Whether a message has yet to be started.
    #[inline]
    pub(crate) fn has_waiting(&self) -> bool {
        self.loads[WAITING].messages != 0
    }

    /// Whether the link may still use the pages of a message that has left the queue.
    pub(crate) fn is_lending(&self) -> bool {
        self.last_recalled.is_some()
    }

    /// Applies `fate` to each message numbered up to `last`, oldest first, and moves those that
    /// leave to `removed`. One that is half sent is still finished. Returns how many are discarded.
    fn sift(
        &mut self,
        last: u64,
        removed: &mut List<Message>,
        mut fate: impl FnMut(ArcBorrow<'_, Message>) -> Fate,
    ) -> usize {
        let mut count = 0;
        for (list, index) in [(&mut self.started, STARTED), (&mut self.waiting, WAITING)] {
            let mut cursor = list.cursor_front();
            while let Some(next) = cursor.peek_next().filter(|it| it.sequence() <= last) {
                let message = match fate(next.arc()) {
                    Fate::Keep => {
                        cursor.move_next();
                        continue;
                    }
                    Fate::Replace(copy) => {
                        let message = next.remove();
                        cursor.insert_prev(copy);
                        message
                    }
                    Fate::Discard(why) => {
                        self.loads[index].remove(&next);
                        self.pongs -= usize::from(next.account.is_none());
                        discard(&next, why, self.local, self.remote);
                        count += 1;
                        next.remove()
                    }
                };
                if message.lends_pages() {
                    self.last_recalled = self.last_recalled.max(Some(message.sequence()));
                }
                if message.operations().any(|it| it.is_in_doubt()) {
                    self.withdrawn = message.user().map(|user| (message.sequence(), user));
                }
                removed.push_back(message);
            }
        }
        count
    }

    /// Discards the messages of `account` for `why`: those for `port`, if that is given.
    pub(crate) fn cancel(
        &mut self,
        account: &Arc<dyn Account>,
        port: Option<u16>,
        why: Discard,
        removed: &mut List<Message>,
    ) -> usize {
        self.sift(u64::MAX, removed, |message| {
            if !message.is_from(account) || port.is_some_and(|port| port != message.dest_port) {
                return Fate::Keep;
            }
            message.operations().for_each(|it| it.cancel());
            Fate::Discard(why)
        })
    }

    /// Keeps those messages of `account` that can outlive its process, or their `copies`.
    pub(crate) fn orphan(
        &mut self,
        account: &Arc<dyn Account>,
        mut filter: Filter<'_>,
        copies: &mut Copies,
        removed: &mut List<Message>,
    ) -> Orphaned {
        let (mut bytes, mut previous) = (0, None::<Arc<Message>>);
        let discarded = self.sift(u64::MAX, removed, |message| {
            if !message.is_from(account) {
                return Fate::Keep;
            }
            let copy = copies.take(&message);
            let kept = copy.as_ref().map_or(message, ListArc::as_arc_borrow);
            if !filter.keeps(kept.dest_port, kept.lends_pages() || kept.offers_region()) {
                return Fate::Discard(Discard::OrphanOperation);
            }
            bytes += kept.footprint(previous.as_deref());
            previous = Some(kept.into());
            copy.map_or(Fate::Keep, Fate::Replace)
        });
        Orphaned { bytes, discarded }
    }

    /// The users of the first `count` operations that the link has carried without a known result,
    /// and of the last such that was cancelled.
    pub(crate) fn users_in_doubt(&self, count: usize) -> impl Iterator<Item = u32> + '_ {
        let last = self.last_operation.unwrap_or(0);
        let started = self
            .started
            .iter()
            .take_while(move |it| it.sequence() <= last);
        let in_doubt = started.filter(|message| message.operations().any(|it| it.is_in_doubt()));
        let users = in_doubt.take(count).filter_map(|message| message.user());
        Iterator::chain(self.withdrawn.map(|(_, user)| user).into_iter(), users)
    }

    /// Abandons the messages whose operations may have been carried out on the link that is gone.
    pub(crate) fn link_lost(&mut self) {
        if let Some(last) = self.last_operation.take() {
            self.sift(last, &mut List::new(), |message| {
                match message.operations().any(|it| it.is_in_doubt()) {
                    true => Fate::Discard(Discard::OperationFailed),
                    false => Fate::Keep,
                }
            });
        }
        (self.last_recalled, self.withdrawn) = (None, None);
    }

    /// Fails the operations that users had queued before they were slowed. There is no link.
    pub(crate) fn fail_slowed(&mut self, is_slowed: impl Fn(u32) -> bool) {
        self.sift(u64::MAX, &mut List::new(), |message| {
            let is_untried =
                (message.operations().last()).is_some_and(|it| !it.is_try && !it.is_started());
            if !is_untried || !message.user().is_some_and(&is_slowed) {
                return Fate::Keep;
            }
            message
                .operations()
                .for_each(|it| it.decide(Status::OtherError));
            Fate::Discard(Discard::OperationFailed)
        });
        self.last_recalled = None;
    }

    /// Discards the pongs, which are all that is left when a peer is forgotten.
    pub(crate) fn clear(&mut self) {
        let all = |_: ArcBorrow<'_, Message>| Fate::Discard(Discard::PingUnanswered);
        self.sift(u64::MAX, &mut List::new(), all);
    }

    /// Whether the device can carry out the operations of `message`, which is about to be started.
    fn admit(&mut self, message: &Message) -> bool {
        let mut operations = message.operations();
        let takes = |kind| self.device.as_ref().is_some_and(|it| it.takes(kind));
        if !operations.all(|it| it.is_started() || takes(it.transfer().verb.kind())) {
            message
                .operations()
                .for_each(|it| it.decide(Status::OtherError));
            discard(message, Discard::OperationFailed, self.local, self.remote);
            return false;
        }
        if message.operations().next().is_some() {
            self.last_operation = self.last_operation.max(Some(message.sequence()));
        }
        true
    }
}

/// Counts `message` as dropped, and gives its room back to its socket.
fn discard(message: &Message, why: Discard, local: Address, remote: Address) {
    let source = local.name(message.source_port);
    why.note(source, remote.name(message.dest_port), message.len());
    refund(message, Charge::default(), remote);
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
            if message.extras.is_none() || self.admit(&message) {
                let started = (message.envelope(), message.clone_arc());
                self.loads[STARTED].add(&message);
                self.started.push_back(message);
                return Some(started);
            }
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
        self.last_operation.take_if(|last| *last <= sequence);
        self.withdrawn.take_if(|(last, _)| *last <= sequence);
        self.last_recalled.take_if(|last| *last <= sequence);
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
                _ => {
                    self.pongs -= usize::from(message.account.is_none());
                    refund(&message, core::mem::take(&mut earlier), self.remote);
                }
            }
            if self.spare.is_none() {
                self.spare = Blank::salvage(message);
            }
        }
    }

    fn rewind(&mut self) {
        let started = core::mem::take(&mut self.loads[STARTED]);
        self.loads[WAITING].messages += started.messages;
        self.loads[WAITING].bytes += started.bytes;
        self.started.push_all_back(&mut self.waiting);
        core::mem::swap(&mut self.started, &mut self.waiting);
        self.prelude = None;
    }

    fn discard_sent(&mut self, sequence: u64) {
        let count = self.sift(
            sequence,
            &mut List::new(),
            |message| match restart::may_repeat(message.dest_port) {
                true => Fate::Keep,
                false => Fate::Discard(Discard::PeerRestarted),
            },
        );
        if count != 0 {
            let (local, remote) = (self.local, self.remote);
            kapi::warn_limited(format_args!(
                "not repeating {count} unacknowledged messages from {local} to {remote}: \
                 that host has restarted, and may have had them before"
            ));
        }
    }

    fn map(&self) -> Arc<Message> {
        self.map.clone()
    }

    fn ack_pace(&self) -> AckPace {
        tunables::ack_pace()
    }
}
