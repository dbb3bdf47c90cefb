// SPDX-License-Identifier: GPL-2.0

//! Control messages. `docs/sockets.md` says what each does.

use crate::errno::check;
use crate::memory::Span;
use crate::socket::{SOL_RDS, Socket};
use libc::c_int;
use socket2::{MsgHdr, SockAddr};
use std::io::{IoSlice, Result};
use std::mem;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};

/// The flags of regions and operations. Without `WRITE`, a transfer reads.
pub const WRITE: u64 = 0x01;
pub const FENCE: u64 = 0x02;
pub const INVALIDATE: u64 = 0x04;
pub const USE_ONCE: u64 = 0x08;
pub const NOTIFY_ME: u64 = 0x20;
pub const SILENT: u64 = 0x40;

/// The values of [`Notice::Status`].
pub const SUCCESS: i32 = 0;
pub const REMOTE_ERROR: i32 = 1;
pub const CANCELLED: i32 = 2;
pub const DROPPED: i32 = 3;
pub const OTHER_ERROR: i32 = 4;

const HEADER_LEN: usize = size_of::<libc::cmsghdr>();
const WORD: usize = size_of::<usize>();

/// Where in the other side's memory an operation goes, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    pub cookie: u64,
    /// From the start of the region.
    pub offset: u64,
    pub flags: u64,
    /// Comes back in its [`Notice::Status`].
    pub token: u64,
}

/// What an atomic does to a `u64`.
#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    Add(u64),
    Swap {
        compare: u64,
        swap: u64,
    },
    MaskedAdd {
        add: u64,
        no_carry: u64,
    },
    /// The two values, and then a mask for each.
    MaskedSwap([u64; 4]),
}

/// What can go with a message.
#[derive(Clone, Copy, Debug)]
pub enum Control<'a> {
    /// The cookie of one of the socket's regions.
    Offer(u64),
    /// A new region, whose cookie is also stored in the 8 bytes of `cookie`.
    Map {
        span: Span<'a>,
        cookie: Option<Span<'a>>,
        flags: u64,
    },
    /// A read or write of `local`, which may have up to `len` bytes.
    Transfer {
        target: Target,
        local: &'a [Span<'a>],
        len: u64,
    },
    /// The old value is stored in the 8 bytes of `result`.
    Atomic {
        target: Target,
        atomic: Atomic,
        result: Span<'a>,
    },
    /// The name under which a `MSG_ZEROCOPY` send is [`Notice::Completed`].
    ZeroCopy(u32),
    /// `len` zeroes, for tests.
    Blank {
        level: c_int,
        kind: c_int,
        len: usize,
    },
}

impl<'a> Control<'a> {
    /// A read or write of all of `local`.
    pub fn transfer(target: Target, local: &'a [Span<'a>]) -> Self {
        let len = local.iter().map(|span| span.len).sum();
        Self::Transfer { target, local, len }
    }

    /// Its level, type and data.
    fn encode(&self) -> (c_int, c_int, Vec<u8>) {
        let word = |span: Span<'_>| {
            assert_eq!(span.len, 8, "the length of a word");
            span.address
        };
        let (kind, words) = match *self {
            Self::Blank { level, kind, len } => return (level, kind, vec![0; len]),
            Self::ZeroCopy(name) => return (SOL_RDS, 12, name.to_ne_bytes().into()),
            Self::Offer(cookie) => (2, vec![cookie]),
            Self::Map {
                span,
                cookie,
                flags,
            } => (
                3,
                vec![span.address, span.len, cookie.map_or(0, word), flags],
            ),
            Self::Transfer {
                target: to,
                local,
                len,
            } => {
                let (array, count) = (local.as_ptr() as u64, local.len() as u64);
                (
                    1,
                    vec![to.cookie, to.offset, len, array, count, to.flags, to.token],
                )
            }
            Self::Atomic {
                target: to,
                atomic,
                result,
            } => {
                let (kind, operands) = match atomic {
                    Atomic::Add(add) => (6, [add, 0, 0, 0]),
                    Atomic::Swap { compare, swap } => (7, [compare, swap, 0, 0]),
                    Atomic::MaskedAdd { add, no_carry } => (8, [add, no_carry, 0, 0]),
                    Atomic::MaskedSwap(operands) => (9, operands),
                };
                let head = [to.cookie, word(result), to.offset];
                (kind, [&head[..], &operands, &[to.flags, to.token]].concat())
            }
        };
        (
            SOL_RDS,
            kind,
            words.into_iter().flat_map(u64::to_ne_bytes).collect(),
        )
    }
}

