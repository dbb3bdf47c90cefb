// SPDX-License-Identifier: GPL-2.0

//! Long RDMA operations, which are posted in pieces.

use super::*;
use crate::proto::{
    fair_queue::{message_cost, MAX_WAITING},
    queue::Abandonment,
    sender::MAX_POSTED,
};

const LONG: usize = 16 * MAX_WAITING;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Posted {
    Piece(usize),
    Message(usize),
    Other,
}

/// Queues message `id` of `len` bytes, behind a write of `write_len`.
fn enqueue(endpoint: &mut Endpoint, from: u16, id: usize, len: usize, write_len: usize) {
    let payload = Payload::Data { id, len };
    endpoint.enqueue_for(from.into(), (from, 50), payload, false, write_len);
}

/// What is posted next, while the ring has `posted` buffers.
fn post(endpoint: &mut Endpoint, posted: usize) -> Option<Posted> {
    let post = endpoint.next_post(posted != 0, posted)?;
    let Some(packet) = post.packet else {
        return post.write.map(|it| Posted::Piece(it.message));
    };
    let id = packet.finishes().find_map(Payload::id);
    Some(id.map_or(Posted::Other, Posted::Message))
}

fn post_all(endpoint: &mut Endpoint, posted: usize) -> Vec<Posted> {
    let all = std::iter::from_fn(|| post(endpoint, posted));
    all.filter(|&it| it != Posted::Other).collect()
}

/// The `count` pieces of message `id`, and then that message.
fn pieces(id: usize, count: usize) -> Vec<Posted> {
    [vec![Posted::Piece(id); count], vec![Posted::Message(id)]].concat()
}

#[test]
fn the_last_64_kib_of_an_operation_go_with_its_message() {
    for (len, count) in [(MAX_WAITING, 0), (MAX_WAITING + 1, 1), (LONG, 15)] {
        let mut endpoint = ready();
        enqueue(&mut endpoint, 2, 0, 1, len);
        assert_eq!(post_all(&mut endpoint, 0), pieces(0, count));
    }
}

#[test]
fn a_short_message_passes_a_long_operation_after_at_most_one_piece() {
    // Flows with equal tags go by their keys, so the short flow has the lower and the higher one.
    for (packs, short) in [(false, 2), (false, 4), (true, 2), (true, 4)] {
        for before in [0, 1, 7] {
            let mut endpoint = ready_with_control(packs);
            enqueue(&mut endpoint, 3, 0, 1, LONG);
            (0..before).for_each(|_| assert_eq!(post(&mut endpoint, 0), Some(Posted::Piece(0))));
            enqueue(&mut endpoint, short, 1, 64, 0);
            let all = post_all(&mut endpoint, 0);
            assert!(all[..2].contains(&Posted::Message(1)), "{all:?}");
            assert_eq!(all.last(), Some(&Posted::Message(0)));
        }
    }
}

#[test]
fn a_short_message_precedes_the_long_messages_of_new_flows() {
    for short in [2, 9] {
        let mut endpoint = ready();
        (3..6).for_each(|from| enqueue(&mut endpoint, from, from.into(), 2 * MAX_WAITING, 0));
        while post(&mut endpoint, 0) != Some(Posted::Message(3)) {}
        enqueue(&mut endpoint, short, 0, 64, 0);
        assert_eq!(post_all(&mut endpoint, 0)[0], Posted::Message(0));
    }
}

#[test]
fn pieces_are_paced_before_a_second_flow_has_been_seen() {
    let mut endpoint = ready();
    enqueue(&mut endpoint, 2, 0, 1, LONG);
    assert_eq!(post_all(&mut endpoint, MAX_POSTED + 1), []);
    assert_eq!(post_all(&mut endpoint, MAX_POSTED), pieces(0, 15));
}

#[test]
fn a_link_that_is_lost_between_pieces_abandons_that_message_only() {
    let mut endpoint = ready();
    enqueue(&mut endpoint, 2, 0, 1, 0);
    enqueue(&mut endpoint, 2, 1, 1, LONG);
    enqueue(&mut endpoint, 2, 2, 1, 2 * MAX_WAITING);
    assert_eq!(post(&mut endpoint, 0), Some(Posted::Message(0)));
    assert_eq!(post(&mut endpoint, 0), Some(Posted::Piece(1)));
    reconnect(&mut endpoint);
    let lost = (
        Payload::Data { id: 1, len: 1 },
        Abandonment::OperationInDoubt,
    );
    assert_eq!(endpoint.state.session.queue.abandoned, [lost]);
    assert_eq!(
        post_all(&mut endpoint, 0),
        [pieces(0, 0), pieces(2, 1)].concat()
    );
}

#[test]
fn only_what_is_long_is_paced() {
    let most = MAX_WAITING - message_cost(0, 0);
    for (len, write_len, is_paced) in [
        (most, 0, false),
        (most + 1, 0, true),
        (1, most - 1, false),
        (1, most, true),
        (1, LONG, true),
    ] {
        // The first message makes the link a shared one, and leaves its flow active.
        let mut endpoint = ready();
        enqueue(&mut endpoint, 2, 0, 1, MAX_WAITING);
        enqueue(&mut endpoint, 2, 1, len, write_len);
        assert_eq!(post(&mut endpoint, 0), Some(Posted::Message(0)));
        let early = post_all(&mut endpoint, MAX_POSTED + 1);
        assert_eq!(early.is_empty(), is_paced, "{len} and {write_len} bytes");
        let all = [early, post_all(&mut endpoint, MAX_POSTED)].concat();
        assert_eq!(all.last(), Some(&Posted::Message(1)));
    }
}

#[test]
fn a_flow_is_charged_once_for_its_pieces() {
    let mut endpoint = ready();
    (0..4).for_each(|id| enqueue(&mut endpoint, 2, id, 1, LONG));
    let len = 4096 - message_cost(0, 0);
    (0..6 * LONG / 4096).for_each(|_| enqueue(&mut endpoint, 3, 4, len, 0));
    let all = post_all(&mut endpoint, 0).into_iter();
    let meanwhile = all.take_while(|&it| it != Posted::Message(3));
    let other = 4096 * meanwhile.filter(|&it| it == Posted::Message(4)).count();
    assert!(other.abs_diff(4 * LONG) <= 2 * MAX_WAITING, "{other} bytes");
}

#[test]
fn pieces_wait_while_their_port_is_congested() {
    let mut endpoint = ready();
    enqueue(&mut endpoint, 2, 0, 1, LONG);
    assert_eq!(post(&mut endpoint, 0), Some(Posted::Piece(0)));
    endpoint.map_arrived(1 << 50);
    assert_eq!(post_all(&mut endpoint, 0), []);
    endpoint.map_arrived(0);
    assert_eq!(post_all(&mut endpoint, 0), pieces(0, 14));
}
