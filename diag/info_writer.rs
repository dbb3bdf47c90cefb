// SPDX-License-Identifier: GPL-2.0

//! Copying a list of records to the buffer of a `getsockopt` call.

use crate::kapi::mem;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::uaccess::UserSlice;
use zerocopy::Immutable;

/// Collects the records of a list, as many as fit.
pub(crate) struct InfoWriter {
    bytes: KVVec<u8>,
    /// How long all the records would be.
    total: usize,
}

impl InfoWriter {
    pub(super) fn put(&mut self, record: &(impl IntoBytes + Immutable)) {
        self.total += size_of_val(record);
        if self.total <= self.bytes.capacity() {
            // There is room, so this allocates nothing and cannot fail.
            let _ = self.bytes.extend_from_slice(record.as_bytes(), GFP_NOWAIT);
        }
    }

    /// The records that have been collected so far, which are all of type `T`.
    pub(super) fn records<T: FromBytes>(&self) -> impl Iterator<Item = T> + '_ {
        let chunks = self.bytes.chunks_exact(size_of::<T>());
        chunks.filter_map(|bytes| T::read_from_bytes(bytes).ok())
    }
}

/// The buffer that a process has given for a list.
pub(crate) struct UserList {
    buffer: UserPtr,
    room: usize,
    /// Where the length of the list is stored.
    len: UserPtr,
}

impl UserList {
    pub(crate) fn new(buffer: UserPtr, room: i32, len: UserPtr) -> Result<Self> {
        let room = usize::try_from(room)?;
        let is_sane = room <= i32::MAX as usize - PAGE_SIZE;
        is_sane.then_some(Self { buffer, room, len }).ok_or(EINVAL)
    }

    /// Copies the records that `fill` makes, and stores their length. Returns `record_len`.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if the list does not fit. Its length is stored all the same.
    pub(super) fn fill(&self, record_len: usize, fill: &dyn Fn(&mut InfoWriter)) -> Result<usize> {
        // A bad buffer is an error even if the list is empty.
        let (mut first, mut again) = UserSlice::new(self.buffer, self.room.min(1)).reader_writer();
        if self.room != 0 {
            again.write(&first.read::<u8>()?)?;
        }

        // Lists are walked under spinlocks, so the memory comes first, and more if the list grew.
        let mut capacity = PAGE_SIZE;
        let total = loop {
            let bytes = KVVec::with_capacity(capacity.min(self.room), mem::charged()?)?;
            let mut writer = InfoWriter { bytes, total: 0 };
            fill(&mut writer);
            if writer.total > self.room {
                break writer.total;
            } else if writer.total == writer.bytes.len() {
                let mut out = UserSlice::new(self.buffer, writer.total).writer();
                out.write_slice(&writer.bytes)?;
                break writer.total;
            }
            capacity = writer.total + writer.total / 4;
        };
        let mut len = UserSlice::new(self.len, size_of::<i32>()).writer();
        len.write(&i32::try_from(total).unwrap_or(i32::MAX))?;
        (total <= self.room).then_some(record_len).ok_or(ENOSPC)
    }
}
