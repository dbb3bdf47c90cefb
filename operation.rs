// SPDX-License-Identifier: GPL-2.0

//! RDMA and atomic operations, and how their sender learns what became of them.
//!
//! A sender is told when the last reference goes: the queue has one until the message is
//! acknowledged or given up, and the link has one while the device may touch the pages. So there is
//! exactly one report, and it never comes early.

use crate::{
    address::Address,
    kapi::{
        mem,
        rdma::{self, Fault, Transfer, Verb},
    },
    proto::congestion,
    stats::Counter,
};
use kernel::{
    list::{impl_list_arc_safe, impl_list_item, ListArc, ListLinks},
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};

/// The socket that a message is from. Each method may run with bottom halves disabled.
pub(crate) trait Account: Send + Sync {
    /// Messages have left the queue. `metered` is their destination, if they count for that too.
    fn refund(&self, charge: Charge, metered: Option<Address>);

    /// The user who opened the socket.
    fn user(&self) -> u32;

    /// The other side has refused an operation.
    fn operation_refused(&self);

    /// The one try of a user who is slowed has succeeded.
    fn try_succeeded(&self);

    /// An operation was cancelled, and a [`Self::receipt`] with `was_cancelled` will follow.
    fn operation_cancelled(&self);

    /// A [`Receipt`] was dropped. There is a `notice` if the process is to be told.
    fn receipt(&self, kind: Kind, notice: Option<ListArc<Notice>>, was_cancelled: bool);
}

/// What some messages count against a send buffer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Charge {
    pub(crate) bytes: usize,
    pub(crate) messages: usize,
}

impl Charge {
    /// With one more message, of `len` bytes.
    pub(crate) fn and(self, len: usize) -> Self {
        Self {
            bytes: self.bytes + congestion::charge(len),
            messages: self.messages + 1,
        }
    }
}

/// What a [`Receipt`] is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Operation,
    /// A `MSG_ZEROCOPY` send from the pages of the process.
    ZeroCopy,
    /// A `MSG_ZEROCOPY` send that was copied after all.
    Copied,
}

/// The `status` of `struct rds_rdma_notify`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Success = 0,
    RemoteError = 1,
    Cancelled = 2,
    Dropped = 3,
    OtherError = 4,
}

/// Which ends of an operation its process is told of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reporting {
    Nothing,
    /// A failure, although the process has not asked for that and may have no room for a status.
    UnaskedFailure,
    Failure,
    All,
}

/// News for a process. It is allocated with its message, so that telling it cannot fail.
#[pin_data]
pub(crate) struct Notice {
    #[pin]
    links: ListLinks,
    /// The process's own name for the operation, or for the buffer.
    pub(crate) token: u64,
    status: Atomic<u32>,
    pub(crate) is_unasked: bool,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Notice { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Notice { using ListLinks { self.links }; }
}

impl Notice {
    pub(crate) fn status(&self) -> u32 {
        self.status.load(Relaxed)
    }
}

/// Calls [`Account::receipt`] when it is dropped.
pub(crate) struct Receipt {
    account: Arc<dyn Account>,
    kind: Kind,
    notice: Option<ListArc<Notice>>,
    /// Whether `sendmsg` has accepted its message. If not, the process has had an error instead.
    is_armed: AtomicFlag,
    was_cancelled: AtomicFlag,
}

impl Receipt {
    /// `count` lets the account count it, once nothing else can fail. May sleep.
    pub(crate) fn new(
        account: Arc<dyn Account>,
        kind: Kind,
        token: u64,
        reporting: Reporting,
        count: impl FnOnce() -> Result,
    ) -> Result<Self> {
        let notice = (reporting != Reporting::Nothing).then(|| {
            let notice = try_pin_init!(Notice {
                links <- ListLinks::new(),
                token,
                status: Atomic::new(Status::Success as u32),
                is_unasked: reporting == Reporting::UnaskedFailure,
            });
            ListArc::pin_init(notice, mem::charged()?)
        });
        let notice = notice.transpose()?;
        count()?;
        Ok(Self {
            account,
            kind,
            notice,
            is_armed: AtomicFlag::new(false),
            was_cancelled: AtomicFlag::new(false),
        })
    }

