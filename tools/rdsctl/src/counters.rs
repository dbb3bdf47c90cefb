// SPDX-License-Identifier: GPL-2.0

//! The counters of the loaded module, by name.

use crate::module;
use anyhow::{Context, Result};
use std::collections::BTreeMap;

pub type Counters = BTreeMap<String, u64>;

pub fn read() -> Result<Counters> {
    let all = module::open()?.counters();
    Ok(all
        .context("cannot read the counters")?
        .into_iter()
        .collect())
}
