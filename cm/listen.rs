// SPDX-License-Identifier: GPL-2.0

//! Listening for the connection requests of one network namespace.

use crate::diag::Counter;
use crate::kapi::rdma::{Acceptor, ConnectRequest, Listener};
use crate::kapi::{log, net, Net, EADDRINUSE, EADDRNOTAVAIL};
use crate::proto::{cm_port, path_port, AddressPair, ConnectData};
use crate::types::{Address, Ends};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::time::delay::fsleep;
use kernel::time::Delta;

/// How many requests the CM keeps waiting for us.
const BACKLOG: c_int = 128;

/// How often, 10 ms apart, to look whether the listener of a namespace's earlier sockets has gone.
const LISTEN_TRIES: u32 = 1000;

/// Listens on every device and address of a namespace, until it is dropped.
pub(crate) struct Listeners {
    _ipv4: Listener,
    /// The host may have no IPv6.
    _ipv6: Option<Listener>,
    /// The listeners on the ports for paths.
    _paths: [Option<Listener>; 2],
}

impl Listeners {
    /// Starts to listen, and passes each request to `acceptor`. Sleeps.
    ///
    /// # Errors
    ///
    /// `EADDRINUSE` if something else listens on the port.
    pub(crate) fn new(net: &Net, acceptor: Arc<dyn Acceptor>, allows_paths: bool) -> Result<Self> {
        let [ipv4, ipv6]: [IpAddr; 2] =
            [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let optional = |is_wanted: bool, any, port| match is_wanted
            .then(|| listen(net, any, port, &acceptor))
        {
            Some(Err(error)) if error != ENOMEM && error != ERESTARTSYS => {
                log::warn_limited(format_args!(
                    "cannot listen on {any} port {port}: {error:?}"
                ));
                Ok(None)
            }
            listener => listener.transpose(),
        };
        Ok(Self {
            _ipv4: listen(net, ipv4, cm_port(ipv4), &acceptor)?,
            _ipv6: optional(net::has_ipv6(), ipv6, cm_port(ipv6))?,
            _paths: [
                optional(allows_paths, ipv4, path_port(ipv4))?,
                optional(allows_paths && net::has_ipv6(), ipv6, path_port(ipv6))?,
            ],
        })
    }
}

fn listen(net: &Net, any: IpAddr, port: u16, acceptor: &Arc<dyn Acceptor>) -> Result<Listener> {
    for _ in 0..LISTEN_TRIES {
        match Listener::new(net, any, port, BACKLOG, acceptor.clone()) {
            // The CM gives the second error if either listener is on the wildcard address.
            Err(error) if error == EADDRINUSE || error == EADDRNOTAVAIL => {}
            result => return result,
        }
        // A worker destroys a listener, after its links. The first namespace had none before.
        if net.is_initial() {
            break;
        } else if current!().signal_pending() {
            return Err(ERESTARTSYS);
        }
        fsleep(Delta::from_millis(10));
    }
    Err(EADDRINUSE)
}

/// Reads and checks the private data of `request`. A request that is malformed is logged.
///
/// Returns the peer that the request names, and the path that it has come over.
pub(crate) fn read_request(
    request: &ConnectRequest<'_>,
) -> Option<(Ends, AddressPair, ConnectData)> {
    let [local, remote] = [request.local, request.remote].map(Address::from);
    let data = match request.local.port() == path_port(local.ip()) {
        true => ConnectData::read_path_request(request.data(), local.ip()),
        false => ConnectData::read_request(request.data(), local.ip(), remote.ip()),
    };
    match data {
        Ok(data @ ConnectData { tos, .. }) => {
            let (path, homes) = (
                Ends { local, remote, tos },
                AddressPair {
                    local: data.dest,
                    remote: data.source,
                },
            );
            Some((path.with(homes), path.pair(), data))
        }
        Err(violation) => {
            let why = violation.describe();
            Counter::BadRequest.count();
            log::warn_limited(format_args!(
                "rejecting a request from {remote} to {local}: {why}"
            ));
            None
        }
    }
}
