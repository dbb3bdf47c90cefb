// SPDX-License-Identifier: GPL-2.0

//! A [`PeerState`] with its message queue and its reassembly.
//!
//! This is the only file that knows how frames go into and come out of a link. Payloads are
//! names, not bytes: each fragment says which part of what it is, and reassembly checks that.

use crate::proto::{
    cause::{Reason, Violation},
    connect_fsm::Role,
    link::ActiveLink,
    liveness::DEFAULT_PEER_TIMEOUT,
    operation::{MessageOps, OpProgress},
    path::{BackoffBounds, Path},
    peer::{PeerConfig, PeerState},
    queue::{Abandonment, AckPace, Attachments, Envelope, MessageQueue},
    receiver::{Arrival, Delivery},
    sender::FrameBody,
    wire::{
        cong_map::{CongMap, MAP_LEN},
        connect::{Agreement, LinkEnd},
        extension::Offer,
        header::HEADER_LEN,
        pack::{Unpacker, RECORD_LEN},
        FRAGMENT_LEN,
    },
};
use std::{collections::VecDeque, net::IpAddr, ops::Range};

/// The settings of a host whose administrator has changed none.
pub(crate) const DEFAULTS: PeerConfig = PeerConfig {
    timeout: DEFAULT_PEER_TIMEOUT,
    backoff: BackoffBounds::DEFAULT,
    probes_paths: true,
};

/// An end that is not on iWARP. It offers credits if it has `receives`.
pub(crate) fn link_end(receives: u32, offer: Option<Offer>) -> LinkEnd {
    LinkEnd {
        receives,
        offer,
        is_iwarp: false,
        wants_credits: true,
    }
}

pub(crate) fn address(host: usize) -> IpAddr {
    [192, 0, 2, host as u8 + 1].into()
}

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
    pub(crate) is_signaled: bool,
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

/// What a frame completed. `Message` and `Ping` must be committed.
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

/// A congestion map of the first 64 ports.
pub(crate) struct ShortMap([u8; 8]);

impl CongMap for ShortMap {
    fn bytes(&self, index: usize) -> &[u8] {
        &self.0[..8 * usize::from(index == 0)]
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    messages: VecDeque<(Envelope, Payload)>,
    started: usize,
    /// The messages that acks have freed, and those that the protocol has given up.
    pub(crate) acked: Vec<Payload>,
    pub(crate) abandoned: Vec<(Payload, Abandonment)>,
    map: u8,
}

impl MessageQueue for Queue {
    type Payload = Payload;
    type Map = ShortMap;

    fn len(&self) -> usize {
        self.messages.len()
    }

    fn pongs(&self) -> usize {
        let messages = self.messages.iter();
        messages.filter(|it| it.0.source_port == 0).count()
    }

    fn has_waiting(&self) -> bool {
        self.started < self.messages.len()
    }

    fn waiting(&self) -> impl Iterator<Item = Envelope> {
        self.messages.range(self.started..).map(|it| it.0)
    }

    fn start_next(&mut self) -> Option<(Envelope, Payload)> {
        let next = *self.messages.get(self.started)?;
        self.started += 1;
        Some(next)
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

    fn abandon(&mut self, last: u64, why: Abandonment, is_chosen: impl Fn(&Envelope) -> bool) {
        assert_eq!(self.started, 0, "a message was sent before the hello");
        self.messages.retain(|(envelope, payload)| {
            let goes = envelope.sequence <= last && is_chosen(envelope);
            self.abandoned.extend(goes.then_some((*payload, why)));
            !goes
        });
    }

    fn local_map(&self) -> Payload {
        Payload::Map(self.map)
    }

    fn ack_pace(&self) -> AckPace {
        AckPace::DEFAULT
    }
}

pub(crate) struct Endpoint {
    pub(crate) state: PeerState<Queue>,
    /// What is being reassembled, and how many of its bytes have come.
    partial: Option<(Payload, usize)>,
    /// The pack that arrived last.
    pack: Option<Unpacker>,
}

impl Endpoint {
    pub(crate) fn new() -> Self {
        Self::on_path(Role::Follower, Path::new(address(1), address(0), 0, 1))
    }

    pub(crate) fn on_path(role: Role, path: Path) -> Self {
        Self {
            state: PeerState::new(role, path, Queue::default()),
            partial: None,
            pack: None,
        }
    }

    /// The link, which must be up.
    pub(crate) fn link(&mut self) -> ActiveLink<'_, Queue> {
        self.state.active_link().expect("the link is up")
    }

    pub(crate) fn enqueue(&mut self, from: u16, to: u16, payload: Payload, is_urgent: bool) {
        let envelope = Envelope {
            sequence: self.state.session.number(),
            len: payload.len() as u32,
            source_port: from,
            dest_port: to,
            is_urgent,
            attachments: None,
        };
        (self.state.session.queue.messages).push_back((envelope, payload));
    }

    /// The progress of the operation of the queued message `id`, if it has one.
    pub(crate) fn operation(&self, id: usize) -> Option<OpProgress> {
        let mut messages = self.state.session.queue.messages.iter();
        messages.find(|it| it.1.id() == Some(id))?.0.operations().0[0]
    }

