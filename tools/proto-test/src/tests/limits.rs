// SPDX-License-Identifier: GPL-2.0

//! The limits on one user: orphans, and operations that are refused.

use crate::proto::{
    orphan::OrphanUsage,
    throttle::{Admission, Throttle},
};

/// How many sockets with `bytes` of orphans one more user can leave.
fn fill(host: &mut OrphanUsage, bytes: usize) -> usize {
    let mut user = OrphanUsage::default();
    std::iter::repeat_with(|| OrphanUsage::charge(&mut user, host, bytes, 1 << 20))
        .take_while(|&is_allowed| is_allowed)
        .count()
}

#[test]
fn a_user_gets_a_quarter_of_the_orphans_of_a_host() {
    for (bytes, each) in [(1 << 16, 4), (1, 4096)] {
        let mut host = OrphanUsage::default();
        assert_eq!(
            [0; 5].map(|_| fill(&mut host, bytes)),
            [each, each, each, each, 0]
        );
        host.uncharge(bytes);
        assert_eq!(fill(&mut host, bytes), 1);
    }
}

#[test]
fn a_guesser_gets_one_try_a_second() {
    let (mut throttle, mut tries, mut logged) = (Throttle::default(), 0, 0);
    for now in (0..600_000).step_by(20) {
        if throttle.admit(now) != Admission::Wait {
            tries += 1;
            logged += usize::from(throttle.refused(now + 10));
        }
    }
    assert!((580..=609).contains(&tries), "{tries} tries");
    assert_eq!(logged, 1);
}

#[test]
fn a_slowed_user_goes_on_after_each_success_and_is_forgiven() {
    let mut throttle = Throttle::default();
    for _ in 0..1000 {
        throttle.refused(0);
    }
    for _ in 0..10 {
        assert_eq!(throttle.admit(1000), Admission::Try);
        assert_eq!(throttle.admit(1000), Admission::Wait);
        throttle.succeeded();
    }
    assert_eq!(throttle.admit(30_000), Admission::Free);
    assert!(throttle.is_forgiven(46_000));
}

#[test]
fn occasional_refusals_slow_nobody() {
    let mut throttle = Throttle::default();
    assert!((0..1000).all(|step| !throttle.refused(step * 2000)));
}
