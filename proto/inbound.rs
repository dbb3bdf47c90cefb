// SPDX-License-Identifier: GPL-2.0

//! Reassembling the other side's messages, dropping duplicates, and deciding what to acknowledge.

use super::{
    congestion::MAP_LEN,
    extension::{Framing, Unpacker},
    header::{
        Header, ACK_REQUIRED, CONG_BITMAP, HEARTBEAT_PING, HEARTBEAT_PONG, PACK, RETRANSMITTED,
    },
    marks::Marks,
    Violation, MAX_RECEIVED_LEN,
};

/// What the caller must do with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// Nothing.
    Nothing,
    /// Keep its payload, as part of `total` bytes.
    Part { total: usize },
    /// Its payload ends a congestion map, which replaces the last one.
    Map,
    /// Its payload ends a message: offer that to `dest_port`, then call `settle`.
    Message {
        source_port: u16,
        dest_port: u16,
        sequence: u64,
        marks: Marks,
    },
    /// Its payload is several messages: pass each of their records to `record_arrived`.
    Pack(Unpacker),
    /// It ends a message that had arrived before. Its payload is not needed.
    Duplicate(Label),
    /// It ends a message that follows a refused one, and will come again. Nor is this one's.
    Refused(Label),
    /// It ends a message that is too long to deliver. That is acknowledged, or its sender would
    /// start every new link with it, and nothing behind it would ever arrive.
    TooLong(Label),
    /// It ends a ping: queue an empty message from port 0 to `source_port`, then call `settle`.
    ///
    /// For a heartbeat that port is 0.
    Ping { source_port: u16 },
}

/// What is known of a message that is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) source_port: u16,
    pub(crate) dest_port: u16,
    pub(crate) len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Map,
    Message,
    Ping,
    Probe,
    Duplicate,
    Refused,
    TooLong,
}

/// The message or map that is arriving.
#[derive(Debug)]
struct Partial {
    first: Header,
    kind: Kind,
    missing: usize,
}

/// What starts afresh with each link.
#[derive(Debug, Default)]
struct OnLink {
    partial: Option<Partial>,
    /// A whole message that the caller has yet to settle.
    offered: Option<Header>,
    last_begun: u64,
    /// Never remembered across links: the other side may have restarted its numbers.
    ack: u64,
    ack_is_due: bool,
    refusing: bool,
    took_any: bool,
}

/// The receiving half of a session.
#[derive(Debug)]
pub(super) struct Inbound {
    /// The last message taken on any link. Resent ones up to it are duplicates.
    last_taken: u64,
    link: OnLink,
}

impl Inbound {
    /// Goes on from an earlier session, which had taken the messages up to `last_taken`.
    pub(super) fn new(last_taken: u64) -> Self {
        Self {
            last_taken,
            link: OnLink::default(),
        }
    }

    /// The other side starts again at its oldest unacknowledged message, as we asked it to.
    pub(super) fn rewound(&mut self) -> Result<(), Violation> {
        if self.link.partial.is_some() {
            return Err(Violation::BadControl);
        }
        (self.link.refusing, self.link.last_begun) = (false, self.link.ack);
        Ok(())
    }

    pub(super) fn link_lost(&mut self) {
        self.link = OnLink::default();
    }

    pub(super) fn progressed(&self) -> bool {
        self.link.took_any
    }

    pub(super) fn last_taken(&self) -> u64 {
        self.last_taken
    }

    pub(super) fn is_refusing(&self) -> bool {
        self.link.refusing
    }

    pub(super) fn ack_is_due(&self) -> bool {
        self.link.ack_is_due
    }

    /// Makes an ack due. Returns whether one was due already.
    pub(super) fn force_ack(&mut self) -> bool {
        core::mem::replace(&mut self.link.ack_is_due, true)
    }

    /// The ack field for a frame that is about to go.
    pub(super) fn take_ack(&mut self) -> u64 {
        self.link.ack_is_due = false;
        self.link.ack
    }

