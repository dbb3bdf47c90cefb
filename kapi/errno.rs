// SPDX-License-Identifier: GPL-2.0

//! The error codes that the `kernel` crate has only from Linux 7.3 on.
//!
//! Import the codes by name, which hides the ones in 7.3's prelude.

use kernel::{bindings, error::Error};

macro_rules! declare {
    ($($name:ident,)*) => {
        $(
            pub(crate) const $name: Error =
                // SAFETY: An `Error` has one `i32`, which holds a negated errno. The constructors
                // of `Error` cannot be called in a constant.
                unsafe { core::mem::transmute::<i32, Error>(-(bindings::$name as i32)) };
        )*
    };
}

declare! {
    EADDRINUSE,
    EADDRNOTAVAIL,
    EAFNOSUPPORT,
    ECONNREFUSED,
    EDESTADDRREQ,
    EHOSTUNREACH,
    ENETDOWN,
    ENETUNREACH,
    ENOBUFS,
    ENOPROTOOPT,
    ENOTCONN,
    EOPNOTSUPP,
    EPROTOTYPE,
    ESHUTDOWN,
    ESOCKTNOSUPPORT,
}
