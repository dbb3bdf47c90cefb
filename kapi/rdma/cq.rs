// SPDX-License-Identifier: GPL-2.0

//! Completion queues that many connections share, each polled by a tasklet.

use super::Pd;
use crate::kapi::{
    ffi,
    hooks::{self, Point},
    lock::{new_bh_lock, BhLock},
    mem,
    shared::Shared,
    trace,
};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
};
use kernel::{container_of, error::from_err_ptr, prelude::*, sync::Arc, types::Opaque};

/// How many completions one poll takes.
const BATCH: usize = 64;

/// How many polls a tasklet makes before it lets other softirq work run.
const BUDGET: usize = 4;

/// Whoever is told of one connection's completions.
pub(crate) trait Consumer: Send + Sync + 'static {
    /// Runs with bottom halves disabled. Each completion is for [`super::Connection::complete`].
    fn completed(&self, completions: &mut Completions<'_>);
}

/// Proof that a work request has ended. It cannot be copied or kept, so it is used at most once.
pub(crate) struct Completion<'a> {
    /// Only `wr_id` and `status` are valid unless it succeeded, and `qp` may dangle.
    wc: &'a ffi::ib_wc,
    poller: &'a Poller,
}

/// What a [`Completion`] says.
pub(super) enum Outcome {
    Sent { index: usize },
    Received { index: usize, len: usize },
    SendFailed { index: usize, fault: Fault },
    ReceiveFailed(Fault),
}

/// Why a work request failed. Its connection is then of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The connection broke. The request may or may not have been carried out.
    Lost,
    /// The other side does not allow that access with that key.
    Denied,
    /// The other side found the request invalid, or could not carry it out.
    Invalid,
    /// The other side sent something that does not fit a receive.
    Unreceivable,
    Other,
}

impl From<Fault> for Error {
    fn from(_: Fault) -> Self {
        EIO
    }
}

/// Which request a `wr_id` names. It is a number, never a pointer: a request's completion can
/// outlast its QP.
#[derive(Clone, Copy)]
pub(super) struct Tag(u64);

impl Tag {
    const RECEIVE: u64 = 1 << 31;

    pub(super) fn send(self, index: usize) -> u64 {
        self.0 | index as u64
    }

    pub(super) fn receive(self, index: usize) -> u64 {
        self.0 | Self::RECEIVE | index as u64
    }
}

fn wr_id(wc: &ffi::ib_wc) -> u64 {
    // SAFETY: Every request is posted with this field of the union, and every completion has it.
    unsafe { wc.__bindgen_anon_1.wr_id }
}

fn seat_of(wc: &ffi::ib_wc) -> usize {
    (wr_id(wc) >> 32) as usize
}

/// Consecutive completions of one connection.
pub(crate) struct Completions<'a> {
    rest: core::slice::Iter<'a, ffi::ib_wc>,
    poller: &'a Poller,
    /// Invariant, so that two of them cannot be swapped.
    _batch: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Completions<'_> {
    /// The next one. It must be used or dropped before the one after it, so that none can be taken
    /// for the end of a later request in the same slot.
    pub(crate) fn take(&mut self) -> Option<Completion<'_>> {
        let poller = self.poller;
        self.rest.next().map(|wc| Completion { wc, poller })
    }
}

/// One connection's place at a CQ.
enum Seat {
    Free,
    /// Taken, but its completions are discarded.
    Muted,
    Live(Arc<dyn Consumer>),
}

/// What polling needs. Its lock is the gate that every poll passes through.
///
/// # Invariants
///
/// `cq`, while it is `Some`, is a valid CQ. It holds no completion of a free seat, and has room for
/// `unreserved` more than all taken seats can cause.
struct Gate {
    cq: Option<NonNull<ffi::ib_cq>>,
    seats: KVec<Seat>,
    unreserved: u32,
    batch: KVec<ffi::ib_wc>,
}

// SAFETY: A CQ may be polled by any thread, and no pointer in `batch` is followed.
unsafe impl Send for Gate {}

#[pin_data(PinnedDrop)]
struct Poller {
    #[pin]
    tasklet: Opaque<ffi::tasklet_struct>,
    #[pin]
    gate: BhLock<Gate>,
    depth: u32,
    /// Dropped after the CQ and the tasklet are gone.
    pd: Pd,
}

// SAFETY: A tasklet may be killed by any thread.
unsafe impl Send for Poller {}
// SAFETY: A tasklet may be scheduled by any thread, and the rest is locked or constant.
unsafe impl Sync for Poller {}

/// A completion queue and its tasklet. They last until every clone and [`Room`] is dropped.
#[derive(Clone)]
pub(crate) struct Cq(Shared<Pin<KBox<Poller>>>);

