// SPDX-License-Identifier: GPL-2.0

//! Numbering, fragmenting and resending our messages.

use super::{
    congestion::MAP_LEN,
    extension::{encode_record, Framing, PackRoom, MAX_PACKED, RECORD_LEN},
    header::{Header, ACK_REQUIRED, CONG_BITMAP, HEARTBEAT_PONG, PACK, RETRANSMITTED},
    marks::Marks,
    restart::Incarnation,
    Violation, FRAGMENT_LEN,
};

/// The number of the probe, which precedes a new peer's messages.
///
/// The other side may remember higher numbers from before we restarted, and would take a resent
/// message below them for a duplicate. The probe is never marked as resent, so it always resets
/// that memory, and messages wait until it is acknowledged.
const PROBE: u64 = 1;

/// How much may go without asking for an ack, which frees what was delivered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AckPace {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl AckPace {
    pub(crate) const DEFAULT: Self = Self {
        messages: 127,
        bytes: (256 << 10) - 1,
    };
}

/// What the protocol needs to know of a queued message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    /// From [`super::session::Session::number`].
    pub(crate) sequence: u64,
    pub(crate) len: u32,
    pub(crate) source_port: u16,
    pub(crate) dest_port: u16,
    pub(crate) marks: Marks,
    /// Its sender waits for the ack.
    pub(crate) urgent: bool,
}

/// Where a peer's messages are kept: those that are *started* on this link, then those waiting.
///
/// The owner may remove any message at any time, to cancel it.
pub(crate) trait Store {
    /// A handle that keeps a payload alive, even if its message is cancelled.
    type Payload: Clone;

    /// Marks the oldest waiting message as started, and returns it.
    fn start_next(&mut self) -> Option<(Envelope, Self::Payload)>;

    /// The lengths of the waiting messages, up to the first that has more than a payload.
    fn plain_lens(&self) -> impl Iterator<Item = usize>;

    /// Frees the started messages numbered up to `sequence`.
    fn acknowledge(&mut self, sequence: u64);

    /// Makes all started messages wait again, ahead of the others.
    fn rewind(&mut self);

    /// Discards the waiting messages numbered up to `sequence`, but for those that
    /// [may repeat](super::restart::may_repeat). They were wholly sent to a host that has restarted
    /// since, and that could not tell whether it has delivered them.
    fn discard_sent(&mut self, sequence: u64);

    /// Our current congestion map.
    fn map(&self) -> Self::Payload;

    fn ack_pace(&self) -> AckPace {
        AckPace::DEFAULT
    }
}

/// What follows a frame's header.
#[derive(Debug)]
pub(crate) enum Body<P> {
    /// These bytes, which may be none.
    Fixed(&'static [u8]),
    /// `count` fragments of `payload` from `index` on: each [`FRAGMENT_LEN`] bytes, or what is left.
    Fragments {
        payload: P,
        index: usize,
        count: usize,
    },
    /// The `count` messages that `next_packed` now yields: their payloads, and then their records.
    /// Either all are short enough to be copied, or none is and their fragments are at most the link's span.
    Pack { count: usize },
}

/// A message or map of which some fragments are still to go.
#[derive(Debug)]
struct Current<P> {
    header: Header,
    payload: P,
    index: usize,
}

/// What starts afresh with each link.
#[derive(Debug)]
struct OnLink<P> {
    current: Option<Current<P>>,
    map_is_due: bool,
    /// Whether we know which incarnation of the other side is on this link. Messages wait for that.
    is_greeted: bool,
    /// The last message of which every fragment has gone out.
    finished: u64,
    /// The last message that asked for an ack.
    asked: u64,
    acked: u64,
    /// Whether the next message is to ask for an ack, or a probe if none is waiting.
    beat_is_due: bool,
    /// The first of those that is unacknowledged, or 0.
    beat: u64,
    messages_since_request: usize,
    bytes_since_request: usize,
}

impl<P> OnLink<P> {
    fn new() -> Self {
        Self {
            current: None,
            // Even an empty map must go: the other side keeps the last one across links.
            map_is_due: true,
            is_greeted: false,
            finished: 0,
            asked: 0,
            acked: 0,
            beat_is_due: false,
            beat: 0,
            messages_since_request: 0,
            bytes_since_request: 0,
        }
    }

