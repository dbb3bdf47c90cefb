// SPDX-License-Identifier: GPL-2.0

//! What a peer counts against the limits of the host and of a user.

use crate::diag::{sysctl, Counter};
use crate::kapi::log;
use crate::proto::{PeerConfig, Resource};
use crate::quota::{Account, Charge};
use kernel::prelude::*;
use kernel::sync::Arc;

/// The charges of one peer, which last until it is forgotten. No method sleeps.
pub(super) struct PeerCharges {
    /// The account that pays for the link. A peer that the remote host has asked for is root's.
    account: Arc<Account>,
    max_peers: usize,
    peer: Option<Charge>,
    /// The charge is kept between links, so that nobody else can take its place meanwhile.
    link: Option<Charge>,
    failing: Option<Charge>,
}

/// Counts and logs that `account` has reached its share of the setting `name`.
fn refuse(account: &Account, name: &str, limit: usize) -> Error {
    Counter::PeerRefused.count();
    match account.user {
        0 => log::warn_limited(format_args!(
            "refusing a new peer: {name} ({limit}) is reached"
        )),
        user => log::warn_limited(format_args!(
            "refusing a new peer: {name} ({limit}) is reached, or the third of it that user \
             {user} may have"
        )),
    };
    ENOSPC
}

/// Charges a link to `first`, or else to any of the `others` that has room for it.
fn charge_link<'a>(
    first: &'a Arc<Account>,
    others: impl Iterator<Item = &'a Arc<Account>>,
) -> Result<Charge> {
    let (amount, limit) = (sysctl::link_memory(), sysctl::LINK_BYTES.get());
    let mut accounts = Iterator::chain([first].into_iter(), others);
    let charge = accounts.find_map(|it| it.charge(Resource::LinkMemory, amount, limit));
    charge.ok_or_else(|| refuse(first, "net.rds.ib.max_link_bytes", limit))
}

impl PeerCharges {
    pub(super) fn new(account: Arc<Account>, max_peers: u32) -> Self {
        Self {
            account,
            max_peers: max_peers as usize,
            peer: None,
            link: None,
            failing: None,
        }
    }

    /// Counts the peer, or fails with `ENOSPC`.
    pub(super) fn charge_peer(&mut self) -> Result {
        let charge = self.account.charge(Resource::Peers, 1, self.max_peers);
        self.peer = Some(charge.ok_or_else(|| refuse(&self.account, "max_peers", self.max_peers))?);
        Ok(())
    }

    /// Makes `account` the payer of the first link, or fails with `ENOSPC` if it has no room now.
    ///
    /// The charge is only made with the QP, as a host that does not answer gets none.
    pub(super) fn offer(&mut self, account: &Arc<Account>) -> Result {
        if self.link.is_none() {
            charge_link(account, core::iter::empty())?;
            self.account = account.clone();
        }
        Ok(())
    }

    /// Counts the rings of a link that is about to be made, or fails with `ENOSPC`.
    ///
    /// If the peer's account has no room any more, one of the `others` that want the link pays.
    pub(super) fn charge_link<'a>(
        &'a mut self,
        others: impl Iterator<Item = &'a Arc<Account>>,
    ) -> Result {
        self.link.take_if(|it| it.amount != sysctl::link_memory());
        if self.link.is_none() && self.peer.is_some() {
            self.link = Some(charge_link(&self.account, others)?);
        }
        Ok(())
    }

    /// Notes whether the last attempt to connect has failed.
    pub(super) fn set_failing(&mut self, is_failing: bool) {
        let charge = || self.account.charge(Resource::FailingPeers, 1, usize::MAX);
        self.failing = is_failing.then(charge).flatten();
    }

    pub(super) fn release(&mut self) {
        (self.peer, self.link, self.failing) = (None, None, None);
    }

    /// The settings, and the load of the host and of the peer's user.
    pub(super) fn config(&self) -> PeerConfig {
        let usage = |resource| self.account.usage(resource);
        PeerConfig {
            is_crowded: usage(Resource::Peers).is_scarce(self.max_peers)
                || usage(Resource::LinkMemory).is_scarce(sysctl::LINK_BYTES.get()),
            failing_peers: usage(Resource::FailingPeers).user,
            ..sysctl::peer_config()
        }
    }
}
