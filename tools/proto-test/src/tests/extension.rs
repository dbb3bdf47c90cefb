// SPDX-License-Identifier: GPL-2.0

use super::{ack, data, feed, message, ready, reconnect, sent};
use crate::endpoint::link_end;
use crate::endpoint::{Endpoint, Packet};
use crate::proto::{
    cause::Violation,
    wire::connect::{Agreement, ConnectData},
    wire::extension::{Framing, Offer, LARGE_FRAMES, PACKS},
    wire::header::{Header, PACK, RETRANSMITTED},
};
use std::net::{IpAddr, Ipv4Addr};

const HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const FULL: Framing = Framing {
    control: true,
    packs: true,
    frags: 15,
};

fn request(offer: Option<Offer>) -> Vec<u8> {
    ConnectData::request(HOST, HOST, 0, link_end(0, offer))
        .encode()
        .to_vec()
}

/// What the acceptor makes of `request`, if it has all features and 255 buffers.
fn agree(request: &[u8]) -> Result<Agreement, Violation> {
    let request = ConnectData::read_request(request, HOST, HOST)?;
    Ok(request
        .reply(link_end(255, Offer::new(u8::MAX, 255, 30)))
        .agreement(&request, false))
}

fn extended() -> Endpoint {
    let mut endpoint = ready();
    endpoint.link_lost();
    endpoint.agree(Agreement {
        framing: Framing {
            control: false,
            ..FULL
        },
        ..Agreement::default()
    });
    assert_eq!(sent(&mut endpoint).len(), 1, "the map is one frame");
    endpoint
}

fn pack(count: u32) -> Header {
    Header {
        flags: PACK,
        len: count,
        ..ack(0)
    }
}

#[test]
fn an_offer_matches_known_bytes() {
    let mut expected = request(None);
    expected[13] = 0x52;
    expected[28..].copy_from_slice(&[1, 7, 15, 17]);
    assert_eq!(request(Offer::new(u8::MAX, 255, 30)), expected);
    assert_eq!(
        agree(&expected),
        Ok(Agreement {
            stamp: None,
            our_credit: 17,
            their_credit: 17,
            framing: FULL,
            is_iwarp: false
        })
    );
}

#[test]
fn nothing_is_offered_to_a_peer_that_offers_nothing() {
    let plain = ConnectData::read_request(&request(Offer::new(0, 255, 30)), HOST, HOST).unwrap();
    assert_eq!(
        plain.reply(link_end(255, Offer::new(3, 255, 30))).encode()[12..],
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
    assert_eq!(
        framing(PACKS, 255, 30),
        Framing {
            frags: 1,
            control: false,
            ..FULL
        }
    );
    assert_eq!(
        framing(LARGE_FRAMES, 255, 4),
        Framing {
            control: false,
            packs: false,
            frags: 4
        }
    );
    assert_eq!(framing(7, 40, 8), Framing { frags: 2, ..FULL });
}

#[test]
fn a_later_version_is_understood_and_nonsense_is_not() {
    let with = |padding: [u8; 4]| {
        agree(&[&request(Offer::new(3, 255, 30))[..28], &padding].concat()).map(|it| it.framing)
    };
    assert_eq!(with([9, 0xff, 200, 31]), Ok(FULL));
    assert_eq!(with([0, 3, 8, 31]), Ok(Framing::default()));
    assert_eq!(with([1, 3, 0, 31]), Err(Violation::BadOffer));
    assert_eq!(with([1, 3, 8, 1]), Err(Violation::BadOffer));
}

/// The frames that messages of `sizes` give.
fn frames_of(endpoint: &mut Endpoint, sizes: &[usize]) -> Vec<Packet> {
    for &len in sizes {
        endpoint.enqueue(0x102, 0x304, data(len), true);
    }
    std::iter::from_fn(|| endpoint.transmit()).collect()
}

#[test]
fn waiting_messages_are_packed_and_resent_plain() {
    let mut endpoint = extended();
    let frames = frames_of(&mut endpoint, &[0, 2048, 2049, 8192, 1, 66000]);
    let lengths: Vec<_> = frames.iter().map(|frame| frame.body_len).collect();
    assert_eq!(lengths, [2080, 10273, 1, 61440, 4560]);
    assert_eq!(Header::decode(&frames[0].header), Ok(pack(2)));
    assert_eq!(
        frames[0].packed[1].0,
        [0, 0, 0, 0, 0, 0, 0, 3, 2, 0, 8, 0, 1, 2, 3, 4]
    );

    reconnect(&mut endpoint);
    let resent = &sent(&mut endpoint)[2..];
    assert_eq!(resent.len(), 4 + 2 + 17);
    assert!(resent
        .iter()
        .all(|it| it.flags & (PACK | RETRANSMITTED) == RETRANSMITTED));
}

#[test]
fn a_pack_ends_where_its_bytes_or_its_fragments_run_out() {
    for (len, expected) in [
        (2032, [30, 2].as_slice()),
        (3000, &[15, 15, 2]),
        (8192, &[7, 7, 7, 7, 4]),
    ] {
        let frames = frames_of(&mut extended(), &[len; 32]);
        assert_eq!(
            frames.iter().map(|it| it.packed.len()).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_pack_has_at_most_256_messages() {
    let frames = frames_of(&mut extended(), &[0; 300]);
    assert_eq!([frames[0].packed.len(), frames[1].packed.len()], [256, 44]);
}

#[test]
fn bad_packs_are_violations() {
    let with_port = Header {
        dest_port: 1,
        ..pack(1)
    };
    for (header, len) in [
        (with_port, 16),
        (pack(1), 61441),
        (pack(0), 16),
        (pack(257), 257 * 16),
        (pack(2), 31),
        (pack(u32::MAX), 16),
    ] {
        assert_eq!(feed(&mut extended(), header, len), Err(Violation::BadPack));
    }
    let mut endpoint = extended();
    feed(&mut endpoint, message(1, 66000, 0), 61440).unwrap();
    assert_eq!(feed(&mut endpoint, pack(1), 16), Err(Violation::BadPack));

    // Too long for its pack, with and without a successor; too short; and for no port.
    for (count, len, port) in [(1, 11, 1), (2, 11, 1), (1, 9, 1), (1, 10, 0)] {
        let mut endpoint = extended();
        feed(&mut endpoint, pack(count), 10 + 16 * count as usize).unwrap();
        let record = [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, len, 0, 0, 0, port];
        assert_eq!(endpoint.classify_record(&record), Err(Violation::BadPack));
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
