// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and socket addresses as C has them.

use super::errno::EAFNOSUPPORT;
use super::ffi;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use core::ptr;
use core::ptr::NonNull;
use kernel::prelude::*;

/// A counted reference to a network namespace, which may be dropped in any context.
///
/// # Invariants
///
/// A `Net` owns one reference to the namespace.
pub(crate) struct Net(NonNull<ffi::net>);

// SAFETY: The reference count is atomic, and the last put only queues work.
unsafe impl Send for Net {}
// SAFETY: A shared `Net` only changes the atomic count, and makes lookups that lock for themselves.
unsafe impl Sync for Net {}

impl Net {
    /// Returns `init_net`.
    pub(crate) fn initial() -> Self {
        // SAFETY: `init_net` is a static, whose count never reaches 0.
        unsafe { Self::try_get(&raw mut ffi::init_net).unwrap_unchecked() }
    }

    /// Takes a reference, unless the namespace is being destroyed.
    ///
    /// # Safety
    ///
    /// `net` must point to a namespace that has not been freed.
    pub(super) unsafe fn try_get(net: *mut ffi::net) -> Option<Self> {
        // SAFETY: The caller guarantees that `net` has not been freed.
        // INVARIANT: `maybe_get_net` returns null unless it took a reference.
        NonNull::new(unsafe { ffi::maybe_get_net(net) }).map(Self)
    }

    pub(crate) fn is_initial(&self) -> bool {
        ptr::eq(self.as_raw(), &raw const ffi::init_net)
    }

    /// Whether the calling process has `CAP_NET_ADMIN` over the namespace.
    pub(crate) fn is_administered_by_caller(&self) -> bool {
        // SAFETY: By the invariant the namespace is valid.
        unsafe { ffi::kapi_net_admin_capable(self.as_raw()) }
    }

    /// The index of the netdev that has `address`, if one has. Does not sleep.
    pub(crate) fn netdev_with(&self, address: SocketAddr) -> Option<c_int> {
        // SAFETY: By the invariant the namespace is valid. An IPv6 address has the 16 bytes that
        // are read.
        let index = unsafe {
            match address {
                SocketAddr::V4(it) => {
                    ffi::kapi_ifindex_with_ipv4(self.as_raw(), it.ip().to_bits().to_be())
                }
                SocketAddr::V6(it) => {
                    let (bytes, scope) = (it.ip().octets(), it.scope_id() as c_int);
                    ffi::kapi_ifindex_with_ipv6(self.as_raw(), bytes.as_ptr(), scope)
                }
            }
        };
        (index != 0).then_some(index)
    }

    /// A number that no other namespace has while this one exists.
    pub(crate) fn key(&self) -> usize {
        self.as_raw().addr()
    }

    /// A number that no other namespace ever has.
    pub(crate) fn cookie(&self) -> u64 {
        // SAFETY: By the invariant the namespace is valid.
        unsafe { ffi::kapi_net_cookie(self.as_raw()) }
    }

    pub(super) fn as_raw(&self) -> *mut ffi::net {
        self.0.as_ptr()
    }
}

impl Clone for Net {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant the namespace has a reference, so it can get another.
        unsafe { Self::try_get(self.as_raw()).unwrap_unchecked() }
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference.
        unsafe { ffi::put_net(self.as_raw()) }
    }
}

const AF_INET: [u8; 2] = (ffi::AF_INET as u16).to_ne_bytes();
const AF_INET6: [u8; 2] = (ffi::AF_INET6 as u16).to_ne_bytes();

/// Whether the namespace with this [cookie](Net::cookie) still exists.
pub(crate) fn exists(cookie: u64) -> bool {
    // SAFETY: The function may be called at any time.
    unsafe { ffi::kapi_net_exists(cookie) }
}

/// Whether the kernel has IPv6, and has not been told to do without.
pub(crate) fn has_ipv6() -> bool {
    // SAFETY: The function may be called at any time.
    unsafe { ffi::ipv6_mod_enabled() }
}

/// The address of all zeroes in the family of `like`.
pub(crate) fn unspecified(like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
///
/// # Errors
///
/// `EINVAL` if `bytes` is too short, and `EAFNOSUPPORT` if the address is of another family.
#[inline]
pub(crate) fn parse(bytes: &[u8]) -> Result<SocketAddr> {
    match *bytes.first_chunk().ok_or(EINVAL)? {
        AF_INET => Ok(parse_v4(bytes.first_chunk().ok_or(EINVAL)?)),
        AF_INET6 => Ok(parse_v6(bytes.first_chunk().ok_or(EINVAL)?)),
        _ => Err(EAFNOSUPPORT),
    }
}

/// Reads a `sockaddr_in`, whatever its family says.
pub(crate) fn parse_v4(bytes: &[u8; 16]) -> SocketAddr {
    let &[_, _, high, low, a, b, c, d, ..] = bytes;
    SocketAddr::from(([a, b, c, d], u16::from_be_bytes([high, low])))
}

/// Reads a `sockaddr_in6`, whatever its family says. The flow label is ignored.
pub(crate) fn parse_v6(bytes: &[u8; 28]) -> SocketAddr {
    let &[_, _, high, low, _, _, _, _, ip @ .., a, b, c, d] = bytes;
    let (port, scope) = (
        u16::from_be_bytes([high, low]),
        u32::from_ne_bytes([a, b, c, d]),
    );
    SocketAddrV6::new(ip.into(), port, 0, scope).into()
}

/// A `sockaddr_in` or a `sockaddr_in6`.
///
/// # Invariants
///
/// `len` is at most the length of `bytes`.
#[repr(C, align(8))]
pub(super) struct RawAddress {
    bytes: [u8; 28],
    len: u8,
}

impl RawAddress {
    /// An address of the family `AF_UNSPEC`.
    pub(super) const UNSPECIFIED: Self = Self {
        bytes: [0; 28],
        len: 16,
    };

    pub(super) fn len(&self) -> c_int {
        self.len.into()
    }

    /// The pointer is valid for the length of a `sockaddr_in6`, whatever the family is.
    pub(super) fn as_raw(&mut self) -> *mut ffi::sockaddr {
        self.bytes.as_mut_ptr().cast()
    }

    /// Copies the address to `storage`, and returns its length.
    ///
    /// # Safety
    ///
    /// `storage` must be valid for writes of a `sockaddr_storage`.
    pub(super) unsafe fn store(&self, storage: *mut c_void) -> c_int {
        // SAFETY: `len` is at most 28, which `bytes` has and the caller's `sockaddr_storage`
        // exceeds.
        unsafe { ptr::copy_nonoverlapping(self.bytes.as_ptr(), storage.cast(), self.len.into()) };
        self.len.into()
    }
}

impl From<SocketAddr> for RawAddress {
    fn from(address: SocketAddr) -> Self {
        let mut raw = Self::UNSPECIFIED;
        raw.bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        match address {
            SocketAddr::V4(address) => {
                raw.bytes[0..2].copy_from_slice(&AF_INET);
                raw.bytes[4..8].copy_from_slice(&address.ip().octets());
            }
            SocketAddr::V6(address) => {
                raw.bytes[0..2].copy_from_slice(&AF_INET6);
                raw.bytes[8..24].copy_from_slice(&address.ip().octets());
                raw.bytes[24..28].copy_from_slice(&address.scope_id().to_ne_bytes());
                // INVARIANT: `bytes` is 28 long.
                raw.len = 28;
            }
        }
        raw
    }
}
