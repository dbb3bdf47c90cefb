// SPDX-License-Identifier: GPL-2.0

//! A socket's memory regions, which other hosts may read and write.

use super::{
    control::{flag, RegionArgs},
    Socket,
};
use crate::{
    kapi::{
        errno::{ENOTCONN, EOPNOTSUPP},
        mem,
        pages::{self, Access, Range, UserPages},
    },
    proto::MAX_MESSAGE_LEN,
    region::Region,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{Entry, RBTreeNodeReservation},
    sync::Arc,
    uaccess::UserSlice,
};

/// Enough for the longest transfer, wherever in a page it starts.
pub(super) const MAX_PAGES: usize = MAX_MESSAGE_LEN / PAGE_SIZE + 1;

/// How many keys to try, if the device gives ones that the socket's revoked regions have.
const KEY_TRIES: usize = 4;

/// A region of a socket.
pub(super) struct Held {
    region: Region,
    /// It is freed by the first message that says it was used.
    use_once: bool,
}

impl Socket {
    /// Makes a region, stores its cookie where `args` say, and returns that. Sleeps.
    ///
    /// # Errors
    ///
    /// `ENODEV` while the socket's address has no device.
    pub(super) fn make_region(&self, args: &RegionArgs) -> Result<u64> {
        let bound = self.bound.as_ref().ok_or(ENOTCONN)?;
        if bound.is_loopback() {
            return Err(EOPNOTSUPP);
        }
        args.start.checked_add(args.len).ok_or(EINVAL)?;
        if !pages::may_lock() {
            return Err(EPERM);
        }
        let range = Range::new(args.start, args.len)?;
        if range.pages() > MAX_PAGES {
            return Err(EMSGSIZE);
        }
        // A page fault can take for ever, so none happens while the device is held.
        let pages = Arc::new(UserPages::pin(&[range], Access::Region)?, mem::charged()?)?;

        for _ in 0..KEY_TRIES {
            let node = RBTreeNodeReservation::new(mem::charged()?)?;
            let place = self.namespace.directory.common.regions.reserve()?;
            let region = place.fill(bound.host.register(&pages, &self.payer)?, range.pages())?;
            let (cookie, use_once) = (region.cookie(), args.flags & flag::USE_ONCE != 0);
            match self.holdings.lock().regions.entry(cookie as u32) {
                Entry::Vacant(vacant) => vacant.insert(Held { region, use_once }, node),
                Entry::Occupied(_) => continue,
            };
            if let Err(error) = store_cookie(args.cookie_address, cookie) {
                // Another thread may have freed it already.
                let _ = self.free_region(cookie);
                return Err(error);
            }
            return Ok(cookie);
        }
        Err(ENOSPC)
    }

    /// Once this returns, nobody can use the region. Sleeps.
    pub(super) fn free_region(&self, cookie: u64) -> Result {
        let held = self.holdings.lock().regions.remove(&(cookie as u32));
        held.map(drop).ok_or(EINVAL)
    }

    /// Whether `cookie` names a region of this socket that can still be used.
    pub(super) fn has_region(&self, cookie: u64) -> bool {
        let holdings = self.holdings.lock();
        let held = holdings.regions.get(&(cookie as u32));
        held.is_some_and(|held| !held.region.is_revoked())
    }

    /// The process is about to get a message that says that `key` was used. Sleeps.
    pub(super) fn region_was_used(&self, key: u32) {
        let mut holdings = self.holdings.lock();
        match holdings.regions.get(&key) {
            Some(held) if held.use_once => drop(holdings.regions.remove(&key)),
            Some(held) => held.region.refresh(),
            None => {}
        }
    }
}

fn store_cookie(address: u64, cookie: u64) -> Result {
    if address == 0 {
        return Ok(());
    }
    let address = UserPtr::from_addr(address.try_into().map_err(|_| EFAULT)?);
    UserSlice::new(address, size_of::<u64>())
        .writer()
        .write(&cookie)
}