    pub(super) fn frame(
        &mut self,
        header: &Header,
        body_len: usize,
        framing: Framing,
    ) -> Result<Arrival, Violation> {
        // An ack may come between the fragments of a message.
        if header.has_no_ports() && body_len == 0 && !is_heartbeat(header) {
            return Ok(Arrival::Nothing);
        }
        if framing.packs && header.flags & PACK != 0 {
            let is_pack = header.has_no_ports()
                && body_len <= framing.frame_len()
                && self.link.partial.is_none();
            let pack = Unpacker::new(header.len, body_len).filter(|_| is_pack);
            return pack.map(Arrival::Pack).ok_or(Violation::BadPack);
        }

        let mut partial = match self.link.partial.take() {
            Some(partial) if same_message(&partial.first, header) => partial,
            Some(_) => return Err(Violation::ForeignFragment),
            None => Partial {
                first: *header,
                kind: self.begin(header)?,
                missing: header.len as usize,
            },
        };
        if body_len != partial.missing.min(framing.frame_len()) {
            return Err(Violation::FragmentLength);
        }
        partial.missing -= body_len;
        if partial.missing == 0 {
            return Ok(self.finish(partial.first, partial.kind));
        }

        let arrival = match partial.kind {
            Kind::Map | Kind::Message => Arrival::Part {
                total: header.len as usize,
            },
            _ => Arrival::Nothing,
        };
        self.link.partial = Some(partial);
        Ok(arrival)
    }

    /// Takes a whole message of a pack.
    pub(super) fn record(&mut self, header: Header) -> Result<Arrival, Violation> {
        let kind = self.begin(&header)?;
        Ok(self.finish(header, kind))
    }

    pub(super) fn settle(&mut self, taken: bool) {
        match self.link.offered.take() {
            Some(header) if taken => self.take(&header),
            // Acks are cumulative, so nothing after it may be taken on this link either.
            Some(_) => self.link.refusing = true,
            None => {}
        }
    }

    fn begin(&mut self, header: &Header) -> Result<Kind, Violation> {
        if header.flags & CONG_BITMAP != 0 {
            let is_map = header.has_no_ports() && header.len as usize == MAP_LEN;
            return is_map.then_some(Kind::Map).ok_or(Violation::BadMap);
        }
        // Gaps are cancelled messages. Only a new link or a rewind can go back.
        if header.sequence <= self.link.last_begun {
            return Err(Violation::SequenceOrder);
        }
        self.link.last_begun = header.sequence;

        Ok(if self.link.refusing {
            Kind::Refused
        } else if header.flags & RETRANSMITTED != 0 && header.sequence <= self.last_taken {
            Kind::Duplicate
        } else if header.len as usize > MAX_RECEIVED_LEN {
            Kind::TooLong
        } else if header.has_no_ports() && header.flags & HEARTBEAT_PING == 0 {
            Kind::Probe
        } else if header.dest_port == 0 {
            Kind::Ping
        } else {
            Kind::Message
        })
    }

    fn finish(&mut self, header: Header, kind: Kind) -> Arrival {
        let Header {
            source_port,
            dest_port,
            sequence,
            marks,
            len,
            ..
        } = header;
        let label = Label {
            source_port,
            dest_port,
            len,
        };
        match kind {
            Kind::Map => return Arrival::Map,
            Kind::Message => {
                self.link.offered = Some(header);
                return Arrival::Message {
                    source_port,
                    dest_port,
                    sequence,
                    marks,
                };
            }
            Kind::Ping => {
                self.link.offered = Some(header);
                return Arrival::Ping { source_port };
            }
            Kind::Probe => self.take(&header),
            Kind::TooLong => {
                self.take(&header);
                return Arrival::TooLong(label);
            }
            Kind::Duplicate => {
                self.acknowledge(&header);
                return Arrival::Duplicate(label);
            }
            // It may be a beat. The answer acknowledges nothing new.
            Kind::Refused if header.has_no_ports() => self.link.ack_is_due = true,
            Kind::Refused => return Arrival::Refused(label),
        }
        Arrival::Nothing
    }

    fn take(&mut self, header: &Header) {
        // Even downwards: an unmarked low number means that the other side has restarted.
        self.last_taken = header.sequence;
        self.link.took_any = true;
        self.acknowledge(header);
    }

    fn acknowledge(&mut self, header: &Header) {
        self.link.ack = header.sequence;
        self.link.ack_is_due |= header.flags & ACK_REQUIRED != 0;
    }
}

/// Whether a frame without ports or payload is a numbered message, and no mere ack.
fn is_heartbeat(header: &Header) -> bool {
    header.flags & (HEARTBEAT_PING | HEARTBEAT_PONG) != 0 && header.sequence != 0
}

fn same_message(a: &Header, b: &Header) -> bool {
    (a.sequence, a.len, a.source_port, a.dest_port)
        == (b.sequence, b.len, b.source_port, b.dest_port)
}
