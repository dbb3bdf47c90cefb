// SPDX-License-Identifier: GPL-2.0

use super::{data, for_seeds, ready, sent};
use crate::{
    endpoint::{Endpoint, Packet, Received},
    rng::Rng,
};
use std::collections::VecDeque;

/// One end of a link whose frames stay in flight for as long as the test likes.
struct Side {
    endpoint: Endpoint,
    window: usize,
    incoming: VecDeque<Packet>,
    /// Receives that were handled and are not posted again yet.
    used: usize,
    /// Messages that were queued for this side and have not arrived.
    expected: usize,
}

/// Ends that have `met` before need no probe, so they can spend all their credits at once.
fn pair(windows: [u32; 2], met: bool) -> [Side; 2] {
    [0, 1].map(|side| {
        let mut endpoint = if met { ready() } else { Endpoint::new() };
        endpoint.link_lost();
        endpoint.established(windows[side], windows[1 - side]);
        let window = windows[side] as usize;
        Side {
            endpoint,
            window,
            incoming: VecDeque::new(),
            used: 0,
            expected: 0,
        }
    })
}

fn send(sides: &mut [Side; 2], from: usize) -> bool {
    sides[from].used = 0;
    let Some(packet) = sides[from].endpoint.transmit() else {
        return false;
    };
    let to = &mut sides[1 - from];
    to.incoming.push_back(packet);
    assert!(
        to.incoming.len() + to.used <= to.window,
        "the receives are overrun"
    );
    true
}

fn receive(side: &mut Side) -> bool {
    let Some(packet) = side.incoming.pop_front() else {
        return false;
    };
    side.used += 1;
    if let Received::Message { .. } = side.endpoint.receive(&packet) {
        side.endpoint.commit(true);
        side.expected -= 1;
    }
    true
}

fn exchange(rng: &mut Rng, windows: [u32; 2], lengths: &[usize]) {
    let mut sides = pair(windows, rng.one_in(2));
    let one_way = rng.one_in(3);
    for _ in 0..rng.below(200) {
        let side = rng.index(2);
        match rng.below(5) {
            0 if !one_way || side == 0 => {
                sides[side]
                    .endpoint
                    .enqueue(2, 3, data(rng.pick(lengths)), rng.one_in(2));
                sides[1 - side].expected += 1;
            }
            1 => while send(&mut sides, side) {},
            2 => _ = send(&mut sides, side),
            _ => _ = receive(&mut sides[side]),
        }
    }
    let falls_silent = (0..50_000).any(|_| {
        !(send(&mut sides, 0)
            | send(&mut sides, 1)
            | receive(&mut sides[0])
            | receive(&mut sides[1]))
    });
    assert!(
        falls_silent,
        "grants answer grants with windows {windows:?}"
    );
    assert!(
        sides.iter().all(|side| side.expected == 0),
        "deadlock with windows {windows:?}"
    );
}

#[test]
fn small_windows_never_overrun_deadlock_or_chatter() {
    for_seeds(2000, |rng| {
        let windows = [(); 2].map(|()| 4 + rng.below(8) as u32);
        exchange(rng, windows, &[0, 1, 9000]);
    });
}

#[test]
fn windows_wider_than_one_grant_do_not_either() {
    for_seeds(50, |rng| {
        let windows = [(); 2].map(|()| rng.pick(&[4, 255, 256, 511, 512, 1024]));
        exchange(rng, windows, &[1, 1 << 20]);
    });
}

#[test]
fn credits_are_off_unless_both_sides_offer_them() {
    for (ours, theirs, frames) in [(0, 0, 3), (4, 0, 3), (0, 2, 3), (4, 2, 1)] {
        let mut endpoint = Endpoint::new();
        endpoint.established(ours, theirs);
        assert_eq!(
            sent(&mut endpoint).len(),
            frames,
            "offers of {ours} and {theirs}"
        );
    }
}