    /// Gives the message `id` an operation with this progress, if the message is still queued.
    pub(crate) fn set_operation(&mut self, id: usize, progress: OpProgress) {
        let mut messages = self.state.session.queue.messages.iter_mut();
        if let Some((envelope, _)) = messages.find(|it| it.1.id() == Some(id)) {
            envelope.attachments = Some(Attachments {
                operations: MessageOps([Some(progress), None]),
                has_notification: true,
                ..Attachments::default()
            });
        }
    }

    /// Removes the messages that `is_chosen` picks, oldest first, and returns them.
    pub(crate) fn remove(
        &mut self,
        mut is_chosen: impl FnMut(&Envelope, Payload) -> bool,
    ) -> Vec<Payload> {
        let (queue, mut removed) = (&mut self.state.session.queue, Vec::new());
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
        let messages = self.state.session.queue.messages.iter();
        messages.map(|(envelope, payload)| (envelope.source_port, *payload))
    }

    /// Sets our congestion map, and returns whether that is a change.
    pub(crate) fn set_map(&mut self, map: u8) -> bool {
        let changed = std::mem::replace(&mut self.state.session.queue.map, map) != map;
        if let Some(mut link) = self.state.active_link().filter(|_| changed) {
            link.map_changed();
        }
        changed
    }

    /// Takes the remote host's map, and returns whether that has cleared a port.
    pub(crate) fn map_arrived(&mut self, map: u8) -> bool {
        (self.state.session).map_arrived(ShortMap(u64::from(map).to_le_bytes())) != 0
    }

    /// Brings a link up at once, with these windows of credits.
    pub(crate) fn established(&mut self, ours: u32, theirs: u32) {
        self.agree(Agreement {
            our_credit: ours,
            their_credit: theirs,
            ..Agreement::default()
        });
    }

    /// Brings a link up at once, as if its request had been accepted.
    pub(crate) fn agree(&mut self, agreement: Agreement) {
        self.state.request_arrived(0);
        let event = self.state.established(0, agreement, true, DEFAULTS);
        assert!(event.is_some(), "the link has not come up");
    }

    pub(crate) fn is_mid_message(&self) -> bool {
        matches!(self.partial, Some((Payload::Data { .. }, _)))
    }

    /// Forgets what was half received on a link that is gone.
    pub(crate) fn drop_partial(&mut self) {
        (self.partial, self.pack) = (None, None);
    }

    /// Has the link break at once. Returns whether the next attempt may begin without a pause.
    pub(crate) fn link_lost(&mut self) -> bool {
        self.drop_partial();
        self.state.link_lost(0, Reason::Broken.into(), DEFAULTS);
        self.state.next_attempt() == Some(0)
    }

    /// Says whether the socket has `taken` the message that arrived last, or was full.
    pub(crate) fn commit(&mut self, taken: bool) {
        let delivery = if taken {
            Delivery::Queued
        } else {
            Delivery::Full
        };
        self.link().commit(delivery);
    }

    /// The next frame to send on a link that is not busy.
    pub(crate) fn transmit(&mut self) -> Option<Packet> {
        self.next_packet(false)
    }

    pub(crate) fn next_packet(&mut self, is_busy: bool) -> Option<Packet> {
        let mut link = self.state.active_link()?;
        let is_idle = link.is_idle();
        let frame = link.next_frame(is_busy)?;
        assert!(!is_idle, "a link that is idle has a frame to send");
        let is_signaled = frame.is_signaled();
        let mut packed = Vec::new();
        let (body_len, piece) = match frame.body {
            FrameBody::Fixed(bytes) => (bytes.len(), None),
            FrameBody::Fragments {
                payload,
                index,
                count,
            } => {
                let rest = payload.len() - index * FRAGMENT_LEN;
                (rest.min(count * FRAGMENT_LEN), Some((payload, index)))
            }
            FrameBody::Pack { count } => {
                packed.extend((0..count).map_while(|_| link.next_packed()));
                (packed_len(&packed), None)
            }
        };
        Some(Packet {
            header: frame.header,
            body_len,
            piece,
            packed,
            is_signaled,
        })
    }

    /// Hands the link a frame, without reassembling its payload.
    pub(crate) fn classify(&mut self, header: &[u8], len: usize) -> Result<Arrival, Violation> {
        let arrival = self.link().frame_arrived(header, len);
        self.pack = match arrival {
            Ok(Arrival::Pack(pack)) => Some(pack),
            _ => None,
        };
        arrival
    }

    pub(crate) fn is_mid_pack(&self) -> bool {
        self.pack.is_some_and(|pack| pack.next_record().is_some())
    }

    /// Hands the link the next record of the pack that arrived last.
    pub(crate) fn classify_record(
        &mut self,
        record: &[u8; RECORD_LEN],
    ) -> Result<(Arrival, Range<usize>), Violation> {
        let mut link = self.state.active_link().expect("the link is up");
        link.record_arrived(self.pack.as_mut().expect("a pack"), record)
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
            is_signaled: false,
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