    pub(crate) fn arm(&self) {
        self.is_armed.store(true, Relaxed);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let notice = self.notice.take().filter(|_| self.is_armed.load(Relaxed));
        self.account
            .receipt(self.kind, notice, self.was_cancelled.load(Relaxed));
    }
}

/// In place of a [`Status`], while there is none.
const UNDECIDED: u32 = u32::MAX;

/// One read, write or atomic. It changes only under its peer's lock.
pub(crate) struct Operation {
    // Dropped in this order, so that the pages no longer count when the process is told.
    transfer: Transfer,
    receipt: Receipt,
    /// Whether its message must wait until it has completed.
    pub(crate) is_fenced: bool,
    reports_success: bool,
    /// Whether it is the one try of a user who is slowed.
    pub(crate) is_try: bool,
    is_started: AtomicFlag,
    status: Atomic<u32>,
}

impl Operation {
    pub(crate) fn new(
        transfer: Transfer,
        receipt: Receipt,
        is_fenced: bool,
        reports_success: bool,
        is_try: bool,
    ) -> Result<Arc<Self>> {
        let flags = mem::charged()?;
        let operation = Self {
            transfer,
            receipt,
            is_fenced,
            reports_success,
            is_try,
            is_started: AtomicFlag::new(false),
            status: Atomic::new(UNDECIDED),
        };
        Ok(Arc::new(operation, flags)?)
    }

    pub(crate) fn arm(&self) {
        self.receipt.arm();
    }

    /// Its first request is about to be posted.
    pub(crate) fn start(&self) {
        self.is_started.store(true, Relaxed);
        let len = self.transfer.pages.len();
        match self.transfer.verb {
            Verb::Read => Counter::RdmaReadBytes.add(len),
            Verb::Write => Counter::RdmaWrittenBytes.add(len),
            Verb::FetchAdd { .. } => return Counter::FetchAdd.count(),
            Verb::CompareSwap { .. } => return Counter::CompareSwap.count(),
        }
        Counter::Rdma.count();
    }

    pub(crate) fn is_started(&self) -> bool {
        self.is_started.load(Relaxed)
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.status.load(Relaxed) == Status::Success as u32
    }

    /// Whether it may have been carried out, or part of it, without our knowing.
    ///
    /// It cannot then be repeated: an atomic would count twice, and the other side may have had the
    /// message and put the memory to another use.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.is_started() && !self.has_succeeded()
    }

    /// Sets its status, unless it has one.
    pub(crate) fn decide(&self, status: Status) {
        let _ = self.status.cmpxchg(UNDECIDED, status as u32, Relaxed);
    }

    /// The other side has its message, and so all that was written before that.
    pub(crate) fn acknowledged(&self) {
        if self.transfer.verb == Verb::Write {
            self.decide(Status::Success);
        }
    }

    pub(crate) fn cancel(&self) {
        self.decide(Status::Cancelled);
        self.receipt.was_cancelled.store(true, Relaxed);
        self.receipt.account.operation_cancelled();
    }
}

impl rdma::Operation for Operation {
    fn transfer(&self) -> &Transfer {
        &self.transfer
    }

    fn ended(&self, result: Result<(), Fault>) {
        if matches!(result, Err(Fault::Denied | Fault::Invalid)) {
            self.receipt.account.operation_refused();
        }
        self.decide(match result {
            Ok(()) => Status::Success,
            Err(Fault::Denied) => Status::RemoteError,
            Err(Fault::Lost) => Status::Dropped,
            Err(Fault::Invalid | Fault::Unreceivable | Fault::Other) => Status::OtherError,
        });
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.decide(Status::Dropped);
        if self.has_succeeded() {
            if self.is_try {
                self.receipt.account.try_succeeded();
            }
            if !self.reports_success {
                self.receipt.notice = None;
            }
        } else if self.receipt.is_armed.load(Relaxed) {
            Counter::OperationFailed.count();
        }
        if let Some(notice) = &self.receipt.notice {
            notice.status.store(self.status.load(Relaxed), Relaxed);
        }
    }
}
