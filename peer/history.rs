// SPDX-License-Identifier: GPL-2.0

//! What has happened to a peer's links: for the status, the log and the trace.

use super::Key;
use crate::{
    address::Address,
    cause::{Cause, Reason},
    kapi::{
        self, hooks,
        rdma::{DeviceKey, DeviceName},
        trace,
    },
    proto::{dial::Millis, notice::Notice},
};
use core::fmt;
use kernel::prelude::*;

/// How many forgotten peers a namespace remembers.
const MAX_IDLE: usize = 128;

/// Which peer it is, among all of a namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ends {
    pub(crate) local: Address,
    pub(crate) remote: Address,
    pub(crate) tos: u8,
}

impl fmt::Display for Ends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.local, self.remote)?;
        match self.tos {
            0 => Ok(()),
            tos => write!(f, " (tos {tos})"),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct History {
    pub(crate) ends: Ends,
    /// The accepting end of a link from an address to itself leaves the telling to the other.
    is_mirror: bool,
    is_up: bool,
    /// When it came up, went down, or was first needed.
    pub(crate) since: Millis,
    /// Why the last link that was up went down.
    pub(crate) went_down: Option<Cause>,
    /// The last failure, of a link or of an attempt, and its time.
    pub(crate) failure: Option<(Cause, Millis)>,
    /// Since it was last up.
    pub(crate) failed_attempts: u32,
    /// How many links have come up.
    pub(crate) links: u64,
    pub(crate) device: DeviceName,
    /// That device, and the number of the port.
    pub(super) port: Option<(DeviceKey, u32)>,
    /// Why that port is out of use, if no path has come since.
    pub(super) outage: Option<Reason>,
    notice: Notice,
}

impl History {
    pub(super) fn new(local: Address, key: Key, now: Millis) -> Self {
        Self {
            ends: key.ends(local),
            is_mirror: key.mirror,
            is_up: false,
            since: now,
            went_down: None,
            failure: None,
            failed_attempts: 0,
            links: 0,
            device: [0; size_of::<DeviceName>()],
            port: None,
            outage: None,
            notice: Notice::default(),
        }
    }

    pub(super) fn last_reason(&self) -> Option<Reason> {
        self.failure.map(|(cause, _)| cause.reason())
    }

    pub(super) fn trace(&self, state: &CStr, reason: Option<Reason>) {
        let Ends { local, remote, tos } = self.ends;
        let ends = [local.with_port(0), remote.with_port(0)];
        trace::link(ends, tos, state, reason.map_or(c"none", Reason::name));
    }

    pub(super) fn came_up(&mut self, now: Millis) {
        self.trace(c"up", None);
        hooks::note(format_args!("{}: up", self.ends));
        let away = now.saturating_sub(self.since);
        if self.notice.came_up() {
            let (ends, seconds, millis) = (self.ends, away / 1000, away % 1000);
            kapi::inform(format_args!(
                "link from {ends} is up again after {seconds}.{millis:03} s"
            ));
        }
        (self.is_up, self.since, self.failed_attempts) = (true, now, 0);
        self.outage = None;
        self.links += 1;
    }

    /// The link, or the attempt, has ended.
    pub(super) fn failed(&mut self, mut cause: Cause, now: Millis) {
        // A link may break before it is told of the outage, and then every attempt fails.
        if cause.reason() == Reason::DeviceRemoved {
            self.outage = Some(Reason::DeviceRemoved);
        }
        if let Some(outage) = self.outage.filter(|it| it.explains(cause.reason())) {
            cause = outage.into();
        }
        self.failure = Some((cause, now));
        hooks::note(format_args!("{}: down, {cause}", self.ends));
        let is_violation = matches!(cause, Cause::Peer(_));
        let is_told = is_violation
            && kapi::warn_limited(format_args!(
                "dropping the link from {}: {cause}",
                self.ends
            ));
        if !core::mem::take(&mut self.is_up) {
            self.trace(c"failed", Some(cause.reason()));
            self.failed_attempts = self.failed_attempts.saturating_add(1);
            return;
        }
        self.trace(c"down", Some(cause.reason()));
        (self.since, self.went_down) = (now, Some(cause));
        if is_told {
            self.notice.told_down(now);
        } else if !is_violation && !self.is_mirror {
            self.notice.went_down(now);
            self.tell_log(now);
        }
    }

    /// Logs that the link is down, if that is still to be done and would be no flood.
    pub(super) fn tell_log(&mut self, now: Millis) {
        let Some(cause) = self.went_down.filter(|_| self.notice.is_due(now)) else {
            return;
        };
        if kapi::report_limited(format_args!("link from {} is down: {cause}", self.ends)) {
            self.notice.told_down(now);
        }
    }
}

/// The histories of peers that failed and were then forgotten, oldest first.
#[derive(Default)]
pub(super) struct Idle(KVec<History>);

impl Idle {
    /// May sleep.
    pub(super) fn remember(&mut self, history: History) {
        if history.failure.is_none() || history.is_mirror {
            return;
        }
        if self.0.len() == MAX_IDLE {
            let _ = self.0.remove(0);
        }
        // It only informs, so without the memory it is left out.
        let _ = self.0.push(history, GFP_KERNEL_ACCOUNT);
    }

    /// Continues the history that `fresh` would start, if there is one.
    pub(super) fn resume(&mut self, fresh: History) -> History {
        let index = self.0.iter().position(|it| it.ends == fresh.ends);
        let index = index.filter(|_| !fresh.is_mirror);
        index.and_then(|it| self.0.remove(it).ok()).unwrap_or(fresh)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &History> {
        self.0.iter()
    }
}
