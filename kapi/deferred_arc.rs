// SPDX-License-Identifier: GPL-2.0

//! Shared ownership of things that must sleep to be destroyed.

use super::mem;
use super::runtime::{UnloadGuard, WorkQueue};
use core::cell::UnsafeCell;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Full, Relaxed};
use kernel::sync::Arc;
use kernel::workqueue::{impl_has_work, new_work, Work, WorkItem};

/// Like [`Arc`], but the last owner does not drop the value: a worker does.
///
/// A `DeferredArc` may therefore be dropped in a softirq, under a spinlock, or inside a callback
/// that the value's destructor waits for. The module's exit waits for the worker.
///
/// # Invariants
///
/// Each `DeferredArc` is counted in `owners`.
pub(crate) struct DeferredArc<T: Send + Sync + 'static>(Arc<DeferredInner<T>>);

/// A reference that does not keep the value of a [`DeferredArc`] alive.
pub(crate) struct DeferredWeak<T: Send + Sync + 'static>(Arc<DeferredInner<T>>);

/// Memory for a [`DeferredArc`], so that a value can be shared without a step that may fail.
pub(super) struct UninitDeferredArc<T: Send + Sync + 'static>(Arc<DeferredInner<T>>);

/// # Invariants
///
/// While `owners` is not 0, `value` is `Some` and is only read. Whoever brings `owners` to 0 has
/// `value` to itself, and `owners` then stays 0.
#[pin_data]
struct DeferredInner<T: Send + Sync + 'static> {
    /// The count cannot wrap: each owner takes memory, short of calling `mem::forget` 2^64 times.
    owners: Atomic<u64>,
    value: UnsafeCell<Option<T>>,
    #[pin]
    reap: Work<Self>,
    guard: UnloadGuard,
}

// SAFETY: Threads share `value` only as `&T`, and any of them may end up with the `T`.
unsafe impl<T: Send + Sync + 'static> Sync for DeferredInner<T> {}

impl_has_work! {
    impl{T: Send + Sync + 'static} HasWork<DeferredInner<T>> for DeferredInner<T> { self.reap }
}

impl<T: Send + Sync + 'static> WorkItem for DeferredInner<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // SAFETY: Only the owner that brought `owners` to 0 queues the work, and leaves it `value`.
        drop(unsafe { (*this.value.get()).take() });
    }
}

impl<T: Send + Sync + 'static> UninitDeferredArc<T> {
    /// May sleep.
    #[cfg_attr(test_hooks, track_caller)]
    pub(super) fn new() -> Result<Self> {
        let flags = mem::sleeping()?;
        let inner = try_pin_init!(DeferredInner::<T> {
            owners: Atomic::new(0),
            value: UnsafeCell::new(None),
            reap <- new_work!("kapi::DeferredArc"),
            guard: UnloadGuard::new()?,
        });
        Ok(Self(Arc::try_pin_init(inner, flags)?))
    }

    pub(super) fn fill(self, value: T) -> DeferredArc<T> {
        // SAFETY: An `UninitDeferredArc` has the only reference to its `DeferredInner`.
        unsafe { *self.0.value.get() = Some(value) };
        self.0.owners.store(1, Relaxed);
        // INVARIANT: `owners` was just set to count the result.
        DeferredArc(self.0)
    }
}

impl<T: Send + Sync + 'static> DeferredArc<T> {
    /// May sleep, and drops `value` at once if it fails.
    #[cfg_attr(test_hooks, track_caller)]
    pub(crate) fn new(value: T) -> Result<Self> {
        Ok(UninitDeferredArc::new()?.fill(value))
    }

    /// Makes a reference that does not keep the value alive.
    pub(crate) fn downgrade(this: &Self) -> DeferredWeak<T> {
        DeferredWeak(this.0.clone())
    }

    /// Takes the value out, if `this` is its only owner.
    pub(super) fn try_unwrap(this: Self) -> Result<T, Self> {
        if this.0.owners.cmpxchg(1, 0, Full).is_err() {
            return Err(this);
        }
        let this = ManuallyDrop::new(this);
        // SAFETY: `this` is never used or dropped again, so its field moves out.
        let inner = unsafe { core::ptr::read(&this.0) };
        // SAFETY: We brought `owners` to 0, so by the invariant `value` is ours, and is `Some`.
        Ok(unsafe { (*inner.value.get()).take().unwrap_unchecked() })
    }
}

impl<T: Send + Sync + 'static> Deref for DeferredArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `owners` counts `self`, so by the invariant `value` is `Some` and is only read.
        unsafe { (*self.0.value.get()).as_ref().unwrap_unchecked() }
    }
}

impl<T: Send + Sync + 'static> Clone for DeferredArc<T> {
    fn clone(&self) -> Self {
        self.0.owners.add(1, Relaxed);
        // INVARIANT: `owners` was just raised for the result.
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Drop for DeferredArc<T> {
    fn drop(&mut self) {
        if self.0.owners.fetch_sub(1, Full) == 1 {
            // `owners` reaches 0 once, so the work cannot be pending.
            let reaper = self.0.guard.queue(WorkQueue::Reaper);
            let _ = reaper.enqueue(self.0.clone());
        }
    }
}

impl<T: Send + Sync + 'static> DeferredWeak<T> {
    /// Becomes an owner, unless the last one has gone.
    pub(crate) fn upgrade(&self) -> Option<DeferredArc<T>> {
        let mut owners = self.0.owners.load(Relaxed);
        while owners != 0 {
            match self.0.owners.cmpxchg(owners, owners + 1, Acquire) {
                // INVARIANT: `owners` was just raised for the result.
                Ok(_) => return Some(DeferredArc(self.0.clone())),
                Err(current) => owners = current,
            }
        }
        None
    }

    /// Whether the last owner has gone.
    pub(crate) fn is_dead(&self) -> bool {
        self.0.owners.load(Relaxed) == 0
    }
}
