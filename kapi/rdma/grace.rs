// SPDX-License-Identifier: GPL-2.0

//! Grace periods for the memory of regions on siw.
//!
//! siw checks a key once, as it begins to answer a read, and its deregistration does not wait for
//! that answer (`siw_qp_sq_proc_tx` and `siw_dereg_mr`). So the memory of a region must outlive
//! whatever each QP of its PD was sending at that moment. A QP sends one thing at a time, so the
//! answer has ended once a later request has completed, or once the QP is destroyed.

use super::backing::Backing;
use crate::kapi::deferred_arc::DeferredArc;
use crate::kapi::lock::{new_bh_lock, BhLock};
use crate::kapi::mem;
use kernel::prelude::*;
use kernel::sync::SetOnce;

/// The time from one deregistration until the next. A period keeps the memory of the region that
/// ends it, and the following period. Each send ring keeps the oldest period in which its QP may be
/// reading.
#[derive(Clone)]
pub(super) struct Period(DeferredArc<SetOnce<(Backing, Period)>>);

impl Period {
    /// May sleep.
    pub(super) fn new() -> Result<Self> {
        DeferredArc::new(SetOnce::new()).map(Self)
    }

    /// Whether the period has ended, and so keeps the memory of a region.
    pub(super) fn has_ended(&self) -> bool {
        self.0.as_ref().is_some()
    }
}

/// The current [`Period`] of a PD.
pub(super) struct Grace(Pin<KBox<BhLock<Period>>>);

impl Grace {
    /// May sleep.
    pub(super) fn new() -> Result<Self> {
        let current = new_bh_lock!(Period::new()?, c"kapi::Grace");
        KBox::pin_init(current, mem::sleeping()?).map(Self)
    }

    pub(super) fn current(&self) -> Period {
        self.0.lock().clone()
    }

    /// Takes the memory of a region that was just deregistered, and begins `next`, which is new.
    pub(super) fn retire(&self, backing: Backing, next: Period) {
        let mut current = self.0.lock();
        let ended = core::mem::replace(&mut *current, next.clone());
        // A period is replaced only once, so it is still empty.
        ended.0.populate((backing, next));
    }
}
