// SPDX-License-Identifier: GPL-2.0

//! A [`Session`] with its message store and its reassembly.
//!
//! This is the only file that knows how frames go into and come out of a session. Payloads are
//! names, not bytes: each fragment says which part of what it is, and reassembly checks that.

use crate::proto::{
    congestion::MAP_LEN,
    connect::Agreement,
    extension::{Unpacker, RECORD_LEN},
    header::HEADER_LEN,
    inbound::Arrival,
    marks::Marks,
    outbound::{Body, Envelope, Store},
    restart::{may_repeat, Tombstone},
    session::Session,
    Violation, FRAGMENT_LEN,
};
use std::{collections::VecDeque, ops::Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    Data {
        id: usize,
        len: usize,
    },
    /// A ping or its answer.
    Empty,
    /// The first byte of a map, which holds all the ports in use.
    Map(u8),
}

impl Payload {
    pub(crate) fn id(self) -> Option<usize> {
        match self {
            Self::Data { id, .. } => Some(id),
            _ => None,
        }
    }

    pub(crate) fn len(self) -> usize {
        match self {
            Self::Data { len, .. } => len,
            Self::Empty => 0,
            Self::Map(_) => MAP_LEN,
        }
    }
}

/// A frame on its way.
#[derive(Clone, Debug)]
pub(crate) struct Packet {
    pub(crate) header: [u8; HEADER_LEN],
    pub(crate) body_len: usize,
    /// A payload, and which of its fragments this starts with.
    pub(crate) piece: Option<(Payload, usize)>,
    /// The messages of a pack.
    pub(crate) packed: Vec<([u8; RECORD_LEN], Payload)>,
}

impl Packet {
    /// The payloads whose last bytes it carries.
    pub(crate) fn finishes(&self) -> impl Iterator<Item = Payload> + '_ {
        let is_last = |&(payload, index): &(Payload, usize)| {
            index * FRAGMENT_LEN + self.body_len == payload.len()
        };
        let alone = self.piece.filter(is_last).map(|piece| piece.0);
        alone.into_iter().chain(self.packed.iter().map(|it| it.1))
    }
}

/// What a frame completed. `Message` and `Ping` must be settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Received {
    Nothing,
    Map(u8),
    Message {
        from: u16,
        to: u16,
        payload: Payload,
    },
    Ping {
        from: u16,
    },
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<(Envelope, Payload)>,
    started: usize,
    acked: Vec<Payload>,
    in_doubt: Vec<Payload>,
    map: u8,
}

impl Store for Queue {
    type Payload = Payload;

    fn start_next(&mut self) -> Option<(Envelope, Payload)> {
        let next = *self.messages.get(self.started)?;
        self.started += 1;
        Some(next)
    }

    fn plain_lens(&self) -> impl Iterator<Item = usize> {
        self.messages
            .range(self.started..)
            .map(|message| message.1.len())
    }

    fn acknowledge(&mut self, sequence: u64) {
        while self.started > 0 && self.messages[0].0.sequence <= sequence {
            self.acked.push(self.messages[0].1);
            self.messages.pop_front();
            self.started -= 1;
        }
    }

    fn rewind(&mut self) {
        self.started = 0;
    }

    fn discard_sent(&mut self, sequence: u64) {
        assert_eq!(self.started, 0, "a message went before their hello");
        self.messages.retain(|&(envelope, payload)| {
            let stays = envelope.sequence > sequence || may_repeat(envelope.dest_port);
            self.in_doubt.extend((!stays).then_some(payload));
            stays
        });
    }

    fn map(&self) -> Payload {
        Payload::Map(self.map)
    }
}

pub(crate) struct Endpoint {
    session: Session<Payload>,
    queue: Queue,
    /// What is being reassembled, and how many of its bytes have come.
    partial: Option<(Payload, usize)>,
    /// The pack that arrived last.
    pack: Option<Unpacker>,
    /// Whether a send has yet to complete.
    pub(crate) is_busy: bool,
}

impl Endpoint {
    pub(crate) fn new() -> Self {
        Self::resume(Tombstone::default())
    }

    pub(crate) fn resume(earlier: Tombstone) -> Self {
        Self {
            session: Session::new(earlier),
            queue: Queue::default(),
            partial: None,
            pack: None,
            is_busy: false,
        }
    }

