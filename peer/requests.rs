// SPDX-License-Identifier: GPL-2.0

//! How a namespace passes a connection request to its peer, or answers it itself.

use super::context::PeerKey;
use super::pernet::PerNet;
use crate::cm::listen;
use crate::diag::Counter;
use crate::kapi::log;
use crate::kapi::rdma::{Acceptor, ConnectRequest};
use crate::proto::{AddressPair, CheckAnswer, Purpose};
use crate::types::Ends;
use kernel::sync::atomic::Relaxed;
use kernel::sync::Arc;

impl PerNet {
    fn answer_check(&self, request: ConnectRequest<'_>, is_admitted: bool) {
        let device = self.context.globals.devices.usable(request.device().key());
        let is_admitted = is_admitted && device.is_some();
        let answer = CheckAnswer {
            is_admitted,
            is_drained: device.is_some_and(|it| it.is_drained.load(Relaxed)),
            incarnation: self.context.incarnation as u32 * u32::from(is_admitted),
        };
        request.reject(&answer.encode());
    }
}

impl Acceptor for PerNet {
    /// If we lack the means to accept a request now, it is rejected, and its sender tries again.
    fn request(self: Arc<Self>, request: ConnectRequest<'_>) {
        let Some((ends, path, data)) = listen::read_request(&request) else {
            return;
        };
        let (homes, purpose) = (ends.pair(), data.path.map(|it| it.purpose));
        let (is_mirror, is_pinned) = (
            ends.local == ends.remote,
            purpose == Some(Purpose::Registration),
        );
        let is_admitted = match is_pinned {
            true => is_mirror && path == homes,
            false => self.context.groups.of(homes).admits(homes, path),
        };
        if purpose == Some(Purpose::Check) {
            return self.answer_check(request, is_admitted);
        } else if !is_admitted {
            let (
                AddressPair { local, remote },
                Ends {
                    local: ours,
                    remote: theirs,
                    ..
                },
            ) = (path, ends);
            Counter::BadRequest.count();
            log::warn_limited(format_args!(
                "rejecting a request from {remote} to {local} for the link from {theirs} to \
                 {ours}: no group that this host knows joins those addresses"
            ));
            return;
        }
        let (key, root) = (
            PeerKey {
                ends,
                is_mirror,
                is_pinned,
            },
            &self.context.globals.root,
        );
        if let Ok(peer) = self.with_address(ends.local, |local| local.peer(key, root)) {
            if peer.request_arrived(request, path, data).is_err() {
                // A peer that was made for this request is forgotten again.
                peer.review();
            }
        }
    }
}
