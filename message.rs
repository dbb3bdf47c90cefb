// SPDX-License-Identifier: GPL-2.0

//! A message on its way out.

use crate::{
    kapi::{
        mem,
        pages::UserPages,
        rdma::{Bytes, Source},
    },
    operation::{Account, Operation, Receipt},
    payload::Payload,
    proto::{marks::Marks, outbound::Envelope, FRAGMENT_LEN},
};
use core::ops::Range;
use kernel::{
    alloc::Flags,
    list::{impl_list_arc_safe, impl_list_item, ListArc, ListLinks},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, UniqueArc,
    },
};

/// What only few messages have.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) marks: Marks,
    /// A read or write, and then an atomic, which go before the message.
    pub(crate) operations: [Option<Arc<Operation>>; 2],
    /// Only the operations matter. The message goes as a probe, to be acknowledged but not delivered.
    pub(crate) is_silent: bool,
    /// The payload, if it is sent from the process's own pages.
    pub(crate) pages: Option<UserPages>,
    /// Tells the process, when this is dropped, that it may change those.
    pub(crate) zero_copy: Option<Receipt>,
}

/// All that is known of a message before it is queued.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) source_port: u16,
    pub(crate) dest_port: u16,
    pub(crate) payload: Payload,
    pub(crate) extras: Option<KBox<Extras>>,
    /// `None` unless a socket is sending it.
    pub(crate) account: Option<Arc<dyn Account>>,
    /// Whether it also counts against that socket's limit for its destination.
    pub(crate) is_metered: bool,
    /// Whether its sender waits for the ack.
    pub(crate) is_urgent: bool,
}

/// A datagram on a peer's send queue, or a congestion map.
#[pin_data]
pub(crate) struct Message {
    #[pin]
    links: ListLinks,
    draft: Draft,
    len: usize,
    /// Set as it is queued.
    sequence: Atomic<u64>,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Message { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Message { using ListLinks { self.links }; }
}

/// The memory for a [`Message`].
pub(crate) struct Blank(Pin<UniqueArc<Message>>);

impl Blank {
    pub(crate) fn new(flags: Flags) -> Result<Self> {
        let message = try_pin_init!(Message {
            links <- ListLinks::new(),
            draft: Draft::default(),
            len: 0,
            sequence: Atomic::new(0),
        });
        UniqueArc::try_pin_init(message, flags).map(Self)
    }

    /// Drops `message`, but keeps its memory unless something else still needs it.
    #[inline]
    pub(crate) fn salvage(message: ListArc<Message>) -> Option<Self> {
        let mut message = Arc::into_unique_or_drop(message.into_arc())?;
        *message.as_mut().project().draft = Draft::default();
        Some(Self(message))
    }

    #[inline]
    pub(crate) fn fill(mut self, draft: Draft) -> ListArc<Message> {
        let fields = self.0.as_mut().project();
        *fields.len = match draft.extras.as_deref() {
            Some(extras) if extras.is_silent => 0,
            Some(Extras {
                pages: Some(pages), ..
            }) => pages.len(),
            _ => draft.payload.len(),
        };
        *fields.draft = draft;
        self.0.into()
    }
}

impl Message {
    /// A congestion map with these bits. May sleep.
    pub(crate) fn map(bits: &[u8]) -> Result<Arc<Self>> {
        let draft = Draft {
            payload: Payload::from_bytes(bits, mem::charged()?)?,
            ..Draft::default()
        };
        Ok(Blank::new(mem::sleeping()?)?.fill(draft).into_arc())
    }

    /// Gives it its place among the messages to its peer. From now on its sender is told its fate.
    pub(crate) fn stamp(&self, sequence: u64) {
        self.sequence.store(sequence, Relaxed);
        if let Some(extras) = &self.extras {
            extras.zero_copy.iter().for_each(Receipt::arm);
            self.operations().for_each(|operation| operation.arm());
        }
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence.load(Relaxed)
    }

    /// How many bytes its receiver gets.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Whether both count against the send buffer of one socket, and against nothing else.
    pub(crate) fn is_refunded_with(&self, other: &Self) -> bool {
        let accounts = self.account.as_ref().zip(other.account.as_ref());
        accounts.is_some_and(|(a, b)| Arc::ptr_eq(a, b)) && !self.is_metered && !other.is_metered
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.extras
            .iter()
            .flat_map(|extras| extras.operations.iter().flatten())
    }

    pub(crate) fn envelope(&self) -> Envelope {
        let mut envelope = Envelope {
            sequence: self.sequence(),
            len: self.len() as u32,
            source_port: self.source_port,
            dest_port: self.dest_port,
            marks: Marks::default(),
            urgent: self.is_urgent,
        };
        match self.extras.as_deref() {
            Some(extras) if extras.is_silent => {
                (envelope.source_port, envelope.dest_port) = (0, 0);
                envelope.len = self.payload.len() as u32;
            }
            Some(extras) => envelope.marks = extras.marks,
            None => {}
        }
        envelope
    }
}

impl core::ops::Deref for Message {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.draft
    }
}

impl Source for Message {
    fn buffers<'a>(
        &'a self,
        mut range: Range<usize>,
        each: &mut dyn FnMut(Bytes<'a>) -> Result,
    ) -> Result {
        match self.extras.as_ref().and_then(|it| it.pages.as_ref()) {
            Some(pages) => each(Bytes::User {
                pages,
                start: range.start * FRAGMENT_LEN,
                len: range.len() * FRAGMENT_LEN,
            }),
            None if self.payload.len() == 0 => Ok(()),
            None => range.try_for_each(|index| {
                each(Bytes::Kernel(self.payload.fragment(index).ok_or(EINVAL)?))
            }),
        }
    }
}
