// SPDX-License-Identifier: GPL-2.0

//! Completion queues that many connections share, each polled by a tasklet.

pub(super) mod completion;
pub(super) mod reservation;

use super::observer;
use super::pd::Pd;
use super::state::set_bits;
use crate::kapi::deferred_arc::DeferredArc;
use crate::kapi::hooks::Point;
use crate::kapi::lock::{new_bh_lock, BhLock};
use crate::kapi::{ffi, hooks, log, mem};
use completion::{slot_of, Completions, QueueSet};
use core::ptr;
use core::ptr::NonNull;
use kernel::error::from_err_ptr;
use kernel::sync::atomic::{Atomic, AtomicFlag, Full, Relaxed};
use kernel::sync::{rcu, Arc};
use kernel::types::Opaque;
use kernel::{container_of, prelude::*};

/// The most connections on one CQ. Each has a bit in [`Poller::failed_slots`].
const SLOTS: usize = u32::BITS as usize;

/// How many completions one poll takes.
const BATCH: usize = 64;

/// How many polls a tasklet makes before it lets other softirq work run.
const BUDGET: usize = 4;

/// The receiver of one connection's completions.
pub(crate) trait Consumer: Send + Sync + 'static {
    /// Runs with bottom halves disabled. Each completion is for [`super::Connection::complete`].
    fn completed(&self, completions: &mut Completions<'_>);

    /// The QP or the CQ has failed, perhaps with no completion. Runs with bottom halves disabled.
    fn failed(&self);

    /// The teardown of the connection has stopped its QP, which takes no more requests from the
    /// remote side. Runs in process context.
    fn stopped(&self) {}
}

/// The state of one connection's slot on a CQ.
#[derive(Clone)]
enum CqSlot {
    Free,
    /// The slot is taken, but its completions are discarded. These queues' drain markers have come.
    Muted(QueueSet),
    Live(Arc<dyn Consumer>),
}

/// The state of polling, whose lock every poll holds.
///
/// # Invariants
///
/// `cq`, while it is `Some`, is a valid CQ. Unless `has_failed`, the CQ holds no completion of a
/// free slot, and has `unreserved` more entries than all taken slots can fill.
struct PollState {
    cq: Option<NonNull<ffi::ib_cq>>,
    /// A CQ that has failed is never polled, armed or reserved again.
    has_failed: bool,
    slots: KVec<CqSlot>,
    unreserved: u32,
    batch: KVec<ffi::ib_wc>,
}

// SAFETY: A CQ may be polled by any thread, and no pointer in `batch` is followed.
unsafe impl Send for PollState {}

#[pin_data(PinnedDrop)]
pub(super) struct Poller {
    #[pin]
    tasklet: Opaque<ffi::tasklet_struct>,
    #[pin]
    state: BhLock<PollState>,
    /// What events have reported, for the tasklet to act on: QPs by their slots, and the CQ itself.
    failed_slots: Atomic<u32>,
    cq_failed: AtomicFlag,
    depth: u32,
    /// The PD is dropped after the CQ and the tasklet are gone.
    pd: Pd,
}

// SAFETY: A tasklet may be killed by any thread.
unsafe impl Send for Poller {}
// SAFETY: A tasklet may be scheduled by any thread, and the rest is locked or constant.
unsafe impl Sync for Poller {}

/// A completion queue and its tasklet. Both last until every clone and reservation is dropped.
///
/// # Examples
///
/// ```
/// use crate::kapi::rdma::*;
/// use kernel::sync::Arc;
///
/// /// The CQ keeps the PD, which keeps the device, so they can only go in that order.
/// fn make_cq(device: &Device, state: Arc<DeviceState>) -> Result<Cq> {
///     Cq::new(&Pd::new(device, state)?, 1024, 0)
/// }
/// ```
#[derive(Clone)]
pub(crate) struct Cq(DeferredArc<Pin<KBox<Poller>>>);

