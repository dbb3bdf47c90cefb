// SPDX-License-Identifier: GPL-2.0

//! Messages, in memory that belongs to no device.

use crate::{
    kapi::{mem, rdma::Source, socket::copy_in},
    proto::{congestion, outbound::Envelope, FRAGMENT_LEN},
};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::{
    alloc::Flags,
    iov::{IovIterDest, IovIterSource},
    list::{impl_list_arc_safe, impl_list_item, ListArc, ListLinks},
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};

/// The bytes of a message, cut as on the wire, so that each fragment is one buffer.
#[derive(Default)]
pub(crate) struct Payload {
    /// Apart from the rest, which most messages do not have.
    first: KVec<u8>,
    rest: KVec<KVec<u8>>,
    len: usize,
}

impl Payload {
    /// Copies all of `source`, charged to the calling task. May sleep.
    pub(crate) fn from_user(source: &mut IovIterSource<'_>) -> Result<Self> {
        let total = source.len();
        let mut payload = Self::default();
        while payload.len < total {
            let len = (total - payload.len).min(FRAGMENT_LEN);
            let flags = mem::charged()?;
            let mut fragment = KVec::with_capacity(len, flags)?;
            if copy_in(source, &mut fragment, len) != len {
                return Err(EFAULT);
            }
            payload.push(fragment, total, flags)?;
        }
        Ok(payload)
    }

    /// Copies `bytes`. May sleep.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut payload = Self::default();
        for chunk in bytes.chunks(FRAGMENT_LEN) {
            let flags = mem::sleeping()?;
            let mut fragment = KVec::new();
            fragment.extend_from_slice(chunk, flags)?;
            payload.push(fragment, bytes.len(), flags)?;
        }
        Ok(payload)
    }

    /// Appends the next fragment of what will be `total` bytes.
    pub(crate) fn push(&mut self, fragment: KVec<u8>, total: usize, flags: Flags) -> Result {
        let len = fragment.len();
        if self.len == 0 {
            self.rest
                .reserve(total.saturating_sub(1) / FRAGMENT_LEN, flags)?;
            self.first = fragment;
        } else {
            self.rest.push(fragment, flags)?;
        }
        self.len += len;
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn fragment(&self, index: usize) -> Option<&KVec<u8>> {
        match index.checked_sub(1) {
            None => Some(&self.first),
            Some(index) => self.rest.get(index),
        }
    }

    fn fragments(&self) -> impl Iterator<Item = &KVec<u8>> {
        Iterator::chain(core::iter::once(&self.first), &self.rest)
    }

    /// Copies as much as fits to `dest`, and returns how much that was.
    pub(crate) fn to_user(&self, dest: &mut IovIterDest<'_>) -> Result<usize> {
        let wanted = self.len.min(dest.len());
        let mut copied = 0;
        for fragment in self.fragments() {
            let count = dest.copy_to_iter(fragment);
            copied += count;
            if count < fragment.len() {
                break;
            }
        }
        if copied < wanted {
            return Err(EFAULT);
        }
        Ok(copied)
    }

    /// Whether this, as a congestion map, marks `port`.
    pub(crate) fn marks(&self, port: u16) -> bool {
        let (byte, bit) = congestion::locate(port);
        self.fragment(byte / FRAGMENT_LEN)
            .and_then(|fragment| fragment.get(byte % FRAGMENT_LEN))
            .is_some_and(|byte| byte & bit != 0)
    }

    /// Whether this, as a congestion map, marks any port.
    pub(crate) fn marks_any(&self) -> bool {
        self.fragments()
            .any(|fragment| fragment.iter().fold(0, |any, byte| any | byte) != 0)
    }
}

/// The send buffer that a message counts against.
pub(crate) trait Account: Send + Sync {
    /// `bytes` were acknowledged or cancelled. Runs with bottom halves disabled.
    fn refund(&self, bytes: usize);
}

/// A datagram, on a peer's send queue or a socket's receive queue.
#[pin_data]
pub(crate) struct Message {
    #[pin]
    links: ListLinks,
    pub(crate) source: SocketAddrV4,
    pub(crate) dest_port: u16,
    pub(crate) payload: Payload,
    /// `None` unless a socket is sending it.
    pub(crate) account: Option<Arc<dyn Account>>,
    /// These two are set as it is queued for sending, and then stay.
    sequence: Atomic<u64>,
    urgent: AtomicFlag,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Message { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Message { using ListLinks { self.links }; }
}

impl Message {
    pub(crate) fn new(
        source: SocketAddrV4,
        dest_port: u16,
        payload: Payload,
        account: Option<Arc<dyn Account>>,
        flags: Flags,
    ) -> Result<ListArc<Self>> {
        let message = try_pin_init!(Self {
            links <- ListLinks::new(),
            source,
            dest_port,
            payload,
            account,
            sequence: Atomic::new(0),
            urgent: AtomicFlag::new(false),
        });
        ListArc::pin_init(message, flags)
    }

    /// A congestion map with these bits. May sleep.
    pub(crate) fn map(bits: &[u8]) -> Result<Arc<Self>> {
        let nobody = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        let payload = Payload::from_bytes(bits)?;
        Ok(Self::new(nobody, 0, payload, None, mem::sleeping()?)?.into_arc())
    }

    /// Gives it its place among the messages to its peer.
    pub(crate) fn stamp(&self, sequence: u64, urgent: bool) {
        self.sequence.store(sequence, Relaxed);
        self.urgent.store(urgent, Relaxed);
    }

    pub(crate) fn envelope(&self) -> Envelope {
        Envelope {
            sequence: self.sequence.load(Relaxed),
            len: self.payload.len as u32,
            source_port: self.source.port(),
            dest_port: self.dest_port,
            urgent: self.urgent.load(Relaxed),
        }
    }

    /// About how much memory it holds.
    pub(crate) fn footprint(&self) -> usize {
        let buffers: usize = self.payload.fragments().map(KVec::capacity).sum();
        size_of::<Self>() + buffers
    }
}

impl Source for Message {
    fn buffer(&self, index: usize) -> Option<&KVec<u8>> {
        self.payload.fragment(index)
    }
}
