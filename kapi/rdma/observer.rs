// SPDX-License-Identifier: GPL-2.0

//! Lets the user of these wrappers trace the CM's events and each step of a teardown.

use crate::kapi::ffi;
use kernel::prelude::*;
use kernel::sync::SetOnce;

/// An event of the CM, as C has it.
///
/// # Invariants
///
/// The CM is delivering `event` on `id`, which stays valid for `'a`.
pub(crate) struct RawEvent<'a> {
    pub(in crate::kapi) id: *const ffi::rdma_cm_id,
    pub(in crate::kapi) event: &'a ffi::rdma_cm_event,
}

/// Whoever traces what the wrappers do. Neither method may sleep.
pub(crate) trait Observer: Sync {
    fn cm_event(&self, event: RawEvent<'_>);

    /// A step in the teardown of the object at this address begins.
    fn teardown(&self, step: &CStr, object: usize);
}

static OBSERVER: SetOnce<&'static dyn Observer> = SetOnce::new();

/// Sets the module's one observer. A second call does nothing.
pub(crate) fn set(observer: &'static dyn Observer) {
    OBSERVER.populate(observer);
}

pub(super) fn cm_event(event: RawEvent<'_>) {
    if let Some(observer) = OBSERVER.as_ref() {
        observer.cm_event(event);
    }
}

pub(super) fn teardown<T>(step: &CStr, object: *const T) {
    if let Some(observer) = OBSERVER.as_ref() {
        observer.teardown(step, object.addr());
    }
}
