// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::endpoint::link_end;
use crate::proto::{
    cause::Violation,
    wire::connect::{cm_port, ConnectData},
};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const CONNECT_DATA_LEN: usize = 32;
const REQUESTER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const ACCEPTOR: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));

fn hello(version: (u8, u8), mask: u16) -> Vec<u8> {
    let mut bytes = ConnectData::request(REQUESTER, ACCEPTOR, 0, link_end(0, None))
        .encode()
        .to_vec();
    (bytes[8], bytes[9]) = version;
    bytes[10..12].copy_from_slice(&mask.to_be_bytes());
    bytes
}

fn answer(request: &[u8]) -> Result<Vec<u8>, Violation> {
    Ok(ConnectData::read_request(request, ACCEPTOR, REQUESTER)?
        .reply(link_end(64, None))
        .encode()
        .to_vec())
}

fn read_reply(bytes: &[u8]) -> Result<ConnectData, Violation> {
    ConnectData::read_reply(bytes, REQUESTER)
}

#[test]
fn ipv6_has_its_own_port_and_layout_and_the_reply_keeps_the_tos() {
    let [from, to] = [1, 2].map(|host| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host));
    let mut tail = [0; 24];
    tail[..5].copy_from_slice(&[4, 1, 0, 3, 40]);
    let request = ConnectData::request(from.into(), to.into(), 40, link_end(0, None)).encode();
    assert_eq!(*request, [&from.octets()[..], &to.octets(), &tail].concat());
    let read = |bytes| ConnectData::read_request(bytes, to.into(), from.into());
    let reply = read(&request).unwrap().reply(link_end(64, None)).encode();
    assert_eq!(*reply, [&to.octets()[..], &from.octets(), &tail].concat());
    assert_eq!(read(&request[..55]), Err(Violation::ShortConnectData));
    assert_eq!([to.into(), ACCEPTOR].map(cm_port), [16385, 18634]);
}

#[test]
fn request_and_reply_match_known_bytes() {
    let mut expected = [0; CONNECT_DATA_LEN];
    expected[..12].copy_from_slice(&[192, 0, 2, 1, 192, 0, 2, 2, 4, 1, 0, 3]);
    expected[26..28].copy_from_slice(&[1, 2]);
    let request = ConnectData::request(REQUESTER, ACCEPTOR, 0, link_end(0x102, None))
        .encode()
        .to_vec();
    assert_eq!(request, expected);

    expected.swap(3, 7);
    expected[26..28].copy_from_slice(&[0, 64]);
    assert_eq!(answer(&request), Ok(expected.to_vec()));
    assert_eq!(read_reply(&expected).unwrap().credit, 64);
}

#[test]
fn a_rejection_is_followed_by_the_oldest_version() {
    let request = ConnectData::request(REQUESTER, ACCEPTOR, 0, link_end(0, None));
    assert_eq!(request.after_rejection(false).encode()[8..10], [4, 1]);
    assert_eq!(request.after_rejection(true).encode()[8..10], [3, 1]);
}

#[test]
fn credits_are_given_only_if_offered() {
    assert_eq!(answer(&hello((3, 1), 3)).unwrap()[24..28], [0; 4]);
}

#[test]
fn each_proposed_version_gets_its_answer() {
    for (version, mask, expected) in [
        ((0, 0), 0, Some((4, 0))),
        ((0, 9), 3, Some((4, 0))),
        ((4, 1), 3, Some((4, 1))),
        ((4, 0), 2, Some((4, 1))),
        ((4, 1), 1, Some((4, 0))),
        ((4, 1), 0xfffc, None),
        ((3, 1), 0, Some((3, 1))),
        ((3, 1), 0xffff, Some((3, 1))),
        ((3, 0), 3, None),
        ((3, 2), 3, None),
        ((2, 1), 3, None),
        ((5, 0), 3, None),
    ] {
        let replied = answer(&hello(version, mask)).map(|reply| (reply[8], reply[9]));
        assert_eq!(
            replied,
            expected.ok_or(Violation::Version),
            "{version:?} {mask:#x}"
        );
    }
}

#[test]
fn a_reply_may_not_name_an_old_version() {
    for version in [(0, 0), (3, 1), (3, 2), (4, 0), (4, 1), (9, 0)] {
        assert!(read_reply(&hello(version, 3)).is_ok(), "{version:?}");
    }
    for version in [(1, 0), (2, 9), (3, 0)] {
        assert_eq!(read_reply(&hello(version, 3)), Err(Violation::Version));
    }
}

#[test]
fn bad_requests_are_violations() {
    let good = hello((3, 1), 3);
    for len in 0..CONNECT_DATA_LEN {
        assert_eq!(answer(&good[..len]), Err(Violation::ShortConnectData));
        assert_eq!(read_reply(&good[..len]), Err(Violation::ShortConnectData));
    }
    for offset in 0..8 {
        let mut bytes = good.clone();
        bytes[offset] ^= 0x40;
        assert_eq!(answer(&bytes), Err(Violation::Addresses));
    }
}

#[test]
fn any_bytes_are_refused_or_get_a_valid_reply() {
    for_seeds(5000, |rng| {
        let mut bytes = hello((3, 1), 3);
        bytes.resize(rng.index(200), 0);
        for byte in &mut bytes {
            if rng.one_in(12) {
                *byte = rng.pick(&[0, 1, 3, 4, 0x80, 0xff]);
            }
        }
        if read_reply(&bytes).is_ok() {
            assert!(bytes.len() >= CONNECT_DATA_LEN);
        }
        if let Ok(reply) = answer(&bytes) {
            assert_eq!(bytes[..8], [192, 0, 2, 1, 192, 0, 2, 2]);
            assert!(read_reply(&reply).is_ok());
        }
    });
}
