// SPDX-License-Identifier: GPL-2.0

//! The module's lifetime: nothing that the kernel can call back outlives its text.

use super::buffers::Caches;
use super::runtime::Runtime;
use super::socket::{Family, Protocol};
use core::borrow::Borrow;
use kernel::module_param::ModuleParamAccess;
use kernel::prelude::*;
use kernel::sync::atomic::{AtomicFlag, Relaxed};

/// Returns a parameter's value, which Linux 7.2 gives by reference and 7.3 by copy.
pub(crate) fn parameter<T: Copy>(parameter: &ModuleParamAccess<T>) -> T {
    *Borrow::<T>::borrow(&parameter.value())
}

/// How a module that offers a socket family starts.
pub(crate) trait Startup {
    /// The name of the module, with which the names of its slab caches begin.
    const NAME: &'static str;

    type Socket: Protocol;

    /// Makes what all sockets share. The module calls this at load, before the family is
    /// registered.
    fn start() -> Result<<Self::Socket as Protocol>::Service>;

    /// Says in the log why [`Self::start`] or the registration has failed with `error`.
    fn explain(error: Error);
}

/// A module that offers the socket family of `S`.
///
/// Safe code never owns the module, and so cannot forget it. Forgetting anything else leaks an
/// [`UnloadGuard`], which blocks the unload rather than leave the kernel a pointer into freed text.
///
/// [`UnloadGuard`]: super::UnloadGuard
pub(crate) struct Module<S: Startup> {
    // The fields are dropped in this order.
    _family: Family<S::Socket>,
    _runtime: Runtime,
    _buffers: Caches,
}

impl<S: Startup> kernel::Module for Module<S> {
    fn init(module: &'static ThisModule) -> Result<Self> {
        // Safe code can call this function too.
        static HAS_STARTED: AtomicFlag = AtomicFlag::new(false);
        if HAS_STARTED.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // SAFETY: Only the first call gets here. The caches are dropped after the runtime, here or
        // with `Self`, and then none of the module's code runs any more.
        let buffers = unsafe { Caches::new(S::NAME) }?;
        let runtime = Runtime::start()?;
        let service = S::start().inspect_err(|&error| S::explain(error))?;
        // SAFETY: Only the first call gets here. Nothing fails after this, so the family is dropped
        // only by the module's exit.
        let family = unsafe { Family::register(module, service) };
        let family = family.inspect_err(|&error| S::explain(error))?;
        Ok(Self {
            _family: family,
            _runtime: runtime,
            _buffers: buffers,
        })
    }
}
