// SPDX-License-Identifier: GPL-2.0

//! Registering a region, which takes a work request and so a link.
//!
//! The link is the one from the region's address to itself, which no other host can stall.

use super::{Host, Peer, State};
use crate::{
    cause::Reason,
    cm::Link,
    device::ContextRef,
    kapi::{lock::BhBackend, pages::UserPages, rdma::Mr},
    proto::dial::Millis,
    region::Registered,
};
use kernel::{
    prelude::*,
    sync::{lock::Guard, Arc, CondVarTimeoutResult},
    time::msecs_to_jiffies,
};

/// How long a registration may take on a device that is there.
const LIMIT: Millis = 30_000;

/// How long to wait for the link before looking whether the device is still there.
const PATIENCE: Millis = 500;

impl Host {
    /// Registers `pages` on the device of this address. Sleeps.
    ///
    /// # Errors
    ///
    /// `ENODEV` if it has no device, or one that does not work; `ERESTARTSYS` on a signal.
    pub(crate) fn register(self: &Arc<Self>, pages: &Arc<UserPages>) -> Result<Registered> {
        let (deadline, mut patience) = (self.now() + LIMIT, 0);
        while self.now() < deadline {
            let peer = self.peer_for_sending(self.address, 0)?;
            let Some(waiter) = Waiter::new(&peer) else {
                continue;
            };
            if let Some((context, epoch)) = waiter.link(self.now() + patience)? {
                if !self.device.is(context.pd().device()) {
                    waiter.drop_link(epoch);
                    continue;
                }
                let mr = Mr::new(context.pd(), pages.clone())?;
                if waiter.register(&mr, epoch, deadline)? {
                    return Ok(Registered {
                        mr,
                        address: self.device.clone(),
                        _context: context,
                    });
                }
            } else if !self.directory.has_device(self.address)? {
                break;
            }
            patience = PATIENCE;
        }
        Err(ENODEV)
    }
}

/// Makes a peer want a link, and tell of what happens to it.
struct Waiter<'a>(&'a Arc<Peer>);

impl<'a> Waiter<'a> {
    /// Returns `None` if the peer has been forgotten.
    fn new(peer: &'a Arc<Peer>) -> Option<Self> {
        let mut state = peer.state.lock();
        if state.forgotten {
            return None;
        }
        state.waiters += 1;
        if state.link.is_none() {
            peer.schedule();
        }
        Some(Self(peer))
    }

    /// Waits until the link is up. Returns its context and its epoch, unless the time ran out.
    fn link(&self, deadline: Millis) -> Result<Option<(ContextRef, u64)>> {
        let mut state = self.0.state.lock();
        loop {
            let (is_up, epoch) = (state.session.is_up(), state.epoch);
            if let (true, Some((connection, _))) =
                (is_up, state.link.as_mut().and_then(Link::wired))
            {
                return Ok(Some((connection.home().clone(), epoch)));
            }
            if !self.wait(&mut state, deadline)? {
                return Ok(None);
            }
        }
    }

    /// Drops the link of `epoch`, which has yet to notice that its address has left its device.
    fn drop_link(&self, epoch: u64) {
        let mut state = self.0.state.lock();
        if state.epoch == epoch {
            self.0.lose(&mut state, Reason::AddressMoved.into());
        }
    }

    /// Returns whether `mr` was registered before the link of `epoch` went, or the time ran out.
    fn register(&self, mr: &Mr, epoch: u64, deadline: Millis) -> Result<bool> {
        let mut state = self.0.state.lock();
        let mut is_staged = false;
        while !mr.is_registered() && state.epoch == epoch {
            let wired = state.link.as_mut().and_then(Link::wired);
            if let Some((connection, _)) = wired.filter(|_| !is_staged) {
                if connection.room() != 0 {
                    connection.stage_registration(mr)?;
                    is_staged = true;
                    self.0.pump(&mut state);
                    continue;
                }
            }
            if !self.wait(&mut state, deadline)? {
                break;
            }
        }
        Ok(mr.is_registered())
    }

    /// Sleeps until something happens. Returns false if `deadline` has passed.
    fn wait(&self, state: &mut Guard<'_, State, BhBackend>, deadline: Millis) -> Result<bool> {
        let Some(left @ 1..) = deadline.checked_sub(self.0.host.now()) else {
            return Ok(false);
        };
        let jiffies = msecs_to_jiffies(left.try_into()?);
        match self.0.changed.wait_interruptible_timeout(state, jiffies) {
            CondVarTimeoutResult::Signal { .. } => Err(ERESTARTSYS),
            _ => Ok(true),
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiters -= 1;
        self.0.review(false);
    }
}
