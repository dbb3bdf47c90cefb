// SPDX-License-Identifier: GPL-2.0

//! The module's `ib_client`, which hears of devices that arrive, fail and leave.
//!
//! A removal begins here, with [`DeviceEvent::Leaving`]. Each link then gets its own DEVICE_REMOVAL
//! event from the CM, which `cm.rs` handles. `docs/teardown.md` gives the whole order.

use super::regions::Regions;
use super::table::DeviceTable;
use crate::kapi::log;
use crate::kapi::rdma::{Device, DeviceEvent, DeviceKey, DeviceState, Watcher};
use crate::proto::Reason;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A port, or a whole device, that has gone out of use.
#[derive(Clone, Copy)]
pub(crate) struct Outage {
    pub(crate) device: DeviceKey,
    pub(crate) port: Option<u32>,
    pub(crate) reason: Reason,
}

/// Whoever has links on the devices. Each method may sleep.
pub(crate) trait DeviceUser: Send + Sync + 'static {
    /// A device or a port has arrived, so links that are down are worth another attempt.
    fn path_changed(&self);

    fn outage(&self, outage: Outage);
}

/// Passes the events of devices to the table of devices, to the regions and to the links.
pub(crate) struct DeviceClient {
    pub(crate) table: Arc<DeviceTable>,
    pub(crate) regions: Arc<Regions>,
    pub(crate) user: Arc<dyn DeviceUser>,
}

impl Watcher for DeviceClient {
    fn device_added(&self, device: &Device, state: &Arc<DeviceState>) -> Result {
        self.table.add(device, state)?;
        self.user.path_changed();
        Ok(())
    }

    fn device_event(&self, device: &Device, event: DeviceEvent) {
        let (port, reason) = match event {
            DeviceEvent::Renamed => return self.table.rename(device),
            DeviceEvent::PortUp => return self.user.path_changed(),
            DeviceEvent::PortDown(port) => (Some(port), Reason::PortDown),
            DeviceEvent::Failed => {
                log::info(format_args!("device {device} has had a fatal error"));
                (None, Reason::DeviceFailed)
            }
            DeviceEvent::Leaving => {
                self.table.remove(device);
                (None, Reason::DeviceRemoved)
            }
        };
        self.user.outage(Outage {
            device: device.key(),
            port,
            reason,
        });
        if port.is_none() {
            self.regions.revoke_all(device);
        }
    }
}
