// SPDX-License-Identifier: GPL-2.0

//! The host's RDMA devices, and which of them the module can serve.

use super::caps::max_frags;
use crate::kapi::rdma::{Device, DeviceKey, DeviceName, DeviceState};
use crate::kapi::{log, mem, uapi};
use kernel::prelude::*;
use kernel::sync::atomic::Relaxed;
use kernel::sync::{new_mutex, Arc, Mutex};

struct DeviceEntry {
    state: Arc<DeviceState>,
    name: DeviceName,
    /// The `RDS_DEVICE_*` state that the device had when it arrived.
    at_arrival: u32,
}

impl DeviceEntry {
    fn usability(&self) -> u32 {
        match self.state.has_failed() {
            true => uapi::RDS_DEVICE_FAILED,
            false => self.at_arrival,
        }
    }
}

/// The devices that are not being removed. Each method may sleep.
#[pin_data]
pub(crate) struct DeviceTable {
    #[pin]
    entries: Mutex<KVec<DeviceEntry>>,
}

impl DeviceTable {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            entries <- new_mutex!(KVec::new(), "rds_ib_rs::DeviceTable"),
        });
        Arc::pin_init(table, mem::sleeping()?)
    }

    /// Lists `device`, and says in the log if it is refused.
    pub(crate) fn add(&self, device: &Device, state: &Arc<DeviceState>) -> Result {
        let refuse = |usability, why| {
            log::info(format_args!("refusing device {device}: {why}"));
            usability
        };
        let at_arrival = if device.opens_key_zero() {
            let why = "its driver lets any connected host reach all memory, with remote key 0";
            refuse(uapi::RDS_DEVICE_OPENS_KEY_ZERO, why)
        } else if max_frags(device) == 0 {
            let why = "it cannot gather a header and a fragment in one request, or scatter them";
            refuse(uapi::RDS_DEVICE_TOO_FEW_SGES, why)
        } else {
            uapi::RDS_DEVICE_USABLE
        };
        let entry = DeviceEntry {
            state: state.clone(),
            name: device.name(),
            at_arrival,
        };
        Ok(self.entries.lock().push(entry, GFP_KERNEL)?)
    }

    pub(crate) fn rename(&self, device: &Device) {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.iter_mut().find(|it| it.state.key() == device.key()) {
            entry.name = device.name();
        }
    }

    pub(crate) fn remove(&self, device: &Device) {
        (self.entries.lock()).retain(|entry| entry.state.key() != device.key());
    }

    /// The state of the device with this key, if that is usable.
    pub(crate) fn usable(&self, key: DeviceKey) -> Option<Arc<DeviceState>> {
        let entries = self.entries.lock();
        let entry = entries.iter().find(|entry| entry.state.key() == key)?;
        (entry.usability() == uapi::RDS_DEVICE_USABLE).then(|| entry.state.clone())
    }

    /// Marks the device with this `name` as drained, or as in use. Fails with `ENODEV`.
    pub(crate) fn set_drained(&self, name: &DeviceName, is_drained: bool) -> Result {
        let entries = self.entries.lock();
        let entry = entries.iter().find(|it| it.name == *name).ok_or(ENODEV)?;
        entry.state.is_drained.store(is_drained, Relaxed);
        Ok(())
    }

    pub(crate) fn for_each(&self, mut f: impl FnMut(uapi::rds_device_status)) {
        for entry in self.entries.lock().iter() {
            f(uapi::rds_device_status {
                name: entry.name,
                state: entry.usability(),
                flags: uapi::RDS_DEVICE_DRAINED * u32::from(entry.state.is_drained.load(Relaxed)),
            });
        }
    }
}
