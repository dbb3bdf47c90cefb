// SPDX-License-Identifier: GPL-2.0

//! How a socket learns what has become of its messages, and how it tells its process.

use super::notifications::Notification;
use super::send_buffer::SendLimit;
use super::{Socket, SocketState};
use crate::kapi::socket::RecvMsg;
use crate::kapi::{uapi, Task};
use crate::proto::{Reachability, SendCharge};
use crate::quota::Account;
use crate::send::{Notifier, SockOwner, TokenKind};
use crate::types::Address;
use kernel::list::ListArc;
use kernel::prelude::*;
use kernel::sync::Arc;
use zerocopy::FromZeros;

impl SocketState {
    /// Some port of each bit in the monitor mask `mask` may take messages again.
    pub(super) fn uncongest(&mut self, mask: u64) {
        if self.notifications.note_uncongested(mask) {
            self.wake_readers();
        }
        self.wake_writers();
    }
}

impl Socket {
    /// Gives `notification` to the process. If that fails, it is kept for the next call.
    pub(super) fn notify(&self, notification: Notification, reply: &mut RecvMsg<'_>) -> Result {
        let mut put = |kind, bytes: &[u8]| reply.put_control(uapi::SOL_RDS, kind, bytes);
        let result = match &notification {
            Notification::Uncongested(mask) => put(uapi::RDS_CMSG_CONG_UPDATE, mask.as_bytes()),
            Notification::Statuses(list) => list.iter().try_for_each(|notifier| {
                let mut status = uapi::rds_rdma_notify::new_zeroed();
                (status.user_token, status.status) = (notifier.token, notifier.status as i32);
                put(uapi::RDS_CMSG_RDMA_STATUS, status.as_bytes())
            }),
            Notification::Completions(list) => {
                let mut done = uapi::rds_zcopy_cookies::new_zeroed();
                for (cookie, notifier) in done.cookies.iter_mut().zip(list) {
                    (*cookie, done.num) = (notifier.token as u32, done.num + 1);
                }
                put(uapi::RDS_CMSG_ZCOPY_COMPLETION, done.as_bytes())
            }
            Notification::Failure => return Err(EIO),
        };
        let mut state = self.state.lock();
        if result.is_ok() {
            state.notifications.given(&notification);
        } else {
            state.notifications.put_back(notification);
            state.wake_readers();
        }
        result
    }
}

impl SockOwner for Socket {
    fn uncharge(&self, charge: SendCharge, quota_dest: Option<Address>) {
        let mut state = self.state.lock();
        let limit = state.send_limit();
        match state.unacked.uncharge(charge, limit, quota_dest) {
            Some(SendLimit::Destination) => state.uncongest(u64::MAX),
            Some(_) => state.wake_writers(),
            None => {}
        }
        if state.is_closing && state.unacked.pools.total.messages == 0 {
            state.wake_closer();
            state.orphan.iter().for_each(|orphan| orphan.schedule());
        }
    }

    fn set_stalled(&self, charge: SendCharge, is_stalled: bool) {
        let mut state = self.state.lock();
        let (limit, pools) = (state.send_limit(), &mut state.unacked.pools);
        let was_full = !pools.has_room(limit, Reachability::Up);
        pools.stalled = match is_stalled {
            true => pools.stalled.with(charge),
            false => pools.stalled.without(charge),
        };
        if was_full || !is_stalled {
            state.wake_writers();
        }
    }

    fn uncongested(&self, mask: u64) {
        self.state.lock().uncongest(mask);
    }

    fn peer_forgotten(&self, remote: Address, tos: u8) {
        let mut state = self.state.lock();
        state.peers.remove(&(remote, tos));
        state.last_peer = None;
        state.wake_writers();
    }

    fn account(&self) -> &Arc<Account> {
        &self.account
    }

    fn operation_refused(&self) {
        let globals = self.globals();
        globals
            .throttles
            .refused(self.account.user, globals.now().millis());
    }

    fn try_succeeded(&self) {
        let globals = self.globals();
        (globals.throttles).succeeded(self.account.user, globals.now().millis());
    }

    fn operation_cancelled(&self) {
        self.state.lock().notifications.cancelled += 1;
    }

    fn count_token(&self, kind: TokenKind) -> Result {
        self.state.lock().notifications.count_token(kind)
    }

    fn token_dropped(&self, kind: TokenKind, notifier: Option<ListArc<Notifier>>, cancelled: bool) {
        let (mut state, has_notifier) = (self.state.lock(), notifier.is_some());
        state.notifications.token_dropped(kind, notifier, cancelled);
        if state.is_closing {
            state.wake_closer();
        } else if has_notifier {
            state.wake_readers();
        } else if cancelled {
            state.wake_writers();
        }
    }
}
