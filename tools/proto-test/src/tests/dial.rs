// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::proto::dial::{Action, Backoff, Dialer, Millis, Role};

/// Dials as soon as the dialer allows, and returns when that is.
fn dial(dialer: &mut Dialer) -> Millis {
    let due = dialer.deadline().unwrap();
    if due > 0 {
        assert_eq!(dialer.poll(due - 1, true), Action::Wait);
    }
    assert_eq!(dialer.poll(due, true), Action::Dial);
    due
}

/// Reports a loss, and returns the wait that follows.
fn lose(dialer: &mut Dialer, now: Millis, progressed: bool) -> Millis {
    dialer.lost(now, progressed, Backoff::DEFAULT);
    dialer.deadline().unwrap() - now
}

fn requested(role: Role) -> Dialer {
    let mut dialer = Dialer::new(role, 1);
    dial(&mut dialer);
    dialer.requesting(0);
    dialer
}

fn backed_off(seed: u32) -> Dialer {
    let mut dialer = Dialer::new(Role::Leader, seed);
    for _ in 0..12 {
        let now = dial(&mut dialer);
        dialer.lost(now, false, Backoff::DEFAULT);
    }
    dialer
}

#[test]
fn the_lower_address_leads() {
    assert_eq!(Role::between(1, 2), Role::Leader);
    assert_eq!(Role::between(2, 1), Role::Follower);
}

#[test]
fn waits_double_up_to_a_second() {
    for_seeds(500, |rng| {
        let mut dialer = Dialer::new(Role::Follower, rng.next() as u32);
        for longest in [0, 4, 8, 16, 32, 64, 128, 256, 512, 1000, 1000, 1000] {
            let now = dial(&mut dialer);
            let wait = lose(&mut dialer, now, false);
            assert!(
                (longest / 2..=longest).contains(&wait),
                "{wait} of {longest}"
            );
        }
    });
}

#[test]
fn hosts_do_not_redial_in_step() {
    assert_ne!(backed_off(2).deadline(), backed_off(4).deadline());
}

#[test]
fn only_a_link_that_worked_ends_the_back_off() {
    for (age, progressed, worked) in [(0, true, true), (999, false, false), (1000, false, true)] {
        let mut dialer = backed_off(1);
        let now = dial(&mut dialer);
        dialer.established(now);
        assert_eq!(
            lose(&mut dialer, now + age, progressed) == 0,
            worked,
            "after {age} ms"
        );
    }
}

#[test]
fn a_new_device_ends_the_back_off() {
    let mut dialer = backed_off(1);
    let now = dialer.deadline().unwrap() - 400;
    dialer.path_changed(now);
    assert_eq!(dial(&mut dialer), now);
    assert_eq!(lose(&mut dialer, now, false), 0);
}

#[test]
fn of_crossing_requests_the_leaders_wins() {
    assert!(!requested(Role::Leader).request_arrived(1));
    assert!(requested(Role::Follower).request_arrived(1));
}

#[test]
fn a_leader_yields_if_its_request_is_lost_or_unsent_or_its_link_is_up() {
    let mut lost = requested(Role::Leader);
    assert_eq!([1, 2].map(|now| lost.request_arrived(now)), [false, true]);

    let mut unsent = Dialer::new(Role::Leader, 1);
    dial(&mut unsent);
    assert!(unsent.request_arrived(1));

    let mut up = requested(Role::Leader);
    up.established(1);
    assert!(up.request_arrived(2));
}

#[test]
fn an_attempt_ends_after_ten_seconds() {
    let mut resolving = Dialer::new(Role::Leader, 1);
    dial(&mut resolving);
    let mut accepting = Dialer::new(Role::Passive, 1);
    accepting.request_arrived(0);
    for mut dialer in [resolving, requested(Role::Leader), accepting] {
        assert_eq!(dialer.deadline(), Some(10_000));
        assert_eq!(dialer.poll(9999, false), Action::Wait);
        assert_eq!(dialer.poll(10_000, true), Action::GiveUp);
    }
}

#[test]
fn an_unwanted_peer_is_forgotten_only_once_its_link_is_gone() {
    let mut dialer = requested(Role::Leader);
    dialer.established(1);
    assert_eq!(
        (dialer.poll(50_000, false), dialer.deadline()),
        (Action::Wait, None)
    );
    dialer.lost(50_000, true, Backoff::DEFAULT);
    assert_eq!(dialer.poll(50_000, false), Action::Forget);
}

#[test]
fn a_passive_end_never_dials() {
    let mut dialer = Dialer::new(Role::Passive, 1);
    assert_eq!(
        (dialer.poll(50_000, true), dialer.deadline()),
        (Action::Wait, None)
    );
}

#[test]
fn a_leader_yields_if_its_request_is_old_but_is_then_more_patient() {
    let mut leader = requested(Role::Leader);
    assert!(leader.request_arrived(500));

    lose(&mut leader, 600, false);
    let now = dial(&mut leader);
    leader.requesting(now);
    assert!(!leader.request_arrived(now + 500));
}

#[test]
fn a_handshake_that_was_cut_starts_again_but_ever_later() {
    let mut dialer = requested(Role::Leader);
    let mut now = 0;
    for patience in [0, 400, 800, 1600, 3200, 6400, 10_000, 10_000] {
        dialer.path_returned(now);
        dialer.path_returned(now);
        assert_eq!(dialer.deadline(), Some(now + patience));
        now += patience;
        assert_eq!(dialer.poll(now, true), Action::GiveUp);
        lose(&mut dialer, now, false);
        now = dial(&mut dialer);
        dialer.requesting(now);
    }
}

#[test]
fn a_path_that_returns_ends_the_wait_and_leaves_a_link_alone() {
    let mut dialer = backed_off(1);
    dialer.path_returned(0);
    assert!(dialer.is_prompted());
    assert_eq!(dialer.poll(0, true), Action::Dial);

    dialer.established(1);
    dialer.path_returned(2);
    assert_eq!((dialer.deadline(), dialer.is_prompted()), (None, false));
}
