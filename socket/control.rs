// SPDX-License-Identifier: GPL-2.0

//! The control messages of `sendmsg`, as `linux/rds.h` lays them out.

use crate::kapi::{rdma::Verb, socket::abi};
use kernel::prelude::*;

const RDMA_ARGS: u32 = 1;
pub(super) const RDMA_DEST: u32 = 2;
const RDMA_MAP: u32 = 3;
pub(super) const RDMA_STATUS: u32 = 4;
pub(super) const CONG_UPDATE: u32 = 5;
const ATOMIC_FADD: u32 = 6;
const ATOMIC_CSWP: u32 = 7;
const MASKED_ATOMIC_FADD: u32 = 8;
const MASKED_ATOMIC_CSWP: u32 = 9;
pub(super) const RXPATH_LATENCY: u32 = 11;
const ZCOPY_COOKIE: u32 = 12;
pub(super) const ZCOPY_COMPLETION: u32 = 13;

/// The flags of regions and operations.
pub(super) mod flag {
    pub(in crate::socket) const READWRITE: u64 = 0x01;
    pub(in crate::socket) const FENCE: u64 = 0x02;
    pub(in crate::socket) const USE_ONCE: u64 = 0x08;
    pub(in crate::socket) const NOTIFY_ME: u64 = 0x20;
    pub(in crate::socket) const SILENT: u64 = 0x40;
}

/// The first `N` fields of a structure of `u64`s.
pub(super) fn words<const N: usize>(bytes: &[u8]) -> Result<[u64; N]> {
    let mut words = [0; N];
    let mut rest = bytes;
    for word in &mut words {
        let (first, after) = rest.split_first_chunk().ok_or(EINVAL)?;
        (*word, rest) = (u64::from_ne_bytes(*first), after);
    }
    Ok(words)
}

/// `struct rds_get_mr_args`.
#[derive(Clone, Copy)]
pub(super) struct RegionArgs {
    pub(super) start: u64,
    pub(super) len: u64,
    /// Where the cookie is to be stored; or 0.
    pub(super) cookie_address: u64,
    pub(super) flags: u64,
}

impl RegionArgs {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let [start, len, cookie_address, flags] = words(bytes)?;
        Ok(Self {
            start,
            len,
            cookie_address,
            flags,
        })
    }
}

/// The memory on our side of an operation.
#[derive(Clone, Copy)]
pub(super) enum Local {
    /// An array of `struct rds_iovec`, which together may have up to `most` bytes.
    Vectors { address: u64, count: u64, most: u64 },
    /// Where an atomic's result goes.
    Word { address: u64 },
}

/// `struct rds_rdma_args` or `struct rds_atomic_args`.
#[derive(Clone, Copy)]
pub(super) struct OperationArgs {
    pub(super) verb: Verb,
    pub(super) cookie: u64,
    /// From the start of the remote region.
    pub(super) offset: u64,
    pub(super) local: Local,
    pub(super) flags: u64,
    pub(super) token: u64,
}

impl OperationArgs {
    fn parse_rdma(bytes: &[u8]) -> Result<Self> {
        let [cookie, offset, most, address, count, flags, token] = words(bytes)?;
        Ok(Self {
            verb: match flags & flag::READWRITE {
                0 => Verb::Read,
                _ => Verb::Write,
            },
            cookie,
            offset,
            local: Local::Vectors {
                address,
                count,
                most,
            },
            flags,
            token,
        })
    }

    fn parse_atomic(kind: u32, bytes: &[u8]) -> Result<Self> {
        let [cookie, address, offset, first, second, third, fourth, flags, token] = words(bytes)?;
        let swap_masked = |compare_mask, swap_mask| Verb::CompareSwap {
            compare: first,
            swap: second,
            compare_mask,
            swap_mask,
        };
        let add_masked = |no_carry| Verb::FetchAdd {
            add: first,
            no_carry,
        };
        Ok(Self {
            verb: match kind {
                ATOMIC_FADD => add_masked(0),
                MASKED_ATOMIC_FADD => add_masked(second),
                ATOMIC_CSWP => swap_masked(u64::MAX, u64::MAX),
                _ => swap_masked(third, fourth),
            },
            cookie,
            offset,
            local: Local::Word { address },
            flags,
            token,
        })
    }
}

/// The region whose cookie goes with a message.
#[derive(Clone, Copy)]
pub(super) enum Offer {
    Existing(u64),
    New(RegionArgs),
}

/// All that the control messages of one `sendmsg` ask for.
#[derive(Default)]
pub(super) struct Control {
    /// A read or write, and an atomic.
    pub(super) operations: [Option<OperationArgs>; 2],
    pub(super) offer: Option<Offer>,
    /// The process's name for a payload that is not to be copied.
    pub(super) zero_copy: Option<u32>,
}

impl Control {
    /// Skips the messages of other levels.
    ///
    /// # Errors
    ///
    /// `EINVAL` if one is malformed, unknown, repeated, or cannot go with another.
    pub(super) fn parse(mut bytes: &[u8]) -> Result<Self> {
        const WORD: usize = size_of::<usize>();
        const HEADER_LEN: usize = WORD + 8;

        let mut control = Self::default();
        while let Some(&[len @ .., a, b, c, d, e, f, g, h]) = bytes.first_chunk::<HEADER_LEN>() {
            let len = usize::from_ne_bytes(len);
            let data = bytes.get(HEADER_LEN..len).ok_or(EINVAL)?;
            if u32::from_ne_bytes([a, b, c, d]) == abi::SOL_RDS {
                control.add(u32::from_ne_bytes([e, f, g, h]), data)?;
            }
            bytes = bytes.get(len.next_multiple_of(WORD)..).unwrap_or_default();
        }
        if control.has_operations() && (control.offer.is_some() || control.zero_copy.is_some()) {
            return Err(EINVAL);
        }
        Ok(control)
    }

    fn add(&mut self, kind: u32, data: &[u8]) -> Result {
        fn once<T>(slot: &mut Option<T>, value: T) -> Result {
            slot.replace(value).map_or(Ok(()), |_| Err(EINVAL))
        }
        let [rdma, atomic] = &mut self.operations;
        match kind {
            RDMA_ARGS => once(rdma, OperationArgs::parse_rdma(data)?),
            ATOMIC_FADD | ATOMIC_CSWP | MASKED_ATOMIC_FADD | MASKED_ATOMIC_CSWP => {
                once(atomic, OperationArgs::parse_atomic(kind, data)?)
            }
            RDMA_DEST => once(&mut self.offer, Offer::Existing(words::<1>(data)?[0])),
            RDMA_MAP => once(&mut self.offer, Offer::New(RegionArgs::parse(data)?)),
            ZCOPY_COOKIE => {
                let cookie = u32::from_ne_bytes(*data.first_chunk().ok_or(EINVAL)?);
                once(&mut self.zero_copy, cookie)
            }
            _ => Err(EINVAL),
        }
    }

    pub(super) fn has_operations(&self) -> bool {
        self.operations.iter().any(Option::is_some)
    }

    /// Whether it asks for anything.
    pub(super) fn is_needed(&self) -> bool {
        self.has_operations() || self.offer.is_some() || self.zero_copy.is_some()
    }
}
