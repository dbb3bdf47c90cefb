// SPDX-License-Identifier: GPL-2.0

//! Events of links, for the kernel's log, the counters and the tracepoints.

use super::stats::Counter;
use crate::kapi::rdma::observer::{Observer, RawEvent};
use crate::kapi::{hooks, log, tracepoints};
use crate::proto::{AddressPair, Cause, LinkEvent, LogLimiter, Millis, Reason, Violation};
use crate::types::Ends;
use kernel::prelude::*;

/// Reports the events of one peer.
#[derive(Clone, Copy)]
pub(crate) struct LinkLog {
    pub(crate) ends: Ends,
    /// A peer that the status does not list is not logged either.
    pub(crate) is_hidden: bool,
    limiter: LogLimiter,
}

impl LinkLog {
    pub(crate) fn new(ends: Ends, is_hidden: bool) -> Self {
        Self {
            ends,
            is_hidden,
            limiter: LogLimiter::default(),
        }
    }

    #[cold]
    pub(crate) fn report(&mut self, event: LinkEvent, now: Millis) {
        let (state, cause) = match event {
            LinkEvent::Connecting => (c"dialing", None),
            LinkEvent::Accepting => (c"accepting", None),
            LinkEvent::Up { .. } => (c"up", None),
            LinkEvent::Down(cause) => (c"down", Some(cause)),
            LinkEvent::Failed(cause) => (c"failed", Some(cause)),
            LinkEvent::Forgotten => (c"forgotten", None),
        };
        let Ends { local, remote, tos } = self.ends;
        let reason = cause.map_or(c"none", |cause| cause.reason().describe().1);
        let addresses = [local, remote].map(|it| it.with_port(0));
        tracepoints::link(addresses, tos, state, reason);
        match event {
            LinkEvent::Connecting => Counter::Attempt.count(),
            LinkEvent::Up { downtime } => self.came_up(downtime),
            LinkEvent::Down(cause) => self.failed(cause, Some(now)),
            LinkEvent::Failed(cause) => self.failed(cause, None),
            LinkEvent::Accepting | LinkEvent::Forgotten => {}
        }
    }

    fn came_up(&mut self, downtime: Millis) {
        Counter::Established.count();
        hooks::note(format_args!("{}: up", self.ends));
        if self.limiter.came_up() {
            let (ends, seconds, millis) = (self.ends, downtime / 1000, downtime % 1000);
            log::info(format_args!(
                "link from {ends} is up again after {seconds}.{millis:03} s"
            ));
        }
    }

    /// Reports that a link has come up on another `path` than the last.
    pub(crate) fn path_changed(&self, path: AddressPair) {
        if !self.is_hidden {
            Counter::PathChange.count();
            let (ends, AddressPair { local, remote }) = (self.ends, path);
            log::report_limited(format_args!(
                "link from {ends} now runs from {local} to {remote}"
            ));
        }
    }

    /// Reports the end of an attempt, or of a link that `went_down` at that time.
    fn failed(&mut self, cause: Cause, went_down: Option<Millis>) {
        let ends = self.ends;
        hooks::note(format_args!("{ends}: down, {cause}"));
        if let Cause::Violation(violation) = cause {
            match violation {
                Violation::Checksum => Counter::BadChecksum.count(),
                _ => Counter::BadFrame.count(),
            }
            let is_logged =
                log::warn_limited(format_args!("dropping the link from {ends}: {cause}"));
            if let Some(now) = went_down.filter(|_| is_logged) {
                self.limiter.logged_down(now);
            }
        } else if cause.reason() == Reason::Unused {
            Counter::Unused.count();
        } else if let Some(now) =
            went_down.filter(|_| !self.is_hidden && cause.reason() != Reason::Moved)
        {
            self.limiter.went_down(now);
            self.log_outage(cause, now);
        }
    }

    /// Logs that the link is down for `cause`, if that is still to be done and would be no flood.
    pub(crate) fn log_outage(&mut self, cause: Cause, now: Millis) {
        if self.limiter.is_due(now)
            && log::report_limited(format_args!("link from {} is down: {cause}", self.ends))
        {
            self.limiter.logged_down(now);
        }
    }
}

/// Sends what the RDMA wrappers do to the module's tracepoints.
pub(crate) struct RdmaTracepoints;

impl Observer for RdmaTracepoints {
    fn cm_event(&self, event: RawEvent<'_>) {
        tracepoints::cm_event(event);
    }

    fn teardown(&self, step: &CStr, object: usize) {
        tracepoints::teardown(step, object);
    }
}
