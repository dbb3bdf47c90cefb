// SPDX-License-Identifier: GPL-2.0

//! The constants and structures of `<linux/rds.h>` and `include/rds_ib_rs.h`.

pub(crate) use generated::*;

#[allow(
    clippy::all,
    dead_code,
    missing_docs,
    non_camel_case_types,
    unreachable_pub
)]
mod generated {
    use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

    // C declares these as unions, which Rust could not fill without unsafe code.
    type in6_addr = [u8; 16];
    type __kernel_sockaddr_storage = [u64; 16];
    type __kernel_size_t = usize;

    include!(concat!(env!("KAPI_OBJECTS"), "/bindings_uapi.rs"));
}

impl rds_atomic_args {
    /// The operands of a fetch-and-add. One that is not masked has only the first.
    pub(crate) fn fetch_add(&self) -> rds_atomic_args__bindgen_ty_1__bindgen_ty_4 {
        // SAFETY: The structure is only made from bytes, and any bytes are valid for this field.
        unsafe { self.__bindgen_anon_1.m_fadd }
    }

    /// The operands of a compare-and-swap. One that is not masked has only the first two.
    pub(crate) fn compare_swap(&self) -> rds_atomic_args__bindgen_ty_1__bindgen_ty_3 {
        // SAFETY: The structure is only made from bytes, and any bytes are valid for this field.
        unsafe { self.__bindgen_anon_1.m_cswp }
    }
}
