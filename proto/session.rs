// SPDX-License-Identifier: GPL-2.0

//! The reliable exchange with one peer, over one link after another.

use super::{
    connect::Agreement,
    control::Control,
    credit::Credits,
    dial::Millis,
    extension::{Framing, Unpacker, RECORD_LEN},
    header::{Header, CONTROL, HEADER_LEN},
    inbound::{Arrival, Inbound},
    outbound::{Body, Outbound, Store},
    restart::{Incarnation, Tombstone},
    Violation,
};
use core::{mem::take, ops::Range};

/// How long a link may be quiet before [`Session::heartbeat`] is due.
pub(crate) const HEARTBEAT_INTERVAL: Millis = 5000;

/// One frame to send.
#[derive(Debug)]
pub(crate) struct Frame<P> {
    pub(crate) header: [u8; HEADER_LEN],
    pub(crate) body: Body<P>,
}

/// Whether a peer that has no link must be kept, and dialled.
///
/// It must while sockets have messages queued for it, even closed ones. While its local address has
/// a socket, it must also if it has congested a port, or has delivered to a port that is still bound.
/// `bound` and `delivered_to` are masks of port [classes](super::congestion::class).
pub(crate) fn is_needed(has_messages: bool, congests: bool, bound: u64, delivered_to: u64) -> bool {
    has_messages || (congests && bound != 0) || bound & delivered_to != 0
}

/// The bits of [`Session::due`].
const HELLO_DUE: u8 = 1;
const RESEND_DUE: u8 = 2;
const REWOUND_DUE: u8 = 4;

/// Both directions' sequence numbers, and where the current link stands.
///
/// `P` is [`Store::Payload`]. No frame is sent or received before [`Session::established`].
/// After an error, or a frame that could not be handled or sent, the caller drops the link
/// and calls [`Session::link_lost`]; nothing is lost by that.
#[derive(Debug)]
pub(crate) struct Session<P> {
    outbound: Outbound<P>,
    inbound: Inbound,
    credits: Credits,
    framing: Framing,
    up: bool,
    incarnation: Incarnation,
    /// Whether it holds anything that a later session with the same peer has to know.
    is_used: bool,
    /// The control frames that are to be sent on this link.
    due: u8,
    /// Whether we have asked for refused messages, and the other side has yet to rewind.
    awaits_rewind: bool,
}

impl<P: Clone> Session<P> {
    /// Starts from what [`super::restart::Tombstones::take`] has for the peer.
    pub(crate) fn new(earlier: Tombstone) -> Self {
        Self {
            outbound: Outbound::new(),
            inbound: Inbound::new(earlier.last_taken.unwrap_or(0)),
            credits: Credits::default(),
            framing: Framing::default(),
            up: false,
            incarnation: earlier.incarnation,
            is_used: earlier.last_taken.is_some(),
            due: 0,
            awaits_rewind: false,
        }
    }

    /// What must be kept if the peer is forgotten. That is nothing if it never had a link.
    pub(crate) fn tombstone(&self) -> Option<Tombstone> {
        self.is_used.then(|| Tombstone {
            incarnation: self.incarnation,
            last_taken: Some(self.inbound.last_taken()),
        })
    }

    /// Numbers the message that the caller is about to add to its store.
    pub(crate) fn number(&mut self) -> u64 {
        self.outbound.number()
    }

    /// The number of our next message, and the one that we expect of theirs: 0 before the first.
    pub(crate) fn next_numbers(&self) -> (u64, u64) {
        let theirs = self.inbound.last_taken();
        (
            self.outbound.last_number().wrapping_add(1),
            theirs.wrapping_add(u64::from(theirs != 0)),
        )
    }

    /// The link is up.
    pub(crate) fn established(
        &mut self,
        agreement: Agreement,
        store: &mut impl Store<Payload = P>,
    ) {
        self.credits
            .start(agreement.our_credit, agreement.their_credit);
        self.framing = agreement.framing;
        (self.up, self.is_used) = (true, true);
        if self.framing.control {
            self.due = HELLO_DUE;
        } else {
            // Only a second greeting on one link can fail.
            let _ = self.outbound.greeted(None, store);
        }
    }

    /// Whether there is a link, and it is up.
    pub(crate) fn is_up(&self) -> bool {
        self.up
    }

    /// Whether they have acknowledged any of our messages on this link.
    pub(crate) fn has_delivered(&self) -> bool {
        self.outbound.has_delivered()
    }

    /// What was agreed for the link.
    pub(crate) fn framing(&self) -> Framing {
        self.framing
    }

    /// The link is gone, and no frame of it will follow. Returns whether it moved any message.
    pub(crate) fn link_lost(&mut self, store: &mut impl Store<Payload = P>) -> bool {
        let progressed = self.outbound.progressed() || self.inbound.progressed();
        self.outbound.link_lost(store);
        self.inbound.link_lost();
        self.credits = Credits::default();
        self.framing = Framing::default();
        (self.up, self.due, self.awaits_rewind) = (false, 0, false);
        progressed
    }

    /// Has a frame sent on a quiet link, so that the transport finds out if it is dead. If
    /// messages are unacknowledged, that frame asks for the ack.
    ///
    /// Call it when the link is up and nothing has arrived for [`HEARTBEAT_INTERVAL`], while
    /// messages are queued or the remote map is not empty. Returns false if the last such frame is
    /// still waiting for a credit: the caller then drops the link.
    pub(crate) fn heartbeat(&mut self) -> bool {
        self.outbound.ask_for_ack();
        !self.inbound.force_ack()
    }

    /// Has the other side's RDS answer: the next message asks for an ack, or else a probe does.
    ///
    /// If that has to wait for an operation, [`Self::next_ack`] still lets them hear from us.
    pub(crate) fn beat(&mut self) {
        self.inbound.force_ack();
        self.outbound.beat();
    }

