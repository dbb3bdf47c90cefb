// SPDX-License-Identifier: GPL-2.0

//! The limit on connection requests on iWARP, which block until TCP has connected or has given up.
//!
//! These calls have a workqueue of their own, so that hosts which do not answer delay nothing else.
//! A call cannot be interrupted, so their number is limited for the whole module.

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
