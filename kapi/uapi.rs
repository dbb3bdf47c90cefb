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

    // C declares the first three as unions, which safe code could leave partly uninitialised.
    type in6_addr = [u8; 16];
    type __kernel_sockaddr_storage = [u64; 16];
    type rds_atomic_args__bindgen_ty_1 = [u64; 4];
    type __kernel_size_t = usize;

    include!(concat!(env!("KAPI_OBJECTS"), "/bindings_uapi.rs"));
}

impl rds_atomic_args {
    /// The operands of a fetch-and-add. An unmasked operation has only the first.
    pub(crate) fn fetch_add(&self) -> rds_atomic_args__bindgen_ty_1__bindgen_ty_4 {
        let [add, nocarry_mask, ..] = self.__bindgen_anon_1;
        rds_atomic_args__bindgen_ty_1__bindgen_ty_4 { add, nocarry_mask }
    }

    /// The operands of a compare-and-swap. An unmasked operation has only the first two.
    pub(crate) fn compare_swap(&self) -> rds_atomic_args__bindgen_ty_1__bindgen_ty_3 {
        zerocopy::transmute!(self.__bindgen_anon_1)
    }
}