    /// The message with this number asks for an ack.
    fn asking(&mut self, sequence: u64) {
        self.asked = sequence;
        if core::mem::take(&mut self.beat_is_due) && self.beat <= self.acked {
            self.beat = sequence;
        }
    }
}

/// The sending half of a session.
#[derive(Debug)]
pub(super) struct Outbound<P> {
    last_number: u64,
    /// The last message that was started on any link.
    last_started: u64,
    /// The incarnation that was last on a link; `None` for a host without control frames.
    receiver: Option<Incarnation>,
    /// The last message that it was wholly sent, before the current link or the last rewind.
    last_finished: u64,
    probe_acked: bool,
    /// Whether to ask for an ack with a probe, once no message is waiting.
    wants_ack: bool,
    link: OnLink<P>,
}

impl<P: Clone> Outbound<P> {
    pub(super) fn new() -> Self {
        Self {
            last_number: PROBE,
            last_started: 0,
            receiver: None,
            last_finished: 0,
            probe_acked: false,
            wants_ack: false,
            link: OnLink::new(),
        }
    }

    pub(super) fn number(&mut self) -> u64 {
        self.last_number = self.last_number.wrapping_add(1);
        self.last_number
    }

    pub(super) fn last_number(&self) -> u64 {
        self.last_number
    }

    pub(super) fn map_changed(&mut self) {
        self.link.map_is_due = true;
    }

    /// Gets the last messages acknowledged, which may not have asked for it.
    pub(super) fn ask_for_ack(&mut self) {
        self.wants_ack = true;
    }

    pub(super) fn beat(&mut self) {
        self.link.beat_is_due = true;
    }

    pub(super) fn is_beating(&self) -> bool {
        self.link.beat_is_due || self.link.beat > self.link.acked
    }

    pub(super) fn is_mid_message(&self) -> bool {
        self.link.current.is_some()
    }

    /// Whether only a waiting message could make [`Self::next`] yield.
    pub(super) fn is_idle(&self) -> bool {
        let is_due = self.link.map_is_due || self.link.beat_is_due || self.wants_ack;
        self.probe_acked && !self.is_mid_message() && !is_due
    }

    pub(super) fn has_delivered(&self) -> bool {
        self.link.acked > PROBE
    }

    pub(super) fn progressed(&self) -> bool {
        self.link.acked != 0
    }

    pub(super) fn link_lost(&mut self, store: &mut impl Store<Payload = P>) {
        self.rewind(store);
        self.link = OnLink::new();
    }

    /// Starts again at the oldest unacknowledged message.
    pub(super) fn rewind(&mut self, store: &mut impl Store<Payload = P>) {
        self.last_finished = self.last_finished.max(self.link.finished);
        self.link.finished = self.link.acked;
        store.rewind();
    }

    /// Learns who is on this link. A host that gains or loses control frames has restarted too.
    pub(super) fn greeted(
        &mut self,
        receiver: Option<Incarnation>,
        store: &mut impl Store<Payload = P>,
    ) -> Result<(), Violation> {
        if core::mem::replace(&mut self.link.is_greeted, true) {
            return Err(Violation::BadControl);
        }
        if core::mem::replace(&mut self.receiver, receiver) != receiver {
            // Even one that has not restarted may be another host, with higher numbers of ours.
            self.probe_acked = self.link.acked != 0;
            store.discard_sent(core::mem::take(&mut self.last_finished));
        }
        Ok(())
    }

    /// Takes the ack field of a frame. Acks may step back, so only the highest counts.
    pub(super) fn ack_arrived(
        &mut self,
        ack: u64,
        store: &mut impl Store<Payload = P>,
    ) -> Result<(), Violation> {
        if ack > self.link.finished {
            return Err(Violation::AckOfUnsent);
        }
        if ack > self.link.acked {
            self.link.acked = ack;
            self.probe_acked = true;
            store.acknowledge(ack);
        }
        Ok(())
    }

