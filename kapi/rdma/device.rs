// SPDX-License-Identifier: GPL-2.0

//! Devices and protection domains.

use super::{grace::Grace, DeviceState, RequestKind};
use crate::kapi::{ffi, hooks, shared::Shared, trace};
use core::{
    fmt,
    ptr::{self, NonNull},
};
use kernel::{alloc::NumaNode, error::from_err_ptr, prelude::*, sync::Arc, types::Opaque};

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

/// What a device can do.
pub(crate) struct Limits {
    /// Work requests in each queue of a QP.
    pub(crate) queue_depth: u32,
    /// Entries in a CQ.
    pub(crate) cq_depth: u32,
    /// Interrupts over which CQs can be spread. Drivers give the first ones to the CPUs of the
    /// device's NUMA node (`cpumask_local_spread`), and this counts no more than those.
    pub(crate) vectors: u32,
    /// The bits of the [`RequestKind`]s that it does not advertise.
    pub(super) lacks: u32,
    /// Pages in an [`super::Mr`]; 0 if it cannot make one.
    pub(super) region_pages: u32,
    /// Pieces of memory in one send, and in one receive.
    pub(crate) send_sges: u32,
    pub(crate) receive_sges: u32,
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

    /// Whether it is qedr, which does not flush every QP.
    pub(super) fn is_qedr(&self) -> bool {
        // SAFETY: By the invariant the device is valid.
        unsafe { ffi::kapi_ib_device_driver_id(self.as_raw()) == ffi::RDMA_DRIVER_QEDR }
    }

    /// Whether its DMA sees what is in the CPU's caches.
    pub(super) fn is_coherent(&self) -> bool {
        // SAFETY: By the invariant the device is valid.
        unsafe { ffi::kapi_ib_device_is_coherent(self.as_raw()) }
    }

    /// Whether it lets every connected host read and write all memory, with the remote key 0.
    ///
    /// No attribute tells that. The drivers on rdmavt do so for any PD of the kernel (`rvt_rkey_ok`).
    pub(crate) fn opens_key_zero(&self) -> bool {
        // SAFETY: By the invariant the device is valid.
        let driver = unsafe { ffi::kapi_ib_device_driver_id(self.as_raw()) };
        matches!(driver, ffi::RDMA_DRIVER_HFI1 | ffi::RDMA_DRIVER_QIB)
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
        let has_atomics = attrs.atomic_cap != ffi::IB_ATOMIC_NONE;
        let has_masked = has_atomics && attrs.masked_atomic_cap != ffi::IB_ATOMIC_NONE;
        let unless = |has: bool, kind: RequestKind| kind.bit() * u32::from(!has);
        // SAFETY: By the invariant the device is valid.
        let local_cpus = match unsafe { ffi::kapi_ib_device_local_cpus(raw) } {
            0 => u32::MAX,
            cpus => cpus,
        };
        Limits {
            lacks: unless(has_atomics, RequestKind::Atomic)
                | unless(has_atomics, RequestKind::AtomicRegistration)
                | unless(has_masked, RequestKind::MaskedAtomic),
            region_pages: count(attrs.max_fast_reg_page_list_len) * u32::from(has_regions),
            queue_depth: count(attrs.max_qp_wr),
            cq_depth: count(attrs.max_cqe),
            vectors: count(vectors).clamp(1, local_cpus),
            send_sges: count(attrs.max_send_sge),
            receive_sges: count(attrs.max_recv_sge),
            responder_resources: byte(attrs.max_qp_rd_atom),
            initiator_depth: byte(attrs.max_qp_init_rd_atom),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        f.write_str(name.to_str().unwrap_or("?"))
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
    state: Arc<DeviceState>,
    node: NumaNode,
    device: DeviceRef,
}

// SAFETY: A PD and a device reference may be released by any thread.
unsafe impl Send for RawPd {}
// SAFETY: Verbs on a PD may run concurrently.
unsafe impl Sync for RawPd {}

impl Pd {
    /// Allocates a PD that gives no remote access. May sleep.
    pub(crate) fn new(device: &Device, state: Arc<DeviceState>) -> Result<Self> {
        // SAFETY: By its invariant `device` is valid.
        let node = NumaNode::new(unsafe { ffi::kapi_ibdev_to_node(device.as_raw()) });
        let node = node.unwrap_or(NumaNode::NO_NODE);
        let grace = device.is_siw().then(Grace::new).transpose()?;
        let device = DeviceRef::new(device)?;
        hooks::fallible()?;
        // SAFETY: The reference keeps the device usable.
        let raw = from_err_ptr(unsafe { ffi::kapi_ib_alloc_pd(device.0.as_ptr()) })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // INVARIANT: The PD is new.
        Ok(Self(Shared::new(RawPd {
            raw,
            grace,
            state,
            node,
            device,
        })?))
    }

    /// The device that it belongs to.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: The removal waits for our `DeviceRef`.
        unsafe { Device::from_raw(self.0.device.0.as_ptr()) }
    }

    pub(super) fn as_raw(&self) -> *mut ffi::ib_pd {
        self.0.raw.as_ptr()
    }

    pub(crate) fn state(&self) -> &Arc<DeviceState> {
        &self.0.state
    }

    /// The NUMA node of its device.
    pub(super) fn node(&self) -> NumaNode {
        self.0.node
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
        // SAFETY: By the invariant the PD is ours, and `device` is released after this. If an
        // object that the driver could not destroy still uses the PD, this leaves it alone.
        unsafe { ffi::kapi_ib_dealloc_unused_pd(self.raw.as_ptr()) }
    }
}
