// SPDX-License-Identifier: GPL-2.0

//! A peer's queue of unacknowledged messages, and the ways in which a message leaves it.

use super::message::{Message, OrphanCopies, UninitMessage};
use super::owner::SockOwner;
use crate::diag::{sysctl, Counter, DropReason, QueueLoad};
use crate::kapi::log;
use crate::kapi::rdma::{DeviceState, TransferOwner};
use crate::proto::{
    Abandonment, AckPace, Envelope, MessageQueue, OrphanFilter, SendCharge, Suspects,
};
use crate::types::{Address, Ends, Payload};
use kernel::list::{List, ListArc};
use kernel::sync::{Arc, ArcBorrow};

/// The most messages that wait for one peer, which bounds each walk under its lock.
const MAX_MESSAGES: usize = 1 << 20;

/// The indices of [`SendQueue::loads`].
const WAITING: usize = 0;
const STARTED: usize = 1;

impl QueueLoad {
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
    /// The memory of the messages that stay.
    pub(crate) bytes: usize,
    pub(crate) discarded: usize,
}

/// What [`SendQueue::sift`] does with a message.
enum Fate {
    Keep,
    Replace(ListArc<Message>),
    Drop(DropReason),
}

/// What the current link may still be doing for messages that have left the queue.
#[derive(Default)]
struct LinkLoans {
    /// The device of the link, while the link is up.
    device: Option<Arc<DeviceState>>,
    /// The last message that left the queue while an operation of it was in doubt, and its user.
    withdrawn: Option<(u64, u32)>,
    /// The last message that left the queue while the link could still use pages of its process.
    last_recalled: Option<u64>,
}

/// The messages to one peer that it has not acknowledged, oldest first.
pub(crate) struct SendQueue {
    ends: Ends,
    started: List<Message>,
    waiting: List<Message>,
    /// The load of the waiting messages, and that of the started messages.
    loads: [QueueLoad; 2],
    /// How many of the messages are pongs, which no socket accounts for.
    pongs: usize,
    link: LinkLoans,
    /// The memory of an acknowledged message, which spares the next message an allocation.
    pub(crate) spare: Option<UninitMessage>,
    /// Our congestion map.
    pub(crate) map: Arc<Message>,
}

impl SendQueue {
    pub(crate) fn new(ends: Ends, map: Arc<Message>) -> Self {
        Self {
            ends,
            started: List::new(),
            waiting: List::new(),
            loads: Default::default(),
            pongs: 0,
            link: LinkLoans::default(),
            spare: None,
            map,
        }
    }

    /// The load of the waiting messages, and that of the started messages.
    pub(crate) fn loads(&self) -> [QueueLoad; 2] {
        self.loads
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() >= MAX_MESSAGES
    }

    /// The messages that have been `started` on the current link, or else those that are waiting.
    pub(crate) fn messages(&self, started: bool) -> &List<Message> {
        match started {
            true => &self.started,
            false => &self.waiting,
        }
    }

