// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` lists, as `linux/rds.h` lays their records out.

use super::{namespace::Namespace, regions, status};
use crate::kapi::errno::ENOPROTOOPT;
use crate::{
    address::Name,
    kapi::mem,
    peer::{Host, Peer},
    proto::FRAGMENT_LEN,
    stats,
};
use core::net::{IpAddr, Ipv6Addr};
use kernel::{page::PAGE_SIZE, prelude::*, uaccess::UserSlice};

pub(super) const FIRST: u32 = 10000;
pub(super) const LAST: u32 = 10017;

/// Our own lists, whose records `status.rs` makes.
pub(super) const PEER_STATUS: u32 = 1001;
pub(super) const SOCKET_STATUS: u32 = 1002;
pub(super) const DEVICE_STATUS: u32 = 1004;

#[derive(Clone, Copy)]
enum List {
    Counters,
    Connections,
    Unsent,
    Unacked,
    Unread,
    Sockets,
    Links,
    PeerStatus,
    SocketStatus,
    DeviceStatus,
}

/// The list that an option names, whether it is the one for IPv6, and the length of its records.
fn look_up(option: u32) -> Option<(List, bool, usize)> {
    Some(match option {
        10000 => (List::Counters, false, 40),
        10001 => (List::Connections, false, 42),
        10003 => (List::Unsent, false, 26),
        10004 => (List::Unacked, false, 26),
        10005 => (List::Unread, false, 26),
        10006 => (List::Sockets, false, 28),
        10008 => (List::Links, false, 68),
        10011 => (List::Connections, true, 65),
        10012 => (List::Unsent, true, 50),
        10013 => (List::Unacked, true, 50),
        10014 => (List::Unread, true, 50),
        10015 => (List::Sockets, true, 52),
        10017 => (List::Links, true, 92),
        PEER_STATUS => (List::PeerStatus, true, status::PEER_LEN),
        SOCKET_STATUS => (List::SocketStatus, true, status::SOCKET_LEN),
        DEVICE_STATUS => (List::DeviceStatus, true, status::DEVICE_LEN),
        _ => return None,
    })
}

/// What [`take`] found.
pub(super) struct Snapshot {
    /// How many bytes the list has.
    pub(super) total: usize,
    /// `None` if they did not fit.
    pub(super) record_len: Option<usize>,
}

/// Copies the list that `option` names to `room` bytes at `buffer`, if it fits. May sleep.
pub(super) fn take(
    namespace: &Namespace,
    option: u32,
    buffer: UserPtr,
    room: i32,
) -> Result<Snapshot> {
    let room = usize::try_from(room)?;
    if room > i32::MAX as usize - PAGE_SIZE {
        return Err(EINVAL);
    }
    let (list, is_wide, record_len) = look_up(option).ok_or(ENOPROTOOPT)?;
    // A bad buffer is an error even if the list is empty.
    let (mut first, mut again) = UserSlice::new(buffer, room.min(1)).reader_writer();
    if room != 0 {
        again.write(&first.read::<u8>()?)?;
    }

    // Lists are walked under spinlocks, so the memory comes first, and more if the list outgrew it.
    let mut capacity = PAGE_SIZE;
    loop {
        let mut sheet = Sheet {
            bytes: KVVec::with_capacity(capacity.min(room), mem::charged()?)?,
            total: 0,
            is_wide,
        };
        sheet.fill(namespace, list);
        let total = sheet.total;
        if total > room {
            let record_len = None;
            return Ok(Snapshot { total, record_len });
        }
        if total == sheet.bytes.len() {
            UserSlice::new(buffer, total)
                .writer()
                .write_slice(&sheet.bytes)?;
            let record_len = Some(record_len);
            return Ok(Snapshot { total, record_len });
        }
        capacity = total + total / 4;
    }
}

/// Records, as many as fit.
pub(super) struct Sheet {
    bytes: KVVec<u8>,
    /// How long all of them would be.
    total: usize,
    /// Whether addresses have 16 bytes. Only such a list has IPv6 entries, and unbound sockets.
    is_wide: bool,
}

impl Sheet {
    fn fill(&mut self, namespace: &Namespace, list: List) {
        let directory = &namespace.directory;
        match list {
            List::DeviceStatus => self.device_status(directory),
            List::Counters => {
                for (name, total) in stats::totals() {
                    self.text::<32>(name).put(&total.to_ne_bytes());
                }
            }
            List::Sockets => self.sockets(namespace),
            List::Unread => self.unread(namespace),
            List::PeerStatus => self.peer_status(directory),
            List::SocketStatus => self.socket_status(namespace),
            _ => directory.for_each_host(|host| {
                if !self.is_wide && host.address.ip().is_ipv6() {
                    return;
                }
                host.for_each_peer(|peer| match list {
                    List::Connections => self.connection(host, peer),
                    List::Links => self.link(host, peer),
                    _ => self.queued(host, peer, matches!(list, List::Unacked)),
                });
                if let List::Connections = list {
                    host.for_each_loop(|dest, last| {
                        let ends = [host.address.ip(), dest.ip()];
                        self.connection_record(
                            (last + 1, last + 1),
                            ends,
                            "loopback",
                            CONNECTED,
                            0,
                        );
                    });
                }
            }),
        }
    }

