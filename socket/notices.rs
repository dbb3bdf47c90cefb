// SPDX-License-Identifier: GPL-2.0

//! What `recvmsg` has to tell besides messages: operations that have ended, buffers that are free
//! again, and ports that are no longer congested.

use super::{control, send_buffer::Full, Socket, State};
use crate::{
    address::Address,
    kapi::socket::{abi, RecvMsg},
    operation::{Account, Charge, Kind, Notice, Receipt, Reporting},
    proto::congestion,
};
use core::mem::{replace, take};
use kernel::{
    list::{List, ListArc},
    prelude::*,
    sync::Arc,
};

/// The most operations and zero-copy sends that are in flight or unread.
const MAX_RECEIPTS: usize = 65536;

/// The most unread statuses that the process has not asked for. One `EIO` stands for all further ones.
const MAX_UNASKED: usize = 4096;

/// The length of `struct rds_rdma_notify`.
const STATUS_LEN: usize = 16;

/// How many cookies `struct rds_zcopy_cookies` holds after its count, and its length.
const COOKIES: usize = 8;
pub(super) const COMPLETION_LEN: usize = 4 + 4 * COOKIES;

pub(super) struct Notices {
    statuses: List<Notice>,
    completions: List<Notice>,
    /// How many receipts exist or are on those lists.
    receipts: usize,
    /// How many operations exist, and how many of them were cancelled.
    operations: usize,
    cancelled: usize,
    /// How many messages exist that are sent from the pages of the process.
    zero_copies: usize,
    /// How many of `statuses` the process has not asked for, and whether any was left out.
    unasked: usize,
    has_overflowed: bool,
    /// `RDS_CONG_MONITOR`. Without it `poll` is the only way to tell of `eased`, and as that cannot
    /// name a port, the socket just polls readable until its next send or receive.
    is_monitoring: bool,
    /// The classes of the ports that gave `ENOBUFS`, and of those that have cleared since.
    refused: u64,
    eased: u64,
}

/// Notices that are off their list, on their way to the process.
pub(super) enum News {
    Statuses(List<Notice>),
    Completions(List<Notice>),
    Eased(u64),
    /// An operation has failed, and its status cannot be given.
    Failure,
}

impl Notices {
    pub(super) fn new() -> Self {
        Self {
            statuses: List::new(),
            completions: List::new(),
            receipts: 0,
            operations: 0,
            cancelled: 0,
            zero_copies: 0,
            unasked: 0,
            has_overflowed: false,
            is_monitoring: false,
            refused: 0,
            eased: 0,
        }
    }

    pub(super) fn has_operations(&self) -> bool {
        self.operations != 0
    }

    pub(super) fn zero_copies(&self) -> usize {
        self.zero_copies
    }

    /// Whether the device may still use pages of the process.
    pub(super) fn lends_pages(&self) -> bool {
        self.operations + self.zero_copies != 0
    }

    /// Takes out the notices that a closed socket will never give.
    pub(super) fn take_unread(&mut self) -> [List<Notice>; 2] {
        [&mut self.statuses, &mut self.completions].map(|list| replace(list, List::new()))
    }

    pub(super) fn has_cancelled_operations(&self) -> bool {
        self.cancelled != 0
    }

    pub(super) fn monitor(&mut self, is_on: bool) {
        if !is_on {
            (self.refused, self.eased) = (0, 0);
        }
        self.is_monitoring = is_on;
    }

    /// A send to `port` is about to give `ENOBUFS`.
    pub(super) fn watch(&mut self, port: u16) {
        self.refused |= congestion::class(port);
    }

    /// The process is sending or receiving, so it has seen what `poll` had to say.
    pub(super) fn forget_hint(&mut self) {
        if !self.is_monitoring {
            self.eased = 0;
        }
    }

    /// The `poll` events that it causes.
    pub(super) fn events(&self) -> u32 {
        if self.eased != 0 && !self.is_monitoring {
            abi::POLL_READ | abi::POLL_WRITE_BAND
        } else if self.eased != 0
            || self.has_overflowed
            || !self.statuses.is_empty()
            || !self.completions.is_empty()
        {
            abi::POLL_READ
        } else {
            0
        }
    }

    /// Takes what comes before any message.
    pub(super) fn take_urgent(&mut self, reply: &RecvMsg<'_>) -> Option<News> {
        if let Some(is_unasked) = self.statuses.iter().next().map(|it| it.is_unasked) {
            let count = reply.control_room(STATUS_LEN);
            let statuses = take_first(&mut self.statuses, count.max(1));
            if count != 0 || !is_unasked {
                return Some(News::Statuses(statuses));
            }
            // Without its control message, a status would look like an empty message.
            (self.receipts, self.unasked) = (self.receipts - 1, self.unasked - 1);
            return Some(News::Failure);
        }
        if take(&mut self.has_overflowed) {
            return Some(News::Failure);
        }
        (self.is_monitoring && self.eased != 0).then(|| News::Eased(take(&mut self.eased)))
    }

    /// Takes zero-copy completions, if `reply` has room for them.
    pub(super) fn take_completions(&mut self, reply: &RecvMsg<'_>) -> Option<News> {
        (!self.completions.is_empty() && reply.control_room(COMPLETION_LEN) != 0)
            .then(|| News::Completions(take_first(&mut self.completions, COOKIES)))
    }
}

fn take_first(list: &mut List<Notice>, count: usize) -> List<Notice> {
    let mut first = List::new();
    for notice in core::iter::from_fn(|| list.pop_front()).take(count) {
        first.push_back(notice);
    }
    first
}

