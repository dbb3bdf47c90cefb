// SPDX-License-Identifier: GPL-2.0

//! The module's lifetime: nothing that the kernel can call back outlives its text.

use super::{
    buffers::Caches,
    errno::ESHUTDOWN,
    ffi, hooks, mem,
    socket::{Family, Protocol},
};
use core::{
    borrow::Borrow,
    ptr::{self, NonNull},
};
use kernel::{
    module_param::ModuleParamAccess,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed, Release},
        Completion,
    },
    workqueue,
};

/// Returns a parameter's value, which Linux 7.2 gives by reference and 7.3 by copy.
pub(crate) fn parameter<T: Copy>(parameter: &ModuleParamAccess<T>) -> T {
    *Borrow::<T>::borrow(&parameter.value())
}

/// A module that offers the socket family `P`.
///
/// Safe code never owns this, so it cannot forget it. Forgetting anything else leaks a [`Hold`],
/// which blocks the unload rather than leave the kernel a pointer into freed text.
pub(crate) struct Module<P: Protocol> {
    // Dropped in this order.
    _family: Family<P>,
    _runtime: Runtime,
    _buffers: Caches,
}

impl<P: Protocol> kernel::Module for Module<P> {
    fn init(module: &'static ThisModule) -> Result<Self> {
        // Safe code can call this function too.
        static HAS_STARTED: AtomicFlag = AtomicFlag::new(false);
        if HAS_STARTED.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // SAFETY: Only the first call gets here. This is dropped after the runtime, here or with
        // `Self`, and then none of the module's code runs any more.
        let buffers = unsafe { Caches::new() }?;
        let runtime = Runtime::start()?;
        let service = P::start().inspect_err(|&error| P::explain(error))?;
        // SAFETY: Nothing fails after this, so the family is dropped only by the module's exit.
        let family = unsafe { Family::register(module, service) };
        let family = family.inspect_err(|&error| P::explain(error))?;
        Ok(Self {
            _family: family,
            _runtime: runtime,
            _buffers: buffers,
        })
    }
}

/// How many [`Hold`]s exist. Once it is back at 0, no more can be made.
static HOLDS: Atomic<usize> = Atomic::new(0);

/// Valid while a [`Hold`] exists.
static QUEUES: Atomic<*mut Queues> = Atomic::new(ptr::null_mut());

/// The workqueues for jobs. Each is apart, so that slow jobs cannot fill that of quicker ones.
#[derive(Clone, Copy)]
pub(crate) enum Queue {
    /// For jobs that wait for nothing but locks.
    Jobs,
    /// For jobs that wait for a device.
    Dial,
    /// For jobs that wait for the network, which can take minutes.
    Connect,
}

#[pin_data]
struct Queues {
    jobs: OwnedQueue,
    dial: OwnedQueue,
    connect: OwnedQueue,
    reaper: OwnedQueue,
    #[pin]
    unheld: Completion,
}

/// Owns the workqueues. Its drop waits for every [`Hold`], and then for the workers.
struct Runtime {
    own: Option<Hold>,
    queues: Pin<KBox<Queues>>,
}

impl Runtime {
    /// It is called at most once.
    fn start() -> Result<Self> {
        let queues = KBox::try_pin_init(
            try_pin_init!(Queues {
                jobs: OwnedQueue::new(c"jobs")?,
                dial: OwnedQueue::new(c"dial")?,
                connect: OwnedQueue::new(c"connect")?,
                reaper: OwnedQueue::new(c"reap")?,
                unheld <- Completion::new(),
            }),
            mem::sleeping()?,
        )?;
        let raw = ptr::from_ref::<Queues>(&queues).cast_mut();
        QUEUES.store(raw, Relaxed);
        HOLDS.store(1, Release);
        Ok(Self {
            // INVARIANT: This is the hold that was just counted.
            own: Some(Hold(())),
            queues,
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.own = None;
        self.queues.unheld.wait_for_completion();
        // The last hold was dropped here or on one of the queues: a callback from anywhere else is
        // fenced by the destruction of its source, which has a hold of its own. Destroying the
        // queues, with `self.queues`, waits until that worker has left our text.
    }
}

/// Keeps the module's exit from returning, and its workqueues alive.
///
/// Unlike a module reference, it does not keep the exit from starting.
///
/// # Invariants
///
/// It is counted in [`HOLDS`].
pub(crate) struct Hold(());

impl Hold {
    /// # Errors
    ///
    /// `ESHUTDOWN` if the exit has already seen the last hold go.
    pub(crate) fn new() -> Result<Self> {
        let mut count = HOLDS.load(Relaxed);
        while count != 0 {
            match HOLDS.cmpxchg(count, count + 1, Acquire) {
                // INVARIANT: It was just counted.
                Ok(_) => return Ok(Self(())),
                Err(current) => count = current,
            }
        }
        Err(ESHUTDOWN)
    }

    pub(super) fn queue(&self, which: Queue) -> &workqueue::Queue {
        let queues = self.queues();
        match which {
            Queue::Jobs => queues.jobs.get(),
            Queue::Dial => queues.dial.get(),
            Queue::Connect => queues.connect.get(),
        }
    }

    /// The queue on which things are destroyed.
    pub(super) fn reaper(&self) -> &workqueue::Queue {
        self.queues().reaper.get()
    }

    fn queues(&self) -> &Queues {
        // SAFETY: The runtime frees the queues only once the drop of the last hold has signalled it,
        // and that drop does nothing after signalling.
        unsafe { &*QUEUES.load(Relaxed) }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if HOLDS.fetch_sub(1, Full) == 1 {
            self.queues().unheld.complete_all();
        }
    }
}

/// # Invariants
///
/// It owns the workqueue that it points to.
struct OwnedQueue(NonNull<ffi::workqueue_struct>);

// SAFETY: A workqueue may be used and destroyed by any thread.
unsafe impl Send for OwnedQueue {}
// SAFETY: As above.
unsafe impl Sync for OwnedQueue {}

impl OwnedQueue {
    fn new(name: &CStr) -> Result<Self> {
        hooks::fallible()?;
        // SAFETY: `name` is a C string, which is copied.
        let raw = unsafe { ffi::kapi_alloc_unbound_workqueue(name.as_char_ptr()) };
        // INVARIANT: The queue is new.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    fn get(&self) -> &workqueue::Queue {
        // SAFETY: By the invariant the queue lives as long as `self`.
        unsafe { workqueue::Queue::from_raw(self.0.as_ptr().cast()) }
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue is ours. Work that is pending on it, even on a timer,
        // owns a `Hold`, and there is none when a queue is dropped.
        unsafe { ffi::destroy_workqueue(self.0.as_ptr()) }
    }
}