    /// The next fragment to send. Its header lacks the ack and the credit.
    pub(super) fn next(
        &mut self,
        store: &mut impl Store<Payload = P>,
        framing: Framing,
    ) -> Option<(Header, Body<P>)> {
        let current = if let Some(current) = self.link.current.take() {
            current
        } else if core::mem::take(&mut self.link.map_is_due) {
            Self::start_map(store)
        } else if !self.probe_acked {
            return (self.link.finished != PROBE).then(|| self.probe(PROBE));
        } else if !self.link.is_greeted {
            return None;
        } else if let count @ 2.. = packable(store, framing) {
            let header = Header {
                len: count as u32,
                flags: PACK,
                ..Header::default()
            };
            return Some((header, Body::Pack { count }));
        } else if let Some(current) = self.start_message(store) {
            current
        } else if (core::mem::take(&mut self.wants_ack)
            && self.link.finished > self.link.acked.max(self.link.asked))
            || self.link.beat_is_due
        {
            // It is not stored, so it is never resent, and goes after every lower number.
            let sequence = self.number();
            return Some(self.probe(sequence));
        } else {
            return None;
        };

        let Current {
            header,
            payload,
            index,
        } = current;
        let left = (header.len as usize).div_ceil(FRAGMENT_LEN).max(1) - index;
        let count = left.min(framing.span);
        if count < left {
            self.link.current = Some(Current {
                header,
                payload: payload.clone(),
                index: index + count,
            });
        } else {
            self.link.finished = self.link.finished.max(header.sequence);
        }
        Some((
            header,
            Body::Fragments {
                payload,
                index,
                count,
            },
        ))
    }

    pub(super) fn next_packed(
        &mut self,
        store: &mut impl Store<Payload = P>,
    ) -> Option<([u8; RECORD_LEN], P)> {
        let Current {
            header, payload, ..
        } = self.start_message(store)?;
        self.link.finished = header.sequence;
        Some((encode_record(&header), payload))
    }

    fn probe(&mut self, sequence: u64) -> (Header, Body<P>) {
        self.link.finished = sequence;
        self.link.asking(sequence);
        let header = Header {
            sequence,
            // Without a byte of payload it would be taken for an ack.
            len: 1,
            flags: ACK_REQUIRED,
            ..Header::default()
        };
        (header, Body::Fixed(&[0]))
    }

    fn start_map(store: &impl Store<Payload = P>) -> Current<P> {
        Current {
            header: Header {
                len: MAP_LEN as u32,
                flags: CONG_BITMAP,
                ..Header::default()
            },
            payload: store.map(),
            index: 0,
        }
    }

    fn start_message(&mut self, store: &mut impl Store<Payload = P>) -> Option<Current<P>> {
        let (envelope, payload) = store.start_next()?;
        let resent = envelope.sequence <= self.last_started;
        self.last_started = self.last_started.max(envelope.sequence);

        let (link, pace) = (&mut self.link, store.ack_pace());
        link.messages_since_request += 1;
        link.bytes_since_request += envelope.len as usize;
        let mut flags = if resent { RETRANSMITTED } else { 0 };
        let is_heartbeat = envelope.source_port | envelope.dest_port == 0;
        if is_heartbeat {
            flags |= HEARTBEAT_PONG;
        }
        if resent
            || is_heartbeat
            || envelope.urgent
            || link.beat_is_due
            || link.messages_since_request > pace.messages
            || link.bytes_since_request > pace.bytes
        {
            flags |= ACK_REQUIRED;
            link.asking(envelope.sequence);
            link.messages_since_request = 0;
            link.bytes_since_request = 0;
        }

        Some(Current {
            header: Header {
                sequence: envelope.sequence,
                len: envelope.len,
                source_port: envelope.source_port,
                dest_port: envelope.dest_port,
                flags,
                marks: envelope.marks,
                ..Header::default()
            },
            payload,
            index: 0,
        })
    }
}

/// How many of the waiting messages can share a frame.
fn packable(store: &impl Store, framing: Framing) -> usize {
    let mut lens = store.plain_lens().peekable();
    let Some(&first) = lens.peek().filter(|_| framing.packs) else {
        return 0;
    };
    let fill = |room: &mut PackRoom, len| room.after(len).map(|left| *room = left);
    lens.scan(PackRoom::new(framing, first), fill)
        .take(MAX_PACKED)
        .count()
}
