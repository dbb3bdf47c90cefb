// SPDX-License-Identifier: GPL-2.0

//! What each user holds of the host's peers, links and memory.

use crate::kapi::{mem, new_bh_lock, BhLock};
use crate::proto::{Resource, Usage};
use kernel::prelude::*;
use kernel::rbtree::{Entry, RBTree, RBTreeNodeReservation};
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;

/// An amount for each [`Resource`].
type Amounts = [Atomic<usize>; Resource::COUNT];

static HOST: Amounts = [const { Atomic::new(0) }; Resource::COUNT];

/// The users who have a socket, a peer or an orphan.
#[pin_data]
pub(crate) struct Accounts {
    /// What each user holds, and how many [`Account`]s refer to that.
    #[pin]
    users: BhLock<RBTree<u32, (Arc<Amounts>, usize)>>,
}

impl Accounts {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let accounts = pin_init!(Self {
            users <- new_bh_lock!(RBTree::new(), c"rds_ib_rs::Accounts"),
        });
        Arc::pin_init(accounts, mem::sleeping()?)
    }

    /// Returns the account of `user`. May sleep.
    pub(crate) fn open(self: &Arc<Self>, user: u32) -> Result<Arc<Account>> {
        let node = RBTreeNodeReservation::new(mem::charged()?)?;
        let fresh = [const { Atomic::new(0) }; Resource::COUNT];
        let fresh = Arc::new(fresh, mem::charged()?)?;
        let mut users = self.users.lock();
        let (amounts, count) = match users.entry(user) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((fresh, 0), node),
        };
        *count += 1;
        let account = Account {
            accounts: self.clone(),
            amounts: amounts.clone(),
            user,
        };
        drop(users);
        Ok(Arc::new(account, mem::charged()?)?)
    }
}

/// Counts for one user, and for the host. No method sleeps.
pub(crate) struct Account {
    accounts: Arc<Accounts>,
    amounts: Arc<Amounts>,
    pub(crate) user: u32,
}

impl Account {
    pub(crate) fn usage(&self, resource: Resource) -> Usage {
        Usage {
            user: self.amounts[resource as usize].load(Relaxed),
            host: HOST[resource as usize].load(Relaxed),
        }
    }

    pub(crate) fn add(&self, resource: Resource, amount: usize) {
        self.amounts[resource as usize].add(amount, Relaxed);
        HOST[resource as usize].add(amount, Relaxed);
    }

    pub(crate) fn subtract(&self, resource: Resource, amount: usize) {
        self.amounts[resource as usize].fetch_sub(amount, Relaxed);
        HOST[resource as usize].fetch_sub(amount, Relaxed);
    }

    /// Counts `amount`, unless the host would exceed `limit`, or the user a fair share of that.
    pub(crate) fn charge(
        self: &Arc<Self>,
        resource: Resource,
        amount: usize,
        limit: usize,
    ) -> Option<Charge> {
        self.add(resource, amount);
        let charge = Charge {
            account: self.clone(),
            resource,
            amount,
        };
        let is_allowed = (self.usage(resource)).is_within(resource, limit, self.user == 0);
        is_allowed.then_some(charge)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        if let Some(mut entry) = self.accounts.users.lock().find_mut(&self.user) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
            }
        }
    }
}

/// An amount that counts for an account until this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    resource: Resource,
    pub(crate) amount: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.subtract(self.resource, self.amount);
    }
}
