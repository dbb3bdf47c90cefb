// SPDX-License-Identifier: GPL-2.0

//! Sharing a link between sockets, by start-time fair queueing.
//!
//! Order is promised only between two sockets. So the messages of one socket to one port form a
//! *flow*, and a message gets its sequence number only when it leaves its flow. The flow with the
//! lowest tag is served next, and its tag then grows by the bytes that it was served. A flow that
//! has just become active starts at the tag that was served last, and so goes first. If its message
//! is not long, it starts just below that.

use super::queue::{FlowHead, MessageQueue, Turn};
use super::session::Session;
use super::wire::header::HEADER_LEN;

/// The most numbered messages that are unacknowledged, which bounds each walk over them.
pub(super) const WINDOW: usize = 8192;

/// How many bytes the flows are served ahead of being sent. That is enough to fill any frame.
///
/// A message that costs more is *long*. A longer RDMA operation is posted in pieces of this size.
pub(crate) const MAX_WAITING: usize = 64 << 10;

/// Until this many bytes are waiting, messages that are not long need no flows.
const MAX_BACKLOG: usize = 512 << 10;

/// A flow's turn ends with the message that brings it to this many bytes.
const QUANTUM: usize = 16 << 10;

/// What a message of `len` bytes costs its flow, if its operations move `transferred` bytes.
#[inline]
pub(crate) fn message_cost(len: usize, transferred: usize) -> usize {
    HEADER_LEN + len + transferred
}

impl<Q: MessageQueue> Session<Q> {
    /// The turn of a new flow to `port`, whose first message has this `cost`.
    pub(crate) fn first_turn(&self, port: u16, cost: usize) -> Turn {
        match self.is_congested(port) {
            true => Turn::Held(port),
            false => Turn::At(self.virtual_time + u64::from(cost > MAX_WAITING)),
        }
    }

    /// The turn of a flow that becomes active now.
    pub(crate) fn next_turn(&self) -> Turn {
        Turn::At(self.virtual_time)
    }

    /// Whether a new message can be numbered at once, as it would overtake and delay no flow.
    #[inline]
    pub(super) fn can_skip_flows(&self, port: u16, cost: usize) -> bool {
        !self.queue.has_active_flows()
            && cost <= MAX_WAITING
            && self.queue.waiting_cost() + cost <= MAX_BACKLOG
            && self.queue.numbered() < WINDOW
            && !(self.is_congested(port) || self.is_quiescing)
    }

    fn must_hold(&self, flow: FlowHead) -> bool {
        let is_quiesced = self.is_quiescing && !flow.has_begun && !flow.has_pongs;
        is_quiesced || (self.is_congested(flow.dest_port) && !flow.ignores_map)
    }

    /// Numbers the messages whose turn it is.
    ///
    /// A long message is numbered only if it is sent next, and not while the link `is_paced`.
    pub(super) fn serve_flows(&mut self, is_paced: bool) {
        while let Some(flow) = self.queue.first_flow() {
            let turn = if flow.is_empty {
                // An empty flow is kept until its turn, so that refilling it cannot reset its tag.
                None
            } else if self.must_hold(flow) {
                // Pongs are dropped rather than held, as all ports share one limit on them.
                (!flow.has_pongs).then_some(Turn::Held(flow.dest_port))
            } else if flow.unposted > MAX_WAITING {
                return;
            } else {
                match self.serve_first_flow(is_paced) {
                    0 => return,
                    cost => Some(Turn::At(flow.tag.saturating_add(cost as u64))),
                }
            };
            self.end_turn(flow, turn);
        }
    }

    /// Gives the first flow a turn for one piece of a long operation, if that is what it has next.
    ///
    /// Returns the operation's message, which stays in its flow, so other flows can pass it.
    pub(super) fn serve_piece(&mut self) -> Option<Q::Payload> {
        // The messages before it must all have been posted.
        let flow = (self.queue.first_flow()).filter(|_| self.queue.waiting_cost() == 0)?;
        if flow.unposted <= MAX_WAITING || self.must_hold(flow) {
            return None;
        }
        let sequence = self.number();
        let message = self.queue.start_piece(sequence);
        let turn = Turn::At(flow.tag.saturating_add(MAX_WAITING as u64));
        self.end_turn(flow, Some(turn));
        message
    }

    /// The virtual time stays just below the tags of the flows that wait, so a short message in a
    /// new flow precedes them all.
    fn end_turn(&mut self, flow: FlowHead, next: Option<Turn>) {
        self.virtual_time = self.virtual_time.max(flow.tag.saturating_sub(1));
        self.queue.end_turn(next);
    }

    /// Returns the cost of the messages that were numbered.
    fn serve_first_flow(&mut self, is_paced: bool) -> usize {
        let (waiting, mut numbered) = (self.queue.waiting_cost(), self.queue.numbered());
        let quantum = if self.is_quiescing { 1 } else { QUANTUM };
        let (mut served, last_number) = (0, &mut self.last_number);
        self.queue.dequeue(|cost| {
            let fits =
                (waiting + served == 0 && !is_paced) || waiting + served + cost <= MAX_WAITING;
            (fits && served < quantum && numbered < WINDOW).then(|| {
                (served, numbered) = (served + cost, numbered + 1);
                *last_number = last_number.wrapping_add(1);
                *last_number
            })
        });
        served
    }
}
