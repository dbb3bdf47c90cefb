// SPDX-License-Identifier: GPL-2.0

//! `rdsctl reset`.

use crate::module;
use crate::net::{self, Host};
use crate::output::complain;
use anyhow::{Context, Result, bail, ensure};

const AFTER_HELP: &str = "\
Examples:
  rdsctl reset db2                      every link to that host
  rdsctl reset -I 192.0.2.1 192.0.2.2   only those from one local address

  No message is lost, but an RDMA operation in flight is reported as failed.
  It needs CAP_NET_ADMIN.

Exit status:
  0  the links were dropped; those that are needed are reconnecting
  1  there is no such peer
  2  another error: no privilege, or a module that cannot do it";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct ResetArgs {
    /// Host name or address
    peer: String,
    /// Only links from this local address
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    source: Option<String>,
    /// Only links with this type of service
    #[arg(short = 'Q', long, value_name = "N")]
    tos: Option<u8>,
}

/// Resets the links to each address of the peer, and returns whether there were any.
pub fn run(args: &ResetArgs) -> Result<bool> {
    let name = &args.peer;
    let locals: Vec<Option<Host>> = match &args.source {
        Some(source) => net::hosts(source)?.into_iter().map(Some).collect(),
        None => vec![None],
    };
    let mut pairs = Vec::new();
    for remote in net::hosts(name)? {
        let fits =
            |local: &&Option<Host>| local.is_none_or(|it| it.ip.is_ipv4() == remote.ip.is_ipv4());
        pairs.extend(locals.iter().filter(fits).map(|&local| (local, remote)));
    }
    ensure!(
        !pairs.is_empty(),
        "--source and {name} are not both IPv4 or both IPv6"
    );
    pairs.sort();
    pairs.dedup();

    let (socket, mut found) = (module::open()?, false);
    for (local, remote) in pairs {
        let scope = remote.scope.max(local.map_or(0, |it| it.scope));
        let Err(error) = socket.reset(local.map(|it| it.ip), remote.ip, scope, args.tos) else {
            found = true;
            continue;
        };
        match error.raw_os_error() {
            Some(libc::ENOENT) => {}
            Some(libc::EPERM) => bail!("a reset needs CAP_NET_ADMIN (try: sudo)"),
            Some(libc::ENOPROTOOPT) => {
                bail!("the C modules cannot reset a peer: that takes rds_ib_rs")
            }
            _ => return Err(error).with_context(|| format!("cannot reset {remote}")),
        }
    }
    if !found {
        complain(format_args!(
            "no link to {name} is up or wanted (see: rdsctl status)"
        ));
    }
    Ok(found)
}
