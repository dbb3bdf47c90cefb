// SPDX-License-Identifier: GPL-2.0

//! Memory regions: pages that the other side of a connection may read and write.

use super::{
    dma::{Direction, Mapping},
    grace::Period,
    Atomics, Pd,
};
use crate::kapi::{
    self,
    errno::EOPNOTSUPP,
    ffi, hooks, mem,
    pages::UserPages,
    shared::{Shared, Vacant},
    trace,
};
use core::ptr::{self, NonNull};
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc,
    },
};

/// The memory of a region.
pub(super) enum Backing {
    /// One writable stretch, which the other side may use in any way.
    User(Arc<UserPages>),
    /// The spare capacity of an empty vector, which it may only write.
    Sink(KVec<u8>),
}

impl Backing {
    /// # Safety
    ///
    /// It, and a clone of `pd`, must outlive the result.
    unsafe fn map(&mut self, pd: &Pd) -> Result<KVec<Mapping>> {
        let mut mappings = KVec::new();
        match self {
            Self::User(pages) if pages.is_writable() => {
                mappings.reserve(pages.pieces().len(), mem::charged()?)?;
                for piece in pages.pieces() {
                    // SAFETY: The pages are writable; the rest is by the safety requirement.
                    let mapping = unsafe { Mapping::of_page(pd, piece, Direction::Both) }?;
                    mappings.push_within_capacity(mapping)?;
                }
            }
            Self::User(_) => return Err(EINVAL),
            Self::Sink(bytes) => {
                let (start, len) = (bytes.as_mut_ptr(), bytes.capacity());
                // SAFETY: A `KVec` is from a slab; the rest is by the safety requirement.
                let mapping = unsafe { Mapping::new(pd, start, len, Direction::FromDevice) }?;
                mappings.push(mapping, mem::charged()?)?;
            }
        }
        Ok(mappings)
    }
}

/// Dropping it sleeps.
///
/// # Invariants
///
/// It owns `raw`, an MR of `pd` that covers at most `mappings`, which are of `backing`.
struct RawMr {
    raw: NonNull<ffi::ib_mr>,
    key: u32,
    address: u64,
    is_registered: AtomicFlag,
    // Dropped in this order, after `drop` has taken the pages from the device.
    mappings: KVec<Mapping>,
    backing: Backing,
    /// The grace period that its end begins, if the PD has those.
    next_period: Option<Period>,
    pd: Pd,
}

// SAFETY: An MR may be deregistered by any thread.
unsafe impl Send for RawMr {}
// SAFETY: Nothing changes the MR through `&self`.
unsafe impl Sync for RawMr {}

impl Drop for RawMr {
    fn drop(&mut self) {
        trace::teardown(c"mr", self.raw.as_ptr());
        // SAFETY: By the invariant the MR is ours. No work request points to it, as a ring keeps a
        // share of it until that has completed or its QP is destroyed.
        unsafe { ffi::kapi_ib_dereg_mr(self.raw.as_ptr()) };
        if let Some((grace, next)) = self.pd.grace().zip(self.next_period.take()) {
            self.mappings.clear();
            let backing = core::mem::replace(&mut self.backing, Backing::Sink(KVec::new()));
            grace.retire(backing, next);
        }
    }
}

/// A region. Once a connection has registered it, every connection of its PD can reach it.
///
/// It may be dropped in any context. The device's removal waits for that.
pub(crate) struct Mr(Shared<RawMr>);

impl Mr {
    /// Makes a region of exactly `pages`, which are one writable stretch. May sleep.
    ///
    /// Its key and its address have as many random bits as the device lets us choose.
    pub(crate) fn new(pd: &Pd, pages: Arc<UserPages>) -> Result<Self> {
        Self::over(pd, Backing::User(pages))
    }

