// SPDX-License-Identifier: GPL-2.0

//! `struct msghdr` and socket addresses.

use crate::kapi::ffi;
use core::{ptr, slice};
use kernel::{
    iov::{IovIterDest, IovIterSource},
    prelude::*,
};

/// A socket address on its way to user space: as long as `sockaddr_in`.
pub(crate) type Address = [u8; 16];

/// Views a socket address that the kernel has copied in.
///
/// # Safety
///
/// `len` bytes at `address` must be initialised and unchanged for `'a`, if `len` is positive.
pub(super) unsafe fn address_bytes<'a, T>(address: *const T, len: c_int) -> &'a [u8] {
    match usize::try_from(len) {
        // SAFETY: By the safety requirement.
        Ok(len @ 1..) if !address.is_null() => unsafe {
            slice::from_raw_parts(address.cast(), len)
        },
        _ => &[],
    }
}

/// The arguments of `sendmsg(2)`.
///
/// # Invariants
///
/// It is the `msghdr` that the socket layer passed to `sendmsg`: its name and control data are in
/// kernel memory, and its iterator is a source.
pub(crate) struct SendMsg<'a>(&'a mut ffi::msghdr);

impl<'a> SendMsg<'a> {
    /// # Safety
    ///
    /// `header` must be the argument of a `sendmsg` callback that lasts for `'a`.
    pub(super) unsafe fn new(header: *mut ffi::msghdr) -> Self {
        // SAFETY: The callback has its `msghdr` to itself.
        // INVARIANT: By the safety requirement.
        Self(unsafe { &mut *header })
    }

    /// The `MSG_*` flags.
    pub(crate) fn flags(&self) -> u32 {
        self.0.msg_flags
    }

    /// The destination; empty if none was given.
    pub(crate) fn name(&self) -> &[u8] {
        // SAFETY: By the invariant the name was copied in.
        unsafe { address_bytes(self.0.msg_name, self.0.msg_namelen) }
    }

    /// The control messages, unparsed.
    pub(crate) fn control(&self) -> &[u8] {
        let len = c_int::try_from(self.0.msg_controllen).unwrap_or(0);
        // SAFETY: By the invariant the control data was copied in, so this is the union's field.
        unsafe { address_bytes(self.0.__bindgen_anon_1.msg_control, len) }
    }

    /// The payload.
    pub(crate) fn payload(&mut self) -> &mut IovIterSource<'a> {
        // SAFETY: By the invariant the iterator is a source, valid for `'a`, and `self` is borrowed
        // exclusively for as long as the result.
        unsafe { IovIterSource::from_raw(ptr::from_mut(&mut self.0.msg_iter).cast()) }
    }
}

/// The arguments and results of `recvmsg(2)`.
///
/// # Invariants
///
/// `header` is the `msghdr` that the socket layer passed to `recvmsg`: its name is null or a
/// `sockaddr_storage`, and its iterator is a destination.
pub(crate) struct RecvMsg<'a> {
    header: &'a mut ffi::msghdr,
    flags: u32,
}

impl<'a> RecvMsg<'a> {
    /// # Safety
    ///
    /// `header` must be the argument of a `recvmsg` callback that lasts for `'a`.
    pub(super) unsafe fn new(header: *mut ffi::msghdr, flags: c_int) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            // SAFETY: The callback has its `msghdr` to itself.
            header: unsafe { &mut *header },
            flags: flags as u32,
        }
    }

    /// The `MSG_*` flags that the caller passed.
    pub(crate) fn flags(&self) -> u32 {
        self.flags
    }

    /// Adds to the `MSG_*` flags that the caller gets back.
    pub(crate) fn report(&mut self, flags: u32) {
        self.header.msg_flags |= flags;
    }

    /// Tells the caller where the message came from, if it asked.
    pub(crate) fn set_name(&mut self, address: &Address) {
        if !self.header.msg_name.is_null() {
            // SAFETY: By the invariant there is room for a `sockaddr_storage`.
            unsafe { self.header.msg_name.cast::<Address>().write(*address) };
            self.header.msg_namelen = address.len() as c_int;
        }
    }

    /// Where the payload goes.
    pub(crate) fn payload(&mut self) -> &mut IovIterDest<'a> {
        // SAFETY: By the invariant the iterator is a destination, valid for `'a`, and `self` is
        // borrowed exclusively for as long as the result.
        unsafe { IovIterDest::from_raw(ptr::from_mut(&mut self.header.msg_iter).cast()) }
    }
}

/// Appends up to `len` bytes of `source` to the spare capacity of `out`, and returns how many.
pub(crate) fn copy_in(source: &mut IovIterSource<'_>, out: &mut KVec<u8>, len: usize) -> usize {
    let spare = out.spare_capacity_mut();
    let len = len.min(spare.len());
    let copied = source.copy_from_iter_raw(&mut spare[..len]).len();
    // SAFETY: That many bytes of the spare capacity were just initialised.
    unsafe { out.inc_len(copied) };
    copied
}
