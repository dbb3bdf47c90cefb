// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::proto::{
    connect::{ConnectData, CONNECT_DATA_LEN},
    Violation,
};
use std::net::Ipv4Addr;

const DIALLER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const ACCEPTOR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

fn hello(version: (u8, u8), mask: u16) -> [u8; CONNECT_DATA_LEN] {
    let mut bytes = ConnectData::request(DIALLER, ACCEPTOR, 0).encode();
    (bytes[8], bytes[9]) = version;
    bytes[10..12].copy_from_slice(&mask.to_be_bytes());
    bytes
}

fn answer(request: &[u8]) -> Result<[u8; CONNECT_DATA_LEN], Violation> {
    Ok(ConnectData::read_request(request, ACCEPTOR, DIALLER)?
        .reply(64)
        .encode())
}

#[test]
fn request_and_reply_match_known_bytes() {
    let mut expected = [0; CONNECT_DATA_LEN];
    expected[..12].copy_from_slice(&[192, 0, 2, 1, 192, 0, 2, 2, 3, 1, 0, 3]);
    expected[26..28].copy_from_slice(&[1, 2]);
    let request = ConnectData::request(DIALLER, ACCEPTOR, 0x102).encode();
    assert_eq!(request, expected);

    expected.swap(3, 7);
    expected[26..28].copy_from_slice(&[0, 64]);
    assert_eq!(answer(&request), Ok(expected));
    assert_eq!(ConnectData::read_reply(&expected).unwrap().credit, 64);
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
        assert!(
            ConnectData::read_reply(&hello(version, 3)).is_ok(),
            "{version:?}"
        );
    }
    for version in [(1, 0), (2, 9), (3, 0)] {
        assert_eq!(
            ConnectData::read_reply(&hello(version, 3)),
            Err(Violation::Version)
        );
    }
}

#[test]
fn bad_requests_are_violations() {
    let good = hello((3, 1), 3);
    for len in 0..CONNECT_DATA_LEN {
        assert_eq!(answer(&good[..len]), Err(Violation::ShortConnectData));
        assert_eq!(
            ConnectData::read_reply(&good[..len]),
            Err(Violation::ShortConnectData)
        );
    }
    for (offset, violation) in [
        (3, Violation::Addresses),
        (7, Violation::Addresses),
        (12, Violation::TypeOfService),
    ] {
        let mut bytes = good;
        bytes[offset] ^= 0x40;
        assert_eq!(answer(&bytes), Err(violation));
    }
}

#[test]
fn any_bytes_are_refused_or_get_a_valid_reply() {
    for_seeds(5000, |rng| {
        let mut bytes = hello((3, 1), 3).to_vec();
        bytes.resize(rng.index(200), 0);
        for byte in &mut bytes {
            if rng.one_in(12) {
                *byte = rng.pick(&[0, 1, 3, 4, 0x80, 0xff]);
            }
        }
        if ConnectData::read_reply(&bytes).is_ok() {
            assert!(bytes.len() >= CONNECT_DATA_LEN);
        }
        if let Ok(reply) = answer(&bytes) {
            assert_eq!(bytes[..8], [DIALLER.octets(), ACCEPTOR.octets()].concat());
            assert!(ConnectData::read_reply(&reply).is_ok());
        }
    });
}
