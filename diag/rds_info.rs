// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` lists of `<linux/rds.h>`.
//!
//! Each list but the counters has a narrow form for IPv4, and a *wide* form whose addresses have 16
//! bytes. Only the wide form has entries for IPv6 and for unbound sockets.

use super::info_writer::{InfoWriter, UserList};
use super::snapshot::{MessageList, NetInfo, PeerSnapshot};
use super::stats;
use crate::kapi::{uapi, ENOPROTOOPT};
use crate::proto::{service_level, FRAGMENT_LEN};
use crate::types::{Address, Ends, MAX_REGION_PAGES};
use core::net::IpAddr;
use kernel::prelude::*;
use zerocopy::FromZeros;

/// An address in a record of either form.
trait InfoAddress {
    fn new(address: Option<Address>) -> Self;
}

impl InfoAddress for u32 {
    fn new(address: Option<Address>) -> Self {
        match address.map(Address::ip) {
            Some(IpAddr::V4(ip)) => ip.to_bits().to_be(),
            _ => 0,
        }
    }
}

impl InfoAddress for [u8; 16] {
    fn new(address: Option<Address>) -> Self {
        address.map_or([0; 16], Address::octets)
    }
}

fn address<T: InfoAddress>(address: impl Into<Option<Address>>) -> T {
    T::new(address.into())
}

/// Returns `text`, padded with zeroes.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    core::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

/// Adds a record about the `local` address to `out`, in the structure of the list's form.
macro_rules! put {
    ($out:ident, $is_wide:ident, $local:expr, $narrow:ident | $wide:ident $fields:tt) => {
        if $is_wide {
            $out.put(&uapi::$wide $fields);
        } else if Option::from($local).is_some_and(|local: Address| local.ip().is_ipv4()) {
            $out.put(&uapi::$narrow $fields);
        }
    };
}

/// Copies the list that `option` names to `list`. Returns the length of one record. May sleep.
pub(crate) fn get(net: &impl NetInfo, option: u32, list: &UserList) -> Result<usize> {
    use {uapi::*, MessageList::*};
    let is_wide = option >= RDS6_INFO_CONNECTIONS;
    let len = |narrow, wide| if is_wide { wide } else { narrow };
    let message_list = |which| {
        let len = len(
            size_of::<rds_info_message>(),
            size_of::<rds6_info_message>(),
        );
        list.fill(len, &|out| messages(net, which, is_wide, out))
    };
    match option {
        RDS_INFO_COUNTERS => list.fill(size_of::<rds_info_counter>(), &counters),
        RDS_INFO_CONNECTIONS | RDS6_INFO_CONNECTIONS => list.fill(
            len(
                size_of::<rds_info_connection>(),
                size_of::<rds6_info_connection>(),
            ),
            &|out| connections(net, is_wide, out),
        ),
        RDS_INFO_SEND_MESSAGES | RDS6_INFO_SEND_MESSAGES => message_list(Unsent),
        RDS_INFO_RETRANS_MESSAGES | RDS6_INFO_RETRANS_MESSAGES => message_list(Unacked),
        RDS_INFO_RECV_MESSAGES | RDS6_INFO_RECV_MESSAGES => message_list(Unread),
        RDS_INFO_SOCKETS | RDS6_INFO_SOCKETS => list.fill(
            len(size_of::<rds_info_socket>(), size_of::<rds6_info_socket>()),
            &|out| sockets(net, is_wide, out),
        ),
        RDS_INFO_IB_CONNECTIONS | RDS6_INFO_IB_CONNECTIONS => list.fill(
            len(
                size_of::<rds_info_rdma_connection>(),
                size_of::<rds6_info_rdma_connection>(),
            ),
            &|out| net.for_each_peer(|peer| link(&peer, is_wide, out)),
        ),
        _ => Err(ENOPROTOOPT),
    }
}

fn counters(out: &mut InfoWriter) {
    for (name, value) in stats::totals() {
        let name = padded(name);
        out.put(&uapi::rds_info_counter { name, value });
    }
}

fn connections(net: &impl NetInfo, is_wide: bool, out: &mut InfoWriter) {
    let mut put = |ends: Ends, (next_tx_seq, next_rx_seq), transport, flags: u32| {
        let wide = uapi::rds6_info_connection {
            next_tx_seq,
            next_rx_seq,
            laddr: address(ends.local),
            faddr: address(ends.remote),
            transport: padded(transport),
            flags: flags as u8,
        };
        if is_wide {
            out.put(&wide);
        } else if ends.local.ip().is_ipv4() {
            out.put(&uapi::rds_info_connection {
                next_tx_seq,
                next_rx_seq,
                laddr: address(ends.local),
                faddr: address(ends.remote),
                transport: wide.transport,
                flags: wide.flags,
                tos: ends.tos,
            });
        }
    };
    let connected = uapi::RDS_INFO_CONNECTION_FLAG_CONNECTED;
    net.for_each_loopback(|ends, last| put(ends, (last + 1, last + 1), "loopback", connected));
    net.for_each_peer(|peer| {
        let flags = match peer.link {
            Some(_) => connected,
            None => uapi::RDS_INFO_CONNECTION_FLAG_CONNECTING * u32::from(peer.is_connecting),
        };
        put(peer.record.log.ends, peer.next_numbers, "infiniband", flags);
    });
}

fn link(peer: &PeerSnapshot, is_wide: bool, out: &mut InfoWriter) {
    let (Ends { local, remote, tos }, link) = (peer.record.log.ends, peer.link.as_ref());
    let [src_gid, dst_gid] = link.map(|it| it.gids).unwrap_or_default();
    let max_recv_wr = link.map_or(0, |it| it.caps.receives.into());
    put!(
        out,
        is_wide,
        local,
        rds_info_rdma_connection
            | rds6_info_rdma_connection {
                src_addr: address(local),
                dst_addr: address(remote),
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
            }
    );
}

fn messages(net: &impl NetInfo, which: MessageList, is_wide: bool, out: &mut InfoWriter) {
    net.for_each_message(which, |message| {
        put!(
            out,
            is_wide,
            message.local.address,
            rds_info_message
                | rds6_info_message {
                    seq: message.sequence,
                    len: message.len as u32,
                    laddr: address(message.local.address),
                    faddr: address(message.remote.address),
                    lport: message.local.port.to_be(),
                    fport: message.remote.port.to_be(),
                    flags: 0,
                    tos: message.tos,
                }
        );
    });
}

fn sockets(net: &impl NetInfo, is_wide: bool, out: &mut InfoWriter) {
    net.for_each_socket(|socket| {
        let (local, dest) = (socket.name.map(|it| it.address), socket.default_dest);
        put!(
            out,
            is_wide,
            local,
            rds_info_socket
                | rds6_info_socket {
                    sndbuf: socket.send_limit as u32,
                    bound_addr: address(local),
                    connected_addr: address(dest.map(|it| it.address)),
                    bound_port: socket.name.map_or(0, |it| it.port.to_be()),
                    connected_port: dest.map_or(0, |it| it.port.to_be()),
                    rcvbuf: socket.receive_limit as u32,
                    inum: socket.inode,
                }
        );
    });
}
