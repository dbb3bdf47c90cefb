// SPDX-License-Identifier: GPL-2.0

//! The registration of a family, and the calls from the socket layer into its [`Protocol`].

use super::message::{address_bytes, OptionValue, RecvMsg, SendMsg};
use super::sock::{Call, Sock};
use super::Protocol;
use crate::kapi::errno::{ENETDOWN, ENOPROTOOPT, EOPNOTSUPP};
use crate::kapi::net::{Net, RawAddress};
use crate::kapi::{ffi, hooks, mem};
use core::mem::ManuallyDrop;
use core::ptr;
use core::ptr::NonNull;
use kernel::error::{from_result, to_result};
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Release};
use kernel::sync::Arc;
use kernel::types::Opaque;

/// The socket layer's own limits on a protocol's memory. [`super::Sock::charge`] is given one.
static NO_LIMITS: [c_long; 3] = [c_long::MAX; 3];

/// The socket layer's count of the protocol's pages, which it shows in `/proc/net/protocols`.
static MEMORY_ALLOCATED: Atomic<isize> = Atomic::new(0);

/// The least buffer sizes, which the socket layer's tracepoint for a refused charge reads.
static NO_MINIMUM: c_int = 0;

/// The [`Tables`] of the module's one family. `create` gets no argument that leads to them.
static REGISTERED: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

/// What the socket layer is given for a family, and what the family's sockets share.
struct Tables<P: Protocol> {
    proto: Opaque<ffi::proto>,
    ops: ffi::proto_ops,
    family: ffi::net_proto_family,
    service: P::Service,
}

