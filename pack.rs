// SPDX-License-Identifier: GPL-2.0

//! Several messages on their way out in one frame.

use crate::{
    kapi::{
        buffers::ByteBuf,
        mem,
        rdma::{Bytes, Source},
    },
    message::Message,
    payload::Payload,
    proto::{
        extension::{MAX_COPIED_LEN, MAX_SPAN, RECORD_LEN},
        FRAGMENT_LEN,
    },
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// The body of a frame that carries several messages.
#[derive(Default)]
pub(crate) struct Pack {
    /// The messages that are sent from where they are, which come first.
    gathered: KVec<Arc<Message>>,
    /// The payloads of the others, and then all the records.
    copied: Payload,
}

impl Pack {
    /// Packs `count` records with their messages. Does not sleep.
    pub(crate) fn new(
        count: usize,
        messages: impl Iterator<Item = ([u8; RECORD_LEN], Arc<Message>)>,
    ) -> Result<Arc<Self>> {
        let (mut pack, flags) = (Self::default(), mem::atomic()?);
        let (mut records, most) = (Payload::default(), MAX_SPAN * FRAGMENT_LEN);
        for (record, message) in messages.take(count) {
            records.append(&record, count * RECORD_LEN, flags)?;
            match message.payload.fragment(0) {
                Some(bytes) if message.len() <= MAX_COPIED_LEN => {
                    pack.copied.append(bytes, most, flags)?
                }
                _ => {
                    pack.gathered.reserve(count - pack.gathered.len(), flags)?;
                    pack.gathered.push(message, flags)?;
                }
            }
        }
        if pack.copied.len() == 0 {
            pack.copied = records;
        } else {
            records
                .fragments()
                .try_for_each(|bytes| pack.copied.append(bytes, most, flags))?;
        }
        Ok(Arc::new(pack, flags)?)
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = &ByteBuf> {
        let gathered = self
            .gathered
            .iter()
            .flat_map(|message| message.payload.fragments());
        Iterator::chain(gathered, self.copied.fragments())
    }
}

impl Source for Pack {
    fn buffers<'a>(
        &'a self,
        range: Range<usize>,
        each: &mut dyn FnMut(Bytes<'a>) -> Result,
    ) -> Result {
        let mut buffers = Pack::buffers(self).take(range.end).skip(range.start);
        buffers.try_for_each(|buffer| each(Bytes::Kernel(buffer)))
    }
}
