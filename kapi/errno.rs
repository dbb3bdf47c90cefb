// SPDX-License-Identifier: GPL-2.0

//! The error codes that the `kernel` crate has only from Linux 7.3 on.
//!
//! Import them by name, which hides those of 7.3's prelude.

use kernel::{bindings, error::Error};

macro_rules! declare {
    ($($name:ident,)*) => {
        $(
            pub(crate) const $name: Error =
                // SAFETY: An `Error` has one field, of this size, which holds a negated errno. Its
                // constructors cannot be called in a constant.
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