    /// The messages of `owner`, oldest first.
    pub(crate) fn messages_of<'a>(
        &'a self,
        owner: &'a Arc<dyn SockOwner>,
    ) -> impl Iterator<Item = ArcBorrow<'a, Message>> {
        Iterator::chain(self.started.iter(), &self.waiting).filter(|it| it.is_from(owner))
    }

    #[inline]
    pub(crate) fn push(&mut self, message: ListArc<Message>) {
        message.arm();
        Counter::Queued.count();
        self.loads[WAITING].add(&message);
        self.pongs += usize::from(message.owner.is_none());
        self.waiting.push_back(message);
    }

    /// Whether the link may still use the pages of a message that has left the queue.
    pub(crate) fn is_lending(&self) -> bool {
        self.link.last_recalled.is_some()
    }

    /// Applies `fate` to each message numbered up to `last`, oldest first, and moves those that
    /// leave to `removed`. Returns how many are discarded. A half-sent message is still finished.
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
                    Fate::Drop(why) => {
                        self.loads[index].remove(&next);
                        self.pongs -= usize::from(next.owner.is_none());
                        discard(&next, why, self.ends);
                        count += 1;
                        next.remove()
                    }
                };
                if message.lends_pages() {
                    self.link.last_recalled = self.link.last_recalled.max(Some(message.sequence()));
                }
                if message.envelope().operations().is_in_doubt() {
                    self.link.withdrawn = message.user().map(|user| (message.sequence(), user));
                }
                removed.push_back(message);
            }
        }
        count
    }

    /// Discards the messages of `owner` for `why`: those for `port`, if that is given.
    pub(crate) fn cancel(
        &mut self,
        owner: &Arc<dyn SockOwner>,
        port: Option<u16>,
        why: DropReason,
        removed: &mut List<Message>,
    ) -> usize {
        self.sift(u64::MAX, removed, |message| {
            if !message.is_from(owner) || port.is_some_and(|port| port != message.dest_port) {
                return Fate::Keep;
            }
            message.operations().for_each(|it| it.cancel());
            Fate::Drop(why)
        })
    }

    /// Keeps those messages of `owner` that can outlive its process, or their `copies`.
    pub(crate) fn orphan(
        &mut self,
        owner: &Arc<dyn SockOwner>,
        mut filter: OrphanFilter<'_>,
        copies: &mut OrphanCopies,
        removed: &mut List<Message>,
    ) -> Orphaned {
        let (mut bytes, mut previous) = (0, None::<Arc<Message>>);
        let discarded = self.sift(u64::MAX, removed, |message| {
            if !message.is_from(owner) {
                return Fate::Keep;
            }
            let copy = copies.take(&message);
            let kept = copy.as_ref().map_or(message, ListArc::as_arc_borrow);
            if !filter.keeps(kept.dest_port, kept.lends_pages() || kept.offers_region()) {
                return Fate::Drop(DropReason::OrphanOperation);
            }
            bytes += kept.footprint(previous.as_deref());
            previous = Some(kept.into());
            copy.map_or(Fate::Keep, Fate::Replace)
        });
        Orphaned { bytes, discarded }
    }

    /// The users whose operations are `suspects`, or were the last in doubt to be cancelled.
    pub(crate) fn users_in_doubt(&self, suspects: Suspects) -> impl Iterator<Item = u32> + '_ {
        let started = self.started.iter();
        let started = started.take_while(move |it| it.sequence() <= suspects.last);
        let in_doubt = started.filter(|it| it.envelope().operations().is_in_doubt());
        let users = in_doubt.take(suspects.count).filter_map(|it| it.user());
        Iterator::chain(self.link.withdrawn.map(|(_, user)| user).into_iter(), users)
    }

    pub(crate) fn link_came_up(&mut self, device: Option<Arc<DeviceState>>) {
        self.link.device = device;
    }

    pub(crate) fn link_lost(&mut self) {
        self.link = LinkLoans::default();
    }

    /// Fails the operations that users had queued before they were slowed. There is no link.
    pub(crate) fn fail_slowed(&mut self, is_slowed: impl Fn(u32) -> bool) {
        self.sift(u64::MAX, &mut List::new(), |message| {
            let is_untried = (message.operations().last())
                .is_some_and(|it| !it.is_try && it.progress().must_post());
            if !is_untried || !message.user().is_some_and(&is_slowed) {
                return Fate::Keep;
            }
            message.fail_operations();
            Fate::Drop(DropReason::OperationFailed)
        });
    }

    /// Discards the pongs, which are all that is left when a peer is forgotten.
    pub(crate) fn clear(&mut self) {
        let all = |_: ArcBorrow<'_, Message>| Fate::Drop(DropReason::PingUnanswered);
        self.sift(u64::MAX, &mut List::new(), all);
    }

    /// Whether the device can carry out the operations of `message`, which is about to be started.
    fn can_carry_out(&self, message: &Message) -> bool {
        let takes = |kind| self.link.device.as_ref().is_some_and(|it| it.takes(kind));
        let mut due = message.operations().filter(|it| it.progress().must_post());
        due.all(|it| takes(it.transfer().verb.kind()))
    }
}

