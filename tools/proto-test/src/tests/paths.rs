// SPDX-License-Identifier: GPL-2.0

//! Groups, the wire formats for paths, and where regions go.

use super::*;
use crate::endpoint::{link_end, DEFAULTS};
use crate::proto::{
    cause::Reason,
    group::{AddressPair, Announcement, Group, Groups},
    operation::OpProgress,
    peer::{RequestAnswer, TimerAction},
    placement::{Placed, RegionPlacement, RegionUse},
    session::Demand,
    wire::{
        connect::ConnectData,
        extension::{Offer, CONTROL_FRAMES},
        path::{CheckAnswer, PathFields, Purpose, Stamp},
    },
};
use std::net::IpAddr;

fn ip(last: u8) -> IpAddr {
    [192, 0, 2, last].into()
}

fn group(members: &[u8]) -> Option<Group> {
    Group::new(members.iter().copied().map(ip))
}

fn pair(local: u8, remote: u8) -> AddressPair {
    AddressPair {
        local: ip(local),
        remote: ip(remote),
    }
}

/// The groups of [`Endpoint::new`], whose homes are 192.0.2.2 and 192.0.2.1.
fn both_grouped() -> Groups {
    Groups {
        local: group(&[2, 130]),
        configured: None,
        learned: group(&[1, 129]),
    }
}

fn fields(incarnation: u32, serial: u32) -> Option<PathFields> {
    let (purpose, stamp) = (
        Purpose::Failover,
        Stamp {
            incarnation,
            serial,
        },
    );
    Some(PathFields { purpose, stamp })
}

/// An endpoint with two groups, whose link on `path` leads to incarnation 7.
fn linked_on(path: AddressPair) -> Endpoint {
    let mut endpoint = Endpoint::new();
    let state = &mut endpoint.state;
    state
        .set_groups(both_grouped(), 0, DEFAULTS, |it| Some(Box::new(it)))
        .unwrap();
    state.request_arrived(0, path, fields(7, 10));
    state
        .established(0, with_control(false), true, DEFAULTS)
        .unwrap();
    control(
        &mut endpoint,
        ControlFrame::Hello(Incarnation {
            id: 7,
            generation: 0,
        }),
    )
    .unwrap();
    sent(&mut endpoint);
    feed(&mut endpoint, ack(1), 0).unwrap();
    endpoint
}

#[test]
fn a_group_has_two_to_four_routable_addresses_of_one_family() {
    assert_eq!(*group(&[3, 1, 2, 4]).unwrap(), [3, 1, 2, 4].map(ip));
    assert_eq!(
        [&[][..], &[1], &[1, 1], &[1, 2, 3, 4, 5]].map(group),
        [None; 4]
    );
    for other in [
        "2001:db8::1",
        "127.0.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "255.255.255.255",
    ] {
        assert_eq!(
            Group::new([ip(1), other.parse().unwrap()].into_iter()),
            None,
            "{other}"
        );
    }
    assert_eq!(
        Group::new(
            ["fe80::1", "2001:db8::1"]
                .map(|it| it.parse().unwrap())
                .into_iter()
        ),
        None
    );
}

#[test]
fn only_the_members_of_a_known_group_speak_for_its_home() {
    let (homes, groups) = (pair(2, 1), both_grouped());
    let paths = [pair(2, 1), pair(130, 129), pair(130, 66), pair(66, 1)];
    assert_eq!(
        paths.map(|it| groups.admits(homes, it)),
        [true, true, false, false]
    );
    assert_eq!(
        paths.map(|it| Groups::default().admits(homes, it)),
        [true, false, false, false]
    );
    let foreign = Announcement::Group(group(&[66, 67]).unwrap());
    assert_eq!(Groups::default().learning(ip(1), foreign), None);
}

#[test]
fn a_stale_request_and_another_host_replace_no_link() {
    let accepts = |path, fields| {
        let answer = linked_on(pair(2, 1)).state.request_arrived(5, path, fields);
        matches!(answer, RequestAnswer::Accept(_))
    };
    assert!(accepts(pair(130, 129), fields(7, 11)));
    assert!(!accepts(pair(130, 129), fields(7, 9)));
    assert!(!accepts(pair(130, 129), fields(8, 11)));
    // A new incarnation at the home address wins, with a request of either kind.
    assert!(accepts(pair(2, 1), fields(8, 0)) && accepts(pair(2, 1), None));
}

