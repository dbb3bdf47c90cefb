// SPDX-License-Identifier: GPL-2.0

//! The messages to one peer that have no number yet, by socket and destination port.

use super::message::Message;
use super::owner::{owner_id, SockOwner};
use crate::diag::QueueLoad;
use crate::proto::{monitor_mask, FlowHead, SendCharge, Turn};
use crate::types::list::MarkedList;
use crate::types::tree::entry_after;
use core::mem::{replace, take};
use core::ops::RangeInclusive;
use kernel::alloc::Flags;
use kernel::list::{List, ListArc};
use kernel::prelude::*;
use kernel::rbtree::{Entry, RBTree, RBTreeNodeReservation};
use kernel::sync::{Arc, ArcBorrow};

/// Names a flow by its [`owner_id`], which is 0 for pongs, and by its destination port.
pub(crate) type FlowKey = (usize, u16);

pub(crate) type FlowRange = RangeInclusive<FlowKey>;

pub(super) const ALL_FLOWS: FlowRange = (0, 0)..=(usize::MAX, u16::MAX);

/// The keys of the flows of the socket with this [`owner_id`].
pub(crate) fn flows_of(socket: usize) -> FlowRange {
    (socket, 0)..=(socket, u16::MAX)
}

/// The messages of one socket to one port, oldest first.
///
/// A flow that is held may be empty. Its socket is then waiting for the port.
pub(super) struct Flow {
    owner: Option<Arc<dyn SockOwner>>,
    pub(super) messages: MarkedList<Message>,
    /// What the messages count against their socket's send buffer.
    pub(super) charge: SendCharge,
    turn: Turn,
    ignores_map: bool,
}

impl Flow {
    fn is_held(&self) -> bool {
        matches!(self.turn, Turn::Held(_))
    }

    fn set_stalled(&self, charge: SendCharge, is_stalled: bool) {
        if let Some(owner) = self.owner.as_ref().filter(|_| charge.messages != 0) {
            owner.set_stalled(charge, is_stalled);
        }
    }
}

/// The memory for one flow.
pub(crate) struct FlowNodes(
    RBTreeNodeReservation<FlowKey, Flow>,
    RBTreeNodeReservation<(Turn, FlowKey), ()>,
);

impl FlowNodes {
    pub(crate) fn new(flags: Flags) -> Result<Self> {
        let flow = RBTreeNodeReservation::new(flags)?;
        Ok(Self(flow, RBTreeNodeReservation::new(flags)?))
    }
}

/// The flows of one peer. No method sleeps.
///
/// A flow is *stalled* while it is held or the peer has no link, and its socket is told so.
#[derive(Default)]
pub(crate) struct Flows {
    all: RBTree<FlowKey, Flow>,
    turns: RBTree<(Turn, FlowKey), ()>,
    /// How many of the flows are not held.
    pub(super) active: usize,
    pub(super) load: QueueLoad,
    pub(super) has_link: bool,
    /// The memory for the next flow. A method that may make a flow needs it.
    pub(crate) spare: Option<FlowNodes>,
}

