// SPDX-License-Identifier: GPL-2.0

//! Work on the module's own queues, which the module's exit waits for.

use super::ffi;
use super::runtime::{UnloadGuard, WorkQueue};
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::time::msecs_to_jiffies;
use kernel::workqueue::{HasDelayedWork, WorkItem};

/// A structure with a [`DelayedWork`](kernel::workqueue::DelayedWork), which [`impl_task`]
/// declares.
///
/// The work keeps its structure alive until it has run or is unscheduled. The work runs in process
/// context and may sleep, and two runs never overlap.
pub(crate) trait Task:
    HasDelayedWork<Self> + WorkItem<Pointer = Arc<Self>> + Send + Sync + Sized + 'static
{
    /// Where the work runs, which depends on what it may wait for.
    const QUEUE: WorkQueue;

    /// A guard that lives as long as `self`, so that the queue outlives the work.
    fn unload_guard(&self) -> &UnloadGuard;

    /// Makes the work run soon, even if it is running now or was scheduled for later.
    ///
    /// Calls that schedule or unschedule one work must not race, or either may prevail.
    fn schedule(self: &Arc<Self>) {
        self.schedule_in(0);
    }

    /// Makes the work run in `millis`, rather than when it was scheduled to.
    fn schedule_in(self: &Arc<Self>, millis: u32) {
        self.unschedule();
        let queue = self.unload_guard().queue(Self::QUEUE);
        // If another caller got in between, the work is scheduled all the same.
        let _ = queue.enqueue_delayed(self.clone(), msecs_to_jiffies(millis));
    }

    /// Undoes the scheduling, if the work has not begun to run. Does not wait.
    fn unschedule(self: &Arc<Self>) {
        let this = Arc::as_ptr(self);
        // SAFETY: `this` is valid, and `HasDelayedWork` guarantees that its work is the first field
        // of an initialised `delayed_work`.
        if unsafe { ffi::cancel_delayed_work(Self::raw_get_work(this.cast_mut()).cast()) } {
            // SAFETY: The work's pointer type is `Arc`, so whoever queued it passed a reference
            // through `Arc::into_raw`. The run that would have taken that back will not happen.
            drop(unsafe { Arc::from_raw(this) });
        }
    }
}

/// Implements [`Task`] for a structure with the fields `work` and `unload_guard` and a method
/// `run`.
///
/// # Examples
///
/// ```
/// use crate::kapi::{runtime::{UnloadGuard, WorkQueue}, work::{impl_task, Task}};
/// use kernel::{sync::Arc, workqueue::DelayedWork};
///
/// #[pin_data]
/// struct Ticker {
///     #[pin]
///     work: DelayedWork<Self>,
///     unload_guard: UnloadGuard,
/// }
///
/// impl_task!(Ticker, WorkQueue::Timers);
///
/// impl Ticker {
///     fn run(self: &Arc<Self>) {
///         self.schedule_in(1000);
///     }
/// }
/// ```
macro_rules! impl_task {
    ($({$($generics:tt)*})? $type:path, $queue:expr) => {
        kernel::impl_has_delayed_work! {
            impl$({$($generics)*})? HasDelayedWork<$type> for $type { self.work }
        }

        impl$(<$($generics)*>)? kernel::workqueue::WorkItem for $type {
            type Pointer = kernel::sync::Arc<Self>;

            fn run(this: Self::Pointer) {
                <$type>::run(&this);
            }
        }

        impl$(<$($generics)*>)? $crate::kapi::work::Task for $type {
            const QUEUE: $crate::kapi::runtime::WorkQueue = $queue;

            fn unload_guard(&self) -> &$crate::kapi::runtime::UnloadGuard {
                &self.unload_guard
            }
        }
    };
}
pub(crate) use impl_task;

/// Runs `f` once, on `queue`.
pub(crate) fn spawn(queue: WorkQueue, flags: Flags, f: impl FnOnce() + Send + 'static) -> Result {
    let (ours, its) = (UnloadGuard::new()?, UnloadGuard::new()?);
    let guarded = move || {
        f();
        drop(its);
    };
    Ok(ours.queue(queue).try_spawn(flags, guarded)?)
}