/// What `sk_alloc` allocates.
#[repr(C)]
struct RustSock<P> {
    sk: ffi::sock,
    /// The pointer is from `Arc::into_raw`, and is valid from `create` until `release`.
    protocol: *const P,
}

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
    /// Only one call is allowed. The result must be dropped by the exit of `module`, and not
    /// before: only the exit waits for sockets to be closed.
    pub(in crate::kapi) unsafe fn register(
        module: &'static ThisModule,
        service: P::Service,
    ) -> Result<Self> {
        let owner = module.as_ptr().cast();
        let tables = KBox::pin(
            Tables::<P> {
                proto: Opaque::zeroed(),
                ops: Self::table(owner),
                family: ffi::net_proto_family {
                    family: P::FAMILY as c_int,
                    create: Some(Self::create),
                    owner,
                },
                service,
            },
            mem::sleeping()?,
        )?;
        let raw = ptr::from_ref::<Tables<P>>(&tables).cast_mut().cast();
        REGISTERED.store(raw, Release);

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

/// The callbacks that the socket layer is given.
///
/// # Safety
///
/// The socket layer calls each callback with valid arguments. Each but `create` gets a socket that
/// `create` has set up, and that `release` has not finished with.
#[allow(clippy::missing_safety_doc, reason = "the block documents it")]
impl<P: Protocol> Family<P> {
    fn table(owner: *mut ffi::module) -> ffi::proto_ops {
        ffi::proto_ops {
            family: P::FAMILY as c_int,
            owner,
            release: Some(Self::release),
            bind: Some(Self::bind),
            connect: Some(Self::connect),
            getname: Some(Self::getname),
            poll: Some(Self::poll),
            ioctl: Some(Self::ioctl),
            #[cfg(CONFIG_COMPAT)]
            compat_ioctl: Some(Self::ioctl),
            setsockopt: Some(Self::setsockopt),
            getsockopt: Some(Self::getsockopt),
            sendmsg: Some(Self::sendmsg),
            recvmsg: Some(Self::recvmsg),
            // The socket layer calls these without checking for null.
            socketpair: Some(ffi::sock_no_socketpair),
            accept: Some(ffi::sock_no_accept),
            listen: Some(ffi::sock_no_listen),
            shutdown: Some(ffi::sock_no_shutdown),
            mmap: Some(ffi::sock_no_mmap),
            ..pin_init::zeroed()
        }
    }

    unsafe extern "C" fn create(
        net: *mut ffi::net,
        socket: *mut ffi::socket,
        protocol: c_int,
        kern: c_int,
    ) -> c_int {
        // SAFETY: The one registration set `REGISTERED` before it offered this function, and the
        // socket layer holds a reference to the module, which keeps the tables.
        let tables = unsafe { &*REGISTERED.load(Acquire).cast::<Tables<P>>() };
        from_result(|| {
            hooks::fallible()?;
            // SAFETY: The socket layer passes a valid namespace.
            let namespace = unsafe { Net::try_get(net) }.ok_or(ENETDOWN)?;
            let (family, flags) = (P::FAMILY as c_int, ffi::KAPI_GFP_KERNEL);
            // SAFETY: `net` is valid, and the `proto` is registered.
            let sk = unsafe { ffi::sk_alloc(net, family, flags, tables.proto.get(), kern) };
            let sk = NonNull::new(sk).ok_or(ENOMEM)?;
            // SAFETY: `socket` and `sk` are new, and nothing else refers to them. If we fail, the
            // socket layer drops the socket without `ops`, and so without `release`.
            unsafe {
                ffi::sock_init_data(socket, sk.as_ptr());
                ffi::kapi_sock_use_custom_sockopt(socket);
                match P::create(
                    &tables.service,
                    namespace,
                    Sock::hold(sk),
                    (*socket).type_ as u32,
                    protocol,
                ) {
                    Ok(this) => {
                        (*sk.as_ptr().cast::<RustSock<P>>()).protocol = Arc::into_raw(this);
                        (*socket).ops = &tables.ops;
                        Ok(0)
                    }
                    Err(error) => {
                        Self::detach(socket);
                        Err(error)
                    }
                }
            }
        })
    }

    /// # Safety
    ///
    /// `socket` must have an `sk`, and no call on it may be running.
    unsafe fn detach(socket: *mut ffi::socket) {
        // SAFETY: The caller has the socket to itself. `sock_put` drops `sock_init_data`'s
        // reference.
        unsafe {
            let sk = ptr::replace(&raw mut (*socket).sk, ptr::null_mut());
            ffi::sock_orphan(sk);
            ffi::sock_put(sk);
        }
    }

    /// Returns `name` if `level` is the protocol's.
    fn option(level: c_int, name: c_int) -> Result<u32> {
        (level as u32 == P::LEVEL)
            .then_some(name as u32)
            .ok_or(ENOPROTOOPT)
    }

    /// Borrows what `create` stored.
    ///
    /// # Safety
    ///
    /// The caller must be a callback for `socket`, and the results must not outlive the
    /// call.
    unsafe fn enter<'a>(socket: *mut ffi::socket) -> (ManuallyDrop<Arc<P>>, Call<'a>) {
        // SAFETY: `create` made `sk` a `RustSock<P>`, whose reference lasts until `release`. The
        // `Arc` is not dropped, so it only borrows that reference.
        unsafe {
            let sk = NonNull::new_unchecked((*socket).sk);
            let this = Arc::from_raw((*sk.as_ptr().cast::<RustSock<P>>()).protocol);
            (ManuallyDrop::new(this), Call::new(sk))
        }
    }

    /// # Safety
    ///
    /// The requirements of every callback apply, but `socket` may also be one that has no `sk`.
    unsafe extern "C" fn release(socket: *mut ffi::socket) -> c_int {
        // `accept(2)` gives its new socket our operations before it asks whether we accept.
        // SAFETY: `socket` is valid.
        if unsafe { (*socket).sk }.is_null() {
            return 0;
        }
        // SAFETY: The socket has been through `create`. `release` is its last callback, and so
        // takes the reference back.
        let (this, call) = unsafe { Self::enter(socket) };
        P::release(&ManuallyDrop::into_inner(this), &call);
        // SAFETY: The socket has its `sk`, and this is its last call.
        unsafe { Self::detach(socket) };
        0
    }

    unsafe extern "C" fn bind(
        socket: *mut ffi::socket,
        address: *mut ffi::sockaddr_unsized,
        len: c_int,
    ) -> c_int {
        // SAFETY: The socket is open during the callback, and the address was copied in.
        let ((this, call), address) = unsafe { (Self::enter(socket), address_bytes(address, len)) };
        from_result(|| P::bind(&this, &call, address).map(|()| 0))
    }

    unsafe extern "C" fn connect(
        socket: *mut ffi::socket,
        address: *mut ffi::sockaddr_unsized,
        len: c_int,
        _flags: c_int,
    ) -> c_int {
        // SAFETY: The socket is open during the callback, and the address was copied in.
        let ((this, _), address) = unsafe { (Self::enter(socket), address_bytes(address, len)) };
        from_result(|| P::connect(&this, address).map(|()| 0))
    }

    unsafe extern "C" fn getname(
        socket: *mut ffi::socket,
        address: *mut ffi::sockaddr,
        peer: c_int,
    ) -> c_int {
        // SAFETY: The socket is open during the callback.
        let (this, _) = unsafe { Self::enter(socket) };
        from_result(|| {
            let name = P::name(&this, peer != 0)?.map_or(RawAddress::UNSPECIFIED, Into::into);
            // SAFETY: The socket layer passes a `sockaddr_storage`.
            Ok(unsafe { name.store(address.cast()) })
        })
    }

    unsafe extern "C" fn poll(
        file: *mut ffi::file,
        socket: *mut ffi::socket,
        table: *mut ffi::poll_table_struct,
    ) -> ffi::__poll_t {
        // SAFETY: The socket is open during the callback, and the other arguments are `poll`'s own.
        let (this, _) = unsafe {
            ffi::sock_poll_wait(file, socket, table);
            Self::enter(socket)
        };
        P::poll(&this)
    }

    unsafe extern "C" fn ioctl(socket: *mut ffi::socket, command: c_uint, arg: c_ulong) -> c_int {
        // SAFETY: The socket is open during the callback.
        let (this, _) = unsafe { Self::enter(socket) };
        from_result(|| P::ioctl(&this, command, UserPtr::from_addr(arg)).map(|()| 0))
    }

    unsafe extern "C" fn setsockopt(
        socket: *mut ffi::socket,
        level: c_int,
        name: c_int,
        value: ffi::sockptr_t,
        len: c_uint,
    ) -> c_int {
        if level as u32 == ffi::SOL_SOCKET {
            // Linux 7.2 lets any socket that is charged for memory reserve some. That would race
            // with `Sock::charge`, and give its pages back a second time.
            if name as u32 == ffi::SO_RESERVE_MEM {
                return EOPNOTSUPP.to_errno();
            }
            // SAFETY: These are the arguments that the socket layer would have passed itself.
            return unsafe { ffi::sock_setsockopt(socket, level, name, value, len) };
        }
        // SAFETY: This is the `setsockopt` callback, and `value` does not outlive it.
        let ((this, call), value) = unsafe { (Self::enter(socket), OptionValue::new(value, len)) };
        from_result(|| P::set_option(&this, &call, Self::option(level, name)?, &value).map(|()| 0))
    }

    unsafe extern "C" fn getsockopt(
        socket: *mut ffi::socket,
        level: c_int,
        name: c_int,
        value: *mut c_char,
        len: *mut c_int,
    ) -> c_int {
        // SAFETY: The socket is open during the callback.
        let (this, _) = unsafe { Self::enter(socket) };
        let (value, len) = (
            UserPtr::from_ptr(value.cast()),
            UserPtr::from_ptr(len.cast()),
        );
        from_result(|| {
            Ok(P::get_option(&this, Self::option(level, name)?, value, len)?.try_into()?)
        })
    }

    unsafe extern "C" fn sendmsg(
        socket: *mut ffi::socket,
        header: *mut ffi::msghdr,
        _len: usize,
    ) -> c_int {
        // SAFETY: This is the `sendmsg` callback.
        let ((this, call), mut message) = unsafe { (Self::enter(socket), SendMsg::new(header)) };
        from_result(|| Ok(P::send(&this, &call, &mut message)?.try_into()?))
    }

    unsafe extern "C" fn recvmsg(
        socket: *mut ffi::socket,
        header: *mut ffi::msghdr,
        _len: usize,
        flags: c_int,
    ) -> c_int {
        // SAFETY: This is the `recvmsg` callback.
        let ((this, call), mut message) =
            unsafe { (Self::enter(socket), RecvMsg::new(header, flags)) };
        from_result(|| Ok(P::receive(&this, &call, &mut message)?.try_into()?))
    }
}