impl Cq {
    /// Makes a CQ of `depth` entries for `seats` connections, on interrupt `vector`. May sleep.
    pub(crate) fn new(pd: &Pd, depth: u32, seats: usize, vector: u32) -> Result<Self> {
        let limits = pd.device().limits();
        if depth == 0 || depth > limits.cq_depth || vector >= limits.vectors {
            return Err(EINVAL);
        }
        let mut gate = Gate {
            cq: None,
            seats: KVec::with_capacity(seats, mem::sleeping()?)?,
            unreserved: depth,
            // SAFETY: It is a generated type.
            batch: KVec::from_elem(unsafe { ffi::zeroed() }, BATCH, mem::sleeping()?)?,
        };
        for _ in 0..seats {
            gate.seats.push_within_capacity(Seat::Free)?;
        }
        let poller = KBox::pin_init(
            pin_init!(Poller {
                tasklet <- Opaque::ffi_init(|slot| {
                    // SAFETY: `slot` is valid for writes, and is the tasklet of a `Poller`.
                    unsafe { ffi::tasklet_setup(slot, Some(Poller::run)) }
                }),
                gate <- new_bh_lock!(gate, c"kapi::Cq"),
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
            ffi::kapi_ib_create_cq(pd.device().as_raw(), Some(Poller::notify), context, &attr)
        })?;
        {
            let mut gate = poller.gate.lock();
            // INVARIANT: The CQ is new and empty.
            gate.cq = NonNull::new(cq);
            hooks::fallible()?;
            gate.arm()?;
        }
        Ok(Self(Shared::new(poller)?))
    }

    /// How many more entries can be reserved.
    pub(crate) fn unreserved(&self) -> u32 {
        self.0.gate.lock().unreserved
    }

    /// Whether nothing is reserved.
    pub(crate) fn is_unused(&self) -> bool {
        self.unreserved() == self.0.depth
    }

    /// Reserves `entries` for one connection. A CQ that overflows loses everybody's completions.
    pub(crate) fn reserve(&self, entries: u32) -> Option<Room> {
        let mut gate = self.0.gate.lock();
        let unreserved = gate.unreserved.checked_sub(entries)?;
        let mut seats = gate.seats.iter_mut().enumerate();
        let (index, seat) = seats.find(|(_, seat)| matches!(seat, Seat::Free))?;
        *seat = Seat::Muted;
        gate.unreserved = unreserved;
        // INVARIANT: The seat and the entries were just taken.
        Some(Room {
            cq: self.clone(),
            seat: index,
            entries,
        })
    }
}

impl Gate {
    /// Asks for an interrupt at the next completion. Returns whether some came in before.
    fn arm(&mut self) -> Result<bool> {
        let Some(cq) = self.cq else { return Ok(false) };
        let flags = ffi::IB_CQ_NEXT_COMP | ffi::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the invariant the CQ is valid.
        match unsafe { ffi::kapi_ib_req_notify_cq(cq.as_ptr(), flags) } {
            missed @ 0.. => Ok(missed > 0),
            errno => Err(Error::from_errno(errno)),
        }
    }

    /// Polls once, and hands the completions out. Returns whether there may be more.
    fn poll(&mut self, poller: &Poller) -> bool {
        let Some(cq) = self.cq else { return false };
        // SAFETY: By the invariant the CQ is valid, and `batch` has `BATCH` entries.
        let count =
            unsafe { ffi::kapi_ib_poll_cq(cq.as_ptr(), BATCH as c_int, self.batch.as_mut_ptr()) };
        let polled = usize::try_from(count)
            .ok()
            .and_then(|n| self.batch.get(..n));
        let polled = polled.unwrap_or_default();
        for run in polled.chunk_by(|a, b| seat_of(a) == seat_of(b)) {
            let seat = run.first().and_then(|wc| self.seats.get(seat_of(wc)));
            if let Some(Seat::Live(consumer)) = seat {
                consumer.completed(&mut Completions {
                    rest: run.iter(),
                    poller,
                    _batch: PhantomData,
                });
            }
        }
        polled.len() == BATCH
    }
}

impl Poller {
    /// The CQ's callback. It may run in a hard interrupt, or under the CQ's own lock.
    ///
    /// # Safety
    ///
    /// `context` must be the `Poller` that owns the CQ.
    unsafe extern "C" fn notify(_cq: *mut ffi::ib_cq, context: *mut c_void) {
        // SAFETY: A poller destroys its CQ, which ends these calls, before it kills its tasklet.
        unsafe { &*context.cast::<Self>() }.schedule();
    }

    fn schedule(&self) {
        // SAFETY: The tasklet is set up, and whoever has `&self` comes before `tasklet_kill` or is
        // the tasklet, for which that waits.
        unsafe { ffi::kapi_tasklet_schedule(self.tasklet.get()) }
    }