impl Flows {
    /// The flow of `owner` to `port`. If there is none, one is made with this `turn`.
    fn open(
        &mut self,
        owner: Option<&Arc<dyn SockOwner>>,
        port: u16,
        turn: Turn,
    ) -> Option<&mut Flow> {
        let key = (owner.map_or(0, owner_id), port);
        let entry = match self.all.entry(key) {
            Entry::Occupied(entry) => return Some(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let FlowNodes(node, turn_node) = self.spare.take()?;
        let flow = Flow {
            owner: owner.cloned(),
            messages: MarkedList::default(),
            charge: SendCharge::default(),
            turn,
            ignores_map: false,
        };
        self.turns.insert(turn_node.into_node((turn, key), ()));
        self.active += usize::from(!flow.is_held());
        Some(entry.insert(flow, node))
    }

    /// Adds `message` to its flow, as the oldest if it `is_requeued`. A new flow gets `turn`.
    ///
    /// Gives the message back if it needs a new flow, and there is no [`Self::spare`].
    pub(super) fn push(
        &mut self,
        message: ListArc<Message>,
        turn: Turn,
        is_requeued: bool,
    ) -> Result<(), ListArc<Message>> {
        let (has_link, len) = (self.has_link, message.len());
        let Some(flow) = self.open(message.owner.as_ref(), message.dest_port, turn) else {
            return Err(message);
        };
        flow.charge = flow.charge.and(len);
        if flow.is_held() || !has_link {
            flow.set_stalled(SendCharge::of(len), true);
        }
        if is_requeued {
            flow.ignores_map = false;
            flow.messages.push_front(message);
        } else {
            flow.messages.push_back(message);
        }
        self.load.add(len);
        Ok(())
    }

    /// Registers `owner` to be woken when the congestion of `port` ends.
    pub(crate) fn wait_for(&mut self, owner: &Arc<dyn SockOwner>, port: u16) {
        let turn = Turn::Held(port);
        if (self.open(Some(owner), port, turn)).is_some_and(|flow| !flow.is_held()) {
            self.set_turn((owner_id(owner), port), Some(turn));
        }
    }

    /// Gives a flow its `next` turn, or else removes the flow, which is empty.
    pub(super) fn set_turn(&mut self, key: FlowKey, next: Option<Turn>) {
        let Some(mut entry) = self.all.find_mut(&key) else {
            return;
        };
        let (flow, is_held) = (entry.get_mut(), matches!(next, Some(Turn::Held(_))));
        let Some(node) = self.turns.remove_node(&(flow.turn, key)) else {
            return;
        };
        let (node, was_held) = (node.into_reservation(), flow.is_held());
        if was_held != is_held && self.has_link {
            flow.set_stalled(flow.charge, is_held);
        }
        if let Some(owner) = flow.owner.as_ref().filter(|_| was_held && !is_held) {
            owner.uncongested(monitor_mask(key.1));
        }
        self.active -= usize::from(!was_held);
        if let Some(turn) = next {
            flow.turn = turn;
            self.active += usize::from(!is_held);
            self.turns.insert(node.into_node((turn, key), ()));
        } else {
            self.spare = Some(FlowNodes(entry.remove_node().into_reservation(), node));
        }
    }

    /// The key of the flow whose turn is first.
    pub(super) fn first_key(&self) -> Option<FlowKey> {
        self.turns.cursor_front().map(|it| it.current().0 .1)
    }

    /// The active flow with the lowest tag. `unposted` is asked about its oldest message.
    pub(super) fn first(
        &self,
        unposted: impl FnOnce(ArcBorrow<'_, Message>) -> usize,
    ) -> Option<FlowHead> {
        let &(Turn::At(tag), key) = self.turns.cursor_front()?.current().0 else {
            return None;
        };
        let flow = self.all.get(&key)?;
        Some(FlowHead {
            tag,
            dest_port: key.1,
            is_empty: flow.messages.is_empty(),
            unposted: flow.messages.front().map_or(0, unposted),
            has_begun: flow.messages.front().is_some_and(|it| it.sequence() != 0),
            has_pongs: flow.owner.is_none(),
            ignores_map: flow.ignores_map,
        })
    }

    pub(super) fn oldest(&self, key: FlowKey) -> Option<ArcBorrow<'_, Message>> {
        self.all.get(&key)?.messages.front()
    }

    /// The messages that have had a number, and so may have operations in doubt.
    pub(super) fn requeued(&self) -> impl Iterator<Item = ArcBorrow<'_, Message>> {
        let flows = self.all.values();
        flows.flat_map(|flow| flow.messages.iter().take_while(|it| it.sequence() != 0))
    }

    /// Passes the oldest messages of a flow to `take`, for as long as `number` gives them one.
    pub(super) fn dequeue(
        &mut self,
        key: FlowKey,
        mut number: impl FnMut(usize) -> Option<u64>,
        mut take: impl FnMut(ListArc<Message>),
    ) {
        let Some(flow) = self.all.get_mut(&key) else {
            return;
        };
        while let Some(sequence) = flow
            .messages
            .front()
            .and_then(|it| number(it.remaining_cost()))
        {
            let Some(message) = flow.messages.pop_front() else {
                break;
            };
            message.set_sequence(sequence);
            flow.charge = (flow.charge).without(SendCharge::of(message.len()));
            self.load.remove(message.len());
            take(message);
        }
    }

    /// Gives `tag` to the held flows whose ports are no longer congested. Returns whether any was.
    pub(super) fn release(&mut self, tag: u64, is_congested: impl Fn(u16) -> bool) -> bool {
        let (mut from, active) = (Some(0), self.active);
        while let Some(first) = from.map(|port| (Turn::Held(port), (0, 0))) {
            let next = self.turns.cursor_lower_bound(&first);
            let Some((_, key @ (_, port))) = next.map(|it| *it.current().0) else {
                break;
            };
            match is_congested(port) {
                true => from = port.checked_add(1),
                false => self.set_turn(key, Some(Turn::At(tag))),
            }
        }
        self.active != active
    }

    /// Releases the held flows of `owner` in spite of the map. Returns whether there were any.
    pub(crate) fn ignore_map(&mut self, owner: &Arc<dyn SockOwner>, turn: Turn) -> bool {
        let mut has_any = false;
        self.for_each(flows_of(owner_id(owner)), |flows, key| {
            if let Some(flow) = flows.all.get_mut(&key).filter(|it| it.is_held()) {
                (flow.ignores_map, has_any) = (true, has_any || !flow.messages.is_empty());
                flows.set_turn(key, Some(turn));
            }
        });
        has_any
    }

    /// Notes whether the peer has a link. Returns whether that is a change.
    pub(super) fn set_link(&mut self, has_link: bool) -> bool {
        if replace(&mut self.has_link, has_link) == has_link {
            return false;
        }
        for flow in self.all.values().filter(|it| !it.is_held()) {
            flow.set_stalled(flow.charge, !has_link);
        }
        true
    }

    /// Lets `edit` remove messages from the flows among `keys`, and removes those that are empty.
    ///
    /// `edit` is told whether the flow is stalled, and keeps the flow's charge and the load right.
    pub(super) fn edit(
        &mut self,
        keys: FlowRange,
        mut edit: impl FnMut(&mut Flow, &mut QueueLoad, bool),
    ) {
        self.for_each(keys, |flows, key| {
            if let Some(flow) = flows.all.get_mut(&key) {
                edit(flow, &mut flows.load, flow.is_held() || !flows.has_link);
                if flow.messages.is_empty() {
                    flows.set_turn(key, None);
                }
            }
        });
    }

    /// Calls `f` on the messages of `owner`.
    pub(super) fn for_each_of(
        &mut self,
        owner: &Arc<dyn SockOwner>,
        mut f: impl FnMut(ArcBorrow<'_, Message>),
    ) {
        self.for_each(flows_of(owner_id(owner)), |flows, key| {
            let flow = flows.all.get(&key);
            flow.iter()
                .flat_map(|it| it.messages.iter())
                .for_each(&mut f);
        });
    }

    /// Whether a flow of `owner` has a message.
    pub(super) fn has_messages_of(&self, owner: &Arc<dyn SockOwner>) -> bool {
        let keys = flows_of(owner_id(owner));
        let all = core::iter::successors(self.first_of(&keys), |&key| self.key_after(Some(key)));
        (all.take_while(|key| keys.contains(key))).any(|key| self.oldest(key).is_some())
    }

    /// Moves the later messages of the first flow among `keys` to `detached`, and returns the keys
    /// that are left. The load still counts those messages.
    ///
    /// The messages that have had a number stay, and so do `spared` more, which is counted down.
    pub(crate) fn detach_first(
        &mut self,
        keys: FlowRange,
        spared: &mut usize,
        detached: &mut List<Message>,
    ) -> Option<FlowRange> {
        let key @ (socket, port) = self.first_of(&keys)?;
        self.edit(key..=key, |flow, _, is_stalled| {
            let (mut rest, all) = (take(&mut flow.messages), take(&mut flow.charge));
            while rest
                .front()
                .is_some_and(|it| *spared != 0 || it.sequence() != 0)
            {
                *spared = spared.saturating_sub(1);
                if let Some(message) = rest.pop_front() {
                    flow.charge = flow.charge.and(message.len());
                    flow.messages.push_back(message);
                }
            }
            if is_stalled {
                flow.set_stalled(all.without(flow.charge), false);
            }
            rest.drain_into(detached);
        });
        Some((socket, port.checked_add(1)?)..=*keys.end())
    }

    /// Adds a detached `message` to its flow again, as [`Self::push`] does.
    pub(crate) fn reattach(
        &mut self,
        message: ListArc<Message>,
        turn: Turn,
    ) -> Result<(), ListArc<Message>> {
        let len = message.len();
        (self.push(message, turn, false)).inspect(|()| self.load.remove(len))
    }

    /// Detached messages with this `load` have been discarded.
    pub(crate) fn uncount_detached(&mut self, load: QueueLoad) {
        self.load.messages -= load.messages;
        self.load.bytes -= load.bytes;
    }

    /// Removes the flows of a socket that has no message left.
    pub(crate) fn forget(&mut self, owner: &Arc<dyn SockOwner>) {
        self.edit(flows_of(owner_id(owner)), |_, _, _| {});
    }

    fn for_each(&mut self, keys: FlowRange, mut f: impl FnMut(&mut Self, FlowKey)) {
        let mut next = self.first_of(&keys);
        while let Some(key) = next.filter(|key| key <= keys.end()) {
            f(self, key);
            next = self.key_after(Some(key));
        }
    }

    fn first_of(&self, keys: &FlowRange) -> Option<FlowKey> {
        let first = self.all.cursor_lower_bound(keys.start())?;
        Some(*first.current().0).filter(|key| key <= keys.end())
    }

    /// The key of the first flow that follows the key `after`.
    pub(crate) fn key_after(&self, after: Option<FlowKey>) -> Option<FlowKey> {
        entry_after(&self.all, after, |_| ()).map(|(key, ())| key)
    }

    /// The messages of a flow, for a walk over them.
    pub(crate) fn messages(&mut self, key: FlowKey) -> Option<&mut MarkedList<Message>> {
        Some(&mut self.all.get_mut(&key)?.messages)
    }
}
