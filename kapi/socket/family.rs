// SPDX-License-Identifier: GPL-2.0

//! The registration of a family.

use super::calls::{Ops, RustSock, Tables, REGISTERED};
use super::Protocol;
use crate::kapi::{ffi, hooks, mem};
use core::ptr;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Full};
use kernel::types::Opaque;

/// The socket layer's own limits on a protocol's memory. [`super::Sock::charge`] is given one.
static NO_LIMITS: [c_long; 3] = [c_long::MAX; 3];

/// The socket layer's count of the protocol's pages, which it shows in `/proc/net/protocols`.
static MEMORY_ALLOCATED: Atomic<isize> = Atomic::new(0);

/// The least buffer sizes, which the socket layer's tracepoint for a refused charge reads.
static NO_MINIMUM: c_int = 0;

/// A registered family.
///
/// # Invariants
///
/// The `proto` and the `family` of its tables are registered.
pub(in crate::kapi) struct Family<P: Protocol>(Pin<KBox<Tables<P>>>);

// SAFETY: The tables may be unregistered from any thread, and the service is `Send`.
unsafe impl<P: Protocol> Send for Family<P> {}
// SAFETY: `Family` has no method that takes `&self`.
unsafe impl<P: Protocol> Sync for Family<P> {}

impl<P: Protocol> Family<P> {
    /// # Safety
    ///
    /// The result must be dropped by the exit of `module`, and not before: only the exit waits for
    /// sockets to be closed.
    pub(in crate::kapi) unsafe fn register(
        module: &'static ThisModule,
        service: P::Service,
    ) -> Result<Self> {
        let owner = module.as_ptr().cast();
        let tables = KBox::pin(
            Tables::<P> {
                proto: Opaque::zeroed(),
                ops: Ops::<P>::table(owner),
                family: ffi::net_proto_family {
                    family: P::FAMILY as c_int,
                    create: Some(Ops::<P>::create),
                    owner,
                },
                service,
            },
            mem::sleeping()?,
        )?;
        let raw = ptr::from_ref::<Tables<P>>(&tables).cast_mut().cast();
        REGISTERED
            .cmpxchg(ptr::null_mut(), raw, Full)
            .map_err(|_| EBUSY)?;

        hooks::fallible()?;
        let proto = tables.proto.get();
        // SAFETY: `proto` is zeroed, is not yet shared, and is pinned until it is unregistered. The
        // name is cut short of its array's last byte, which stays 0. The limits are only read.
        to_result(unsafe {
            let [name @ .., _] = &mut (*proto).name;
            name.iter_mut()
                .zip(P::NAME.to_bytes())
                .for_each(|(to, from)| *to = *from);
            (*proto).owner = owner;
            (*proto).obj_size = size_of::<RustSock<P>>() as c_uint;
            (*proto).memory_allocated = MEMORY_ALLOCATED.as_ptr().cast();
            (*proto).per_cpu_fw_alloc = ptr::without_provenance_mut(ffi::kapi_proto_percpu());
            (*proto).sysctl_mem = NO_LIMITS.as_ptr().cast_mut();
            (*proto).sysctl_rmem = (&raw const NO_MINIMUM).cast_mut();
            (*proto).sysctl_wmem = (*proto).sysctl_rmem;
            ffi::proto_register(proto, 0)
        })?;

        // SAFETY: `family` is pinned until it is unregistered.
        let register = |()| to_result(unsafe { ffi::sock_register(&tables.family) });
        if let Err(error) = hooks::fallible().and_then(register) {
            // SAFETY: `proto` was registered above, and no socket can have been made.
            unsafe { ffi::proto_unregister(proto) };
            return Err(error);
        }
        // INVARIANT: `proto` and `family` were just registered.
        Ok(Self(tables))
    }
}

impl<P: Protocol> Drop for Family<P> {
    fn drop(&mut self) {
        // SAFETY: The `proto` and the family are registered. Each `sock` pins the module, which is
        // exiting, so no `sock` is left.
        unsafe {
            ffi::sock_unregister(P::FAMILY as c_int);
            ffi::proto_unregister(self.0.proto.get());
        }
    }
}