#[test]
fn a_check_finds_that_the_home_address_has_moved() {
    for (incarnation, is_admitted, has_moved) in
        [(7, true, false), (8, true, true), (0, false, false)]
    {
        let state = &mut linked_on(pair(130, 129)).state;
        let check = state
            .steer(1, false, RegionUse::default(), DEFAULTS)
            .unwrap();
        assert_eq!(check.path, pair(2, 1));
        let answer = CheckAnswer {
            is_admitted,
            is_drained: false,
            incarnation,
        };
        let answer = CheckAnswer::decode(&answer.encode()).ok_or(Reason::Rejected);
        assert_eq!(
            state.check_ended(2, answer, false, DEFAULTS).is_err(),
            has_moved
        );
        assert_eq!(
            state.take_announcement() == Some(Announcement::Nothing),
            has_moved
        );
    }
}

#[test]
fn a_host_that_has_agreed_does_not_wait_for_ever() {
    let mut endpoint = linked_on(pair(2, 1));
    control(
        &mut endpoint,
        ControlFrame::Move {
            address: ip(130),
            is_forced: false,
        },
    )
    .unwrap();
    endpoint
        .state
        .steer(0, false, RegionUse::default(), DEFAULTS);
    assert_eq!(controls(&mut endpoint), [Some(ControlFrame::Agree)]);
    endpoint
        .state
        .steer(6000, false, RegionUse::default(), DEFAULTS);
    let action = endpoint
        .state
        .on_timer(at(6000), Demand::default(), DEFAULTS);
    assert_eq!(action, TimerAction::Disconnect(Reason::TimedOut));
}

#[test]
fn a_move_waits_for_the_operations_under_way() {
    let mut endpoint = linked_on(pair(2, 1));
    endpoint.enqueue(2, 5, data(1), false);
    endpoint.set_operation(0, OpProgress::InDoubt);
    sent(&mut endpoint);
    let (address, is_forced) = (ip(130), false);
    control(&mut endpoint, ControlFrame::Move { address, is_forced }).unwrap();
    (endpoint.state).steer(0, false, RegionUse::default(), DEFAULTS);
    assert!(!controls(&mut endpoint).contains(&Some(ControlFrame::Agree)));
    endpoint.set_operation(0, OpProgress::Succeeded);
    assert_eq!(controls(&mut endpoint), [Some(ControlFrame::Agree)]);
}

#[test]
fn members_must_come_in_order() {
    let member = |last, rank| ControlFrame::Member {
        address: ip(last),
        rank,
        count: 3,
    };
    let mut endpoint = ready_with_control(false);
    assert_eq!(control(&mut endpoint, member(1, 0)), Ok(Arrival::Nothing));
    assert_eq!(
        control(&mut endpoint, member(5, 2)),
        Err(Violation::BadControl)
    );
}

#[test]
fn the_fields_for_paths_count_only_on_their_own_port() {
    let request = ConnectData::request(
        ip(1),
        ip(2),
        0,
        link_end(8, Offer::new(CONTROL_FRAMES, 8, 1)),
    );
    let stamp = Stamp {
        incarnation: 0x0102_0304,
        serial: 0x0506_0708,
    };
    let bytes = request.stamped(Some(Purpose::Failover), stamp).encode();
    assert_eq!(bytes[14..24], [2, 0, 1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(
        ConnectData::read_path_request(&bytes, ip(130))
            .unwrap()
            .path,
        fields(stamp.incarnation, stamp.serial)
    );
    assert_eq!(
        ConnectData::read_request(&bytes, ip(2), ip(1))
            .unwrap()
            .path,
        None
    );
    assert_eq!(
        ConnectData::read_path_request(&request.encode(), ip(2)),
        Err(Violation::Version)
    );
}

#[test]
fn shared_regions_stay_with_most_peers_and_no_newcomer_takes_them() {
    let (mut placement, mut peers) = (RegionPlacement::new(ip(2)), [Placed::default(); 3]);
    *placement.count(true) += 1;
    let mut put = |peer: usize, member| {
        let new = Placed {
            member: Some(ip(member)),
            is_moving: false,
        };
        placement.count_peer(&mut peers[peer], new, group(&[2, 130]));
        placement.shared_at()
    };
    assert_eq!([put(0, 130), put(0, 2), put(1, 2), put(2, 2)], [ip(2); 4]);
    assert_eq!([put(0, 130), put(1, 130)], [2, 130].map(ip));
}