/// Counts `message` as dropped, and gives its room back to its socket.
fn discard(message: &Message, why: DropReason, Ends { local, remote, .. }: Ends) {
    let source = local.name(message.source_port);
    why.note(source, remote.name(message.dest_port), message.len());
    uncharge(message, SendCharge::default(), remote);
}

fn uncharge(message: &Message, earlier: SendCharge, remote: Address) {
    if let Some(owner) = &message.owner {
        let quota_dest = message.has_dest_quota.then_some(remote);
        owner.uncharge(earlier.and(message.len()), quota_dest);
    }
}

impl MessageQueue for SendQueue {
    type Payload = Arc<Message>;
    type Map = Payload;

    fn len(&self) -> usize {
        self.loads[WAITING].messages + self.loads[STARTED].messages
    }

    fn pongs(&self) -> usize {
        self.pongs
    }

    #[inline]
    fn has_waiting(&self) -> bool {
        self.loads[WAITING].messages != 0
    }

    #[inline(always)]
    fn start_next(&mut self) -> Option<(Envelope, Arc<Message>)> {
        loop {
            let message = self.waiting.pop_front()?;
            self.loads[WAITING].remove(&message);
            if message.extras.is_none() || self.can_carry_out(&message) {
                let started = (message.envelope(), message.clone_arc());
                self.loads[STARTED].add(&message);
                self.started.push_back(message);
                return Some(started);
            }
            message.fail_operations();
            discard(&message, DropReason::OperationFailed, self.ends);
        }
    }

    fn waiting(&self) -> impl Iterator<Item = Envelope> {
        self.waiting.iter().map(|message| message.envelope())
    }

    fn acknowledge(&mut self, sequence: u64) {
        self.link.withdrawn.take_if(|(last, _)| *last <= sequence);
        self.link.last_recalled.take_if(|last| *last <= sequence);
        // One refund covers a run of messages from one socket.
        let mut earlier = SendCharge::default();
        let is_acked = |message: ArcBorrow<'_, Message>| message.sequence() <= sequence;
        while self.started.iter().next().is_some_and(is_acked) {
            let Some(message) = self.started.pop_front() else {
                break;
            };
            self.loads[STARTED].remove(&message);
            message.operations().for_each(|it| it.acknowledged());
            match self.started.iter().next() {
                Some(next) if is_acked(next) && message.is_uncharged_with(&next) => {
                    earlier = earlier.and(message.len());
                }
                _ => {
                    self.pongs -= usize::from(message.owner.is_none());
                    uncharge(&message, core::mem::take(&mut earlier), self.ends.remote);
                }
            }
            if self.spare.is_none() {
                self.spare = UninitMessage::salvage(message);
            }
        }
    }

    fn rewind(&mut self) {
        let started = core::mem::take(&mut self.loads[STARTED]);
        self.loads[WAITING].messages += started.messages;
        self.loads[WAITING].bytes += started.bytes;
        self.started.push_all_back(&mut self.waiting);
        core::mem::swap(&mut self.started, &mut self.waiting);
    }

    fn abandon(&mut self, last: u64, why: Abandonment, is_chosen: impl Fn(&Envelope) -> bool) {
        let reason = match why {
            Abandonment::OperationInDoubt => DropReason::OperationFailed,
            Abandonment::PeerRestarted => DropReason::PeerRestarted,
        };
        let count = self.sift(last, &mut List::new(), |message| {
            match is_chosen(&message.envelope()) {
                true => Fate::Drop(reason),
                false => Fate::Keep,
            }
        });
        if count != 0 && why == Abandonment::PeerRestarted {
            let Ends { local, remote, .. } = self.ends;
            log::warn_limited(format_args!(
                "not repeating {count} unacknowledged messages from {local} to {remote}: \
                 that host has restarted, and may have had them before"
            ));
        }
    }

    fn local_map(&self) -> Arc<Message> {
        self.map.clone()
    }

    fn ack_pace(&self) -> AckPace {
        sysctl::ack_pace()
    }
}
