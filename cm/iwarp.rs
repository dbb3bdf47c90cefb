// SPDX-License-Identifier: GPL-2.0

//! Sending a request on iWARP, where that blocks until TCP has connected or has given up.
//!
//! These calls have a workqueue of their own, so that hosts which do not answer delay nothing else.
//! A call cannot be interrupted, so their number is limited for the whole module.

use crate::kapi::{mem, work, WorkQueue};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};

/// How many calls are under way.
static CALLS: Atomic<u32> = Atomic::new(0);

/// The most calls at once, whatever `max_peers` is. A workqueue runs up to 1,024.
const MAX_CALLS: u32 = 1000;

/// The right to make one of the [`CALLS`].
pub(super) struct ConnectPermit(());

impl ConnectPermit {
    /// Takes a permit. Hosts that left their last request unanswered get only a quarter of them.
    ///
    /// # Errors
    ///
    /// `ETIMEDOUT` if too many requests are waiting for TCP already.
    pub(super) fn take(max_peers: u32, was_unanswered: bool) -> Result<Self> {
        let most = (max_peers / 4).clamp(4, MAX_CALLS);
        let (earlier, permit) = (CALLS.fetch_add(1, Relaxed), Self(()));
        let most = if was_unanswered { most / 4 } else { most };
        (earlier < most).then_some(permit).ok_or(ETIMEDOUT)
    }
}

impl Drop for ConnectPermit {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
    }
}

/// Runs `connect`, which may block for minutes, on the workqueue for such calls. May sleep.
pub(super) fn spawn(permit: ConnectPermit, connect: impl FnOnce() + Send + 'static) -> Result {
    work::spawn(WorkQueue::Network, mem::sleeping()?, move || {
        connect();
        drop(permit);
    })
}
