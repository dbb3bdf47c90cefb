// SPDX-License-Identifier: GPL-2.0

//! Sends a message from one local address to another. The message arrives although the sending
//! socket is closed at once.
//!
//! Usage: `rds-example-hello 192.0.2.1:4000 192.0.2.3:4000`

use anyhow::{Result, bail};
use socket2::{Domain, Socket, Type};
use std::io::Read;
use std::net::SocketAddr;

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

    sender.send_to(b"hello", &to.into())?;
    drop(sender);

    let mut buffer = [0; 100];
    let len = receiver.read(&mut buffer)?;
    println!("{}", String::from_utf8_lossy(&buffer[..len]));
    Ok(())
}
