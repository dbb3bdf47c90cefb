// SPDX-License-Identifier: GPL-2.0

//! Congestion between two hosts, where the maps have to cross the wire.

use crate::congestion::{LIMIT, SIZE, congest};
use crate::fixture::*;
use rds::Buffer;
use std::io::Result;
use std::net::Ipv4Addr;
use std::sync::Arc;

/// A port in each of the map's two fragments, on bits that a wrong byte or bit order would move.
const PORTS: [u16; 2] = [5001, 60003];
/// Where the writer says how much to read.
const CONTROL: u16 = 5000;

/// Prints `ready`, and then reads each port only when the writer says so.
pub fn slow_reader(local: Ipv4Addr, peer: Ipv4Addr) -> Result<()> {
    let control = bound_to(at(local, CONTROL))?;
    let sockets = [
        bound_to(at(local, PORTS[0]))?,
        bound_to(at(local, PORTS[1]))?,
    ];
    for socket in &sockets {
        socket.set_buffer(Buffer::Receive, LIMIT)?;
    }
    println!("ready");
    for (socket, port) in sockets.iter().zip(PORTS) {
        let queued = control.recv_from(&mut [], libc::MSG_TRUNC)?.len;
        for tag in 0..queued {
            expect(socket, at(peer, port), &payload(tag, SIZE));
        }
        expect(socket, at(peer, port), b"held");
        socket.send_to(b"done", &to(peer, port), 0)?;
    }
    settle(local, peer)
}

/// Congests each port, and asserts that a blocked send ends when the reader catches up.
pub fn fast_writer(local: Ipv4Addr, peer: Ipv4Addr) -> Result<()> {
    let control = bound(local)?;
    for port in PORTS {
        let socket = Arc::new(bound_to(at(local, port))?);
        socket.connect(at(peer, port))?;
        let queued = congest(&socket, local, peer)?;
        let sender = socket.clone();
        let writer = Blocked::on(move || sender.send(b"held", 0));
        control.send_to(&vec![0; queued], &to(peer, CONTROL), 0)?;
        writer.finish()?;
        expect(&socket, at(peer, port), b"done");
    }
    Ok(())
}
