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
    /// One writable range of user memory, which the remote side may access in any way.
    User(Arc<UserPages>),
    /// User memory on a device that needs a copy of its own.
    Shadow(Shadow),
    /// The spare capacity of an empty vector, which the remote side may only write.
    Bounce(KVec<u8>),
}

impl Backing {
    /// # Safety
    ///
    /// `self` must outlive the result, and the removal of `device` must wait for the result's drop.
    pub(super) unsafe fn map(&mut self, device: &Device) -> Result<KVec<Mapping>> {
        // The caller may hold the device, so nothing here may wait for a cgroup.
        let (mut mappings, both) = (KVec::new(), DataDirection::Bidirectional);
        match self {
            // Writing a cache line back would undo remote writes to the rest of that line.
            Self::User(_) if !device.is_coherent() => return Err(EOPNOTSUPP),
            Self::User(pages) if pages.is_writable() => {
                mappings.reserve(pages.pieces().len(), mem::sleeping()?)?;
                for piece in pages.pieces() {
                    // SAFETY: The pages are writable. The caller keeps them and the device.
                    let mapping = unsafe { Mapping::of_page(device, piece, both) }?;
                    if mapping.needs_sync() {
                        mapping.discard();
                        mappings.clear();
                        *self = Self::Shadow(Shadow::new(pages.clone())?);
                        // SAFETY: The caller keeps `self` and the device for as long as the result.
                        return unsafe { self.map(device) };
                    }
                    mappings.push_within_capacity(mapping)?;
                }
            }
            Self::User(_) => return Err(EINVAL),
            Self::Shadow(shadow) => {
                // SAFETY: The caller keeps `self` and the device for as long as the result.
                mappings = unsafe { shadow.map(device) }?;
                shadow.sync(&mappings);
            }
            Self::Bounce(bytes) => {
                let (start, len) = (bytes.as_mut_ptr(), bytes.capacity());
                let direction = DataDirection::FromDevice;
                // SAFETY: A `KVec` is from a slab. The caller keeps it and the device.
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

    /// Leaks all the memory that the device could reach.
    pub(super) fn leak(&mut self) {
        match self {
            Self::User(pages) => pages.leak(),
            Self::Shadow(shadow) => shadow.leak(),
            Self::Bounce(bytes) => core::mem::forget(core::mem::take(bytes)),
        }
    }
}
