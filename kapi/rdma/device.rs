// SPDX-License-Identifier: GPL-2.0

//! Devices and protection domains.

use super::grace::Grace;
use crate::kapi::{ffi, hooks, shared::Shared, trace};
use core::ptr::{self, NonNull};
use kernel::{error::from_err_ptr, prelude::*, types::Opaque};

/// A device that is still usable. It is only ever borrowed, from something that delays its removal.
///
/// # Invariants
///
/// Its removal cannot finish while a reference to it exists.
#[repr(transparent)]
pub(crate) struct Device(Opaque<ffi::ib_device>);

// SAFETY: The fields that Rust reads here do not change after registration, and verbs may be called
// from any thread.
unsafe impl Sync for Device {}

/// Tells a device from the others that exist at the same time. It keeps nothing alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceKey(usize);

/// The name of a device, padded with zeroes.
pub(crate) type DeviceName = [u8; ffi::KAPI_DEVICE_NAME_LEN as usize];

/// Which atomic operations a device has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Atomics {
    None,
    Plain,
    Masked,
}

/// What a device can do.
pub(crate) struct Limits {
    /// Work requests in each queue of a QP.
    pub(crate) queue_depth: u32,
    /// Entries in a CQ.
    pub(crate) cq_depth: u32,
    /// Interrupts over which CQs can be spread.
    pub(crate) vectors: u32,
    pub(crate) atomics: Atomics,
    /// Pages in an [`super::Mr`]; 0 if it cannot make one.
    pub(super) region_pages: u32,
    /// Pieces of memory in one request.
    pub(crate) sges: u32,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
}

impl Device {
    /// # Safety
    ///
    /// The removal of `raw` must not finish during `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut ffi::ib_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and `raw` is valid by the safety requirement.
        // INVARIANT: By the safety requirement.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut ffi::ib_device {
        self.0.get()
    }

    /// Whether both are the same device.
    pub(crate) fn is(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }

    pub(crate) fn key(&self) -> DeviceKey {
        DeviceKey(self.as_raw().addr())
    }

    /// While it is being renamed, this may be a mixture of both names.
    pub(crate) fn name(&self) -> DeviceName {
        let mut name = [0; size_of::<DeviceName>()];
        // SAFETY: By the invariant the device is valid, and `name` has the length that is written.
        unsafe { ffi::kapi_ib_device_name(self.as_raw(), name.as_mut_ptr()) };
        name
    }

    pub(super) fn node_type(&self) -> u8 {
        // SAFETY: By the invariant the device is valid, and the field does not change.
        unsafe { (*self.as_raw()).node_type }
    }

    /// Whether it speaks iWARP, where a send that finds no receive posted ends the connection.
    pub(crate) fn is_iwarp(&self) -> bool {
        u32::from(self.node_type()) == ffi::RDMA_NODE_RNIC
    }

    /// Whether it is siw, which keeps using memory for longer than the verbs allow.
    pub(super) fn is_siw(&self) -> bool {
        // SAFETY: By the invariant the device is valid.
        unsafe { ffi::kapi_ib_device_driver_id(self.as_raw()) == ffi::RDMA_DRIVER_SIW }
    }

    /// What it can do.
    pub(crate) fn limits(&self) -> Limits {
        fn count(value: impl TryInto<u32>) -> u32 {
            value.try_into().unwrap_or(0)
        }
        let byte = |value| u8::try_from(count(value)).unwrap_or(u8::MAX);

        let raw = self.as_raw();
        // SAFETY: By the invariant the device is valid, and these fields do not change.
        let (attrs, vectors) = unsafe { (&(*raw).attrs, (*raw).num_comp_vectors) };
        let has_regions = attrs.device_cap_flags & ffi::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
        Limits {
            atomics: match (attrs.atomic_cap, attrs.masked_atomic_cap) {
                (ffi::IB_ATOMIC_NONE, _) => Atomics::None,
                (_, ffi::IB_ATOMIC_NONE) => Atomics::Plain,
                _ => Atomics::Masked,
            },
            region_pages: count(attrs.max_fast_reg_page_list_len) * u32::from(has_regions),
            queue_depth: count(attrs.max_qp_wr),
            cq_depth: count(attrs.max_cqe),
            vectors: count(vectors).max(1),
            sges: count(attrs.max_send_sge).min(count(attrs.max_recv_sge)),
            responder_resources: byte(attrs.max_qp_rd_atom),
            initiator_depth: byte(attrs.max_qp_init_rd_atom),
        }
    }
}

/// A reference that a device's removal waits for.
///
/// # Invariants
///
/// It owns a reference from `ib_device_try_get`.
struct DeviceRef(NonNull<ffi::ib_device>);

impl DeviceRef {
    fn new(device: &Device) -> Result<Self> {
        hooks::fallible()?;
        // SAFETY: By its invariant `device` is valid.
        if !unsafe { ffi::kapi_ib_device_try_get(device.as_raw()) } {
            return Err(ENODEV);
        }
        // INVARIANT: The reference was just taken.
        Ok(Self(NonNull::from(device).cast()))
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        trace::teardown(c"device", self.0.as_ptr());
        // SAFETY: By the invariant we own a reference.
        unsafe { ffi::ib_device_put(self.0.as_ptr()) }
    }
}

/// A protection domain. The device's removal waits until every clone is dropped.
#[derive(Clone)]
pub(crate) struct Pd(Shared<RawPd>);

/// # Invariants
///
/// It owns `raw`, a PD of `device`. Whatever uses the PD owns a [`Pd`].
struct RawPd {
    raw: NonNull<ffi::ib_pd>,
    /// Only on siw.
    grace: Option<Grace>,
    device: DeviceRef,
}

// SAFETY: A PD and a device reference may be released by any thread.
unsafe impl Send for RawPd {}
// SAFETY: Verbs on a PD may run concurrently.
unsafe impl Sync for RawPd {}

impl Pd {
    /// Allocates a PD that gives no remote access. May sleep.
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let grace = device.is_siw().then(Grace::new).transpose()?;
        let device = DeviceRef::new(device)?;
        hooks::fallible()?;
        // SAFETY: The reference keeps the device usable.
        let raw = from_err_ptr(unsafe { ffi::kapi_ib_alloc_pd(device.0.as_ptr()) })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // INVARIANT: The PD is new.
        Ok(Self(Shared::new(RawPd { raw, grace, device })?))
    }

    /// The device that it belongs to.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: The removal waits for our `DeviceRef`.
        unsafe { Device::from_raw(self.0.device.0.as_ptr()) }
    }

    pub(super) fn as_raw(&self) -> *mut ffi::ib_pd {
        self.0.raw.as_ptr()
    }

    pub(super) fn grace(&self) -> Option<&Grace> {
        self.0.grace.as_ref()
    }

    /// The key for local access to any mapped memory.
    pub(super) fn dma_key(&self) -> u32 {
        // SAFETY: By the invariant the PD is valid, and the field does not change.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for RawPd {
    fn drop(&mut self) {
        trace::teardown(c"pd", self.raw.as_ptr());
        // SAFETY: By the invariant the PD is ours and unused, and `device` is released after this.
        unsafe { ffi::kapi_ib_dealloc_pd(self.raw.as_ptr()) }
    }
}
