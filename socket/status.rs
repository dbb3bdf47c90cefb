// SPDX-License-Identifier: GPL-2.0

//! The records and the reset of `docs/status-interface.md`.

use super::{info::Sheet, namespace::Namespace};
use crate::{
    address::{Address, Name},
    cause::Cause,
    peer::{Directory, History, Report},
    proto::dial::Millis,
};
use kernel::prelude::*;

/// The lengths of the records.
pub(super) const PEER_LEN: usize = 184;
pub(super) const SOCKET_LEN: usize = 80;
pub(super) const DEVICE_LEN: usize = 68;

/// The states of a peer.
const WAITING: u8 = 0;
const CONNECTING: u8 = 1;
const UP: u8 = 2;
const IDLE: u8 = 3;

impl Sheet {
    pub(super) fn peer_status(&mut self, directory: &Directory) {
        directory.for_each_host(|host| {
            host.for_each_peer(|peer| {
                if let Some(report) = peer.report() {
                    self.peer_record(&report.history, Some(&report), host.now());
                }
            });
        });
        directory.for_each_idle(|history| {
            self.peer_record(history, None, directory.common.now());
        });
    }

    /// An idle peer has no `report`.
    fn peer_record(&mut self, history: &History, report: Option<&Report>, now: Millis) {
        let ends = history.ends;
        let scope = ends.local.scope().max(ends.remote.scope()).to_ne_bytes();
        let name: [&[u8]; 4] = [
            &ends.local.octets(),
            &ends.remote.octets(),
            &scope,
            &[ends.tos],
        ];
        // It may have been forgotten since it was listed.
        if report.is_none() && self.has_record(PEER_LEN, &name) {
            return;
        }
        let [queued, unacked] = report.map_or_else(Default::default, |report| report.loads);
        let link = report.and_then(|report| report.link.as_ref());
        let state = match report {
            None => IDLE,
            Some(_) if link.is_some() => UP,
            Some(report) if report.is_connecting => CONNECTING,
            Some(_) => WAITING,
        };
        let flags = u8::from(report.is_some_and(|report| report.is_congested))
            | link.map_or(0, |it| {
                u8::from(it.is_refusing) << 1 | u8::from(it.is_faint) << 2
            });
        let features = link.map_or(0, |link| link.framing.features());
        let frame_len = link.map_or(0, |link| link.framing.frame_len() as u32);
        let (failure, failed_at) = history.failure.unzip();
        let reason = |cause: Option<Cause>| cause.map_or(0, |it| it.reason() as u16).to_ne_bytes();
        let deadline = report.and_then(|report| report.deadline);
        let numbers = [
            now.saturating_sub(history.since),
            failed_at.map_or(u64::MAX, |time| now.saturating_sub(time)),
            deadline.map_or(u64::MAX, |time| time.saturating_sub(now)),
            history.links.saturating_sub(1),
            queued.bytes as u64,
            unacked.bytes as u64,
        ];

        for field in name {
            self.put(field);
        }
        self.put(&[state, flags, features])
            .put(&frame_len.to_ne_bytes())
            .put(&reason(history.went_down))
            .put(&reason(failure))
            .put(&failure.map_or(0, Cause::errno).to_ne_bytes())
            .put(&history.failed_attempts.to_ne_bytes())
            .put(numbers.map(u64::to_ne_bytes).as_flattened())
            .put(&(queued.messages as u32).to_ne_bytes())
            .put(&(unacked.messages as u32).to_ne_bytes())
            .put(&link.map_or(0, |link| link.round_trip).to_ne_bytes())
            .put(&history.device);
    }

    pub(super) fn device_status(&mut self, directory: &Directory) {
        directory.common.devices.for_each(|name, usability| {
            self.put(name).put(&(usability as u32).to_ne_bytes());
        });
    }

    pub(super) fn socket_status(&mut self, namespace: &Namespace) {
        namespace.for_each_socket(|socket| {
            let name = socket.bound.as_ref().map(|bound| bound.name());
            let state = socket.state.lock();
            let names = [name, state.default_dest];
            let octets = |name: Option<Name>| name.map_or([0; 16], |it| it.address.octets());
            let port = |name: Option<Name>| name.map_or(0, |it| it.port).to_ne_bytes();
            let numbers = [
                state.sock.as_ref().map_or(0, |sock| sock.inode()),
                state.unacked.total() as u64,
                state.backlog.bytes() as u64,
            ];
            self.put(names.map(octets).as_flattened())
                .put(&name.map_or(0, |it| it.address.scope()).to_ne_bytes())
                .put(names.map(port).as_flattened())
                .put(numbers.map(u64::to_ne_bytes).as_flattened())
                .put(&(state.send_limit() as u32).to_ne_bytes())
                .put(&(state.receive_limit() as u32).to_ne_bytes())
                .put(&[state.options.tos, state.backlog.is_congested().into()])
                .put(&[0; 6]);
        });
    }
}

/// Resets the peers that `value` names. Who may do so is checked before the value is. May sleep.
pub(super) fn reset(directory: &Directory, value: Result<[u8; 40]>) -> Result {
    if !directory.net.is_administered_by_caller() {
        return Err(EPERM);
    }
    let [addresses @ .., a, b, c, d, e, f, g, h] = value?;
    let (local, remote) = addresses.split_at(16);
    let scope = u32::from_ne_bytes([a, b, c, d]);
    let tos = match i32::from_ne_bytes([e, f, g, h]) {
        -1 => None,
        tos => Some(u8::try_from(tos)?),
    };
    let is = |address: Address, octets: &[u8]| {
        address.octets() == octets && (scope == 0 || [0, scope].contains(&address.scope()))
    };

    let mut is_found = false;
    directory.for_each_host(|host| {
        if local == [0; 16] || is(host.address, local) {
            host.for_each_peer(|peer| {
                if is(peer.remote(), remote) && tos.is_none_or(|tos| tos == peer.tos()) {
                    is_found |= peer.reset();
                }
            });
        }
    });
    is_found.then_some(()).ok_or(ENOENT)
}
