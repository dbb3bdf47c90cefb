// SPDX-License-Identifier: GPL-2.0

//! Control frames on the wire, and the tombstones behind them.

use super::*;
use crate::proto::restart::Tombstones;

const THEIRS: Incarnation = Incarnation {
    id: 0x0102_0304_0506_0708,
    generation: 9,
};

fn connect(endpoint: &mut Endpoint) {
    endpoint.link_lost();
    endpoint.agree(with_control(false));
}

fn numbers(endpoint: &mut Endpoint) -> Vec<u64> {
    let numbers = sent(endpoint).into_iter().map(|header| header.sequence);
    numbers.filter(|&number| number != 0).collect()
}

#[test]
fn a_hello_has_the_documented_bytes() {
    let bytes = Header::default().encode_control(ControlFrame::Hello(THEIRS));
    assert_eq!((bytes[24], bytes[26]), (0x80, 1));
    assert_eq!(
        bytes[32..],
        [1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 0, 9]
    );
    assert_eq!(
        Header::decode_control(&bytes),
        Some(ControlFrame::Hello(THEIRS))
    );
}

#[test]
fn only_wholly_sent_messages_are_kept_from_a_new_incarnation() {
    let mut endpoint = ready();
    connect(&mut endpoint);
    endpoint.enqueue(2, 3, data(1), false);
    endpoint.enqueue(2, 3, data(5000), false);
    assert_eq!(numbers(&mut endpoint), [0u64; 0], "before their hello");
    control(&mut endpoint, ControlFrame::Hello(THEIRS)).unwrap();
    assert_eq!(numbers(&mut endpoint), [1], "the probe");
    feed(&mut endpoint, ack(1), 0).unwrap();
    for _ in 0..2 {
        endpoint.transmit().unwrap();
    }

    connect(&mut endpoint);
    control(&mut endpoint, ControlFrame::Hello(Incarnation::default())).unwrap();
    assert_eq!(
        endpoint.state.session.queue.abandoned.pop().map(|it| it.0),
        Some(data(1))
    );
    assert_eq!(numbers(&mut endpoint), [1], "the probe");
    feed(&mut endpoint, ack(1), 0).unwrap();
    assert_eq!(numbers(&mut endpoint), [3, 3]);
}

#[test]
fn control_frames_out_of_turn_are_violations_and_unknown_ones_are_skipped() {
    let mut endpoint = ready();
    connect(&mut endpoint);
    control(&mut endpoint, ControlFrame::Hello(THEIRS)).unwrap();
    let unknown = Header {
        flags: CONTROL,
        ..Header::default()
    };
    assert_eq!(feed(&mut endpoint, unknown, 100), Ok(Arrival::Nothing));
    for frame in [ControlFrame::Hello(THEIRS), ControlFrame::Rewound] {
        assert_eq!(control(&mut endpoint, frame), Err(Violation::BadControl));
    }
}

#[test]
fn the_tombstones_of_plain_links_are_lost_last() {
    let mut endpoint = ready();
    let plain = endpoint.state.session.tombstone().unwrap();
    connect(&mut endpoint);
    control(&mut endpoint, ControlFrame::Hello(THEIRS)).unwrap();
    let expendable = endpoint.state.session.tombstone().unwrap();

    let mut tombstones = Tombstones::new(vec![None; 2], 7);
    assert!(!tombstones.insert(0, plain) && !tombstones.insert(1, expendable));
    assert!((2..9).all(|key| tombstones.insert(key, expendable)));
    assert!(tombstones.insert(9, plain) && tombstones.insert(10, expendable));
    assert_eq!([tombstones.take(&0), tombstones.take(&9)], [plain; 2]);
}

#[test]
fn a_lost_tombstone_changes_the_incarnation_of_later_sessions_alone() {
    let mut tombstones = Tombstones::new(vec![None; 2], 7);
    let first = tombstones.take(&0);
    let mut endpoint = Endpoint::new();
    endpoint.state.session.resume(first);
    assert_eq!(endpoint.state.session.tombstone(), None);
    connect(&mut endpoint);
    let used = endpoint.state.session.tombstone().unwrap();

    assert!(!tombstones.insert(0, used) && !tombstones.insert(1, used));
    // A peer that comes and goes reuses its slot.
    for _ in 0..5 {
        assert_eq!(tombstones.take(&1), used);
        assert!(!tombstones.insert(1, used));
    }
    assert_eq!(tombstones.take(&2), first);
    assert!(tombstones.insert(2, used));
    assert_eq!(tombstones.take(&1), used);
    assert!(![first, used].contains(&tombstones.take(&0)));
}
