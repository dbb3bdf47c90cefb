// SPDX-License-Identifier: GPL-2.0

//! Checks that there is an active device, with an address that RDS can bind.

use super::findings::{Findings, Level};
use crate::devices::{Port, read};
use crate::net::{self, Host, is_link_local};
use crate::snapshot::Snapshot;
use anyhow::Result;

/// The least netdev MTU that allows RoCE its largest MTU of 4096. RoCE's headers take 96 bytes.
const FULL_MTU: u32 = 4096 + 96;

/// Checks devices and addresses. Each address in `needed` must be usable; of the other addresses,
/// one is enough.
pub fn check(snapshot: &Snapshot, needed: &[Host], findings: &mut Findings) -> Result<()> {
    let ports = &snapshot.devices;
    // In a network namespace, most devices belong to other namespaces.
    let is_any_here = ports.iter().any(|port| !port.netdevs.is_empty());
    let is_any_usable = ports.iter().any(is_usable);
    if ports.is_empty() {
        findings.add(
            Level::Problem,
            "no_device",
            "there is no RDMA device",
            "load the adapter's driver, such as mlx5_ib; or, without one: \
             rdma link add rxe0 type rxe netdev NETDEV",
        );
    }
    // A spare port is no fault.
    let level = if is_any_usable {
        Level::Note
    } else {
        Level::Problem
    };
    for port in ports {
        let (label, netdev) = (port.label(), port.netdevs.first());
        let is_needed = port.addresses.iter().any(|it| !is_link_local(it.ip));
        match netdev {
            None if is_any_here => {}
            None => findings.add(
                level,
                "no_netdev",
                format!("{label} has no netdev in this network namespace"),
                match port.protocol {
                    "infiniband" => "RDS needs IP addresses: modprobe ib_ipoib",
                    _ => {
                        "give a netdev here a device (see: rdma link); or move its netdev here, \
                         which drops that netdev's addresses, routes and connections"
                    }
                },
            ),
            Some(netdev) if !port.is_active() => findings.add(
                if is_needed && is_any_usable {
                    Level::Warning
                } else {
                    level
                },
                "port_not_active",
                format!(
                    "{label} is not active, but {}",
                    port.state.as_deref().unwrap_or("unknown")
                ),
                match port.state.as_deref() {
                    Some("init") => "start a subnet manager on the fabric, such as opensm".into(),
                    _ => format!("ip link set {netdev} up, and check the cable"),
                },
            ),
            Some(netdev) if !is_needed => findings.add(
                level,
                "no_address",
                format!("{label} has no address, other than link-local ones"),
                format!("ip address add ADDRESS/PREFIX dev {netdev}"),
            ),
            Some(_) => {
                let netdevs = port.netdevs.join(", ");
                findings.ok("port_active", format!("{label} is active, on {netdevs}"));
                mtu(port, findings);
            }
        }
    }

    let here: Vec<Host> = net::netdevs()?.into_values().flatten().collect();
    let mut addresses = Vec::new();
    for &wanted in needed {
        match here.iter().find(|it| it.matches(wanted)) {
            None => findings.add(
                Level::Problem,
                "address_missing",
                format!("{wanted} is not an address of this host"),
                format!("ip address add {}/PREFIX dev NETDEV", wanted.ip),
            ),
            Some(&found) if found.ip.is_loopback() => addresses.push(found),
            Some(&found) => match ports.iter().find(|port| port.has(found)) {
                Some(port) if port.is_active() => addresses.push(found),
                _ => findings.add(
                    Level::Problem,
                    "address_without_device",
                    format!("{found} is not on an active RDMA device"),
                    "use an address of a netdev that has one (see: rdma link); or move it there, \
                     which drops the routes that use it and can cut off a login",
                ),
            },
        }
    }
    let active = ports.iter().filter(|port| port.is_active());
    let others = active.flat_map(|port| &port.addresses);
    addresses.extend(others.filter(|it| !is_link_local(it.ip)));
    addresses.sort();
    addresses.dedup();
    if snapshot.module.is_some() {
        bind_each(&addresses, findings);
    }
    Ok(())
}

fn is_usable(port: &Port) -> bool {
    port.is_active() && port.addresses.iter().any(|it| !is_link_local(it.ip))
}

fn mtu(port: &Port, findings: &mut Findings) {
    for netdev in port.netdevs.iter().filter(|_| port.protocol == "roce") {
        let mtu = read(format!("/sys/class/net/{netdev}/mtu")).and_then(|it| it.parse().ok());
        if let Some(mtu @ ..FULL_MTU) = mtu {
            findings.add(
                Level::Note,
                "small_mtu",
                format!("{netdev} has an MTU of {mtu}, so each 4 KiB takes several packets"),
                format!(
                    "if every peer and switch can do the same, and {netdev} can be down for a \
                     moment: ip link set {netdev} mtu 4200"
                ),
            );
        }
    }
}

fn bind_each(addresses: &[Host], findings: &mut Findings) {
    let mut bound = Vec::new();
    for address in addresses {
        match net::bind(address.with_port(0)) {
            Ok(_) => bound.push(address.to_string()),
            Err(error) => findings.add(
                Level::Problem,
                "address_not_bindable",
                format!("RDS cannot bind {address}: {error:#}"),
                "check that it is not tentative or a duplicate (see: ip address), \
                 and that the C modules, if used, include rds_rdma",
            ),
        }
    }
    if !bound.is_empty() {
        let text = format!("RDS can bind {}", bound.join(", "));
        findings.ok("address_bindable", text);
    }
}
