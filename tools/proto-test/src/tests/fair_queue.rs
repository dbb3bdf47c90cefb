// SPDX-License-Identifier: GPL-2.0

//! How flows share a link.

use super::*;
use crate::proto::{
    fair_queue::{message_cost, MAX_WAITING},
    queue::MessageQueue,
    sender::MAX_POSTED,
    wire::header::ACK_REQUIRED,
};

const MIB: usize = 1 << 20;

/// Sends a frame, and returns the messages that it ends.
fn step(endpoint: &mut Endpoint) -> Vec<Payload> {
    endpoint.transmit().unwrap().finishes().collect()
}

/// Queues a message that is named by its source port.
fn enqueue(endpoint: &mut Endpoint, from: u16, len: usize) {
    let id = from.into();
    endpoint.enqueue(from, 50, Payload::Data { id, len }, false);
}

#[test]
fn a_small_message_waits_for_at_most_one_large_one() {
    // Flows with equal tags go by their keys, so the small flow has the lower and the higher one.
    for (packs, small) in [(false, 2), (false, 4), (true, 2), (true, 4)] {
        let mut endpoint = ready_with_control(packs);
        (0..16).for_each(|_| enqueue(&mut endpoint, 3, MIB));
        for frames in [1, 100, 255, 256, 257] {
            (0..frames).for_each(|_| drop(step(&mut endpoint)));
            enqueue(&mut endpoint, small, 64);
            let ended = std::iter::repeat_with(|| step(&mut endpoint)).flatten();
            let large = ended.take_while(|it| it.len() == MIB).count();
            assert!(large <= 1, "port {small} has waited for {large}");
        }
    }
}

#[test]
fn sixteen_flows_of_different_sizes_get_equal_bytes() {
    const SHARE: usize = 1 << 19;
    for packs in [false, true] {
        let mut endpoint = ready_with_control(packs);
        for flow in 0..16 {
            let len = 300 + 250 * usize::from(flow * flow);
            (0..2 * SHARE / len).for_each(|_| enqueue(&mut endpoint, 2 + flow, len));
        }
        // The first messages have skipped the flows, and count for no share.
        let mut skipped = endpoint.state.session.queue.numbered();
        while skipped > 0 {
            skipped = skipped.saturating_sub(step(&mut endpoint).len());
        }
        let mut served = [0; 16];
        while served.iter().sum::<usize>() < 16 * SHARE {
            for payload in step(&mut endpoint) {
                served[payload.id().unwrap() - 2] += message_cost(payload.len(), 0);
            }
        }
        let is_fair = served.iter().all(|it| it.abs_diff(SHARE) < SHARE / 8);
        assert!(is_fair, "{served:?}");
    }
}

#[test]
fn a_flow_that_comes_late_gets_no_more_than_its_share() {
    let mut endpoint = ready_with_control(false);
    (0..600).for_each(|_| enqueue(&mut endpoint, 2, 4096));
    (0..200).for_each(|_| drop(step(&mut endpoint)));
    (0..200).for_each(|_| enqueue(&mut endpoint, 3, 4096));
    // These may have had their numbers before the second flow came.
    (0..MAX_WAITING / 4096).for_each(|_| drop(step(&mut endpoint)));
    let ended = (0..100).flat_map(|_| step(&mut endpoint));
    let late = ended.filter(|it| it.id() == Some(3)).count();
    assert!((45..=55).contains(&late), "{late} of 100");
}

#[test]
fn the_window_stops_messages_until_an_ack_comes() {
    let mut endpoint = ready();
    let mut last = Header::default();
    for _ in 0..8192 + 10 {
        enqueue(&mut endpoint, 2, 1);
        last = sent(&mut endpoint).pop().unwrap_or(last);
    }
    assert_eq!(endpoint.state.session.queue.numbered(), 8192);
    assert_eq!(last.sequence, 1 + 8192);
    feed(&mut endpoint, ack(1 + 4), 0).unwrap();
    assert_eq!(sent(&mut endpoint).len(), 4);
}

#[test]
fn a_request_for_an_ack_covers_what_the_window_holds_back() {
    let mut endpoint = ready();
    for _ in 0..8192 + 10 {
        enqueue(&mut endpoint, 2, 1);
        sent(&mut endpoint);
    }
    endpoint.state.session.ask_for_ack();
    sent(&mut endpoint);
    feed(&mut endpoint, ack(1 + 8192), 0).unwrap();
    assert_eq!(sent(&mut endpoint).pop().unwrap().flags, ACK_REQUIRED);
}

#[test]
fn a_flow_waits_while_its_port_is_congested() {
    let mut endpoint = ready();
    let ports = |endpoint: &mut Endpoint| {
        let headers = sent(endpoint).into_iter();
        headers.map(|it| it.dest_port).collect::<Vec<_>>()
    };
    // The first of these was queued before the map came.
    endpoint.enqueue(2, 5, data(MIB), false);
    endpoint.map_arrived(1 << 5);
    endpoint.enqueue(3, 5, data(1), false);
    endpoint.enqueue(2, 6, data(1), false);
    assert_eq!(ports(&mut endpoint), [6]);
    endpoint.cancel(2);
    endpoint.enqueue(4, 5, data(1), false);
    assert!(ports(&mut endpoint).is_empty());
    endpoint.map_arrived(0);
    assert_eq!(ports(&mut endpoint), [5, 5, 0], "and a probe for the ack");
}

#[test]
fn only_a_shared_link_is_paced() {
    let mut endpoint = ready();
    for (from, is_paced) in [(2, false), (3, true)] {
        for _ in 0..if is_paced { 1 } else { 300 } {
            enqueue(&mut endpoint, from, 1);
            sent(&mut endpoint);
        }
        enqueue(&mut endpoint, from, MAX_WAITING);
        let packet = endpoint.next_packet(true, MAX_POSTED + 1);
        assert_eq!(packet.is_none(), is_paced);
        assert!(endpoint.next_packet(true, MAX_POSTED).is_some());
        sent(&mut endpoint);
    }
}

#[test]
fn up_to_512_kib_of_short_messages_skip_the_flows() {
    let mut endpoint = ready();
    (0..140).for_each(|_| enqueue(&mut endpoint, 2, 4096 - message_cost(0, 0)));
    assert_eq!(endpoint.state.session.queue.numbered(), 128);

    let mut endpoint = ready();
    enqueue(&mut endpoint, 2, MAX_WAITING);
    assert_eq!(endpoint.state.session.queue.numbered(), 0, "it is long");
}