/// What can come with a message, or in place of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The sender offers this region.
    Cookie(u64),
    /// An operation has ended.
    Status { token: u64, status: i32 },
    /// Ports have cleared: bit `port % 64` for each.
    Eased(u64),
    /// The buffers of these zero-copy sends may be changed again.
    Completed(Vec<u32>),
    /// Any other, or one that was cut short.
    Other {
        level: c_int,
        kind: c_int,
        data: Vec<u8>,
    },
}

/// Returns the `N` bytes at `offset`. Panics if they are not there.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

impl Notice {
    fn decode(level: c_int, kind: c_int, data: &[u8]) -> Self {
        let long = || u64::from_ne_bytes(field(data, 0));
        let int = |index: usize| u32::from_ne_bytes(field(data, 4 * index));
        match (level, kind, data.len()) {
            (SOL_RDS, 2, 8) => Self::Cookie(long()),
            (SOL_RDS, 4, 16) => Self::Status {
                token: long(),
                status: int(2) as i32,
            },
            (SOL_RDS, 5, 8) => Self::Eased(long()),
            (SOL_RDS, 13, 36) => Self::Completed((1..=int(0) as usize).map(int).collect()),
            _ => Self::Other {
                level,
                kind,
                data: data.into(),
            },
        }
    }
}

/// What [`Socket::recv_with`] returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub len: usize,
    /// `None` if there are only notices.
    pub from: Option<SocketAddr>,
    /// `MSG_TRUNC` and `MSG_CTRUNC`.
    pub flags: c_int,
    pub notices: Vec<Notice>,
}

impl Socket {
    /// Queues one message for the connected address, with `controls`.
    pub fn send_with(
        &self,
        message: &[u8],
        controls: &[Control<'_>],
        flags: c_int,
    ) -> Result<usize> {
        let mut bytes = Vec::new();
        for (level, kind, data) in controls.iter().map(Control::encode) {
            bytes.extend((HEADER_LEN + data.len()).to_ne_bytes());
            bytes.extend([level, kind].map(c_int::to_ne_bytes).as_flattened());
            bytes.extend(data);
            bytes.resize(bytes.len().next_multiple_of(WORD), 0);
        }
        let buffers = [IoSlice::new(message)];
        let header = MsgHdr::new().with_buffers(&buffers).with_control(&bytes);
        self.generic().sendmsg(&header, flags)
    }

    /// Takes one message or some notices, with `room` bytes for control messages.
    pub fn recv_with(&self, buffer: &mut [u8], room: usize, flags: c_int) -> Result<Delivery> {
        let mut bytes = vec![0u8; room];
        let mut vector = libc::iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        // SAFETY: All zeros is a valid `msghdr`: no name, data or control messages.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&mut vector, 1);
        (header.msg_control, header.msg_controllen) = (bytes.as_mut_ptr().cast(), room as _);
        // SAFETY: The header describes `buffer`, `bytes` and the storage of `try_init`, where the
        // kernel leaves an address of the length that it reports.
        let (len, from) = unsafe {
            SockAddr::try_init(|name, name_len| {
                (header.msg_name, header.msg_namelen) = (name.cast(), *name_len);
                let len = check(libc::recvmsg(self.as_fd().as_raw_fd(), &mut header, flags))?;
                *name_len = header.msg_namelen;
                Ok(len)
            })
        }?;

        let (mut rest, mut notices) = (&bytes[..header.msg_controllen as _], Vec::new());
        while rest.len() >= HEADER_LEN {
            let end = usize::from_ne_bytes(field(rest, 0));
            let [level, kind] = [WORD, WORD + 4].map(|at| c_int::from_ne_bytes(field(rest, at)));
            notices.push(Notice::decode(level, kind, &rest[HEADER_LEN..end]));
            rest = rest.get(end.next_multiple_of(WORD)..).unwrap_or_default();
        }
        Ok(Delivery {
            len,
            from: from.as_socket(),
            flags: header.msg_flags,
            notices,
        })
    }
}
