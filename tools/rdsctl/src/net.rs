// SPDX-License-Identifier: GPL-2.0

//! From the names on a command line to bound sockets, with errors that name the cause.

use anyhow::{Context, Result, anyhow, bail};
use rds::Socket;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

/// The two addresses of a conversation, both with port 0.
///
/// They are socket addresses because those carry the scope of a link-local one.
#[derive(Clone, Copy)]
pub struct Route {
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Route {
    /// Resolves both names. Without a `source`, the routing table chooses it.
    pub fn find(source: Option<&str>, peer: &str) -> Result<Self> {
        let peers = resolve(peer)?;
        let Some(source) = source else {
            let mut routes = peers.iter().map(|&peer| Self::by_routing_table(peer));
            let first = routes.next().context("the name has no address")?;
            return first.or_else(|error| routes.find_map(Result::ok).ok_or(error));
        };
        for local in resolve(source)? {
            if let Some(&peer) = peers.iter().find(|peer| peer.is_ipv4() == local.is_ipv4()) {
                return Ok(Self { local, peer });
            }
        }
        bail!("{source} and {peer} are not both IPv4 or both IPv6")
    }

    fn by_routing_table(peer: SocketAddr) -> Result<Self> {
        let any = match peer {
            SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
        };
        // Connecting a UDP socket looks the route up, and sends nothing.
        let local = UdpSocket::bind(any)
            .and_then(|probe| {
                probe
                    .connect(with_port(peer, 9))
                    .and_then(|()| probe.local_addr())
            })
            .with_context(|| format!("no route to {}", peer.ip()))?;
        Ok(Self {
            local: with_port(local, 0),
            peer,
        })
    }
}

/// Returns the addresses of `name`, IPv4 first: every RDS module speaks that.
fn resolve(name: &str) -> Result<Vec<SocketAddr>> {
    let found = (name, 0)
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve {name}"))?;
    let mut found: Vec<_> = found.collect();
    found.retain(|address| !address.ip().is_unspecified() && !address.ip().is_multicast());
    if found.is_empty() {
        bail!("{name} is not the address of one host");
    }
    found.sort_by_key(SocketAddr::is_ipv6);
    Ok(found)
}

pub fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

/// Opens a socket that is bound to `local`.
pub fn bind(local: SocketAddr) -> Result<Socket> {
    let socket = Socket::new().map_err(|error| match error.raw_os_error() {
        Some(libc::EAFNOSUPPORT) => anyhow!("no RDS module is loaded (try: modprobe rds_ib_rs)"),
        Some(libc::EMFILE) => anyhow!("too many sockets for the open-file limit (see: ulimit -n)"),
        _ => anyhow!(error).context("cannot open an RDS socket"),
    })?;
    let ip = local.ip();
    socket
        .bind(local)
        .map_err(|error| match error.raw_os_error() {
            Some(libc::EADDRNOTAVAIL) if UdpSocket::bind(with_port(local, 0)).is_err() => {
                anyhow!("{ip} is not an address of this host")
            }
            Some(libc::EADDRNOTAVAIL) => anyhow!("{ip} is not on an RDMA device (see: rdma link)"),
            Some(libc::EADDRINUSE) => anyhow!("RDS port {} of {ip} is in use", local.port()),
            _ => anyhow!(error).context(format!("cannot bind to {local}")),
        })?;
    Ok(socket)
}
