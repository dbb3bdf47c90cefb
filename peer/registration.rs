// SPDX-License-Identifier: GPL-2.0

//! Registering a region, which takes a work request and so a link.
//!
//! The link is the one from the region's address to itself, which no other host can stall.

use super::local_addr::LocalAddr;
use super::{AddrContext, Peer, PeerInner};
use crate::device::{ContextRef, Registered};
use crate::kapi::rdma::Mr;
use crate::kapi::{BhBackend, UserPages};
use crate::proto::{ActiveLink, Millis, Reason};
use crate::quota::Account;
use kernel::prelude::*;
use kernel::sync::lock::Guard;
use kernel::sync::{Arc, CondVarTimeoutResult};
use kernel::time::msecs_to_jiffies;

/// How long a registration may take on a device that is there.
const LIMIT: Millis = 30_000;

/// How long to wait for the link before looking whether the device is still there.
const PATIENCE: Millis = 500;

impl LocalAddr {
    /// Registers `pages` on the device of this address. Sleeps.
    ///
    /// # Errors
    ///
    /// `ENODEV` if the address has no device, or one that does not work; `ENOSPC` if `account` may
    /// have no more links; `ERESTARTSYS` on a signal.
    pub(crate) fn register(
        self: &Arc<Self>,
        pages: &Arc<UserPages>,
        account: &Arc<Account>,
    ) -> Result<Registered> {
        let AddrContext { net, device, .. } = &self.context;
        let now = || net.globals.now().millis();
        let (deadline, mut patience) = (now() + LIMIT, 0);
        while now() < deadline {
            let peer = self.find_or_make(self.address(), 0, account)?;
            let Some(waiter) = LinkWaiter::new(&peer, account)? else {
                continue;
            };
            if let Some((context, serial)) = waiter.link(now() + patience)? {
                if !device.is(context.pd().device()) {
                    waiter.drop_link(serial);
                    continue;
                }
                let mr = Mr::new(context.pd(), pages.clone())?;
                if waiter.register(&mr, serial, deadline)? {
                    return Ok(Registered {
                        mr,
                        address: device.clone(),
                        _context: context,
                    });
                }
            } else if !net.has_device(self.address())? {
                break;
            }
            patience = PATIENCE;
        }
        Err(ENODEV)
    }
}

impl PeerInner {
    /// The number of the link among all that have come up, if it is up.
    fn link_serial(&self) -> Option<u64> {
        self.state.link().map(|_| self.state.path.history.links)
    }
}

/// Makes a peer want a link, and tell of what happens to that.
struct LinkWaiter<'a>(&'a Arc<Peer>);

impl<'a> LinkWaiter<'a> {
    /// Returns `None` if the peer has been forgotten.
    fn new(peer: &'a Arc<Peer>, account: &Arc<Account>) -> Result<Option<Self>> {
        let mut inner = peer.inner.lock();
        if inner.is_forgotten {
            return Ok(None);
        }
        peer.review_locked(&inner);
        inner.charges.offer(account)?;
        inner.waiters += 1;
        Ok(Some(Self(peer)))
    }

    /// Waits until the link is up. Returns its context and its number, unless the time runs out.
    fn link(&self, deadline: Millis) -> Result<Option<(ContextRef, u64)>> {
        let mut inner = self.0.inner.lock();
        loop {
            if let Some((serial, connection)) = inner.link_serial().zip(inner.connection()) {
                return Ok(Some((connection.context().clone(), serial)));
            }
            if !self.wait(&mut inner, deadline)? {
                return Ok(None);
            }
        }
    }

    /// Drops link number `serial`, which has yet to notice that its address has left its device.
    fn drop_link(&self, serial: u64) {
        let mut inner = self.0.inner.lock();
        if inner.link_serial() == Some(serial) {
            self.0.lose_link(&mut inner, Reason::AddressMoved.into());
        }
    }

    /// Returns whether `mr` was registered before link number `serial` went, or the time ran out.
    fn register(&self, mr: &Mr, serial: u64, deadline: Millis) -> Result<bool> {
        let mut inner = self.0.inner.lock();
        let mut is_staged = false;
        while !mr.is_registered() && inner.link_serial() == Some(serial) {
            if let Some(connection) = inner.connection().filter(|_| !is_staged) {
                if connection.free_slots() != 0 {
                    connection.stage_registration(mr)?;
                    is_staged = true;
                    self.0.xmit(&mut inner);
                    continue;
                }
            }
            if !self.wait(&mut inner, deadline)? {
                break;
            }
        }
        Ok(mr.is_registered())
    }

    /// Sleeps until something happens to the link. Returns false if `deadline` has passed.
    fn wait(&self, inner: &mut Guard<'_, PeerInner, BhBackend>, deadline: Millis) -> Result<bool> {
        let Some(left @ 1..) = deadline.checked_sub(self.0.now().millis()) else {
            return Ok(false);
        };
        let jiffies = msecs_to_jiffies(left.try_into()?);
        match self.0.changed.wait_interruptible_timeout(inner, jiffies) {
            CondVarTimeoutResult::Signal { .. } => Err(ERESTARTSYS),
            _ => Ok(true),
        }
    }
}

impl Drop for LinkWaiter<'_> {
    fn drop(&mut self) {
        let inner = &mut *self.0.inner.lock();
        inner.waiters -= 1;
        (inner.state.active_link().iter_mut()).for_each(ActiveLink::mark_used);
        self.0.review_locked(inner);
    }
}
