// SPDX-License-Identifier: GPL-2.0

//! The types that every layer passes around.

pub(crate) mod address;
pub(crate) mod list;
pub(crate) mod payload;
pub(crate) mod tree;

pub(crate) use address::{Address, Ends, Name};
pub(crate) use payload::{Payload, MAX_REGION_PAGES};