    fn connection(&mut self, host: &Host, peer: &Peer) {
        let Some(report) = peer.report() else { return };
        let flags = match report.link {
            Some(_) => CONNECTED,
            None => CONNECTING * u8::from(report.is_connecting),
        };
        let ends = [host.address.ip(), peer.remote().ip()];
        self.connection_record(report.next_numbers, ends, "infiniband", flags, peer.tos());
    }

    fn connection_record(
        &mut self,
        next: (u64, u64),
        ends: [IpAddr; 2],
        transport: &str,
        flags: u8,
        tos: u8,
    ) {
        self.put(&next.0.to_ne_bytes()).put(&next.1.to_ne_bytes());
        self.addresses(ends).text::<16>(transport).put(&[flags]);
        if !self.is_wide {
            self.put(&[tos]);
        }
    }

    fn link(&mut self, host: &Host, peer: &Peer) {
        let Some(report) = peer.report() else { return };
        let (mut gids, mut sizes, mut cached_kib) = ([[0; 16]; 2], [0; 5], 0u32);
        if let Some(link) = report.link {
            let shape = link.shape;
            let (sends, receives) = (shape.sends.into(), shape.receives.into());
            let regions = host.directory.common.regions.limit;
            gids = link.gids;
            sizes = [
                sends,
                receives,
                shape.send_sges(),
                regions,
                regions::MAX_PAGES as u32,
            ];
            cached_kib = receives * (FRAGMENT_LEN >> 10) as u32;
        }
        self.addresses([host.address.ip(), peer.remote().ip()]);
        self.put(gids.as_flattened())
            .put(sizes.map(u32::to_ne_bytes).as_flattened());
        self.put(&[peer.tos(), peer.tos() & 0xf, 0, 0])
            .put(&cached_kib.to_ne_bytes());
    }

    fn queued(&mut self, host: &Host, peer: &Peer, started: bool) {
        peer.for_each_message(started, |message| {
            let ends = [
                (host.address, message.source_port),
                (peer.remote(), message.dest_port),
            ];
            let ends = ends.map(|(address, port)| Name { address, port });
            self.message(message.sequence(), message.len(), ends, peer.tos());
        });
    }

    fn unread(&mut self, namespace: &Namespace) {
        namespace.for_each_socket(|socket| {
            let name = socket.bound.as_ref().map(|bound| bound.name());
            let Some(name) = name.filter(|name| self.is_wide || name.address.ip().is_ipv4()) else {
                return;
            };
            for datagram in &socket.state.lock().received {
                let message = &datagram.message;
                self.message(
                    message.sequence,
                    datagram.len(),
                    [name, message.source],
                    message.tos,
                );
            }
        });
    }

    fn message(&mut self, sequence: u64, len: usize, ends: [Name; 2], tos: u8) {
        self.put(&sequence.to_ne_bytes())
            .put(&(len as u32).to_ne_bytes());
        self.names(ends.map(Some)).put(&[0, tos]);
    }

    fn sockets(&mut self, namespace: &Namespace) {
        namespace.for_each_socket(|socket| {
            let name = socket.bound.as_ref().map(|bound| bound.name());
            if !self.is_wide && !name.is_some_and(|name| name.address.ip().is_ipv4()) {
                return;
            }
            let state = socket.state.lock();
            let inode = state.sock.as_ref().map_or(0, |sock| sock.inode());
            self.put(&(state.send_limit() as u32).to_ne_bytes());
            self.names([name, state.default_dest]);
            self.put(&(state.receive_limit() as u32).to_ne_bytes())
                .put(&inode.to_ne_bytes());
        });
    }

    /// Both addresses, and then both ports.
    fn names(&mut self, names: [Option<Name>; 2]) -> &mut Self {
        let nobody = Ipv6Addr::UNSPECIFIED.into();
        self.addresses(names.map(|name| name.map_or(nobody, |name| name.address.ip())));
        let ports = names.map(|name| name.map_or(0, |name| name.port).to_be_bytes());
        self.put(ports.as_flattened())
    }

    fn addresses(&mut self, addresses: [IpAddr; 2]) -> &mut Self {
        for address in addresses {
            match (address, self.is_wide) {
                (IpAddr::V4(address), false) => self.put(&address.octets()),
                (IpAddr::V4(address), true) => self.put(&address.to_ipv6_mapped().octets()),
                (IpAddr::V6(_), false) => self.put(&[0; 4]),
                (IpAddr::V6(address), true) => self.put(&address.octets()),
            };
        }
        self
    }

    /// `text`, padded with zeroes.
    fn text<const N: usize>(&mut self, text: &str) -> &mut Self {
        let mut bytes = [0; N];
        bytes
            .iter_mut()
            .zip(text.bytes())
            .for_each(|(to, from)| *to = from);
        self.put(&bytes)
    }

    /// Whether one of its records, which have `len` bytes, starts with `fields`.
    pub(super) fn has_record(&self, len: usize, fields: &[&[u8]]) -> bool {
        self.bytes.chunks_exact(len).any(|record| {
            let mut fields = fields.iter();
            fields
                .try_fold(record, |rest, it| rest.strip_prefix(*it))
                .is_some()
        })
    }

    pub(super) fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.total += bytes.len();
        if self.total <= self.bytes.capacity() {
            // There is room, so this allocates nothing and cannot fail.
            let _ = self.bytes.extend_from_slice(bytes, GFP_NOWAIT);
        }
        self
    }
}

/// The flags of a connection.
const CONNECTING: u8 = 2;
const CONNECTED: u8 = 4;
