// SPDX-License-Identifier: GPL-2.0

//! What a link does when a socket refuses a message.

use super::*;
use crate::{
    endpoint::DEFAULTS,
    proto::{
        cause::Reason, link::SendProgress, operation::OpProgress, peer::TimerAction,
        queue::Abandonment, session::Demand,
    },
};

fn refuse(endpoint: &mut Endpoint) {
    feed(endpoint, message(1, 1, 0), 1).unwrap();
    endpoint.commit(false);
}

#[test]
fn the_request_to_resend_follows_the_map() {
    let mut endpoint = ready_with_control(false);
    refuse(&mut endpoint);
    endpoint.set_map(1);
    endpoint.link().refusal_announced();
    let frames = controls(&mut endpoint);
    assert_eq!(frames, [None, None, Some(ControlFrame::Resend)]);
}

#[test]
fn other_ports_pass_the_messages_that_were_refused() {
    let mut endpoint = ready_with_control(false);
    let messages = |endpoint: &mut Endpoint| {
        let headers = sent(endpoint).into_iter().filter(|it| it.dest_port != 0);
        headers.map(|it| (it.dest_port, it.len)).collect::<Vec<_>>()
    };
    for (port, len) in [(5, 1), (6, 2), (5, 3), (6, 4)] {
        endpoint.enqueue(2, port, data(len), false);
    }
    sent(&mut endpoint);
    endpoint.map_arrived(1 << 5);
    control(&mut endpoint, ControlFrame::Resend).unwrap();
    assert_eq!(messages(&mut endpoint), [(6, 2), (6, 4)]);
    endpoint.map_arrived(0);
    assert_eq!(messages(&mut endpoint), [(5, 1), (5, 3)]);
}

#[test]
fn refused_pongs_are_not_held() {
    let mut endpoint = ready_with_control(false);
    for port in [5, 6] {
        endpoint.enqueue(0, port, Payload::Empty, false);
    }
    sent(&mut endpoint);
    endpoint.map_arrived(1 << 5);
    control(&mut endpoint, ControlFrame::Resend).unwrap();
    assert!(sent(&mut endpoint).iter().any(|it| it.dest_port == 6));
    assert_eq!(endpoint.queued().count(), 1);
}

#[test]
fn an_operation_stays_in_doubt_when_its_message_is_requeued() {
    let mut endpoint = ready_with_control(false);
    endpoint.enqueue(2, 5, data(1), false);
    endpoint.set_operation(0, OpProgress::InDoubt);
    sent(&mut endpoint);
    endpoint.map_arrived(1 << 5);
    control(&mut endpoint, ControlFrame::Resend).unwrap();
    sent(&mut endpoint);
    endpoint.link_lost();
    let abandoned = &endpoint.state.session.queue.abandoned;
    assert_eq!(abandoned, &[(data(1), Abandonment::OperationInDoubt)]);
}

/// When a link is renewed, on which a message to `dest_port` has followed a refused one.
fn renewal(mut endpoint: Endpoint, dest_port: u16) -> Option<Millis> {
    refuse(&mut endpoint);
    let header = Header {
        dest_port,
        ..message(2, 1, 0)
    };
    feed(&mut endpoint, header, 1).unwrap();
    let demand = Demand {
        has_sockets: true,
        ..Demand::default()
    };
    (0..10_000).step_by(100).find(|&now| {
        (endpoint.link()).completions_ended(SendProgress::default(), || at(now));
        let action = endpoint.state.on_timer(at(now), demand, DEFAULTS);
        action == TimerAction::Disconnect(Reason::Renewed)
    })
}

#[test]
fn a_plain_link_is_renewed_while_other_ports_wait_behind_a_refusal() {
    // The timer runs every 600 ms, and has to see both the start and the end of the 2 s.
    assert_eq!(renewal(ready(), 5001), Some(3000));
    assert_eq!(renewal(ready(), 5000), None);
    assert_eq!(renewal(ready_with_control(false), 5001), None);
}
