// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and socket addresses as C has them.

use super::errno::EAFNOSUPPORT;
use super::ffi;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use core::ptr;
use core::ptr::NonNull;
use kernel::prelude::*;

/// A network namespace. Any context may drop it.
///
/// # Invariants
///
/// It owns a reference to the namespace.
pub(crate) struct Net(NonNull<ffi::net>);

// SAFETY: The reference count is atomic, and the last put only queues work.
unsafe impl Send for Net {}
// SAFETY: As above.
unsafe impl Sync for Net {}

impl Net {
    /// The first namespace.
    pub(crate) fn initial() -> Self {
        // SAFETY: It is a static, which has a reference for ever.
        unsafe { Self::try_get(&raw mut ffi::init_net).unwrap_unchecked() }
    }

    /// Takes a reference, unless the namespace is being destroyed.
    ///
    /// # Safety
    ///
    /// `net` must point to a namespace that has not been freed.
    pub(super) unsafe fn try_get(net: *mut ffi::net) -> Option<Self> {
        // SAFETY: By the safety requirement.
        // INVARIANT: It returns null unless it took a reference.
        NonNull::new(unsafe { ffi::maybe_get_net(net) }).map(Self)
    }

    pub(crate) fn is_initial(&self) -> bool {
        ptr::eq(self.as_raw(), &raw const ffi::init_net)
    }

    /// Whether the calling process has `CAP_NET_ADMIN` over it.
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

    /// Tells it from all others, for as long as it exists.
    pub(crate) fn key(&self) -> usize {
        self.as_raw().addr()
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

/// Whether the kernel has IPv6, and has not been told to do without.
pub(crate) fn has_ipv6() -> bool {
    // SAFETY: It may be called at any time.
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
/// `EINVAL` if it is short, and `EAFNOSUPPORT` if it is of another family.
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

/// Reads a `sockaddr_in6`, whatever its family says. Its flow label is ignored.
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
    /// Of the family `AF_UNSPEC`.
    pub(super) const UNSPECIFIED: Self = Self {
        bytes: [0; 28],
        len: 16,
    };

    pub(super) fn len(&self) -> c_int {
        self.len.into()
    }

    /// It is as long as its family says, and has the room of a `sockaddr_in6`.
    pub(super) fn as_raw(&mut self) -> *mut ffi::sockaddr {
        self.bytes.as_mut_ptr().cast()
    }

    /// Copies it to `storage`, and returns its length.
    ///
    /// # Safety
    ///
    /// `storage` must be valid for writes of a `sockaddr_storage`.
    pub(super) unsafe fn store(&self, storage: *mut c_void) -> c_int {
        // SAFETY: By the invariant and the safety requirement both are long enough.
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
                // INVARIANT: That is all of it.
                raw.len = 28;
            }
        }
        raw
    }
}
