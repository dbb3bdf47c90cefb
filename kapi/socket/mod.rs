// SPDX-License-Identifier: GPL-2.0

//! Datagram socket families.
//!
//! C headers: [`include/linux/net.h`](srctree/include/linux/net.h),
//! [`include/net/sock.h`](srctree/include/net/sock.h)

mod family;
mod message;
mod sock;

pub(super) use family::Family;
pub(crate) use message::{copy_in, OptionValue, RecvMsg, SendMsg};
pub(crate) use sock::{Call, Flag, Sock, Timeout};

use super::{ffi, net::Net};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};

/// Constants of the socket interface.
pub(crate) mod abi {
    pub(crate) use super::ffi::{
        KAPI_SIOCINQ as SIOCINQ, KAPI_SIOCOUTQ as SIOCOUTQ, MSG_BATCH, MSG_CMSG_COMPAT,
        MSG_DONTWAIT, MSG_EOR, MSG_ERRQUEUE, MSG_MORE, MSG_NOSIGNAL, MSG_OOB, MSG_PEEK, MSG_TRUNC,
        MSG_ZEROCOPY, SOCK_SEQPACKET, SOL_SOCKET, SO_TIMESTAMPNS_NEW, SO_TIMESTAMPNS_OLD,
        SO_TIMESTAMP_NEW, SO_TIMESTAMP_OLD,
    };

    pub(crate) const POLL_READ: u32 = super::ffi::KAPI_EPOLL_READ;
    pub(crate) const POLL_WRITE: u32 = super::ffi::KAPI_EPOLL_WRITE;
    pub(crate) const POLL_WRITE_BAND: u32 = super::ffi::KAPI_EPOLL_WRITE_BAND;
}

/// One socket of a family. The methods run in process context, and any may run concurrently,
/// except [`Protocol::release`], which comes last.
pub(crate) trait Protocol: Send + Sync + Sized + 'static {
    /// The address family.
    const FAMILY: u32;
    /// The level of the protocol's socket options.
    const LEVEL: u32;
    /// The name in `/proc/net/protocols`.
    const NAME: &'static CStr;

    /// What all sockets share. The service is dropped at unload, once all are closed.
    type Service: Send + Sync;

    /// `socket(2)`. The module cannot be unloaded until `sock` is dropped.
    fn create(
        service: &Self::Service,
        net: Net,
        sock: Sock,
        kind: u32,
        protocol: i32,
    ) -> Result<Arc<Self>>;

    /// The last `close(2)`.
    fn release(this: &Arc<Self>, call: &Call<'_>);

    /// `bind(2)`.
    fn bind(this: &Arc<Self>, call: &Call<'_>, address: &[u8]) -> Result;

    /// `connect(2)`.
    fn connect(this: &Arc<Self>, address: &[u8]) -> Result;

    /// `getsockname(2)`, or `getpeername(2)` if `peer`. `None` is given as `AF_UNSPEC`.
    fn name(this: &Arc<Self>, peer: bool) -> Result<Option<SocketAddr>>;

    /// `setsockopt(2)`, for [`Self::LEVEL`].
    fn set_option(this: &Arc<Self>, call: &Call<'_>, name: u32, value: &OptionValue) -> Result;

    /// `getsockopt(2)`, for [`Self::LEVEL`]. The system call returns the result.
    fn get_option(this: &Arc<Self>, name: u32, value: UserPtr, len: UserPtr) -> Result<usize>;

    /// `ioctl(2)`. `ENOIOCTLCMD` leaves a command to the socket layer.
    ///
    /// 32-bit processes come here too, so no argument may depend on the size of a word.
    fn ioctl(this: &Arc<Self>, command: u32, argument: UserPtr) -> Result;

    /// `sendmsg(2)`.
    fn send(this: &Arc<Self>, call: &Call<'_>, message: &mut SendMsg<'_>) -> Result<usize>;

    /// `recvmsg(2)`.
    fn receive(this: &Arc<Self>, call: &Call<'_>, message: &mut RecvMsg<'_>) -> Result<usize>;

    /// The `POLL_*` events that are ready. Must not sleep.
    fn poll(this: &Arc<Self>) -> u32;
}
