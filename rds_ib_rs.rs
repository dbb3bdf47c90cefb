// SPDX-License-Identifier: GPL-2.0

//! Reliable Datagram Sockets over RDMA.
//!
//! `docs/architecture.md` shows the layers, and who owns what.

// Only `kapi` may lift this. `forbid` on each other module keeps that one from doing so itself.
#![deny(unsafe_code)]

#[forbid(unsafe_code)]
mod cm;
#[forbid(unsafe_code)]
mod device;
#[allow(unsafe_code)]
mod kapi;
#[forbid(unsafe_code)]
mod message;
#[forbid(unsafe_code)]
mod peer;
#[forbid(unsafe_code)]
mod proto;
#[forbid(unsafe_code)]
mod recv;
#[forbid(unsafe_code)]
mod send;
#[forbid(unsafe_code)]
mod socket;

use kapi::rdma::{Client, Listener};
use kernel::{prelude::*, sync::Arc};
use peer::Directory;

/// Starts a [`Service`] and then registers AF_RDS. The unload does the reverse, and then waits until
/// every link and device context is gone.
type RdsIbRs = kapi::module::Module<socket::Socket>;

module! {
    type: RdsIbRs,
    name: "rds_ib_rs",
    authors: ["The rds_ib_rs developers"],
    description: "Reliable Datagram Sockets over RDMA",
    license: "GPL",
    params: {
        max_peers: u32 {
            default: 4096,
            description: "The most address pairs that are kept at once",
        },
    },
}

/// What runs for as long as the module is loaded.
struct Service {
    // Dropped in this order.
    _client: Client<Directory>,
    _listener: Listener,
    directory: OpenDirectory,
}

/// Closes every link when it is dropped, even if the load fails after a request came in.
struct OpenDirectory(Arc<Directory>);

impl Drop for OpenDirectory {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Service {
    fn start() -> Result<Self> {
        let directory = OpenDirectory(Directory::new(module_parameters::max_peers.value())?);
        let port = proto::connect::PORT;
        let listener = Listener::new(port, directory.0.clone()).inspect_err(|&error| {
            // The CM gives the second if either listener is on the wildcard address.
            if error == EADDRINUSE || error == EADDRNOTAVAIL {
                pr_err!(
                    "RDMA port {port} is taken, as when rds.ko already holds AF_RDS: \
                     unload rds_rdma and rds first\n"
                );
            }
        })?;
        Ok(Self {
            _client: Client::new(c"rds_ib_rs", directory.0.clone())?,
            _listener: listener,
            directory,
        })
    }
}
