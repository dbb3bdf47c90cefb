// SPDX-License-Identifier: GPL-2.0

//! Turning a process's request for a read, a write or an atomic into an operation.

use super::cmsg::{has_flag, LocalMemory, OperationArgs};
use super::Socket;
use crate::kapi::rdma::{Transfer, Verb};
use crate::kapi::{mem, uapi, Access, UserPages, UserRange};
use crate::proto::MAX_MESSAGE_LEN;
use crate::send::{Operation, Reporting, TokenKind};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;
use zerocopy::FromZeros;

/// The most local buffers of one read or write.
const MAX_VECTORS: u64 = 1024;

impl OperationArgs {
    /// Checks what can be checked without reading the process's memory.
    pub(super) fn check(&self) -> Result {
        match self.local {
            LocalMemory::Vectors { most, .. } if most > MAX_MESSAGE_LEN as u64 => Err(EMSGSIZE),
            LocalMemory::Vectors { count: 0, .. } => Err(EINVAL),
            LocalMemory::Vectors { count, .. } if count > MAX_VECTORS => Err(EMSGSIZE),
            // The other side would refuse it, and that would break the link.
            LocalMemory::Word { .. } if self.remote_address() % 8 != 0 => Err(EINVAL),
            _ => Ok(()),
        }
    }

    fn remote_address(&self) -> u64 {
        self.cookie.address().wrapping_add(self.offset)
    }

    /// The arguments have been [checked](Self::check). May sleep.
    fn pin(&self) -> Result<UserPages> {
        let access = match self.verb {
            Verb::Write => Access::Read,
            _ => Access::Write,
        };
        match self.local {
            LocalMemory::Word { address } if address % 8 != 0 => Err(EFAULT),
            LocalMemory::Word { address } => {
                UserPages::pin(&[UserRange::new(address, 8).map_err(|_| EFAULT)?], access)
            }
            LocalMemory::Vectors {
                address,
                count,
                most,
            } => {
                let ranges = read_vectors(address, count.try_into()?)?;
                if ranges.iter().map(|range| range.len() as u64).sum::<u64>() > most {
                    return Err(EINVAL);
                }
                UserPages::pin(&ranges, access)
            }
        }
    }
}

fn read_vectors(address: u64, count: usize) -> Result<KVec<UserRange>> {
    let address = UserPtr::from_addr(address.try_into().map_err(|_| EFAULT)?);
    let mut reader = UserSlice::new(address, count * size_of::<uapi::rds_iovec>()).reader();
    let mut ranges = KVec::with_capacity(count, mem::charged()?)?;
    for _ in 0..count {
        let mut vector = uapi::rds_iovec::new_zeroed();
        reader.read_slice(vector.as_mut_bytes())?;
        ranges.push_within_capacity(UserRange::new(vector.addr, vector.bytes)?)?;
    }
    Ok(ranges)
}

impl Socket {
    /// May sleep.
    pub(super) fn make_operation(
        self: &Arc<Self>,
        args: &OperationArgs,
        is_try: bool,
    ) -> Result<Arc<Operation>> {
        let transfer = Transfer {
            verb: args.verb,
            pages: args.pin()?,
            key: args.cookie.key(),
            address: args.remote_address(),
        };
        // No region has this key, but some drivers take it to mean all of their host's memory.
        if transfer.key == 0 {
            return Err(EINVAL);
        }
        let reports_success = has_flag(args.flags, uapi::RDS_RDMA_NOTIFY_ME);
        let reporting = match self.state.lock().reports_failures {
            _ if reports_success => Reporting::All,
            Some(true) => Reporting::Failure,
            Some(false) => Reporting::Nothing,
            None => Reporting::UnaskedFailure,
        };
        let completion = self.make_token(TokenKind::Operation, args.token, reporting)?;
        Operation::new(
            transfer,
            completion,
            has_flag(args.flags, uapi::RDS_RDMA_FENCE),
            reports_success,
            is_try,
        )
    }
}