    /// Whether that ack has yet to come.
    pub(crate) fn is_beating(&self) -> bool {
        self.outbound.is_beating()
    }

    /// Has all that is queued acknowledged as soon as it has been sent.
    pub(crate) fn ask_for_ack(&mut self) {
        self.outbound.ask_for_ack();
    }

    /// [`Store::map`] has changed.
    pub(crate) fn map_changed(&mut self) {
        self.outbound.map_changed();
    }

    /// Whether [`Self::next_frame`] has nothing to send unless a message is waiting.
    pub(crate) fn is_idle(&self) -> bool {
        self.outbound.is_idle()
            && self.due == 0
            && !self.inbound.ack_is_due()
            && !self.credits.grant_is_due()
    }

    /// The next frame to send, if any. Every receive that was handled must be posted again first.
    ///
    /// While the link `is_busy`, a mere ack waits to cover more: ask again once it is not.
    pub(crate) fn next_frame(
        &mut self,
        store: &mut impl Store<Payload = P>,
        is_busy: bool,
    ) -> Option<Frame<P>> {
        if !self.up || !self.credits.may_send() {
            return None;
        }
        if self.due != 0 && !self.outbound.is_mid_message() {
            return Some(self.next_control(store));
        }
        let (header, body) = self.outbound.next(store, self.framing).or_else(|| {
            let is_due = self.inbound.ack_is_due() || self.credits.grant_is_due();
            (is_due && !is_busy).then(|| (Header::default(), Body::Fixed(&[])))
        })?;
        let header = self.seal(header).encode();
        Some(Frame { header, body })
    }

    /// The first of the control frames that are due.
    #[cold]
    fn next_control(&mut self, store: &mut impl Store<Payload = P>) -> Frame<P> {
        let first = self.due & self.due.wrapping_neg();
        self.due &= !first;
        let control = match first {
            HELLO_DUE => Control::Hello(self.incarnation),
            RESEND_DUE => Control::Resend,
            _ => {
                self.outbound.rewind(store);
                Control::Rewound
            }
        };
        Frame {
            header: self.seal(Header::default()).encode_control(control),
            body: Body::Fixed(&[]),
        }
    }

    /// An ack, if one is due, that may go ahead of a frame which is waiting for its operations.
    pub(crate) fn next_ack(&mut self) -> Option<[u8; HEADER_LEN]> {
        (self.inbound.ack_is_due() && self.credits.may_send())
            .then(|| self.seal(Header::default()).encode())
    }

    #[inline]
    fn seal(&mut self, mut header: Header) -> Header {
        header.ack = self.inbound.take_ack();
        header.credit = self.credits.spend();
        header
    }

    /// The next record and payload for the [`Body::Pack`] that was just returned.
    pub(crate) fn next_packed(
        &mut self,
        store: &mut impl Store<Payload = P>,
    ) -> Option<([u8; RECORD_LEN], P)> {
        self.outbound.next_packed(store)
    }

    /// Whether the last frame was a fragment that others must follow.
    pub(crate) fn is_mid_message(&self) -> bool {
        self.outbound.is_mid_message()
    }

    /// Takes a frame that has `body_len` bytes after `head`.
    pub(crate) fn frame_arrived(
        &mut self,
        head: &[u8],
        body_len: usize,
        store: &mut impl Store<Payload = P>,
    ) -> Result<Arrival, Violation> {
        let header = Header::decode(head)?;
        self.outbound.ack_arrived(header.ack, store)?;
        self.credits.received(header.credit);
        if header.flags & CONTROL != 0 && self.framing.control {
            return self.control_arrived(head, store).map(|()| Arrival::Nothing);
        }
        self.inbound.frame(&header, body_len, self.framing)
    }

    /// A later version may add types, and a payload. Both are skipped.
    #[cold]
    fn control_arrived(
        &mut self,
        head: &[u8],
        store: &mut impl Store<Payload = P>,
    ) -> Result<(), Violation> {
        match Header::decode_control(head) {
            Some(Control::Hello(theirs)) => return self.outbound.greeted(Some(theirs), store),
            Some(Control::Resend) => self.due |= REWOUND_DUE,
            Some(Control::Rewound) if take(&mut self.awaits_rewind) => self.inbound.rewound()?,
            Some(Control::Rewound) => return Err(Violation::BadControl),
            None => {}
        }
        Ok(())
    }

    /// Takes the record at [`Unpacker::next_record`]. Returns what to do, and where its payload is.
    pub(crate) fn record_arrived(
        &mut self,
        pack: &mut Unpacker,
        record: &[u8; RECORD_LEN],
    ) -> Result<(Arrival, Range<usize>), Violation> {
        let (header, payload) = pack.read(record)?;
        Ok((self.inbound.record(header)?, payload))
    }

    /// Says what became of an [`Arrival::Message`] or [`Arrival::Ping`].
    ///
    /// It is `taken` if it was queued or dropped on purpose. If its socket was too full, it and
    /// all later messages go unacknowledged, until [`Self::request_resend`].
    pub(crate) fn settle(&mut self, taken: bool) {
        self.inbound.settle(taken);
    }

    /// Asks again for any messages that were refused.
    ///
    /// Returns false if the link has no control frames for that. The caller then drops the link, as
    /// only a new one brings the messages again.
    pub(crate) fn request_resend(&mut self) -> bool {
        if self.is_refusing() && self.framing.control && !self.awaits_rewind {
            self.due |= RESEND_DUE;
            self.awaits_rewind = true;
        }
        self.awaits_rewind || !self.is_refusing()
    }

    /// Whether messages are being refused.
    pub(crate) fn is_refusing(&self) -> bool {
        self.inbound.is_refusing()
    }
}
