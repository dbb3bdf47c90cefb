// SPDX-License-Identifier: GPL-2.0

//! The host's RDMA devices, and which of them the module can serve.

use crate::kapi::{
    self,
    rdma::{Device, DeviceKey, DeviceName, DeviceState, Shape},
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// Whether a device is used. The values are those of `docs/status-interface.md`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usability {
    Usable = 0,
    TooFewSges = 1,
    OpensKeyZero = 2,
    Failed = 3,
}

struct Entry {
    state: Arc<DeviceState>,
    name: DeviceName,
    at_arrival: Usability,
}

impl Entry {
    fn usability(&self) -> Usability {
        match self.state.has_failed() {
            true => Usability::Failed,
            false => self.at_arrival,
        }
    }
}

/// The devices that are not being removed. Each method may sleep.
#[pin_data]
pub(crate) struct DeviceTable {
    #[pin]
    entries: Mutex<KVec<Entry>>,
}

impl DeviceTable {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            entries <- new_mutex!(KVec::new(), "rds_ib_rs::DeviceTable"),
        })
    }

    /// Lists `device`, and says in the log if it is refused.
    pub(crate) fn add(&self, device: &Device, state: &Arc<DeviceState>) -> Result {
        let refuse = |usability, why| {
            kapi::inform(format_args!("refusing device {device}: {why}"));
            usability
        };
        let at_arrival = if device.opens_key_zero() {
            let why = "its driver lets any connected host reach all memory, with remote key 0";
            refuse(Usability::OpensKeyZero, why)
        } else if Shape::max_span(device) == 0 {
            let why = "it cannot gather a header and a fragment in one request, or scatter them";
            refuse(Usability::TooFewSges, why)
        } else {
            Usability::Usable
        };
        let entry = Entry {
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
        (entry.usability() == Usability::Usable).then(|| entry.state.clone())
    }

    pub(crate) fn for_each(&self, mut f: impl FnMut(&DeviceName, Usability)) {
        for entry in self.entries.lock().iter() {
            f(&entry.name, entry.usability());
        }
    }
}