    /// # Safety
    ///
    /// `tasklet` must be that of a `Poller`.
    unsafe extern "C" fn run(tasklet: *mut ffi::tasklet_struct) {
        // SAFETY: By the safety requirement, and a poller outlives the runs of its tasklet.
        let this = unsafe { &*container_of!(Opaque::cast_from(tasklet), Self, tasklet) };
        if hooks::is_held(Point::Poll) {
            return;
        }
        let mut gate = this.gate.lock();
        // Arming fails only on a device that is dead, and about to be removed.
        if (0..BUDGET).all(|_| gate.poll(this)) || gate.arm().unwrap_or(false) {
            this.schedule();
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Poller {
    fn drop(self: Pin<&mut Self>) {
        // Closing the gate comes first, or a running tasklet could poll a destroyed CQ. The kill
        // comes last, or a late interrupt could schedule the tasklet again.
        let cq = self.gate.lock().cq.take();
        if let Some(cq) = cq {
            trace::teardown(c"cq", &raw const *self);
            // SAFETY: The CQ is valid, and nothing can poll it now. It has no QP, as each of those
            // has a `Room`, which keeps the poller.
            unsafe { ffi::kapi_ib_destroy_cq(cq.as_ptr()) };
        }
        trace::teardown(c"tasklet", &raw const *self);
        // SAFETY: The tasklet is set up, and with the gate closed it does not schedule itself.
        unsafe { ffi::tasklet_kill(self.tasklet.get()) };
    }
}

/// Entries of a CQ that are reserved for one connection.
///
/// Dropping it polls the CQ, so a [`Consumer`] must not, nor may anyone under a lock that one takes.
///
/// # Invariants
///
/// It owns `seat`, and `entries` of the CQ.
pub(crate) struct Room {
    cq: Cq,
    seat: usize,
    entries: u32,
}

impl Room {
    pub(super) fn pd(&self) -> &Pd {
        &self.cq.0.pd
    }

    pub(super) fn entries(&self) -> u32 {
        self.entries
    }

    pub(super) fn raw_cq(&self) -> *mut ffi::ib_cq {
        self.cq
            .0
            .gate
            .lock()
            .cq
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    pub(super) fn tag(&self) -> Tag {
        Tag((self.seat as u64) << 32)
    }

    /// Hands completions to `consumer`, or to nobody. Waits for a poll that is running.
    pub(super) fn tell(&self, consumer: Option<Arc<dyn Consumer>>) {
        let new = consumer.map_or(Seat::Muted, Seat::Live);
        let mut gate = self.cq.0.gate.lock();
        let old = gate.seats.get_mut(self.seat);
        let old = old.map(|seat| core::mem::replace(seat, new));
        drop(gate);
        drop(old);
    }

    /// Reads a completion, or returns `None` if it is another connection's.
    pub(super) fn read(&self, completion: Completion<'_>) -> Option<Outcome> {
        let Completion { wc, poller } = completion;
        if !ptr::eq(poller, &**self.cq.0) || seat_of(wc) != self.seat {
            return None;
        }
        let index = (wr_id(wc) & (Tag::RECEIVE - 1)) as usize;
        let len = wc.byte_len as usize;
        if wc.status != ffi::IB_WC_SUCCESS {
            hooks::note(fmt!("completion with status {}", wc.status));
        }
        let failed = |fault| Outcome::SendFailed { index, fault };
        Some(match (wr_id(wc) & Tag::RECEIVE != 0, wc.status) {
            // An RDMA write with immediate data also uses up a receive, but does not fill it.
            (true, ffi::IB_WC_SUCCESS) if wc.opcode == ffi::IB_WC_RECV => {
                Outcome::Received { index, len }
            }
            (true, ffi::IB_WC_WR_FLUSH_ERR) => Outcome::ReceiveFailed(Fault::Lost),
            // rxe gives the last if a frame's later packets do not fit.
            (
                true,
                ffi::IB_WC_SUCCESS
                | ffi::IB_WC_LOC_LEN_ERR
                | ffi::IB_WC_REM_INV_REQ_ERR
                | ffi::IB_WC_LOC_QP_OP_ERR,
            ) => Outcome::ReceiveFailed(Fault::Unreceivable),
            (true, _) => Outcome::ReceiveFailed(Fault::Other),
            (false, ffi::IB_WC_SUCCESS) => Outcome::Sent { index },
            (false, ffi::IB_WC_WR_FLUSH_ERR | ffi::IB_WC_RETRY_EXC_ERR) => failed(Fault::Lost),
            (false, ffi::IB_WC_REM_ACCESS_ERR) => failed(Fault::Denied),
            (false, ffi::IB_WC_REM_INV_REQ_ERR | ffi::IB_WC_REM_OP_ERR) => failed(Fault::Invalid),
            (false, _) => failed(Fault::Other),
        })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // Some drivers leave the completions of a destroyed QP in the CQ. They are older than all
        // that come now, so they are gone once it was empty, or its whole depth has been polled.
        let poller = &**self.cq.0;
        trace::teardown(c"drain", poller);
        for _ in 0..(poller.depth as usize).div_ceil(BATCH) {
            if !poller.gate.lock().poll(poller) {
                break;
            }
        }
        let mut gate = poller.gate.lock();
        if let Some(seat) = gate.seats.get_mut(self.seat) {
            // INVARIANT: Its completions were just drained.
            *seat = Seat::Free;
        }
        gate.unreserved += self.entries;
    }
}
