// SPDX-License-Identifier: GPL-2.0

//! The ports of RDMA devices, from sysfs, with their netdevs and addresses.

use crate::net::{Host, Netdevs, netdevs};
use anyhow::Result;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

/// The number of consecutive unused entries that is taken for the end of a GID table. A table can
/// have thousands of entries, and is filled from the start.
const GID_GAP: u32 = 32;

#[derive(Clone, Debug, Serialize)]
pub struct Port {
    /// The name of the port's device.
    pub name: String,
    pub port: u32,
    pub state: Option<String>,
    pub protocol: &'static str,
    pub netdevs: Vec<String>,
    pub addresses: Vec<Host>,
    /// The number of RDS links that are up on this port.
    pub links: usize,
    /// Whether `rdsctl drain` has taken the device out of use.
    pub drained: bool,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state.as_deref() == Some("active")
    }

    pub fn has(&self, address: Host) -> bool {
        self.addresses.iter().any(|it| it.matches(address))
    }

    /// Returns the port's name as `rdma link` shows it.
    pub fn label(&self) -> String {
        format!("{}/{}", self.name, self.port)
    }
}

pub fn ports() -> Result<Vec<Port>> {
    Ok(ports_in(Path::new("/sys/class/infiniband"), &netdevs()?))
}

/// Lists the ports under `class`. A device may be removed at any moment, so a port that cannot be
/// read is left out.
fn ports_in(class: &Path, here: &Netdevs) -> Vec<Port> {
    let mut ports = Vec::new();
    for (name, device) in entries(class) {
        let is_iwarp = read(device.join("node_type")).is_some_and(|it| it.ends_with("RNIC"));
        for (number, dir) in entries(&device.join("ports")) {
            let Ok(port) = number.parse() else { continue };
            let protocol = match read(dir.join("link_layer")).as_deref() {
                _ if is_iwarp => "iwarp",
                Some("Ethernet") => "roce",
                Some("InfiniBand") => "infiniband",
                _ => "unknown",
            };
            let gids = gids(&dir);
            let mut names: BTreeSet<_> = gids.iter().map(|gid| gid.0.clone()).collect();
            names.extend(read(device.join("parent")));
            if names.is_empty() {
                names.extend(siblings(&device, port));
            }

            let (mut netdevs, mut addresses) = (Vec::new(), Vec::new());
            for (netdev, all) in here.iter().filter(|it| names.contains(it.0)) {
                // A device shows in every namespace, where another netdev may have the same name.
                let is_usable =
                    |it: &&Host| protocol != "roce" || gids.contains(&(netdev.clone(), it.ip));
                let usable: Vec<Host> = all.iter().filter(is_usable).copied().collect();
                if all.is_empty() || !usable.is_empty() {
                    netdevs.push(netdev.clone());
                    addresses.extend(usable);
                }
            }
            // The file holds a number and a name, such as "4: ACTIVE".
            let state = read(dir.join("state"));
            ports.push(Port {
                name: name.clone(),
                port,
                state: state.and_then(|it| Some(it.rsplit(' ').next()?.to_lowercase())),
                protocol,
                netdevs,
                addresses,
                links: 0,
                drained: false,
            });
        }
    }
    ports
}

/// Returns the netdev and the address of each GID that has a netdev, including VLANs and bonds.
fn gids(port: &Path) -> BTreeSet<(String, IpAddr)> {
    let gid = |index: u32| {
        let netdev = read(port.join(format!("gid_attrs/ndevs/{index}")))?;
        let gid: Ipv6Addr = read(port.join(format!("gids/{index}")))?.parse().ok()?;
        Some((netdev, gid.to_canonical()))
    };
    let (mut found, mut index, mut end) = (BTreeSet::new(), 0, GID_GAP);
    while index < end {
        if let Some(gid) = gid(index) {
            found.insert(gid);
            end = index + 1 + GID_GAP;
        }
        index += 1;
    }
    found
}

/// Returns the netdevs of the same adapter and port. IPoIB's netdevs are found in this way.
fn siblings(device: &Path, port: u32) -> impl Iterator<Item = String> {
    let is_on_port = move |dir: &Path| {
        let index = read(dir.join("dev_port")).and_then(|it| it.parse::<u32>().ok());
        index.is_some_and(|index| index + 1 == port)
    };
    let all = entries(&device.join("device/net")).into_iter();
    all.filter(move |it| is_on_port(&it.1))
        .flat_map(|(name, dir)| {
            let bond = fs::read_link(dir.join("master")).ok();
            let bond = bond.and_then(|it| Some(it.file_name()?.to_str()?.to_owned()));
            [name].into_iter().chain(bond)
        })
}

/// Returns the contents of a small file, trimmed.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// Returns the entries of a directory, by name.
pub fn entries(dir: &Path) -> BTreeMap<String, PathBuf> {
    let all = fs::read_dir(dir).into_iter().flatten().flatten();
    all.map(|it| (it.file_name().to_string_lossy().into(), it.path()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test makes its own sysfs tree, because the lab has only software devices.
    #[test]
    fn finds_ipoib_and_vlans_but_no_namesake() {
        let class = std::env::temp_dir().join(format!("rdsctl-devices-{}", std::process::id()));
        for (path, text) in [
            ("ib/ports/2/state", "2: INIT"),
            ("ib/ports/2/link_layer", "InfiniBand"),
            ("ib/device/net/ib0/dev_port", "0"),
            ("ib/device/net/ib1/dev_port", "1"),
            ("roce/ports/1/state", "4: ACTIVE"),
            ("roce/ports/1/link_layer", "Ethernet"),
            ("roce/ports/1/gid_attrs/ndevs/0", "eth0"),
            ("roce/ports/1/gids/0", "::ffff:192.0.2.9"),
            ("roce/ports/1/gid_attrs/ndevs/20", "vlan7"),
            ("roce/ports/1/gids/20", "::ffff:192.0.2.4"),
        ] {
            let path = class.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let host = |last| Host::new([192, 0, 2, last].into(), 0);
        let here = [("ib0", 1), ("ib1", 2), ("eth0", 3), ("vlan7", 4)];
        let here = here.map(|(name, last)| (name.into(), vec![host(last)]));
        let ports = ports_in(&class, &here.into());
        fs::remove_dir_all(&class).unwrap();

        let [ib, roce] = &ports[..] else {
            panic!("{ports:?}")
        };
        assert_eq!((ib.label().as_str(), ib.is_active()), ("ib/2", false));
        assert_eq!(ib.netdevs, ["ib1"]);
        assert_eq!(ib.addresses, [host(2)]);
        assert!(roce.is_active());
        assert_eq!(roce.netdevs, ["vlan7"]);
        assert_eq!(roce.addresses, [host(4)]);
    }
}