impl Cq {
    /// Makes a CQ of `depth` entries, on interrupt `vector`. May sleep.
    pub(crate) fn new(pd: &Pd, depth: u32, vector: u32) -> Result<Self> {
        let limits = pd.device().limits();
        if depth == 0 || depth > limits.cq_depth || vector >= limits.vectors {
            return Err(EINVAL);
        }
        let state = PollState {
            cq: None,
            has_failed: false,
            slots: KVec::from_elem(CqSlot::Free, SLOTS, mem::sleeping()?)?,
            unreserved: depth,
            batch: KVec::from_elem(pin_init::zeroed(), BATCH, mem::sleeping()?)?,
        };
        let poller = KBox::pin_init(
            pin_init!(Poller {
                tasklet <- Opaque::ffi_init(|slot| {
                    // SAFETY: `slot` is valid for writes, and is the tasklet of a `Poller`.
                    unsafe { ffi::tasklet_setup(slot, Some(Poller::run)) }
                }),
                state <- new_bh_lock!(state, c"kapi::Cq"),
                failed_slots: Atomic::new(0),
                cq_failed: AtomicFlag::new(false),
                depth,
                pd: pd.clone(),
            }),
            mem::sleeping()?,
        )?;

        let attr = ffi::ib_cq_init_attr {
            cqe: depth,
            comp_vector: vector,
            flags: 0,
        };
        let context = ptr::from_ref::<Poller>(&poller).cast_mut().cast();
        hooks::fallible()?;
        // SAFETY: The device is valid, and `poller` is pinned and destroys the CQ before it goes.
        let cq = from_err_ptr(unsafe {
            let (notify, on_event) = (Poller::notify, Poller::on_cq_event);
            ffi::kapi_ib_create_cq(
                pd.device().as_raw(),
                Some(notify),
                Some(on_event),
                context,
                &attr,
            )
        })?;
        {
            let mut state = poller.state.lock();
            // INVARIANT: The CQ is new and empty.
            state.cq = NonNull::new(cq);
            hooks::fallible()?;
            state.arm()?;
        }
        Ok(Self(DeferredArc::new(poller)?))
    }

    /// How many more entries can be reserved.
    pub(crate) fn unreserved(&self) -> u32 {
        self.0.state.lock().unreserved
    }

    /// Whether the CQ has failed, and so is unusable.
    pub(crate) fn has_failed(&self) -> bool {
        self.0.state.lock().has_failed || self.0.cq_failed.load(Relaxed)
    }

    /// Whether nothing is reserved.
    pub(crate) fn is_unused(&self) -> bool {
        self.unreserved() == self.0.depth
    }
}

impl PollState {
    /// Asks for an interrupt at the next completion. Returns whether some came in before.
    fn arm(&mut self) -> Result<bool> {
        let Some(cq) = self.cq.filter(|_| !self.has_failed) else {
            return Ok(false);
        };
        let flags = ffi::IB_CQ_NEXT_COMP | ffi::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the invariant the CQ is valid.
        match unsafe { ffi::ib_req_notify_cq(cq.as_ptr(), flags) } {
            missed @ 0.. => Ok(missed > 0),
            errno => Err(Error::from_errno(errno)),
        }
    }

    /// Polls once, and hands the completions out. Returns whether there may be more.
    fn poll(&mut self, poller: &Poller) -> bool {
        let Some(cq) = self.cq.filter(|_| !self.has_failed) else {
            return false;
        };
        // SAFETY: By the invariant the CQ is valid, and `batch` has `BATCH` entries.
        let count =
            unsafe { ffi::ib_poll_cq(cq.as_ptr(), BATCH as c_int, self.batch.as_mut_ptr()) };
        let polled = usize::try_from(count)
            .ok()
            .and_then(|n| self.batch.get(..n));
        let Some(polled) = polled else {
            self.fail();
            return false;
        };
        for run in polled.chunk_by(|a, b| slot_of(a) == slot_of(b)) {
            match run.first().and_then(|wc| self.slots.get_mut(slot_of(wc))) {
                Some(CqSlot::Live(consumer)) => {
                    consumer.completed(&mut Completions::new(run, ptr::from_ref(poller).addr()))
                }
                Some(CqSlot::Muted(marked)) => run.iter().for_each(|wc| marked.note_marker(wc)),
                _ => {}
            }
        }
        polled.len() == BATCH
    }

    /// Stops using the CQ, and fails all its connections.
    #[cold]
    fn fail(&mut self) {
        self.has_failed = true;
        self.notify_failure(u32::MAX);
    }

    /// Fails the connections of `slots`, which has a bit for each.
    #[cold]
    fn notify_failure(&self, slots: u32) {
        for (index, slot) in self.slots.iter().enumerate() {
            if let (CqSlot::Live(consumer), 1) = (slot, slots >> index & 1) {
                consumer.failed();
            }
        }
    }
}

impl Poller {
    /// The CQ's completion handler, which may run in any context and under the CQ's own lock.
    ///
    /// # Safety
    ///
    /// `cq` must be one that a `Poller` has made.
    unsafe extern "C" fn notify(cq: *mut ffi::ib_cq, _context: *mut c_void) {
        // SAFETY: A `Poller` has made the CQ, and this is a callback of that CQ.
        unsafe { Self::with_owner(cq, Self::schedule) }
    }

    /// Calls `f` on the poller of `cq`, unless the poller has had to leak the CQ.
    ///
    /// # Safety
    ///
    /// A `Poller` must have made `cq`, and the caller must be a callback of `cq` or of one of its
    /// QPs.
    unsafe fn with_owner(cq: *mut ffi::ib_cq, f: impl FnOnce(&Self)) {
        let _guard = rcu::read_lock();
        // SAFETY: The CQ is valid during its callbacks, and its context is changed only with
        // `WRITE_ONCE`.
        let context = unsafe { Atomic::from_ptr(&raw mut (*cq).cq_context) }.load(Relaxed);
        // SAFETY: The context is the poller, whose destruction of the CQ waits for callbacks. If
        // that fails, the poller clears the context and waits for RCU's readers.
        if let Some(this) = unsafe { context.cast::<Self>().as_ref() } {
            f(this);
        }
    }

