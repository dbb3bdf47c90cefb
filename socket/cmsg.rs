// SPDX-License-Identifier: GPL-2.0

//! The control messages of `sendmsg`, as `linux/rds.h` lays them out.

use crate::kapi::rdma::Verb;
use crate::kapi::uapi;
use crate::proto::Cookie;
use kernel::prelude::*;

/// Reads the structure at the start of `data`, or fails with `EINVAL` if that is too short.
fn read<T: FromBytes>(data: &[u8]) -> Result<T> {
    Ok(T::read_from_prefix(data).map_err(|_| EINVAL)?.0)
}

/// Whether `flags` has the `RDS_RDMA_*` flag `flag`.
pub(super) fn has_flag(flags: u64, flag: u32) -> bool {
    flags & u64::from(flag) != 0
}

/// The memory on our side of an operation.
#[derive(Clone, Copy)]
pub(super) enum LocalMemory {
    /// An array of `struct rds_iovec`, which together may have up to `most` bytes.
    Vectors { address: u64, count: u64, most: u64 },
    /// Where an atomic's result goes.
    Word { address: u64 },
}

/// `struct rds_rdma_args` or `struct rds_atomic_args`.
#[derive(Clone, Copy)]
pub(super) struct OperationArgs {
    pub(super) verb: Verb,
    pub(super) cookie: Cookie,
    /// From the start of the remote region.
    pub(super) offset: u64,
    pub(super) local: LocalMemory,
    pub(super) flags: u64,
    pub(super) token: u64,
}

impl OperationArgs {
    fn rdma(args: uapi::rds_rdma_args) -> Self {
        Self {
            verb: match has_flag(args.flags, uapi::RDS_RDMA_READWRITE) {
                true => Verb::Write,
                false => Verb::Read,
            },
            cookie: Cookie(args.cookie),
            offset: args.remote_vec.addr,
            local: LocalMemory::Vectors {
                address: args.local_vec_addr,
                count: args.nr_local,
                most: args.remote_vec.bytes,
            },
            flags: args.flags,
            token: args.user_token,
        }
    }

    fn atomic(kind: u32, args: uapi::rds_atomic_args) -> Self {
        let (add, swap) = (args.fetch_add(), args.compare_swap());
        let is_masked = kind >= uapi::RDS_CMSG_MASKED_ATOMIC_FADD;
        Self {
            verb: match kind {
                uapi::RDS_CMSG_ATOMIC_FADD | uapi::RDS_CMSG_MASKED_ATOMIC_FADD => Verb::FetchAdd {
                    add: add.add,
                    no_carry: if is_masked { add.nocarry_mask } else { 0 },
                },
                _ => Verb::CompareSwap {
                    compare: swap.compare,
                    swap: swap.swap,
                    compare_mask: if is_masked { swap.compare_mask } else { !0 },
                    swap_mask: if is_masked { swap.swap_mask } else { !0 },
                },
            },
            cookie: Cookie(args.cookie),
            offset: args.remote_addr,
            local: LocalMemory::Word {
                address: args.local_addr,
            },
            flags: args.flags,
            token: args.user_token,
        }
    }
}

/// The region whose cookie goes with a message.
#[derive(Clone, Copy)]
pub(super) enum RegionOffer {
    Existing(Cookie),
    New(uapi::rds_get_mr_args),
}

/// All that the control messages of one `sendmsg` ask for.
#[derive(Default)]
pub(super) struct SendControl {
    /// A read or write, and an atomic.
    pub(super) operations: [Option<OperationArgs>; 2],
    pub(super) offer: Option<RegionOffer>,
    /// The process's name for a payload that is not to be copied.
    pub(super) zero_copy: Option<u32>,
}

impl SendControl {
    /// Skips the messages of other levels.
    ///
    /// # Errors
    ///
    /// `EINVAL` if one is malformed, unknown, repeated, or cannot go with another.
    pub(super) fn parse(mut bytes: &[u8]) -> Result<Self> {
        let mut control = Self::default();
        while let Ok(header) = read::<uapi::cmsghdr>(bytes) {
            let data = bytes.get(size_of_val(&header)..header.cmsg_len);
            let data = data.ok_or(EINVAL)?;
            if header.cmsg_level as u32 == uapi::SOL_RDS {
                control.add(header.cmsg_type as u32, data)?;
            }
            let next = header.cmsg_len.next_multiple_of(size_of::<usize>());
            bytes = bytes.get(next..).unwrap_or_default();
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
            uapi::RDS_CMSG_RDMA_ARGS => once(rdma, OperationArgs::rdma(read(data)?)),
            uapi::RDS_CMSG_ATOMIC_FADD..=uapi::RDS_CMSG_MASKED_ATOMIC_CSWP => {
                once(atomic, OperationArgs::atomic(kind, read(data)?))
            }
            uapi::RDS_CMSG_RDMA_DEST => {
                once(&mut self.offer, RegionOffer::Existing(Cookie(read(data)?)))
            }
            uapi::RDS_CMSG_RDMA_MAP => once(&mut self.offer, RegionOffer::New(read(data)?)),
            uapi::RDS_CMSG_ZCOPY_COOKIE => once(&mut self.zero_copy, read(data)?),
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
