// SPDX-License-Identifier: GPL-2.0

//! A test case, and the macro with which a module lists its cases.

use std::io;

pub struct Case {
    pub name: &'static str,
    pub run: fn() -> io::Result<()>,
    /// The C modules behave otherwise, and fail this case.
    pub differs: bool,
}

/// Lists a module's cases: those that the C modules pass too, then those that they do not.
macro_rules! cases {
    (like_c: [$($same:ident),* $(,)?], unlike_c: [$($other:ident),* $(,)?] $(,)?) => {
        pub const CASES: &[crate::case::Case] = &[
            $(crate::case::Case { name: stringify!($same), run: $same, differs: false },)*
            $(crate::case::Case { name: stringify!($other), run: $other, differs: true },)*
        ];
    };
}
pub(crate) use cases;
