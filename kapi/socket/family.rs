// SPDX-License-Identifier: GPL-2.0

//! The registration of a family, and the calls from the socket layer into it.

use super::{message::address_bytes, Address, Call, Protocol, RecvMsg, SendMsg, Sock};
use crate::kapi::{ffi, hooks, mem};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
    types::Opaque,
};

/// The [`Tables`] of the module's one family. `create` gets no argument that leads to them.
static REGISTERED: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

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
    /// From `Arc::into_raw`, between `create` and `release`.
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
// SAFETY: It has no method that takes `&self`.
unsafe impl<P: Protocol> Sync for Family<P> {}

impl<P: Protocol> Family<P> {
    /// # Safety
    ///
    /// The result must be dropped by the exit of `module`, and not before: only that waits for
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
        // name is cut short of its array's last byte, which stays 0.
        to_result(unsafe {
            let [name @ .., _] = &mut (*proto).name;
            name.iter_mut()
                .zip(P::NAME.to_bytes())
                .for_each(|(to, from)| *to = *from);
            (*proto).owner = owner;
            (*proto).obj_size = size_of::<RustSock<P>>() as c_uint;
            ffi::proto_register(proto, 0)
        })?;

        // SAFETY: `family` is pinned until it is unregistered.
        let register = |()| to_result(unsafe { ffi::sock_register(&tables.family) });
        if let Err(error) = hooks::fallible().and_then(register) {
            if error == EEXIST {
                pr_err!(
                    "another module already holds AF_{}: unload it first\n",
                    P::NAME
                );
            }
            // SAFETY: It was registered above, and no socket can have been made.
            unsafe { ffi::proto_unregister(proto) };
            return Err(error);
        }
        // INVARIANT: Both were just registered.
        Ok(Self(tables))
    }
}

impl<P: Protocol> Drop for Family<P> {
    fn drop(&mut self) {
        // SAFETY: By the invariant both are registered. Each `sock` pins the module, whose exit
        // this is, so none is left.
        unsafe {
            ffi::sock_unregister(P::FAMILY as c_int);
            ffi::proto_unregister(self.0.proto.get());
        }
    }
}

/// The callbacks. The socket layer calls each with valid arguments, and with a socket that `create`
/// set up and `release` has not finished with; that is the safety requirement of them all.
struct Ops<P>(PhantomData<P>);

impl<P: Protocol> Ops<P> {
    fn table(owner: *mut ffi::module) -> ffi::proto_ops {
        ffi::proto_ops {
            family: P::FAMILY as c_int,
            owner,
            release: Some(Self::release),
            bind: Some(Self::bind),
            connect: Some(Self::connect),
            getname: Some(Self::getname),
            poll: Some(Self::poll),
            setsockopt: Some(Self::setsockopt),
            getsockopt: Some(Self::getsockopt),
            sendmsg: Some(Self::sendmsg),
            recvmsg: Some(Self::recvmsg),
            // The socket layer calls these without checking for null.
            socketpair: Some(ffi::sock_no_socketpair),
            accept: Some(ffi::sock_no_accept),
            ioctl: Some(ffi::sock_no_ioctl),
            listen: Some(ffi::sock_no_listen),
            shutdown: Some(ffi::sock_no_shutdown),
            mmap: Some(ffi::sock_no_mmap),
            // SAFETY: It is a generated type.
            ..unsafe { ffi::zeroed() }
        }
    }

