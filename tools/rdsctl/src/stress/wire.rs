// SPDX-License-Identifier: GPL-2.0

//! The protocol between the two ends of a lane.
//!
//! Each end sends, in this order:
//!
//! 1. `Hello`, repeatedly, until it hears a partner: a message to an unbound port is dropped.
//! 2. `Start`, addressed to that partner's random identity. RDS keeps order, so whatever comes
//!    before a `Start` that names us was meant for an earlier run, and nothing after it was.
//! 3. Data, once the partner's `Start` is in. Some ask for an `Echo`, which times the round trip
//!    and opens the window.
//! 4. `End`, with the count that shows a lost tail. The partner answers with its `Verdict`.
//! 5. `Bye` and a ping, once it has the partner's `End` and `Verdict`. Closing a socket discards
//!    what is undelivered; the ping's answer proves that nothing is.
//!
//! A message of [`HEADER`] bytes or more is little-endian 64-bit words. The first holds a kind in
//! its low byte, and above that a hash of the kind, the stream's key and the other words. Data has
//! one other word, its number, and then its payload. A shorter message is all payload.

use super::faults::Faults;
use super::mix::mix;
use super::sizes::Sizes;

/// The length of a data header, and the least length of a control message.
pub const HEADER: usize = 16;

/// The key of `Hello` and `Start`, which are sent before a stream has a key. A new format needs a
/// new value.
const GREETING_KEY: u64 = u64::from_le_bytes(*b"rdsctl/1");

const DATA: u8 = 1;
const DATA_WANTING_ECHO: u8 = 2;
const HELLO: u8 = 3;
const START: u8 = 4;
const MARK: u8 = 5;
const ECHO: u8 = 6;
const STOP: u8 = 7;
const END: u8 = 8;
const VERDICT: u8 = 9;
const BYE: u8 = 10;

/// An end's parameters for a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub from: u64,
    pub to: u64,
    pub sockets: u64,
    pub sends: bool,
    /// The number of unconfirmed bytes that the partner may send.
    pub room: u64,
    pub seed: u64,
    pub sizes: Sizes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Control {
    Hello {
        from: u64,
    },
    Start(Start),
    /// Asks for an `Echo` after `count` messages, when the last of them was too short to ask for
    /// it.
    Mark {
        count: u64,
    },
    /// The first `count` messages have been read.
    Echo {
        count: u64,
    },
    /// Asks the partner to send its `End` now.
    Stop,
    End {
        count: u64,
    },
    Verdict(Faults),
    Bye,
}

#[derive(Debug, PartialEq)]
pub enum Message {
    /// A data message with a valid header.
    Data {
        seq: u64,
        echo: bool,
    },
    /// A data message that is too short for a header.
    Short,
    Control(Control),
    /// A message that is damaged, or belongs to another stream.
    Unknown,
}

/// Returns the key of what end `from` sends to end `to` on one lane.
pub fn stream_key(from: u64, to: u64, lane: u16) -> u64 {
    mix(mix(mix(from) ^ to) ^ u64::from(lane))
}

#[inline]
fn first_word(key: u64, kind: u8, words: &[u64]) -> u64 {
    let key = if matches!(kind, HELLO | START) {
        GREETING_KEY
    } else {
        key
    };
    let seed = key ^ (u64::from(kind) << 56);
    (words.iter().fold(seed, |hash, word| mix(hash ^ word)) << 8) | u64::from(kind)
}

#[inline]
pub fn data_header(key: u64, seq: u64, echo: bool) -> [u8; HEADER] {
    let first = first_word(key, if echo { DATA_WANTING_ECHO } else { DATA }, &[seq]);
    (u128::from(first) | (u128::from(seq) << 64)).to_le_bytes()
}

