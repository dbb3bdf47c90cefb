// SPDX-License-Identifier: GPL-2.0

//! Raw bindings for what `kernel::bindings` lacks, generated from `helpers.h`.

// This module is private, so only what `kapi` exports again can be named outside it.
pub(crate) use generated::*;

#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
mod generated {
    use pin_init::{MaybeZeroable, Zeroable};

    type __kernel_size_t = usize;
    type __kernel_ssize_t = isize;
    type __kernel_ptrdiff_t = isize;

    // SAFETY: The structure has no field but `Storage`.
    unsafe impl<Storage: Zeroable> Zeroable for __BindgenBitfieldUnit<Storage> {}

    // SAFETY: The structure has no size.
    unsafe impl<T> Zeroable for __BindgenUnionField<T> {}

    include!(concat!(env!("KAPI_OBJECTS"), "/bindings.rs"));

    // bindgen sees only some flags of the compiler that built the kernel, and a missing flag can
    // move a field. The assertions from `layout.c` compare bindgen's layouts with the compiler's.
    include!(concat!(env!("KAPI_OBJECTS"), "/bindings_layout.rs"));
}
