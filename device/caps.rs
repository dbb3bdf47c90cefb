// SPDX-License-Identifier: GPL-2.0

//! The sizes and the retry settings of a link's QP.

use crate::diag::sysctl;
use crate::kapi::rdma::{Device, QpCaps, RetryParams};
use crate::proto::{liveness, FRAGMENT_LEN, HEADER_LEN, MAX_FRAGS};

/// The fewest slots in a ring, whatever the sysctls say.
const MIN_SLOTS: usize = 4;

/// The longest frame that is copied to be sent.
const COPY_LEN: usize = 512;

/// A send gathers its header and its fragments. A payload in the process's own pages takes one more
/// piece, if it does not start a page. A receive scatters to a header and the fragments.
const EXTRA_SEND_SGES: u32 = 2;
const EXTRA_RECV_SGES: u32 = 1;

kernel::static_assert!(MAX_FRAGS + EXTRA_SEND_SGES as usize <= QpCaps::MAX_SEND_SGES);

/// How often a packet is sent again before the QP fails. `rdma_rxe` takes 7 to mean for ever.
const RETRY_COUNT: u8 = 6;

/// A sender waits for ever for the remote host to post a receive, and tries every 0.32 ms. The
/// default would have it wait for 655 ms.
const RNR_RETRY_COUNT: u8 = 7;
const MIN_RNR_TIMER: u8 = 10;

/// The most fragments that a frame on `device` can have. A device that allows none is of no use.
pub(crate) fn max_frags(device: &Device) -> u32 {
    let limits = device.limits();
    let send = limits.send_sges.saturating_sub(EXTRA_SEND_SGES);
    let receive = limits.recv_sges.saturating_sub(EXTRA_RECV_SGES);
    send.min(receive).min(MAX_FRAGS as u32)
}

/// The QP of a link on `device`. That of a link which `is_check` is never used.
pub(crate) fn qp_caps(device: &Device, is_check: bool) -> QpCaps {
    let (limits, frags) = (device.limits(), max_frags(device));
    // The two markers of a drain complete into the CQ too.
    let per_queue = limits.cq_depth.saturating_sub(2) / 2;
    let most = sysctl::MAX_SLOTS.min(limits.queue_depth.min(per_queue) as usize);
    let slots = |wanted: usize| (wanted * usize::from(!is_check)).max(MIN_SLOTS).min(most) as u16;
    QpCaps {
        sends: slots(sysctl::SENDS.get()),
        receives: slots(sysctl::RECEIVES.get()),
        send_sges: frags + EXTRA_SEND_SGES,
        recv_sges: frags + EXTRA_RECV_SGES,
        signal_every: sysctl::UNSIGNALED.get() as u16,
        copy_len: COPY_LEN,
        head_len: HEADER_LEN,
        body_len: FRAGMENT_LEN,
        retry: RetryParams {
            retry_count: RETRY_COUNT,
            ack_timeout: liveness::ack_timeout(sysctl::peer_timeout()),
            rnr_retry_count: RNR_RETRY_COUNT,
            min_rnr_timer: MIN_RNR_TIMER,
        },
    }
}