    pub(super) fn over(pd: &Pd, mut backing: Backing) -> Result<Self> {
        let memory = Vacant::new()?;
        let next_period = pd.grace().map(|_| Period::new()).transpose()?;
        // SAFETY: Both outlive the mappings, here and in `RawMr`.
        let mappings = unsafe { backing.map(pd) }?;
        let count = u32::try_from(mappings.len())?;
        match pd.device().limits().region_pages {
            0 => return Err(EOPNOTSUPP),
            most if count > most => return Err(EMSGSIZE),
            _ => {}
        }
        let offset = mappings.first().ok_or(EINVAL)?.sge(0).addr % PAGE_SIZE as u64;
        let address = u64::from(kapi::random()) & !(PAGE_SIZE as u64 - 1) | offset;
        // SAFETY: It is a generated type.
        let empty: ffi::scatterlist = unsafe { ffi::zeroed() };
        let mut list = KVec::from_elem(empty, mappings.len(), mem::sleeping()?)?;
        // SAFETY: The list has `count` entries.
        unsafe { ffi::sg_init_table(list.as_mut_ptr(), count) };
        for (entry, mapping) in list.iter_mut().zip(&mappings) {
            let ffi::ib_sge { addr, length, .. } = mapping.sge(0);
            // SAFETY: The entry is valid.
            unsafe { ffi::kapi_sg_set_dma(entry, addr, length) };
        }

        hooks::fallible()?;
        // SAFETY: The PD is valid.
        let raw = unsafe { ffi::ib_alloc_mr(pd.as_raw(), ffi::IB_MR_TYPE_MEM_REG, count) };
        // INVARIANT: The MR is new, and covers nothing yet.
        let mut this = RawMr {
            raw: NonNull::new(from_err_ptr(raw)?).ok_or(ENOMEM)?,
            key: 0,
            address,
            is_registered: AtomicFlag::new(false),
            mappings,
            backing,
            next_period,
            pd: pd.clone(),
        };
        let (raw, count) = (this.raw.as_ptr(), count as c_int);
        // SAFETY: Nothing else knows the MR, and the list describes its mappings. The address that
        // it is given has the offset in the page that the driver chose.
        unsafe {
            let list = list.as_mut_ptr();
            if ffi::ib_map_mr_sg(raw, list, count, ptr::null_mut(), PAGE_SIZE as c_uint) != count
                || (*raw).iova % PAGE_SIZE as u64 != offset
            {
                return Err(EIO);
            }
            // A DMA address is not for others to see.
            (*raw).iova = this.address;
            ffi::kapi_ib_update_fast_reg_key(raw, kapi::random() as u8);
            this.key = (*raw).rkey;
        }
        Ok(Self(memory.fill(this)))
    }

    /// What the other side needs to use it.
    pub(crate) fn key(&self) -> u32 {
        self.0.key
    }

    /// The address of its first byte, for the other side. It fits 32 bits: those of the byte's
    /// offset in its page, and random ones above them.
    pub(crate) fn address(&self) -> u64 {
        self.0.address
    }

    pub(crate) fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// Whether its registration has completed.
    pub(crate) fn is_registered(&self) -> bool {
        self.0.is_registered.load(Acquire)
    }

    /// Shows the CPU what the other side has written.
    pub(crate) fn refresh(&self) {
        self.0.mappings.iter().for_each(Mapping::refresh);
    }

    /// Deregisters it, so that nobody can begin to use it any more. Sleeps.
    ///
    /// # Errors
    ///
    /// `EBUSY` if a connection still has its registration in flight. It is then deregistered later.
    pub(crate) fn revoke(self) -> Result {
        Shared::try_unwrap(self.0).map(drop).map_err(|_| EBUSY)
    }

    /// The request that registers it, which is valid while the [`Registration`] exists.
    pub(super) fn registration(&self) -> (ffi::ib_reg_wr, Registration) {
        let more = match (&self.0.backing, self.pd().device().limits().atomics) {
            (Backing::Sink(_), _) => 0,
            (_, Atomics::None) => ffi::IB_ACCESS_REMOTE_READ,
            _ => ffi::IB_ACCESS_REMOTE_READ | ffi::IB_ACCESS_REMOTE_ATOMIC,
        };
        let access = ffi::IB_ACCESS_LOCAL_WRITE | ffi::IB_ACCESS_REMOTE_WRITE | more;
        let request = ffi::ib_reg_wr {
            // SAFETY: It is a generated type.
            wr: unsafe { ffi::zeroed() },
            mr: self.0.raw.as_ptr(),
            key: self.key(),
            access: access as c_int,
        };
        (request, Registration(self.0.clone()))
    }
}

/// Keeps an [`Mr`] while a work request points to it.
pub(super) struct Registration(Shared<RawMr>);

impl Registration {
    /// The request has completed.
    pub(super) fn complete(&self) {
        self.0.is_registered.store(true, Release);
    }
}
