// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::proto::{
    backlog::Backlog,
    wire::cong_map::{locate, monitor_mask, next_congested, CongMap, MAP_LEN},
    wire::FRAGMENT_LEN,
};
use std::collections::VecDeque;

struct WholeMap([u8; MAP_LEN]);

impl CongMap for WholeMap {
    fn bytes(&self, index: usize) -> &[u8] {
        &self.0[index * FRAGMENT_LEN..][..FRAGMENT_LEN]
    }
}

/// The map in which `ports` are congested.
fn map(ports: &[u16]) -> WholeMap {
    let mut map = [0; MAP_LEN];
    for (byte, bit) in ports.iter().copied().map(locate) {
        map[byte] |= bit;
    }
    WholeMap(map)
}

const MIB: usize = 1 << 20;

fn admit(backlog: &mut Backlog, len: usize, memory: usize, limit: usize) -> bool {
    let has_room = backlog.has_room(limit, false);
    if has_room {
        backlog.add(len, memory, limit);
    }
    has_room
}

#[test]
fn the_congested_ports_are_found_in_order() {
    let ports = [0, 3, 7, 8, 5001, 65535];
    let WholeMap(map) = map(&ports);
    let after = |port: &u16| next_congested(&map, port.checked_add(1)?);
    assert!(std::iter::successors(next_congested(&map, 0), after).eq(ports));
}

#[test]
fn a_map_is_empty_only_without_any_port() {
    assert!(map(&[]).is_empty());
    for port in [0, 3, 5001, 65535] {
        assert!(!map(&[port]).is_empty() && map(&[port]).is_congested(port));
    }
    assert_eq!(monitor_mask(5001), 1 << 9);
}

#[test]
fn ports_count_from_the_lowest_bit() {
    assert_eq!(
        [0, 7, 8, 65535].map(locate),
        [(0, 1), (0, 0x80), (1, 1), (MAP_LEN - 1, 0x80)]
    );
}

#[test]
fn congested_above_the_limit_until_below_half() {
    let mut backlog = Backlog::default();
    // Empty messages count as one byte.
    for held in 1..=101 {
        assert!(admit(&mut backlog, 0, 64, 100));
        assert_eq!(backlog.is_congested(), held > 100);
    }
    for held in (0..=100).rev() {
        assert!(!backlog.remove(0, 64, 100));
        assert_eq!(backlog.is_congested(), held >= 50);
    }
}

#[test]
fn memory_congests_at_half_the_hard_limit_and_refuses_at_it() {
    // The hard limit is 20 MiB.
    let (mut backlog, limit) = (Backlog::default(), 2 * MIB);
    for held in 1..=20 {
        assert!(admit(&mut backlog, 1, MIB, limit));
        assert_eq!(backlog.is_congested(), held > 10);
    }
    assert!(!backlog.has_refused());
    assert!(!admit(&mut backlog, 1, 1, limit));
    for held in (0..20).rev() {
        assert_eq!(backlog.remove(1, MIB, limit), held == 9);
        assert_eq!(backlog.has_refused(), held > 9);
        assert_eq!(backlog.is_congested(), held >= 5);
    }
}

#[test]
fn a_drained_queue_is_clear_whatever_its_limits_were() {
    for_seeds(1000, |rng| {
        let limits = [0, 1, 5000, 8 * MIB, usize::MAX];
        let (mut backlog, mut queue) = (Backlog::default(), VecDeque::new());
        for _ in 0..100 {
            let (len, limit) = (rng.pick(&[0, 1, 4096, MIB, MIB]), rng.pick(&limits));
            if !rng.one_in(4) {
                if admit(&mut backlog, len, len + 64, limit) {
                    queue.push_back(len);
                }
            } else if let Some(len) = queue.pop_front() {
                backlog.remove(len, len + 64, limit);
            }
        }
        let (owed, limit) = (backlog.has_refused(), rng.pick(&limits));
        let renewals = queue
            .iter()
            .filter(|&&len| backlog.remove(len, len + 64, limit))
            .count();
        assert_eq!(renewals, usize::from(owed));
        assert!(!backlog.is_congested());
    });
}
