// SPDX-License-Identifier: GPL-2.0

//! How much memory peers and links take, for `scripts/link-memory`.

use crate::fixture::*;
use rds::PING_PORT;
use std::fs;
use std::io::Result;
use std::net::Ipv4Addr;
use std::time::Duration;

/// The KiB that are neither free nor a process's or a file's, once that has stopped changing.
fn used_kib() -> Result<i64> {
    let measure = || -> Result<i64> {
        fs::write("/proc/sys/vm/stat_refresh", "1")?;
        let text = fs::read_to_string("/proc/meminfo")? + &fs::read_to_string("/proc/zoneinfo")?;
        let amount = |line: &str| {
            let mut words = line.split_whitespace();
            let factor = match words.next()? {
                "MemTotal:" => 1,
                "MemFree:" | "Cached:" | "AnonPages:" => -1,
                // Free pages on the lists of each CPU.
                "count:" => -4,
                _ => return None,
            };
            Some(factor * words.next()?.parse::<i64>().ok()?)
        };
        Ok(text.lines().filter_map(amount).sum())
    };
    let mut last = measure()?;
    for _ in 0..30 {
        std::thread::sleep(Duration::from_secs(1));
        let before = std::mem::replace(&mut last, measure()?);
        if (last - before).abs() < 16 {
            break;
        }
    }
    Ok(last)
}

/// Prints the KiB of a peer that is down, and then of one end of a link.
///
/// The device has 192.0.2.100 to 192.0.2.119, and nobody has those from 192.0.2.200 on.
pub fn weigh(pairs: u8) -> Result<()> {
    let address = |host: u8| Ipv4Addr::new(192, 0, 2, host);
    let sockets = (100..110)
        .map(|host| bound(address(host)))
        .collect::<Result<Vec<_>>>()?;
    // What the first link on a device brings with it is not counted.
    settle(A, B)?;
    for (first, ends) in [(200, 1), (110, 2)] {
        let before = used_kib()?;
        for n in 0..pairs {
            let (socket, peer) = (
                &sockets[usize::from(n % 10)],
                at(address(first + n / 10), PING_PORT),
            );
            socket.send_to(b"", &peer.into(), 0)?;
            if ends == 2 {
                expect(socket, peer, b"");
            }
        }
        println!("{}", (used_kib()? - before) / (ends * i64::from(pairs)));
    }
    Ok(())
}
