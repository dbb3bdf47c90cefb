// SPDX-License-Identifier: GPL-2.0

//! Work on the module's own queue, which the module's exit waits for.

use super::{
    ffi,
    module::{Hold, Queue},
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::Arc,
    time::msecs_to_jiffies,
    workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork, WorkItem},
};

/// What a [`Job`] does.
pub(crate) trait Task: Send + Sync + Sized + 'static {
    /// Where it runs, which depends on what it may wait for.
    const QUEUE: Queue = Queue::Jobs;

    /// Runs in process context and may sleep. Two runs of one job never overlap.
    fn run(job: &Arc<Job<Self>>);
}

/// A `T` that can be scheduled to run. It lives at least until it has run or is unscheduled.
#[pin_data]
pub(crate) struct Job<T: Task> {
    #[pin]
    task: T,
    #[pin]
    work: DelayedWork<Self>,
    hold: Hold,
}

impl_has_delayed_work! {
    impl{T: Task} HasDelayedWork<Job<T>> for Job<T> { self.work }
}

impl<T: Task> WorkItem for Job<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        T::run(&this);
    }
}

impl<T: Task> Job<T> {
    /// Allocates a job that is not scheduled.
    pub(crate) fn new<E>(task: impl PinInit<T, E>, flags: kernel::alloc::Flags) -> Result<Arc<Self>>
    where
        Error: From<E>,
    {
        Arc::try_pin_init(
            try_pin_init!(Self {
                task <- task,
                work <- new_delayed_work!("kapi::Job"),
                hold: Hold::new()?,
            }),
            flags,
        )
    }

    /// Makes it run soon, even if it is running now or was scheduled for later.
    ///
    /// Calls that schedule or unschedule one job must not race, or either may prevail.
    pub(crate) fn schedule(self: &Arc<Self>) {
        self.schedule_in(0);
    }

    /// Makes it run in `millis`, rather than when it was scheduled to.
    pub(crate) fn schedule_in(self: &Arc<Self>, millis: u32) {
        self.unschedule();
        let delay = msecs_to_jiffies(millis);
        // If another caller got in between, it is scheduled all the same.
        let _ = self
            .hold
            .queue(T::QUEUE)
            .enqueue_delayed(self.clone(), delay);
    }

    /// Undoes the scheduling, if it has not begun to run. Does not wait.
    pub(crate) fn unschedule(self: &Arc<Self>) {
        let work = ptr::from_ref(&self.work).cast_mut().cast();
        // SAFETY: `DelayedWork` is a transparent wrapper of an initialised `delayed_work`.
        if unsafe { ffi::cancel_delayed_work(work) } {
            // SAFETY: `work` is private, so it was queued by `schedule_in`, which passed a reference
            // through `Arc::into_raw`. The run that would have taken it back will not happen.
            drop(unsafe { Arc::from_raw(Arc::as_ptr(self)) });
        }
    }
}

impl<T: Task> core::ops::Deref for Job<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.task
    }
}
