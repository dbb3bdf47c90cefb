// SPDX-License-Identifier: GPL-2.0

//! Turning a process's request for a read, a write or an atomic into an operation.

use super::{
    control::{flag, Local, OperationArgs},
    Socket,
};
use crate::{
    kapi::{
        mem,
        pages::{Access, Range, UserPages},
        rdma::{Transfer, Verb},
    },
    operation::{Kind, Operation, Reporting},
    proto::MAX_MESSAGE_LEN,
};
use kernel::{prelude::*, sync::Arc, uaccess::UserSlice};

/// The most local buffers of one read or write.
const MAX_VECTORS: u64 = 1024;

impl OperationArgs {
    /// Checks what can be checked without reading the process's memory.
    pub(super) fn check(&self) -> Result {
        match self.local {
            Local::Vectors { most, .. } if most > MAX_MESSAGE_LEN as u64 => Err(EMSGSIZE),
            Local::Vectors { count: 0, .. } => Err(EINVAL),
            Local::Vectors { count, .. } if count > MAX_VECTORS => Err(EMSGSIZE),
            // The other side would refuse it, and that would break the link.
            Local::Word { .. } if self.remote_address() % 8 != 0 => Err(EINVAL),
            _ => Ok(()),
        }
    }

    fn remote_address(&self) -> u64 {
        (self.cookie >> 32).wrapping_add(self.offset)
    }

    /// The arguments have been [checked](Self::check). May sleep.
    fn pin(&self) -> Result<UserPages> {
        let access = match self.verb {
            Verb::Write => Access::Read,
            _ => Access::Write,
        };
        match self.local {
            Local::Word { address } if address % 8 != 0 => Err(EFAULT),
            Local::Word { address } => {
                UserPages::pin(&[Range::new(address, 8).map_err(|_| EFAULT)?], access)
            }
            Local::Vectors {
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

fn read_vectors(address: u64, count: usize) -> Result<KVec<Range>> {
    let address = UserPtr::from_addr(address.try_into().map_err(|_| EFAULT)?);
    let mut reader = UserSlice::new(address, count * size_of::<[u64; 2]>()).reader();
    let mut ranges = KVec::with_capacity(count, mem::charged()?)?;
    for _ in 0..count {
        let [start, len] = reader.read::<[u64; 2]>()?;
        ranges.push_within_capacity(Range::new(start, len)?)?;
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
            key: args.cookie as u32,
            address: args.remote_address(),
        };
        // No region has this key, but some drivers take it to mean all of their host's memory.
        if transfer.key == 0 {
            return Err(EINVAL);
        }
        let reports_success = args.flags & flag::NOTIFY_ME != 0;
        let reporting = match self.state.lock().options.reports_failures {
            _ if reports_success => Reporting::All,
            Some(true) => Reporting::Failure,
            Some(false) => Reporting::Nothing,
            None => Reporting::UnaskedFailure,
        };
        let receipt = self.make_receipt(Kind::Operation, args.token, reporting)?;
        Operation::new(
            transfer,
            receipt,
            args.flags & flag::FENCE != 0,
            reports_success,
            is_try,
        )
    }
}
