// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` lists of `<linux/rds.h>`.
//!
//! Each list but the counters has a narrow form for IPv4, and a *wide* form whose addresses have 16
//! bytes. Only the wide form has entries for IPv6 and for unbound sockets.

use super::info_writer::{InfoWriter, UserList};
use super::snapshot::{MessageList, NetInfo};
use super::stats;
use crate::kapi::{uapi, ENOPROTOOPT};
use crate::proto::{service_level, FRAGMENT_LEN};
use crate::types::{Ends, MAX_REGION_PAGES};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use zerocopy::FromZeros;

/// Whether `octets` are an IPv4 address, mapped into IPv6.
fn is_ipv4(octets: [u8; 16]) -> bool {
    Ipv6Addr::from(octets).to_ipv4_mapped().is_some()
}

/// Converts `octets` to the address field `T` of either form. The narrow form shows IPv6 as 0.
fn address<T: FromBytes>(octets: [u8; 16]) -> T {
    match T::read_from_suffix(&octets) {
        Ok((prefix, address)) if prefix.is_empty() || is_ipv4(octets) => address,
        _ => T::new_zeroed(),
    }
}

/// Returns `text`, padded with zeroes.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    core::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

/// Fills `$list` in the narrow or the wide form. In `$fill`, `Record` is the form's structure.
macro_rules! fill {
    ($list:ident, $is_wide:ident, $narrow:ident, $wide:ident, $fill:expr) => {
        if $is_wide {
            type Record = $wide;
            $list.fill::<Record>($fill)
        } else {
            type Record = $narrow;
            $list.fill::<Record>($fill)
        }
    };
}

/// Copies the list that `option` names to `list`. Returns the length of one record. May sleep.
pub(crate) fn get(net: &impl NetInfo, option: u32, list: &UserList) -> Result<usize> {
    use {uapi::*, MessageList::*};
    let wide = option >= RDS6_INFO_CONNECTIONS;
    let message_list = |which| messages(net, which, wide, list);
    match option {
        RDS_INFO_COUNTERS => list.fill(counters),
        RDS_INFO_CONNECTIONS => list.fill(|out| narrow_connections(net, out)),
        RDS6_INFO_CONNECTIONS => list.fill(|out| connections(net, |record, _| out.put(record))),
        RDS_INFO_SEND_MESSAGES | RDS6_INFO_SEND_MESSAGES => message_list(Unsent),
        RDS_INFO_RETRANS_MESSAGES | RDS6_INFO_RETRANS_MESSAGES => message_list(Unacked),
        RDS_INFO_RECV_MESSAGES | RDS6_INFO_RECV_MESSAGES => message_list(Unread),
        RDS_INFO_SOCKETS | RDS6_INFO_SOCKETS => sockets(net, wide, list),
        RDS_INFO_IB_CONNECTIONS | RDS6_INFO_IB_CONNECTIONS => links(net, wide, list),
        _ => Err(ENOPROTOOPT),
    }
}

fn counters(out: &mut InfoWriter<uapi::rds_info_counter>) {
    for (name, value) in stats::totals() {
        let name = padded(name);
        out.put(uapi::rds_info_counter { name, value });
    }
}

/// Calls `f` with the wide record of each connection, and with the connection's type of service.
fn connections(net: &impl NetInfo, mut f: impl FnMut(uapi::rds6_info_connection, u8)) {
    let mut put = |ends: Ends, (next_tx_seq, next_rx_seq), transport, flags: u32| {
        let record = uapi::rds6_info_connection {
            next_tx_seq,
            next_rx_seq,
            laddr: ends.local.octets(),
            faddr: ends.remote.octets(),
            transport: padded(transport),
            flags: flags as u8,
        };
        f(record, ends.tos);
    };
    let connected = uapi::RDS_INFO_CONNECTION_FLAG_CONNECTED;
    net.for_each_peer(|peer| {
        let flags = match peer.link {
            Some(_) => connected,
            None => uapi::RDS_INFO_CONNECTION_FLAG_CONNECTING * u32::from(peer.is_connecting),
        };
        put(peer.record.log.ends, peer.next_numbers, "infiniband", flags);
    });
    net.for_each_loopback(|ends, last| put(ends, (last + 1, last + 1), "loopback", connected));
}

fn narrow_connections(net: &impl NetInfo, out: &mut InfoWriter<uapi::rds_info_connection>) {
    connections(net, |wide, tos| {
        if is_ipv4(wide.laddr) {
            out.put(uapi::rds_info_connection {
                next_tx_seq: wide.next_tx_seq,
                next_rx_seq: wide.next_rx_seq,
                laddr: address(wide.laddr),
                faddr: address(wide.faddr),
                transport: wide.transport,
                flags: wide.flags,
                tos,
            });
        }
    });
}

fn links(net: &impl NetInfo, is_wide: bool, list: &UserList) -> Result<usize> {
    use uapi::{rds6_info_rdma_connection as Wide, rds_info_rdma_connection as Narrow};
    fill!(list, is_wide, Narrow, Wide, |out| {
        net.for_each_peer(|peer| {
            let (Ends { local, remote, tos }, link) = (peer.record.log.ends, peer.link.as_ref());
            let [src_gid, dst_gid] = link.map(|it| it.gids).unwrap_or_default();
            let max_recv_wr = link.map_or(0, |it| it.caps.receives.into());
            if is_wide || local.ip().is_ipv4() {
                out.put(Record {
                    src_addr: address(local.octets()),
                    dst_addr: address(remote.octets()),
                    src_gid,
                    dst_gid,
                    max_send_wr: link.map_or(0, |it| it.caps.sends.into()),
                    max_recv_wr,
                    max_send_sge: link.map_or(0, |it| it.caps.send_sges),
                    rdma_mr_max: link.map_or(0, |it| it.max_regions),
                    rdma_mr_size: link.map_or(0, |_| MAX_REGION_PAGES as u32),
                    tos,
                    sl: service_level(tos),
                    cache_allocs: max_recv_wr * (FRAGMENT_LEN >> 10) as u32,
                    ..FromZeros::new_zeroed()
                });
            }
        });
    })
}

fn messages(net: &impl NetInfo, kind: MessageList, wide: bool, list: &UserList) -> Result<usize> {
    use uapi::{rds6_info_message as Wide, rds_info_message as Narrow};
    fill!(list, wide, Narrow, Wide, |out| {
        net.for_each_message(kind, |message| {
            if wide || message.local.address.ip().is_ipv4() {
                out.put(Record {
                    seq: message.sequence,
                    len: message.len as u32,
                    laddr: address(message.local.address.octets()),
                    faddr: address(message.remote.address.octets()),
                    lport: message.local.port.to_be(),
                    fport: message.remote.port.to_be(),
                    flags: 0,
                    tos: message.tos,
                });
            }
        });
    })
}

fn sockets(net: &impl NetInfo, is_wide: bool, list: &UserList) -> Result<usize> {
    use uapi::{rds6_info_socket as Wide, rds_info_socket as Narrow};
    fill!(list, is_wide, Narrow, Wide, |out| {
        net.for_each_socket(|socket| {
            if is_wide || is_ipv4(socket.bound_addr) {
                out.put(Record {
                    sndbuf: socket.send_limit,
                    bound_addr: address(socket.bound_addr),
                    connected_addr: address(socket.connected_addr),
                    bound_port: socket.bound_port.to_be(),
                    connected_port: socket.connected_port.to_be(),
                    rcvbuf: socket.receive_limit,
                    inum: socket.inode,
                });
            }
        });
    })
}