    /// The CQ's event handler, which may run in any context. The only event of a CQ is an error.
    ///
    /// # Safety
    ///
    /// `event` must be that of a CQ which a `Poller` has made.
    unsafe extern "C" fn on_cq_event(event: *mut ffi::ib_event, _context: *mut c_void) {
        let fail = |this: &Self| {
            this.cq_failed.store(true, Relaxed);
            set_bits(&this.failed_slots, u32::MAX);
            this.schedule();
        };
        // SAFETY: The event of a CQ fills `element.cq`, and a `Poller` has made that CQ.
        unsafe { Self::with_owner((*event).element.cq, fail) }
    }

    /// A QP's event handler, which may run in any context.
    ///
    /// # Safety
    ///
    /// `event` must be that of a QP whose CQ a `Poller` has made.
    pub(super) unsafe extern "C" fn on_qp_event(event: *mut ffi::ib_event, slot: *mut c_void) {
        let fail = |this: &Self| {
            set_bits(&this.failed_slots, 1 << (slot.addr() % SLOTS));
            this.schedule();
        };
        // SAFETY: The event of a QP fills `element.qp`. The QP keeps its device, and its CQ, which
        // a `Poller` has made.
        unsafe {
            let qp = (*event).element.qp;
            let has_failed = match (*event).event {
                ffi::IB_EVENT_QP_FATAL | ffi::IB_EVENT_QP_REQ_ERR => true,
                // rxe raises this before it sends the NAK, and sends none once we have stopped the
                // QP. Left alone it then flushes the receives, and those end the link.
                ffi::IB_EVENT_QP_ACCESS_ERR => {
                    ffi::kapi_ib_device_driver_id((*qp).device) != ffi::RDMA_DRIVER_RXE
                }
                _ => false,
            };
            if has_failed {
                Self::with_owner((*qp).send_cq, fail);
            }
        }
    }

    fn schedule(&self) {
        // SAFETY: The tasklet is set up. Whoever has `&self` runs before `tasklet_kill`, or is the
        // tasklet, for which `tasklet_kill` waits.
        unsafe { ffi::tasklet_schedule(self.tasklet.get()) }
    }

    /// # Safety
    ///
    /// `tasklet` must be that of a `Poller`.
    unsafe extern "C" fn run(tasklet: *mut ffi::tasklet_struct) {
        // SAFETY: The tasklet is a field of a `Poller`, which outlives the runs of its tasklet.
        let this = unsafe { &*container_of!(Opaque::cast_from(tasklet), Self, tasklet) };
        if hooks::is_held(Point::Poll) {
            return;
        }
        let mut state = this.state.lock();
        let failed_slots = match this.failed_slots.load(Relaxed) {
            0 => 0,
            _ => this.failed_slots.xchg(0, Full),
        };
        if failed_slots != 0 && this.cq_failed.load(Relaxed) {
            return state.fail();
        }
        // Completions come first, as they say more than an event does.
        let has_more = (0..BUDGET).all(|_| state.poll(this));
        if failed_slots != 0 {
            state.notify_failure(failed_slots);
        }
        match if has_more { Ok(true) } else { state.arm() } {
            Ok(true) => this.schedule(),
            Ok(false) => {}
            Err(_) => state.fail(),
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Poller {
    fn drop(self: Pin<&mut Self>) {
        // Taking the CQ out of `state` comes first, or a running tasklet could poll a destroyed CQ.
        // The kill comes last, or a late interrupt could schedule the tasklet again.
        let cq = self.state.lock().cq.take();
        if let Some(cq) = cq {
            observer::teardown(c"cq", &raw const *self);
            // SAFETY: The CQ is valid, and nothing can poll it now. Each of its QPs had a
            // `CqReservation`, which kept the poller. If the driver has failed to destroy a QP,
            // this call fails too.
            if unsafe { ffi::ib_destroy_cq_user(cq.as_ptr(), ptr::null_mut()) } != 0 {
                // SAFETY: The CQ is still valid. This waits for the callbacks that have its
                // context.
                unsafe { ffi::kapi_ib_cq_clear_context(cq.as_ptr()) };
                self.pd.state().pin_module();
                let device = self.pd.device();
                log::warn_limited(format_args!(
                    "device {device} cannot destroy a CQ or one of its QPs, which are left to it"
                ));
            }
        }
        observer::teardown(c"tasklet", &raw const *self);
        // SAFETY: The tasklet is set up, and without a CQ to poll it does not schedule itself.
        unsafe { ffi::tasklet_kill(self.tasklet.get()) };
    }
}
