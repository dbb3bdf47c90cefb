// SPDX-License-Identifier: GPL-2.0

//! Sends a message from one local address to another, and closes without losing it.
//!
//! Usage: `rds-example-hello 192.0.2.1:4000 192.0.2.3:4000`

use anyhow::{Result, bail};
use socket2::{Domain, Socket, Type};
use std::io::Read;
use std::net::SocketAddr;
use std::time::Duration;

fn open(address: SocketAddr) -> Result<Socket> {
    let socket = Socket::new(Domain::from(libc::AF_RDS), Type::SEQPACKET, None)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn main() -> Result<()> {
    let addresses = std::env::args().skip(1).map(|word| word.parse());
    let [from, to] = addresses.collect::<Result<Vec<SocketAddr>, _>>()?[..] else {
        bail!("usage: rds-example-hello ADDRESS:PORT ADDRESS:PORT");
    };
    let (sender, mut receiver) = (open(from)?, open(to)?);

    // Without this, closing discards what the other side has not yet acknowledged.
    sender.set_linger(Some(Duration::from_secs(30)))?;
    sender.send_to(b"hello", &to.into())?;
    drop(sender);

    let mut buffer = [0; 100];
    let len = receiver.read(&mut buffer)?;
    println!("{}", String::from_utf8_lossy(&buffer[..len]));
    Ok(())
}
