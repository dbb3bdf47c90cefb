// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` lists, whose records `linux/rds.h` describes.

use crate::Socket;
use libc::c_int;
use std::io::{ErrorKind, Result};

pub const COUNTERS: c_int = 10000;
pub const CONNECTIONS: c_int = 10001;
pub const SEND_MESSAGES: c_int = 10003;
pub const RETRANS_MESSAGES: c_int = 10004;
pub const RECV_MESSAGES: c_int = 10005;
pub const SOCKETS: c_int = 10006;
pub const IB_CONNECTIONS: c_int = 10008;

/// The list with IPv6 addresses that goes with `list`.
pub const fn for_ipv6(list: c_int) -> c_int {
    if list == CONNECTIONS { 10011 } else { list + 9 }
}

/// Returns the records of `list`, for the caller's network namespace.
pub fn records(list: c_int) -> Result<Vec<Vec<u8>>> {
    let (socket, mut buffer) = (Socket::new()?, vec![0; 8192]);
    loop {
        match socket.get_bytes(list, &mut buffer) {
            (Ok(each), len) => return Ok(buffer[..len].chunks(each).map(Vec::from).collect()),
            (Err(error), len) if error.raw_os_error() == Some(libc::ENOSPC) => {
                buffer.resize(len, 0)
            }
            (Err(error), _) => return Err(error),
        }
    }
}

/// Returns each counter's name and value.
pub fn counters() -> Result<Vec<(String, u64)>> {
    let read = |record: &Vec<u8>| {
        let (name, value) = record.split_last_chunk().ok_or(ErrorKind::InvalidData)?;
        let name = String::from_utf8_lossy(name).trim_end_matches('\0').into();
        Ok((name, u64::from_ne_bytes(*value)))
    };
    records(COUNTERS)?.iter().map(read).collect()
}

/// Returns the value of one counter.
pub fn counter(name: &str) -> Result<u64> {
    let found = counters()?.into_iter().find(|counter| counter.0 == name);
    Ok(found.ok_or(ErrorKind::NotFound)?.1)
}
