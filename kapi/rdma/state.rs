// SPDX-License-Identifier: GPL-2.0

//! What is learned about a device while it is registered. The state outlives connections, and keeps
//! nothing of the device alive.

use super::device::{Device, DeviceKey, RequestKind};
use crate::kapi::runtime::UnloadGuard;
use crate::kapi::{ffi, log};
use kernel::sync::atomic::{Atomic, AtomicFlag, Full, Relaxed};
use kernel::time::{ClockSource, Monotonic};

/// How long all the QPs of a device that is being removed may take to drain, together.
const REMOVAL_NANOS: i64 = 2_000_000_000;

/// The values of [`DeviceState::module_pin`].
const UNPINNED: u32 = 0;
const PINNED: u32 = 1;
const TOO_LATE: u32 = 2;

/// The state of one registration of a device.
pub(crate) struct DeviceState {
    key: DeviceKey,
    /// The kinds of request that the device lacks or has refused, and the kinds it has carried out.
    refused: Atomic<u32>,
    accepted: Atomic<u32>,
    /// The monotonic time at which drains give up: 0 after a fatal error, and `i64::MAX` until then
    /// or until a removal.
    drain_deadline: Atomic<i64>,
    /// Whether the module is pinned, for a CQ that could not be destroyed and may still interrupt.
    module_pin: Atomic<u32>,
    /// Whether the administrator wants the device out of use.
    pub(crate) is_drained: AtomicFlag,
}

impl DeviceState {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            key: device.key(),
            refused: Atomic::new(device.limits().lacks),
            accepted: Atomic::new(0),
            drain_deadline: Atomic::new(i64::MAX),
            module_pin: Atomic::new(UNPINNED),
            is_drained: AtomicFlag::new(false),
        }
    }

    pub(crate) fn key(&self) -> DeviceKey {
        self.key
    }

    /// Whether a request of this kind is worth posting.
    pub(crate) fn takes(&self, kind: RequestKind) -> bool {
        self.refused.load(Relaxed) & kind.bit() == 0
    }

    /// Whether the device has had a fatal error.
    pub(crate) fn has_failed(&self) -> bool {
        self.drain_deadline() == 0
    }

    /// Whether the device has neither failed nor begun to be removed.
    pub(crate) fn is_present(&self) -> bool {
        self.drain_deadline() == i64::MAX
    }

    pub(super) fn drain_deadline(&self) -> i64 {
        self.drain_deadline.load(Relaxed)
    }

    /// A request of this kind has completed.
    pub(super) fn note_accepted(&self, kind: RequestKind) {
        if self.accepted.load(Relaxed) & kind.bit() == 0 {
            set_bits(&self.accepted, kind.bit());
        }
    }

    /// A post has stopped at a request of this kind. Returns whether the kind is to blame, which it
    /// is not if the device has ever carried one out.
    pub(super) fn note_refused(&self, kind: RequestKind, device: &Device) -> bool {
        let is_to_blame = self.accepted.load(Relaxed) & kind.bit() == 0;
        if is_to_blame && set_bits(&self.refused, kind.bit()) & kind.bit() == 0 {
            log::info(format_args!(
                "device {device} refuses requests of the kind {kind:?}, so no more are posted"
            ));
        }
        is_to_blame
    }

    /// The device has had a fatal error, so no completion is worth waiting for.
    pub(super) fn fail(&self) {
        self.drain_deadline.store(0, Relaxed);
    }

    /// The device is being removed, or the module unloaded. The caller is a callback of the client.
    pub(super) fn leave(&self) {
        let deadline = Monotonic::ktime_get() + REMOVAL_NANOS;
        let _ = self.drain_deadline.cmpxchg(i64::MAX, deadline, Relaxed);
        if self.module_pin.xchg(TOO_LATE, Full) == PINNED {
            // SAFETY: `pin_module` took this reference. The module's exit waits for the callback.
            unsafe { ffi::kapi_module_put() };
        }
    }

    /// Keeps the module's code until the device is removed, unless the removal has begun.
    ///
    /// If the module is being unloaded, no removal would be heard of, so the unload never ends.
    pub(super) fn pin_module(&self) {
        // SAFETY: The module's exit waits for the caller, which owns a PD.
        if !unsafe { ffi::kapi_try_module_get() } {
            core::mem::forget(UnloadGuard::new());
        } else if self.module_pin.cmpxchg(UNPINNED, PINNED, Full).is_err() {
            // SAFETY: The reference was just taken.
            unsafe { ffi::kapi_module_put() };
        }
    }
}

/// Returns the bits that were set before.
pub(super) fn set_bits(word: &Atomic<u32>, bits: u32) -> u32 {
    let mut old = word.load(Relaxed);
    while let Err(current) = word.cmpxchg(old, old | bits, Full) {
        old = current;
    }
    old
}