    pub(crate) fn enqueue(&mut self, from: u16, to: u16, payload: Payload, urgent: bool) {
        let envelope = Envelope {
            sequence: self.session.number(),
            len: payload.len() as u32,
            source_port: from,
            dest_port: to,
            marks: Marks::default(),
            urgent,
        };
        self.queue.messages.push_back((envelope, payload));
    }

    /// Removes the messages that `is_chosen` picks, oldest first, and returns them.
    pub(crate) fn remove(
        &mut self,
        mut is_chosen: impl FnMut(&Envelope, Payload) -> bool,
    ) -> Vec<Payload> {
        let (queue, mut removed) = (&mut self.queue, Vec::new());
        let (started, mut index) = (queue.started, 0);
        queue.messages.retain(|&(envelope, payload)| {
            let goes = is_chosen(&envelope, payload);
            removed.extend(goes.then_some(payload));
            queue.started -= usize::from(goes && index < started);
            index += 1;
            !goes
        });
        removed
    }

    /// Removes the messages from `port`, and returns how many there were.
    #[cfg(test)]
    pub(crate) fn cancel(&mut self, port: u16) -> usize {
        self.remove(|it, _| it.source_port == port).len()
    }

    /// The source port and payload of each message that is not acknowledged.
    pub(crate) fn queued(&self) -> impl Iterator<Item = (u16, Payload)> + '_ {
        let messages = self.queue.messages.iter();
        messages.map(|(envelope, payload)| (envelope.source_port, *payload))
    }

    /// Hands over a message that is not sent again, as its receiver has restarted.
    pub(crate) fn pop_in_doubt(&mut self) -> Option<Payload> {
        self.queue.in_doubt.pop()
    }

    pub(crate) fn tombstone(&self) -> Option<Tombstone> {
        self.session.tombstone()
    }

    pub(crate) fn ask_for_ack(&mut self) {
        self.session.ask_for_ack();
    }

    pub(crate) fn request_resend(&mut self) -> bool {
        self.session.request_resend()
    }

    pub(crate) fn has_control_frames(&self) -> bool {
        self.session.framing().control
    }

    /// Hands over a message that an ack has freed.
    pub(crate) fn pop_acked(&mut self) -> Option<Payload> {
        self.queue.acked.pop()
    }

    /// Returns whether that is a change.
    pub(crate) fn set_map(&mut self, map: u8) -> bool {
        let changed = std::mem::replace(&mut self.queue.map, map) != map;
        if changed {
            self.session.map_changed();
        }
        changed
    }

    pub(crate) fn established(&mut self, ours: u32, theirs: u32) {
        self.agree(Agreement {
            our_credit: ours,
            their_credit: theirs,
            ..Agreement::default()
        });
    }

    pub(crate) fn agree(&mut self, agreement: Agreement) {
        self.session.established(agreement, &mut self.queue);
    }

    pub(crate) fn beat(&mut self) {
        self.session.beat();
    }

    #[cfg(test)]
    pub(crate) fn is_beating(&self) -> bool {
        self.session.is_beating()
    }

    pub(crate) fn heartbeat(&mut self) -> bool {
        self.session.heartbeat()
    }

    pub(crate) fn is_up(&self) -> bool {
        self.session.is_up()
    }

    pub(crate) fn is_refusing(&self) -> bool {
        self.session.is_refusing()
    }

    pub(crate) fn is_mid_message(&self) -> bool {
        matches!(self.partial, Some((Payload::Data { .. }, _)))
    }

    /// Returns whether the link moved any message.
    pub(crate) fn link_lost(&mut self) -> bool {
        (self.partial, self.pack) = (None, None);
        self.session.link_lost(&mut self.queue)
    }

    pub(crate) fn settle(&mut self, taken: bool) {
        self.session.settle(taken);
    }

    pub(crate) fn transmit(&mut self) -> Option<Packet> {
        let is_idle = self.session.is_idle() && self.queue.started == self.queue.messages.len();
        let frame = self.session.next_frame(&mut self.queue, self.is_busy)?;
        assert!(!is_idle, "the module would not have asked for this frame");
        let mut packed = Vec::new();
        let (body_len, piece) = match frame.body {
            Body::Fixed(bytes) => (bytes.len(), None),
            Body::Fragments {
                payload,
                index,
                count,
            } => {
                let rest = payload.len() - index * FRAGMENT_LEN;
                (rest.min(count * FRAGMENT_LEN), Some((payload, index)))
            }
            Body::Pack { count } => {
                packed.extend((0..count).map_while(|_| self.session.next_packed(&mut self.queue)));
                (packed_len(&packed), None)
            }
        };
        Some(Packet {
            header: frame.header,
            body_len,
            piece,
            packed,
        })
    }

    /// Hands the session a frame, without reassembling its payload.
    pub(crate) fn classify(&mut self, header: &[u8], len: usize) -> Result<Arrival, Violation> {
        let arrival = self.session.frame_arrived(header, len, &mut self.queue);
        self.pack = match arrival {
            Ok(Arrival::Pack(pack)) => Some(pack),
            _ => None,
        };
        arrival
    }

    pub(crate) fn is_mid_pack(&self) -> bool {
        self.pack.is_some_and(|pack| pack.next_record().is_some())
    }

    /// Hands the session the next record of the pack that arrived last.
    pub(crate) fn classify_record(
        &mut self,
        record: &[u8; RECORD_LEN],
    ) -> Result<(Arrival, Range<usize>), Violation> {
        self.session
            .record_arrived(self.pack.as_mut().expect("a pack"), record)
    }

    /// Takes message `index` of a pack that was just [received](Self::receive).
    pub(crate) fn unpack(&mut self, packet: &Packet, index: usize) -> Received {
        let (record, payload) = packet.packed[index];
        let (arrival, part) = self.classify_record(&record).expect("an honest record");
        let (start, len) = (
            packed_len(&packet.packed[..index]) - index * RECORD_LEN,
            payload.len(),
        );
        assert_eq!(part, start..start + len, "a payload is out of place");
        let alone = Packet {
            header: packet.header,
            body_len: len,
            piece: Some((payload, 0)),
            packed: Vec::new(),
        };
        self.assemble(Ok(arrival), &alone)
    }

    /// Takes a frame from another endpoint. Panics if it is faulted, or fragments do not add up.
    pub(crate) fn receive(&mut self, packet: &Packet) -> Received {
        let arrival = self.classify(&packet.header, packet.body_len);
        assert!(arrival.is_err() || self.is_mid_pack() != packet.packed.is_empty());
        self.assemble(arrival, packet)
    }

    fn assemble(&mut self, arrival: Result<Arrival, Violation>, packet: &Packet) -> Received {
        match arrival {
            Err(violation) => panic!("between honest hosts, {}", violation.describe()),
            Ok(Arrival::TooLong(label)) => panic!("an honest host has sent {label:?}"),
            Ok(
                Arrival::Nothing | Arrival::Duplicate(_) | Arrival::Refused(_) | Arrival::Pack(_),
            ) => Received::Nothing,
            Ok(Arrival::Part { total }) => {
                let (payload, bytes) = self.append(packet);
                assert_eq!(total, payload.len(), "a part has the wrong total");
                self.partial = Some((payload, bytes));
                Received::Nothing
            }
            Ok(Arrival::Map) => match self.complete(packet) {
                Payload::Map(map) => Received::Map(map),
                other => panic!("{other:?} was taken for a map"),
            },
            Ok(Arrival::Message {
                source_port,
                dest_port,
                ..
            }) => Received::Message {
                from: source_port,
                to: dest_port,
                payload: self.complete(packet),
            },
            Ok(Arrival::Ping { source_port }) => Received::Ping { from: source_port },
        }
    }

    fn append(&mut self, packet: &Packet) -> (Payload, usize) {
        let (payload, index) = packet
            .piece
            .expect("a probe or an ack was taken for payload");
        let so_far = self.partial.take().unwrap_or((payload, 0));
        assert_eq!(
            so_far,
            (payload, index * FRAGMENT_LEN),
            "a fragment is out of place"
        );
        (payload, so_far.1 + packet.body_len)
    }

    fn complete(&mut self, packet: &Packet) -> Payload {
        let (payload, bytes) = self.append(packet);
        assert_eq!(bytes, payload.len(), "{payload:?} is not whole");
        payload
    }
}

fn packed_len(packed: &[([u8; RECORD_LEN], Payload)]) -> usize {
    packed
        .iter()
        .map(|(_, payload)| RECORD_LEN + payload.len())
        .sum()
}