impl Control {
    pub fn encode(&self, key: u64) -> Vec<u8> {
        let (kind, words) = match *self {
            Self::Hello { from } => (HELLO, vec![from]),
            Self::Start(Start {
                from,
                to,
                sockets,
                sends,
                room,
                seed,
                ref sizes,
            }) => {
                let mut words = vec![from, to, sockets, sends.into(), room, seed];
                words.extend(
                    sizes
                        .ranges()
                        .iter()
                        .flat_map(|&(a, b)| [a as u64, b as u64]),
                );
                (START, words)
            }
            Self::Mark { count } => (MARK, vec![count]),
            Self::Echo { count } => (ECHO, vec![count]),
            Self::Stop => (STOP, vec![0]),
            Self::End { count } => (END, vec![count]),
            Self::Verdict(Faults {
                lost,
                repeated,
                reordered,
                damaged,
            }) => (VERDICT, vec![lost, repeated, reordered, damaged]),
            Self::Bye => (BYE, vec![0]),
        };
        let first = first_word(key, kind, &words);
        [first]
            .into_iter()
            .chain(words)
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    fn decode(key: u64, bytes: &[u8]) -> Option<Self> {
        let word = |chunk: &[u8]| chunk.try_into().ok().map(u64::from_le_bytes);
        let words: Vec<_> = bytes.chunks(8).map(word).collect::<Option<_>>()?;
        let (&first, words) = words.split_first()?;
        let kind = first as u8;
        if first != first_word(key, kind, words) {
            return None;
        }
        Some(match (kind, words) {
            (HELLO, &[from]) => Self::Hello { from },
            (START, &[from, to, sockets, sends, room, seed, ref ranges @ ..]) => {
                let ranges = ranges
                    .chunks_exact(2)
                    .map(|ends| (ends[0] as _, ends[1] as _));
                let sizes = Sizes::new(ranges.collect()).ok()?;
                Self::Start(Start {
                    from,
                    to,
                    sockets,
                    sends: sends != 0,
                    room,
                    seed,
                    sizes,
                })
            }
            (MARK, &[count]) => Self::Mark { count },
            (ECHO, &[count]) => Self::Echo { count },
            (STOP, _) => Self::Stop,
            (END, &[count]) => Self::End { count },
            (VERDICT, &[lost, repeated, reordered, damaged]) => Self::Verdict(Faults {
                lost,
                repeated,
                reordered,
                damaged,
            }),
            (BYE, _) => Self::Bye,
            _ => return None,
        })
    }
}

/// Says what `bytes` are, if they belong to the stream with `key`.
#[inline]
pub fn decode(key: u64, bytes: &[u8]) -> Message {
    let Some(header) = bytes.first_chunk::<HEADER>() else {
        return Message::Short;
    };
    if !matches!(header[0], DATA | DATA_WANTING_ECHO) {
        return Control::decode(key, bytes).map_or(Message::Unknown, Message::Control);
    }
    let seq = (u128::from_le_bytes(*header) >> 64) as u64;
    let echo = header[0] == DATA_WANTING_ECHO;
    if *header == data_header(key, seq, echo) {
        Message::Data { seq, echo }
    } else {
        Message::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_messages_round_trip_and_show_any_flipped_bit() {
        let sizes = "0,1k-2k".parse().unwrap();
        for control in [
            Control::Hello { from: 1 },
            Control::Start(Start {
                from: 1,
                to: 2,
                sockets: 3,
                sends: true,
                room: 4,
                seed: 5,
                sizes,
            }),
            Control::Mark { count: 1 },
            Control::Echo { count: 2 },
            Control::Stop,
            Control::End { count: 3 },
            Control::Verdict(Faults {
                lost: 1,
                repeated: 2,
                reordered: 3,
                damaged: 4,
            }),
            Control::Bye,
        ] {
            let bytes = control.encode(9);
            assert_eq!(decode(9, &bytes), Message::Control(control));
            for bit in 0..bytes.len() * 8 {
                let mut bytes = bytes.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(decode(9, &bytes), Message::Unknown);
            }
        }
    }

    #[test]
    fn only_greetings_cross_streams() {
        let (ours, theirs) = (stream_key(1, 2, 0), stream_key(1, 2, 1));
        assert_eq!(
            decode(ours, &data_header(theirs, 0, false)),
            Message::Unknown
        );
        assert_eq!(
            decode(ours, &Control::Stop.encode(theirs)),
            Message::Unknown
        );
        let hello = Control::Hello { from: 1 };
        assert_eq!(decode(ours, &hello.encode(theirs)), Message::Control(hello));
    }
}
