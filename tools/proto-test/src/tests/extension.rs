// SPDX-License-Identifier: GPL-2.0

use super::{ack, data, feed, message, ready, reconnect, sent};
use crate::{
    endpoint::Endpoint,
    proto::{
        connect::{Agreement, ConnectData},
        extension::{Framing, Offer, LARGE_FRAMES, PACKS},
        header::{Header, PACK, RETRANSMITTED},
        inbound::Arrival,
        Violation,
    },
};
use std::net::{IpAddr, Ipv4Addr};

const HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const FULL: Framing = Framing {
    packs: true,
    span: 8,
};

fn request(offer: Option<Offer>) -> Vec<u8> {
    ConnectData::request(HOST, HOST, 0, 0)
        .offering(offer)
        .encode()
        .to_vec()
}

/// What the acceptor makes of `request`, if it has all features and 255 buffers.
fn agree(request: &[u8]) -> Result<Agreement, Violation> {
    let request = ConnectData::read_request(request, HOST, HOST)?;
    Ok(request
        .reply(255, Offer::new(u8::MAX, 255, 8))
        .agreement(&request))
}

fn extended() -> Endpoint {
    let mut endpoint = ready();
    endpoint.link_lost();
    endpoint.agree(Agreement {
        framing: FULL,
        ..Agreement::default()
    });
    assert_eq!(sent(&mut endpoint).len(), 1, "the map is one frame");
    endpoint
}

fn pack() -> Header {
    Header {
        flags: PACK,
        ..ack(0)
    }
}

#[test]
fn an_offer_matches_known_bytes() {
    let mut expected = request(None);
    expected[13] = 0x52;
    expected[28..].copy_from_slice(&[1, 3, 8, 31]);
    assert_eq!(request(Offer::new(u8::MAX, 255, 30)), expected);
    assert_eq!(
        agree(&expected),
        Ok(Agreement {
            our_credit: 31,
            their_credit: 31,
            framing: FULL
        })
    );
}

#[test]
fn nothing_is_offered_to_a_peer_that_offers_nothing() {
    let plain = ConnectData::read_request(&request(Offer::new(0, 255, 8)), HOST, HOST).unwrap();
    assert_eq!(
        plain.reply(255, Offer::new(3, 255, 8)).encode()[12..],
        [0; 20]
    );
    assert_eq!(agree(&request(None)), Ok(Agreement::default()));
}

#[test]
fn only_what_both_have_is_used() {
    let framing = |features, buffers, gather| {
        agree(&request(Offer::new(features, buffers, gather)))
            .unwrap()
            .framing
    };
    assert_eq!(framing(PACKS, 255, 8), Framing { span: 1, ..FULL });
    assert_eq!(
        framing(LARGE_FRAMES, 255, 4),
        Framing {
            packs: false,
            span: 4
        }
    );
    assert_eq!(framing(3, 40, 8), Framing { span: 2, ..FULL });
}

#[test]
fn a_later_version_is_understood_and_nonsense_is_not() {
    let with = |padding: [u8; 4]| {
        agree(&[&request(Offer::new(3, 255, 8))[..28], &padding].concat()).map(|it| it.framing)
    };
    assert_eq!(with([9, 0xff, 200, 31]), Ok(FULL));
    assert_eq!(with([0, 3, 8, 31]), Ok(Framing::default()));
    assert_eq!(with([1, 3, 0, 31]), Err(Violation::BadOffer));
    assert_eq!(with([1, 3, 8, 1]), Err(Violation::BadOffer));
}

#[test]
fn waiting_messages_are_packed_and_resent_plain() {
    let mut endpoint = extended();
    let sizes = [0, 2048, 2049, 1, 40000];
    sizes
        .iter()
        .for_each(|&len| endpoint.enqueue(0x102, 0x304, data(len), false));
    let frames: Vec<_> = std::iter::from_fn(|| endpoint.transmit()).collect();
    let lengths: Vec<_> = frames.iter().map(|frame| frame.body_len).collect();
    assert_eq!(lengths, [2080, 2049, 1, 32768, 7232]);
    assert_eq!(Header::decode(&frames[0].header), Ok(pack()));
    assert_eq!(
        frames[0].packed[1].0,
        [0, 0, 0, 0, 0, 0, 0, 3, 8, 0, 1, 2, 3, 4, 0, 0]
    );

    reconnect(&mut endpoint);
    let resent = &sent(&mut endpoint)[2..];
    assert_eq!(resent.len(), 4 + 10);
    assert!(resent
        .iter()
        .all(|it| it.flags & (PACK | RETRANSMITTED) == RETRANSMITTED));
}

#[test]
fn a_pack_ends_where_the_next_message_does_not_fit() {
    let mut endpoint = extended();
    (0..20).for_each(|_| endpoint.enqueue(2, 3, data(2032), false));
    let counts: Vec<_> = std::iter::from_fn(|| Some(endpoint.transmit()?.packed.len())).collect();
    assert_eq!(counts, [16, 4]);
}

#[test]
fn bad_packs_are_violations() {
    let with_port = Header {
        dest_port: 1,
        ..pack()
    };
    assert_eq!(
        feed(&mut extended(), with_port, 16),
        Err(Violation::BadPack)
    );
    assert_eq!(
        feed(&mut extended(), pack(), 32769),
        Err(Violation::BadPack)
    );
    let mut endpoint = extended();
    feed(&mut endpoint, message(1, 40000, 0), 32768).unwrap();
    assert_eq!(feed(&mut endpoint, pack(), 16), Err(Violation::BadPack));

    for (len, port, left) in [(10u16, 1, 25), (2049, 1, 9000), (1, 0, 17), (0, 1, 15)] {
        let mut endpoint = extended();
        assert_eq!(feed(&mut endpoint, pack(), left), Ok(Arrival::Pack));
        let [high, low] = len.to_be_bytes();
        let record = [0, 0, 0, 0, 0, 0, 0, 1, high, low, 0, 0, 0, port, 0, 0];
        assert_eq!(
            endpoint.classify_record(&record, left),
            Err(Violation::BadPack)
        );
    }
}

#[test]
fn a_large_frame_must_have_been_agreed_and_be_full() {
    assert_eq!(
        feed(&mut ready(), message(1, 8192, 0), 8192),
        Err(Violation::FragmentLength)
    );
    assert_eq!(
        feed(&mut extended(), message(1, 8192, 0), 4096),
        Err(Violation::FragmentLength)
    );
}
