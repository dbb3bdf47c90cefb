// SPDX-License-Identifier: GPL-2.0

//! Credits, which keep a sender from overrunning the receives that the remote host has posted.
//!
//! InfiniBand and RoCE make such a sender wait; iWARP closes the connection.

/// Both directions' credits on one link.
#[derive(Debug)]
pub(super) struct Credits {
    /// How many receives we offered at first; 0 if we offered none.
    window: u32,
    /// Whether both sides offered some, so that our frames need them.
    is_limited: bool,
    /// How many frames we may send.
    left: u32,
    /// How many receives we have posted again without saying so.
    ungranted: u32,
}

impl Credits {
    /// Starts counting. The C modules may use our offer without making one, so we always honour it.
    pub(super) fn new(ours: u32, theirs: u32) -> Self {
        Self {
            window: ours,
            is_limited: ours != 0 && theirs != 0,
            left: theirs,
            ungranted: 0,
        }
    }

    /// Counts a frame that arrived with `grant`. Its receive is posted again before we next send.
    pub(super) fn received(&mut self, grant: u8) {
        self.left = self.left.saturating_add(grant.into());
        self.ungranted = self.ungranted.saturating_add(1);
    }

    /// Whether a frame may be sent.
    ///
    /// The last credit is kept for a frame that grants some, or both sides could end with none.
    pub(super) fn may_send(&self) -> bool {
        !self.is_limited || self.left > 1 || (self.left == 1 && self.ungranted > 0)
    }

    /// Whether a grant is worth a frame of its own. A single credit never is, as grants would
    /// then answer grants.
    pub(super) fn grant_is_due(&self) -> bool {
        self.window != 0 && self.ungranted >= (self.window / 2).max(2)
    }

    /// Pays for a frame, and returns the grant that it carries.
    pub(super) fn spend(&mut self) -> u8 {
        if self.window == 0 {
            return 0;
        }
        let grant = u8::try_from(self.ungranted).unwrap_or(u8::MAX);
        self.ungranted -= u32::from(grant);
        self.left = self.left.saturating_sub(1);
        grant
    }
}
