// SPDX-License-Identifier: GPL-2.0

//! The memory behind a region, and how it is mapped for the device.

use super::device::Device;
use super::dma::Mapping;
use super::shadow::Shadow;
use crate::kapi::errno::EOPNOTSUPP;
use crate::kapi::pages::UserPages;
use crate::kapi::{ffi, mem};
use kernel::dma::DataDirection;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The memory of a region.
pub(super) enum Backing {
    /// One writable stretch, which the other side may use in any way.
    User(Arc<UserPages>),
    /// The same, on a device that needs a copy of its own.
    Shadow(Shadow),
    /// The spare capacity of an empty vector, which it may only write.
    Bounce(KVec<u8>),
}

impl Backing {
    /// # Safety
    ///
    /// `self` must outlive the result, and the removal of `device` must not finish before that goes.
    pub(super) unsafe fn map(&mut self, device: &Device) -> Result<KVec<Mapping>> {
        // The caller may hold the device, so nothing here may wait for a cgroup.
        let (mut mappings, both) = (KVec::new(), DataDirection::Bidirectional);
        match self {
            // Writing a cache line back would undo what the other side has written to the rest of it.
            Self::User(_) if !device.is_coherent() => return Err(EOPNOTSUPP),
            Self::User(pages) if pages.is_writable() => {
                mappings.reserve(pages.pieces().len(), mem::sleeping()?)?;
                for piece in pages.pieces() {
                    // SAFETY: The pages are writable; the rest is by the safety requirement.
                    let mapping = unsafe { Mapping::of_page(device, piece, both) }?;
                    if mapping.needs_sync() {
                        mapping.discard();
                        mappings.clear();
                        *self = Self::Shadow(Shadow::new(pages.clone())?);
                        // SAFETY: By the safety requirement.
                        return unsafe { self.map(device) };
                    }
                    mappings.push_within_capacity(mapping)?;
                }
            }
            Self::User(_) => return Err(EINVAL),
            Self::Shadow(shadow) => {
                // SAFETY: By the safety requirement.
                mappings = unsafe { shadow.map(device) }?;
                shadow.sync(&mappings);
            }
            Self::Bounce(bytes) => {
                let (start, len) = (bytes.as_mut_ptr(), bytes.capacity());
                let direction = DataDirection::FromDevice;
                // SAFETY: A `KVec` is from a slab; the rest is by the safety requirement.
                let mapping = unsafe { Mapping::new(device, start, len, direction) }?;
                mappings.push(mapping, mem::sleeping()?)?;
            }
        }
        Ok(mappings)
    }

    /// The DMA address and the length of the region's bytes in `mapping`, which is number `index`.
    pub(super) fn window(&self, index: usize, mapping: &Mapping) -> (u64, u32) {
        let ffi::ib_sge { addr, length, .. } = mapping.sge(0);
        let piece = match self {
            Self::Shadow(shadow) => shadow.pages.pieces().get(index),
            _ => None,
        };
        piece.map_or((addr, length), |it| {
            (addr + it.offset() as u64, it.len() as u32)
        })
    }

    /// Leaves all that the device could reach to it for ever.
    pub(super) fn leak(&mut self) {
        match self {
            Self::User(pages) => pages.leak(),
            Self::Shadow(shadow) => shadow.leak(),
            Self::Bounce(bytes) => core::mem::forget(core::mem::take(bytes)),
        }
    }
}
