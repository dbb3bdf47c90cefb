// SPDX-License-Identifier: GPL-2.0

//! Reliable Datagram Sockets over RDMA.
//!
//! `docs/architecture.md` shows the layers, and who owns what.

// Only `kapi` may lift this. `forbid` on each other module keeps that one from doing so itself.
#![deny(unsafe_code)]

#[forbid(unsafe_code)]
mod address;
#[forbid(unsafe_code)]
mod cause;
#[forbid(unsafe_code)]
mod cm;
#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod discard;
#[allow(unsafe_code)]
mod kapi;
#[forbid(unsafe_code)]
mod message;
#[forbid(unsafe_code)]
mod operation;
#[forbid(unsafe_code)]
mod pack;
#[forbid(unsafe_code)]
mod payload;
#[forbid(unsafe_code)]
mod peer;
#[forbid(unsafe_code)]
mod proto;
#[forbid(unsafe_code)]
mod recv;
#[forbid(unsafe_code)]
mod region;
#[forbid(unsafe_code)]
mod send;
#[forbid(unsafe_code)]
mod socket;
#[forbid(unsafe_code)]
mod stats;
#[forbid(unsafe_code)]
mod tunables;

use kapi::{net::Net, rdma::Client, sysctl::Sysctls};
use kernel::{prelude::*, sync::Arc};
use peer::Common;
use socket::{Member, Namespaces, Orphans};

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
        extensions: u8 {
            default: 255,
            description: "The wire extensions to offer: the sum of 1 packs, 2 large frames, 4 control frames",
        },
        max_peers: u32 {
            default: 4096,
            description: "The most address pairs that are kept at once",
        },
        max_regions: u32 {
            default: 65536,
            description: "The most memory regions that are kept at once",
        },
    },
}

/// What runs for as long as the module is loaded.
struct Service {
    // Dropped in this order.
    _sysctls: [Sysctls; 2],
    _client: Client<Namespaces>,
    /// The first namespace answers pings even while it has no socket.
    _initial: Member,
    namespaces: Arc<Namespaces>,
    orphans: Arc<Orphans>,
}

impl Drop for Service {
    fn drop(&mut self) {
        self.orphans.drain();
    }
}

impl Service {
    fn start() -> Result<Self> {
        let common = Common::new(
            kapi::module::parameter(&module_parameters::max_peers),
            kapi::module::parameter(&module_parameters::max_regions),
        )?;
        let namespaces = Namespaces::new(common)?;
        let initial = namespaces.join(Net::initial())?;
        initial.namespace().listen()?;
        Ok(Self {
            _sysctls: tunables::register()?,
            _client: Client::new(c"rds_ib_rs", namespaces.clone())?,
            _initial: initial,
            namespaces,
            orphans: Orphans::new()?,
        })
    }
}