    /// # Safety
    ///
    /// See [`Ops`].
    unsafe extern "C" fn create(
        net: *mut ffi::net,
        socket: *mut ffi::socket,
        protocol: c_int,
        kern: c_int,
    ) -> c_int {
        // SAFETY: Only the registration that set `REGISTERED` gets as far as offering this function,
        // and the socket layer holds a reference to the module, which keeps the tables.
        let tables = unsafe { &*REGISTERED.load(Acquire).cast::<Tables<P>>() };
        from_result(|| {
            hooks::fallible()?;
            let (family, flags) = (P::FAMILY as c_int, ffi::KAPI_GFP_KERNEL);
            // SAFETY: `net` is valid, and the `proto` is registered.
            let sk = unsafe { ffi::sk_alloc(net, family, flags, tables.proto.get(), kern) };
            let sk = NonNull::new(sk).ok_or(ENOMEM)?;
            // SAFETY: `socket` and `sk` are new, and nothing else refers to them. If we fail, the
            // socket layer drops the socket without `ops`, and so without `release`.
            unsafe {
                ffi::sock_init_data(socket, sk.as_ptr());
                match P::create(
                    &tables.service,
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
        // SAFETY: By the safety requirement. This drops the reference from `sock_init_data`.
        unsafe {
            let sk = ptr::replace(&raw mut (*socket).sk, ptr::null_mut());
            ffi::kapi_sock_orphan(sk);
            ffi::kapi_sock_put(sk);
        }
    }

    /// Borrows what `create` stored.
    ///
    /// # Safety
    ///
    /// See [`Ops`]. The results must not outlive the callback.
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
    /// See [`Ops`], but `socket` may also be one that has no `sk`.
    unsafe extern "C" fn release(socket: *mut ffi::socket) -> c_int {
        // `accept(2)` gives its new socket our operations before it asks whether we accept.
        // SAFETY: `socket` is valid.
        if unsafe { (*socket).sk }.is_null() {
            return 0;
        }
        // SAFETY: This is a callback. It is the last, so it takes the reference back.
        let this = ManuallyDrop::into_inner(unsafe { Self::enter(socket) }.0);
        P::release(&this);
        // SAFETY: The socket has its `sk`, and this is its last call.
        unsafe { Self::detach(socket) };
        0
    }

    /// # Safety
    ///
    /// See [`Ops`].
    unsafe extern "C" fn bind(
        socket: *mut ffi::socket,
        address: *mut ffi::sockaddr_unsized,
        len: c_int,
    ) -> c_int {
        // SAFETY: This is a callback, whose address was copied in.
        let ((this, call), address) = unsafe { (Self::enter(socket), address_bytes(address, len)) };
        from_result(|| P::bind(&this, &call, address).map(|()| 0))
    }

    /// # Safety
    ///
    /// See [`Ops`].
    unsafe extern "C" fn connect(
        socket: *mut ffi::socket,
        address: *mut ffi::sockaddr_unsized,
        len: c_int,
        _flags: c_int,
    ) -> c_int {
        // SAFETY: This is a callback, whose address was copied in.
        let ((this, _), address) = unsafe { (Self::enter(socket), address_bytes(address, len)) };
        from_result(|| P::connect(&this, address).map(|()| 0))
    }

    /// # Safety
    ///
    /// See [`Ops`].
    unsafe extern "C" fn getname(
        socket: *mut ffi::socket,
        address: *mut ffi::sockaddr,
        peer: c_int,
    ) -> c_int {
        // SAFETY: This is a callback.
        let (this, _) = unsafe { Self::enter(socket) };
        from_result(|| {
            let name = P::name(&this, peer != 0)?;
            // SAFETY: The socket layer passes a `sockaddr_storage`.
            unsafe { address.cast::<Address>().write(name) };
            Ok(name.len() as c_int)
        })
    }

    /// # Safety
    ///
    /// See [`Ops`].
    unsafe extern "C" fn poll(
        file: *mut ffi::file,
        socket: *mut ffi::socket,
        table: *mut ffi::poll_table_struct,
    ) -> ffi::__poll_t {
        // SAFETY: This is a callback, and passes its arguments on.
        let (this, call) = unsafe {
            ffi::kapi_sock_poll_wait(file, socket, table);
            Self::enter(socket)
        };
        P::poll(&this, &call)
    }

    extern "C" fn setsockopt(
        _socket: *mut ffi::socket,
        _level: c_int,
        _name: c_int,
        _value: ffi::sockptr_t,
        _len: c_uint,
    ) -> c_int {
        ENOPROTOOPT.to_errno()
    }

    extern "C" fn getsockopt(
        _socket: *mut ffi::socket,
        _level: c_int,
        _name: c_int,
        _value: *mut c_char,
        _len: *mut c_int,
    ) -> c_int {
        ENOPROTOOPT.to_errno()
    }

    /// # Safety
    ///
    /// See [`Ops`].
    unsafe extern "C" fn sendmsg(
        socket: *mut ffi::socket,
        header: *mut ffi::msghdr,
        _len: usize,
    ) -> c_int {
        // SAFETY: This is the `sendmsg` callback.
        let ((this, call), mut message) = unsafe { (Self::enter(socket), SendMsg::new(header)) };
        from_result(|| Ok(P::send(&this, &call, &mut message)?.try_into()?))
    }

    /// # Safety
    ///
    /// See [`Ops`].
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
