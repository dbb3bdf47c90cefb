// SPDX-License-Identifier: GPL-2.0

//! Runs the module's protocol code on the host: unit tests, property tests and a simulation.

#[allow(
    dead_code,
    unused_imports,
    reason = "some of it serves only the module"
)]
#[path = "../../../proto/mod.rs"]
mod proto;

mod endpoint;
pub mod fuzz;
mod queue;
mod rng;
pub mod sim;
#[cfg(test)]
mod tests;
