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
    peer::{Directory, Peer},
    proto::MAX_MESSAGE_LEN,
    region::Region,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{atomic::Relaxed, Arc},
    uaccess::UserSlice,
};

/// Enough for the longest transfer, wherever in a page it starts.
pub(super) const MAX_PAGES: usize = MAX_MESSAGE_LEN / PAGE_SIZE + 1;

/// How many keys to try, if the device gives ones that the socket has, or has had lately.
const KEY_TRIES: usize = 32;

/// How many of a socket's freed keys are not used again. A message that names one may still come,
/// and must not free a newer region.
const RECENT_KEYS: usize = 32;

/// A region of a socket.
struct Held {
    // Dropped in this order.
    region: Region,
    _flush: Option<FlushReads>,
    len: u64,
    /// It is freed by the first message that says it was used.
    use_once: bool,
    needs_sync: bool,
}

/// On iWARP a link may keep the memory of a freed region. Dropping this has each link release that.
struct FlushReads(Arc<Directory>);

impl Drop for FlushReads {
    fn drop(&mut self) {
        (self.0).for_each_host(|host| host.for_each_peer(Peer::flush_reads));
    }
}

/// The regions of a socket. Dropping one sleeps.
#[derive(Default)]
pub(super) struct RegionTable {
    by_key: RBTree<u32, Held>,
    /// The keys that were freed last, newest first.
    recent: [u32; RECENT_KEYS],
}

impl RegionTable {
    /// The region that has the key of `cookie`, and contains its address.
    fn get(&self, cookie: u64) -> Option<&Held> {
        let held = self.by_key.get(&(cookie as u32))?;
        let offset = (cookie >> 32).checked_sub(held.region.cookie() >> 32)?;
        (offset < held.len).then_some(held)
    }

    fn remove(&mut self, key: u32) -> Option<Held> {
        self.recent.rotate_right(1);
        self.recent[0] = key;
        self.by_key.remove(&key)
    }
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
            let registered = bound.host.register(&pages)?;
            let is_iwarp = registered.mr.pd().device().is_iwarp();
            let needs_sync = registered.mr.needs_sync();
            if needs_sync {
                self.syncs_regions.store(true, Relaxed);
            }
            let region = match place.fill(registered, range.pages()) {
                Err(error) if error == EAGAIN => continue,
                result => result?,
            };
            let (cookie, key) = (region.cookie(), region.cookie() as u32);
            let held = Held {
                region,
                _flush: is_iwarp.then(|| FlushReads(self.namespace.directory.clone())),
                len: args.len,
                use_once: args.flags & flag::USE_ONCE != 0,
                needs_sync,
            };
            let mut holdings = self.holdings.lock();
            let table = &mut holdings.regions;
            if table.by_key.get(&key).is_some() || table.recent.contains(&key) {
                continue;
            }
            table.by_key.insert(node.into_node(key, held));
            drop(holdings);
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
        let mut holdings = self.holdings.lock();
        holdings.regions.get(cookie).ok_or(EINVAL)?;
        let held = holdings.regions.remove(cookie as u32);
        drop(holdings);
        held.ok_or(EINVAL)?.region.close()
    }

    /// Whether `cookie` names a region of this socket that can still be used.
    pub(super) fn has_region(&self, cookie: u64) -> bool {
        let holdings = self.holdings.lock();
        let held = holdings.regions.get(cookie);
        held.is_some_and(|held| !held.region.is_revoked())
    }

    /// Behind bounce buffers, shows the process and other hosts each other's writes. May sleep.
    ///
    /// Any message may tell its receiver that a region is ready, without naming it. So each send and
    /// each receive syncs them all.
    #[inline]
    pub(super) fn sync_regions(&self) {
        #[cold]
        fn sync(socket: &Socket) {
            let holdings = socket.holdings.lock();
            let regions = holdings.regions.by_key.values();
            regions
                .filter(|held| held.needs_sync)
                .for_each(|held| held.region.sync());
        }
        if self.syncs_regions.load(Relaxed) {
            sync(self);
        }
    }

    /// The process is about to get a message that says that `key` was used. Sleeps.
    pub(super) fn region_was_used(&self, key: u32) {
        let regions = &mut self.holdings.lock().regions;
        if regions.by_key.get(&key).is_some_and(|held| held.use_once) {
            regions.remove(key);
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
