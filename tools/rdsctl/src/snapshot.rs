// SPDX-License-Identifier: GPL-2.0

//! The state of RDS in this namespace, from whichever interface the module has.
//!
//! The fields' names are the keys of `rdsctl status --json`. `None` is what is not known.

mod fallback;
mod native;
mod reason;

use crate::devices::{self, Port};
use crate::module::{self, Module};
use crate::net::Host;
use anyhow::{Context, Result};
pub use reason::Reason;
use serde::Serialize;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

#[derive(Serialize)]
pub struct Snapshot {
    /// In seconds since 1970.
    pub time: f64,
    pub module: Option<Module>,
    pub interface: Option<Interface>,
    pub devices: Vec<Port>,
    /// The host's devices as the module sees them. It is empty if the module has no such list.
    #[serde(skip)]
    pub module_devices: Vec<rds::status::Device>,
    /// Those in trouble come first, and the idle ones last.
    pub peers: Vec<Peer>,
    pub sockets: Vec<Socket>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Interface {
    Status,
    RdsInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    Connecting,
    /// Waiting or idle: `RDS_INFO` does not say which.
    Down,
    Unknown,
    Up,
    Idle,
}

#[derive(Clone, Debug, Serialize)]
pub struct Peer {
    pub local: Host,
    pub remote: Host,
    pub tos: Option<u8>,
    pub transport: String,
    pub state: State,
    pub state_seconds: Option<f64>,
    pub device: Option<String>,
    pub last_error: Option<Failure>,
    pub down_reason: Option<Reason>,
    pub failed_attempts: Option<u32>,
    pub next_attempt_seconds: Option<f64>,
    pub give_up_seconds: Option<f64>,
    pub reconnects: Option<u64>,
    pub queued_bytes: Option<u64>,
    pub queued_messages: Option<u64>,
    pub unacked_bytes: Option<u64>,
    pub unacked_messages: Option<u64>,
    pub round_trip_seconds: Option<f64>,
    pub extensions: Option<Vec<String>>,
    pub frame_bytes: Option<u32>,
    pub flags: Option<Vec<String>>,
}

impl Peer {
    pub fn has_flag(&self, name: &str) -> bool {
        self.flags.iter().flatten().any(|flag| flag == name)
    }

    /// Its addresses, and what else tells it from others.
    pub fn title(&self) -> String {
        let mut title = format!("{} from {}", self.remote, self.local);
        if let Some(tos @ 1..) = self.tos {
            title += &format!(" tos {tos}");
        }
        if self.transport != "rdma" {
            title += &format!(" over {}", self.transport);
        }
        title
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    #[serde(flatten)]
    pub reason: Reason,
    pub errno: Option<i32>,
    pub seconds_ago: Option<f64>,
}

impl Failure {
    /// The reason in plain words, with the errno where that adds anything.
    pub fn words(&self) -> String {
        match self.errno.filter(|_| self.reason.needs_errno()) {
            Some(errno) => {
                let error = std::io::Error::from_raw_os_error(errno);
                format!("{}: {error}", self.reason.text)
            }
            None => self.reason.text.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Socket {
    pub local: Option<Name>,
    pub remote: Option<Name>,
    pub inode: u64,
    pub tos: Option<u8>,
    pub unacked_bytes: Option<u64>,
    pub unread_bytes: Option<u64>,
    pub send_limit_bytes: u32,
    pub receive_limit_bytes: u32,
    pub congested: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name {
    pub address: Host,
    pub port: u16,
}

impl Name {
    fn new((ip, port): (std::net::IpAddr, u16), scope: u32) -> Option<Self> {
        let address = Host::new(ip, scope);
        (!ip.is_unspecified()).then_some(Self { address, port })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { address, port } = self;
        if address.ip.is_ipv6() {
            write!(f, "[{address}]:{port}")
        } else {
            write!(f, "{address}:{port}")
        }
    }
}

impl Snapshot {
    /// With no module, it has only devices. It keeps no socket, which would prevent an unload.
    pub fn take() -> Result<Self> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut snapshot = Self {
            time: time.as_millis() as f64 / 1e3,
            module: Module::loaded(),
            interface: None,
            devices: devices::ports()?,
            module_devices: Vec::new(),
            peers: Vec::new(),
            sockets: Vec::new(),
        };
        if snapshot.module.is_some() {
            match module::open() {
                Err(_) if Module::loaded().is_none() => snapshot.module = None,
                socket => snapshot.fill(&socket?).context("cannot read the status")?,
            }
        }
        Ok(snapshot)
    }

    /// Like [`Self::take`], but fails if no module is loaded.
    pub fn of_module() -> Result<Self> {
        let snapshot = Self::take()?;
        snapshot.module.ok_or_else(module::not_loaded)?;
        Ok(snapshot)
    }

    fn fill(&mut self, socket: &rds::Socket) -> std::io::Result<()> {
        let (interface, lists) = match native::read(socket) {
            Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => {
                (Interface::RdsInfo, fallback::read(socket, &self.devices))
            }
            lists => (Interface::Status, lists),
        };
        self.interface = Some(interface);
        (self.peers, self.sockets) = lists?;
        self.module_devices = match socket.devices() {
            Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Vec::new(),
            list => list?,
        };

        let own = std::fs::File::from(socket.as_fd().try_clone_to_owned()?);
        let own = own.metadata()?.ino();
        self.sockets.retain(|socket| socket.inode != own);
        self.sockets.sort_by_key(|it| (it.local, it.inode));
        // A peer that is down keeps its place as it alternates between waiting and connecting.
        self.peers
            .sort_by_key(|it| (it.state.max(State::Unknown), it.remote, it.local, it.tos));

        for peer in self.peers.iter().filter(|peer| peer.state == State::Up) {
            let ports = self.devices.iter_mut();
            let ports = ports.filter(|port| peer.device.as_ref() == Some(&port.name));
            if let Some(port) = ports.min_by_key(|port| !port.has(peer.local)) {
                port.links += 1;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub mod samples {
    use super::*;

    /// A peer in `state` whose last failure has `reason`, and all of whose other values are `fill`.
    pub fn peer(state: u8, reason: u16, fill: u8) -> Peer {
        let mut record = rds::status::Peer::parse(&[fill; 184]).unwrap();
        (record.state, record.failure_reason) = (state, reason);
        record.device = "rdma0".into();
        native::peer(record)
    }

    pub fn snapshot(peers: Vec<Peer>) -> Snapshot {
        Snapshot {
            time: 0.0,
            module: Some(Module::Ours),
            interface: Some(Interface::Status),
            devices: Vec::new(),
            module_devices: Vec::new(),
            peers,
            sockets: Vec::new(),
        }
    }
}
