// SPDX-License-Identifier: GPL-2.0

//! The module's workqueues, and the guards that its exit waits for.

use super::errno::ESHUTDOWN;
use super::{ffi, hooks, mem};
use core::ptr;
use core::ptr::NonNull;
use kernel::sync::atomic::{Acquire, Atomic, Full, Relaxed, Release};
use kernel::sync::Completion;
use kernel::{prelude::*, workqueue};

/// How many [`UnloadGuard`]s exist. Once the count is back at 0, no more can be made.
static GUARDS: Atomic<usize> = Atomic::new(0);

/// The pointer is valid while an [`UnloadGuard`] exists.
static QUEUES: Atomic<*mut Queues> = Atomic::new(ptr::null_mut());

/// The module's workqueues. Slow work has its own, so that it cannot fill the queue of quicker
/// work.
#[derive(Clone, Copy)]
pub(crate) enum WorkQueue {
    /// Work here waits for nothing but locks.
    Timers,
    /// Work here waits for a device.
    Device,
    /// Work here waits for the network, which can take minutes.
    Network,
    /// Work here drops the value of a `DeferredArc`.
    Reaper,
}

#[pin_data]
struct Queues {
    /// The index is a [`WorkQueue`].
    all: [OwnedQueue; 4],
    #[pin]
    unguarded: Completion,
}

/// Owns the workqueues. The drop waits for every [`UnloadGuard`], and then for the workers.
pub(super) struct Runtime {
    own: Option<UnloadGuard>,
    queues: Pin<KBox<Queues>>,
}

impl Runtime {
    /// The module calls this function at most once.
    pub(super) fn start() -> Result<Self> {
        let queues = KBox::try_pin_init(
            try_pin_init!(Queues {
                all: [
                    OwnedQueue::new(c"timers")?,
                    OwnedQueue::new(c"device")?,
                    OwnedQueue::new(c"network")?,
                    OwnedQueue::new(c"reap")?,
                ],
                unguarded <- Completion::new(),
            }),
            mem::sleeping()?,
        )?;
        let raw = ptr::from_ref::<Queues>(&queues).cast_mut();
        QUEUES.store(raw, Relaxed);
        GUARDS.store(1, Release);
        Ok(Self {
            // INVARIANT: This is the guard that was just counted.
            own: Some(UnloadGuard(())),
            queues,
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.own = None;
        self.queues.unguarded.wait_for_completion();
        // The last guard was dropped here or on one of the queues: a callback from anywhere else is
        // fenced by the destruction of its source, which has a guard of its own. Destroying the
        // queues, with `self.queues`, waits until that worker has left our text.
    }
}

/// Keeps the module's exit from returning, and its workqueues alive.
///
/// Unlike a module reference, a guard does not keep the exit from starting.
///
/// # Invariants
///
/// Each guard is counted in [`GUARDS`].
pub(crate) struct UnloadGuard(());

impl UnloadGuard {
    /// # Errors
    ///
    /// `ESHUTDOWN` if the exit has already seen the last guard go.
    pub(crate) fn new() -> Result<Self> {
        let mut count = GUARDS.load(Relaxed);
        while count != 0 {
            match GUARDS.cmpxchg(count, count + 1, Acquire) {
                // INVARIANT: `GUARDS` was just raised for the result.
                Ok(_) => return Ok(Self(())),
                Err(current) => count = current,
            }
        }
        Err(ESHUTDOWN)
    }

    pub(super) fn queue(&self, which: WorkQueue) -> &workqueue::Queue {
        let queue = &self.queues().all[which as usize];
        // SAFETY: `OwnedQueue` owns a valid workqueue, which `self` keeps from being destroyed.
        unsafe { workqueue::Queue::from_raw(queue.0.as_ptr().cast()) }
    }

    fn queues(&self) -> &Queues {
        // SAFETY: The runtime frees the queues only once the drop of the last guard has signalled
        // it, and that drop does nothing after signalling.
        unsafe { &*QUEUES.load(Relaxed) }
    }
}

impl Drop for UnloadGuard {
    fn drop(&mut self) {
        if GUARDS.fetch_sub(1, Full) == 1 {
            self.queues().unguarded.complete_all();
        }
    }
}

/// # Invariants
///
/// An `OwnedQueue` owns the workqueue that it points to.
struct OwnedQueue(NonNull<ffi::workqueue_struct>);

// SAFETY: A workqueue may be destroyed by any thread.
unsafe impl Send for OwnedQueue {}
// SAFETY: Any thread may queue work concurrently.
unsafe impl Sync for OwnedQueue {}

impl OwnedQueue {
    fn new(name: &CStr) -> Result<Self> {
        hooks::fallible()?;
        // SAFETY: `name` is a C string, which is copied.
        let raw = unsafe { ffi::kapi_alloc_unbound_workqueue(name.as_char_ptr()) };
        // INVARIANT: The queue is new.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: `self` owns the queue. Work that is pending on it, even on a timer, owns an
        // `UnloadGuard`, and no guard exists when a queue is dropped.
        unsafe { ffi::destroy_workqueue(self.0.as_ptr()) }
    }
}
