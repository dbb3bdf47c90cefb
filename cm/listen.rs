// SPDX-License-Identifier: GPL-2.0

//! Listening for the connection requests of one network namespace.

use crate::diag::Counter;
use crate::kapi::rdma::{Acceptor, ConnectRequest, Listener};
use crate::kapi::{log, net, Net, EADDRINUSE, EADDRNOTAVAIL};
use crate::proto::{cm_port, ConnectData};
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
}

impl Listeners {
    /// Starts to listen, and passes each request to `acceptor`. Sleeps.
    ///
    /// # Errors
    ///
    /// `EADDRINUSE` if something else listens on the port.
    pub(crate) fn new(net: &Net, acceptor: Arc<dyn Acceptor>) -> Result<Self> {
        let _ipv4 = listen(net, Ipv4Addr::UNSPECIFIED.into(), &acceptor)?;
        let listen_ipv6 = || listen(net, Ipv6Addr::UNSPECIFIED.into(), &acceptor);
        let _ipv6 = match net::has_ipv6().then(listen_ipv6) {
            Some(Err(error)) if error == ENOMEM || error == ERESTARTSYS => return Err(error),
            Some(Err(error)) => {
                log::warn_limited(format_args!("cannot listen for IPv6: {error:?}"));
                None
            }
            listener => listener.transpose()?,
        };
        Ok(Self { _ipv4, _ipv6 })
    }
}

fn listen(net: &Net, any: IpAddr, acceptor: &Arc<dyn Acceptor>) -> Result<Listener> {
    for _ in 0..LISTEN_TRIES {
        match Listener::new(net, any, cm_port(any), BACKLOG, acceptor.clone()) {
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
pub(crate) fn read_request(request: &ConnectRequest<'_>) -> Option<(Ends, ConnectData)> {
    let [local, remote] = [request.local, request.remote].map(Address::from);
    match ConnectData::read_request(request.data(), local.ip(), remote.ip()) {
        Ok(data @ ConnectData { tos, .. }) => Some((Ends { local, remote, tos }, data)),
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
