// SPDX-License-Identifier: GPL-2.0

//! Calls that only tests of the kernel's side need, malformed ones among them.

use crate::{Socket, check};
use std::os::fd::{AsFd, AsRawFd};
use std::{io, mem, ptr};

/// An address in the first page, which is never mapped.
const UNMAPPED: usize = 16;

/// Binds to arbitrary bytes in place of a `sockaddr`.
pub fn bind(socket: &Socket, name: &[u8]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: The kernel reads at most `name.len()` bytes of `name`.
    check(unsafe { libc::bind(fd, name.as_ptr().cast(), name.len() as _) }).map(drop)
}

/// Connects to arbitrary bytes in place of a `sockaddr`.
pub fn connect(socket: &Socket, name: &[u8]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: The kernel reads at most `name.len()` bytes of `name`.
    check(unsafe { libc::connect(fd, name.as_ptr().cast(), name.len() as _) }).map(drop)
}

/// Sends an empty message to arbitrary bytes in place of a `sockaddr`.
pub fn send_to(socket: &Socket, name: &[u8]) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: The kernel reads no payload, and at most `name.len()` bytes of `name`.
    check(unsafe { libc::sendto(fd, ptr::null(), 0, 0, name.as_ptr().cast(), name.len() as _) })
}

/// Sends `len` bytes of unmapped memory to the connected address.
pub fn send_unmapped(socket: &Socket, len: usize) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: Only the kernel follows the pointer, to read, and it reports the fault.
    check(unsafe { libc::send(fd, ptr::without_provenance(UNMAPPED), len, 0) })
}

/// Receives one byte into unmapped memory.
pub fn recv_unmapped(socket: &Socket) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: Only the kernel follows the pointer. Nothing is mapped there for it to overwrite.
    check(unsafe { libc::recv(fd, ptr::without_provenance_mut(UNMAPPED), 1, 0) })
}

/// Sends `messages` to the connected address with one `sendmmsg`, and returns how many went.
pub fn send_batch(socket: &Socket, messages: &[&[u8]]) -> io::Result<usize> {
    let mut vectors: Vec<_> = messages
        .iter()
        .map(|bytes| io::IoSlice::new(bytes))
        .collect();
    let mut headers = Vec::new();
    for vector in &mut vectors {
        // SAFETY: All zeros is a valid `mmsghdr`: no name, data or control messages.
        let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
        header.msg_hdr.msg_iov = ptr::from_mut(vector).cast();
        header.msg_hdr.msg_iovlen = 1;
        headers.push(header);
    }
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: Each header points to one `IoSlice`, which has the layout of `iovec`, and all of
    // them outlive the call.
    check(unsafe { libc::sendmmsg(fd, headers.as_mut_ptr(), headers.len() as _, 0) })
}

/// Receives with `recvmsg` into several buffers, and returns the length and `msg_flags`.
pub fn recv_vectored(
    socket: &Socket,
    buffers: &mut [io::IoSliceMut<'_>],
    flags: libc::c_int,
) -> io::Result<(usize, libc::c_int)> {
    // SAFETY: All zeros is a valid `msghdr`: no name, data or control messages.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = buffers.as_mut_ptr().cast();
    header.msg_iovlen = buffers.len() as _;
    // SAFETY: `IoSliceMut` has the layout of `iovec`, and each describes memory lent to us.
    let len = check(unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut header, flags) })?;
    Ok((len, header.msg_flags))
}
