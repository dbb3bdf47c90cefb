// SPDX-License-Identifier: GPL-2.0

//! Copying a list of records to the buffer of a `getsockopt` call.

use crate::kapi::mem;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::uaccess::UserSlice;
use zerocopy::Immutable;

/// Collects the records of a list, as many as fit.
pub(super) struct InfoWriter<T> {
    pub(super) records: KVVec<T>,
    /// How many records the whole list has.
    count: usize,
}

impl<T> InfoWriter<T> {
    pub(super) fn put(&mut self, record: T) {
        self.count += 1;
        let _ = self.records.push_within_capacity(record);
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

    /// Copies the records that `fill` makes, and stores their length. Returns the size of one.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if the list does not fit. Its length is stored all the same.
    pub(super) fn fill<T: IntoBytes + Immutable>(
        &self,
        fill: impl Fn(&mut InfoWriter<T>),
    ) -> Result<usize> {
        // A bad buffer is an error even if the list is empty.
        let (mut first, mut again) = UserSlice::new(self.buffer, self.room.min(1)).reader_writer();
        if self.room != 0 {
            again.write(&first.read::<u8>()?)?;
        }

        // Lists are walked under spinlocks, so the memory comes first, and more if the list grew.
        let mut capacity = PAGE_SIZE;
        let total = loop {
            let most = capacity.min(self.room) / size_of::<T>();
            let records = KVVec::with_capacity(most, mem::charged()?)?;
            let mut writer = InfoWriter { records, count: 0 };
            fill(&mut writer);
            let total = writer.count * size_of::<T>();
            if total > self.room {
                break total;
            } else if writer.count == writer.records.len() {
                let mut out = UserSlice::new(self.buffer, total).writer();
                out.write_slice(writer.records.as_bytes())?;
                break total;
            }
            capacity = total + total / 4;
        };
        let mut len = UserSlice::new(self.len, size_of::<i32>()).writer();
        len.write(&i32::try_from(total).unwrap_or(i32::MAX))?;
        (total <= self.room).then_some(size_of::<T>()).ok_or(ENOSPC)
    }
}