fn put_back(list: &mut List<Notice>, mut first: List<Notice>) {
    first.push_all_back(list);
    *list = first;
}

impl State {
    /// Some port of each of `classes` may take messages again.
    pub(super) fn ease(&mut self, classes: u64) {
        let awaited = self.notices.refused & classes;
        if awaited != 0 {
            self.notices.refused &= !awaited;
            self.notices.eased |= awaited;
            self.wake_readers();
        }
        self.wake_writers();
    }
}

impl Socket {
    /// # Errors
    ///
    /// `ENOSPC` if the socket has too many.
    pub(super) fn make_receipt(
        self: &Arc<Self>,
        kind: Kind,
        token: u64,
        reporting: Reporting,
    ) -> Result<Receipt> {
        Receipt::new(self.account(), kind, token, reporting, || {
            let notices = &mut self.state.lock().notices;
            if notices.receipts >= MAX_RECEIPTS {
                return Err(ENOSPC);
            }
            notices.receipts += 1;
            notices.operations += usize::from(kind == Kind::Operation);
            notices.zero_copies += usize::from(kind == Kind::ZeroCopy);
            Ok(())
        })
    }

    /// Gives `news` to the process. What cannot be written is kept for the next call.
    pub(super) fn tell(&self, mut news: News, reply: &mut RecvMsg<'_>) -> Result {
        let mut told = 0;
        let result = match &mut news {
            News::Eased(classes) => {
                reply.put_control(abi::SOL_RDS, control::CONG_UPDATE, &classes.to_ne_bytes())
            }
            News::Statuses(list) => put_statuses(list, reply, &mut told),
            News::Completions(list) => put_completions(list, reply, &mut told),
            News::Failure => return Err(EIO),
        };

        let mut state = self.state.lock();
        state.notices.receipts -= told;
        if let (Ok(()), News::Statuses(list)) = (result, &news) {
            state.notices.unasked -= list.iter().filter(|it| it.is_unasked).count();
        }
        if result.is_err() {
            match news {
                News::Failure => {}
                News::Eased(classes) => state.notices.eased |= classes,
                News::Statuses(list) => put_back(&mut state.notices.statuses, list),
                News::Completions(list) => put_back(&mut state.notices.completions, list),
            }
            state.wake_readers();
        }
        result
    }
}

/// If it fails, the call fails, and the process has seen none of them.
fn put_statuses(list: &List<Notice>, reply: &mut RecvMsg<'_>, told: &mut usize) -> Result {
    for notice in list {
        let mut bytes = [0; STATUS_LEN];
        bytes[0..8].copy_from_slice(&notice.token.to_ne_bytes());
        bytes[8..12].copy_from_slice(&notice.status().to_ne_bytes());
        reply.put_control(abi::SOL_RDS, control::RDMA_STATUS, &bytes)?;
    }
    *told = list.iter().count();
    Ok(())
}

fn put_completions(list: &List<Notice>, reply: &mut RecvMsg<'_>, told: &mut usize) -> Result {
    let count = list.iter().count();
    let cookies = list.iter().map(|notice| notice.token as u32);
    let words = Iterator::chain(core::iter::once(count as u32), cookies);
    let mut bytes = [0; COMPLETION_LEN];
    for (to, word) in bytes.chunks_exact_mut(4).zip(words) {
        to.copy_from_slice(&word.to_ne_bytes());
    }
    reply.put_control(abi::SOL_RDS, control::ZCOPY_COMPLETION, &bytes)?;
    *told = count;
    Ok(())
}

impl Account for Socket {
    fn refund(&self, charge: Charge, metered: Option<Address>) {
        let mut state = self.state.lock();
        let limit = state.send_limit();
        match state.unacked.refund(charge, limit, metered) {
            Some(Full::Destination) => state.ease(u64::MAX),
            Some(Full::Socket) => state.wake_writers(),
            None => {}
        }
        if state.is_closing && state.unacked.total() == 0 {
            state.wake_closer();
            state.orphan.iter().for_each(|job| job.schedule());
        }
    }

    fn user(&self) -> u32 {
        self.user
    }

    fn operation_refused(&self) {
        let common = &self.namespace.directory.common;
        common.throttles.refused(self.user, common.now());
    }

    fn try_succeeded(&self) {
        let common = &self.namespace.directory.common;
        common.throttles.succeeded(self.user, common.now());
    }

    fn operation_cancelled(&self) {
        self.state.lock().notices.cancelled += 1;
    }

    fn receipt(&self, kind: Kind, notice: Option<ListArc<Notice>>, was_cancelled: bool) {
        let mut state = self.state.lock();
        let notices = &mut state.notices;
        notices.operations -= usize::from(kind == Kind::Operation);
        notices.zero_copies -= usize::from(kind == Kind::ZeroCopy);
        notices.cancelled -= usize::from(was_cancelled);
        let has_news = notice.is_some();
        match (notice, kind) {
            (Some(notice), _) if notice.is_unasked && notices.unasked >= MAX_UNASKED => {
                (notices.receipts, notices.has_overflowed) = (notices.receipts - 1, true);
            }
            (Some(notice), Kind::Operation) => {
                notices.unasked += usize::from(notice.is_unasked);
                notices.statuses.push_back(notice);
            }
            (Some(notice), _) => notices.completions.push_back(notice),
            (None, _) => notices.receipts -= 1,
        }
        if state.is_closing {
            state.wake_closer();
        } else if has_news {
            state.wake_readers();
        } else if was_cancelled {
            state.wake_writers();
        }
    }
}
