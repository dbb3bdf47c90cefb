// SPDX-License-Identifier: GPL-2.0

//! A lane's sending thread: `Hello`, `Start`, data, `Stop` and `End`.

use super::lane::{Event, Lane, lock};
use super::mix::mix;
use super::pattern::{Generator, Pattern};
use super::wire::{self, Control, HEADER, Start};
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const HELLO_INTERVAL: Duration = Duration::from_millis(250);

/// The most lost time that a rate-limited sender may make up in a burst.
const CATCH_UP: Duration = Duration::from_millis(50);

/// The default window, which the lanes share, and the least share of one lane.
const TOTAL_WINDOW: u64 = 1024;
const LEAST_WINDOW: u64 = 16;

/// A point in the stream.
#[derive(Clone, Copy, Default)]
struct Position {
    messages: u64,
    bytes: u64,
}

/// The sending half of a run.
struct Stream<'a> {
    lane: &'a Lane,
    generator: Generator,
    window: u64,
    /// The unconfirmed bytes that the partner allows, which are unknown until its `Start` arrives.
    room: Option<u64>,
    sent: Position,
    /// The position at which an `Echo` was last asked for, and the tick at that time.
    asked: (Position, u64),
    confirmed: Position,
    awaited: VecDeque<(Position, Instant)>,
    /// Under `--rate`, the time between messages and when the next is due.
    pace: Option<(Duration, Instant)>,
    /// No more data is to be sent.
    cut_short: bool,
    sent_stop: bool,
    sent_end: bool,
}

impl<'a> Stream<'a> {
    fn start(lane: &'a Lane, partner: u64) -> Result<Self> {
        let (common, args) = (&lane.common, &lane.common.args);
        let key = wire::stream_key(common.id, partner, lane.index);
        let seed = mix(mix(common.seed) ^ u64::from(lane.index));
        let sockets = u64::from(args.sockets);
        let start = Start {
            from: common.id,
            to: partner,
            sockets,
            sends: common.sends,
            room: lane.room,
            seed,
            sizes: args.size.clone(),
        };
        send(lane, &Control::Start(start).encode(key))?;
        let pace = |rate| {
            // The lanes take turns, rather than all send at once.
            let turn = Duration::from_secs(lane.index.into()) / rate;
            (Duration::from_secs(sockets) / rate, Instant::now() + turn)
        };
        Ok(Self {
            lane,
            generator: Generator::new(Pattern {
                key,
                seed,
                sizes: args.size.clone(),
            }),
            window: args
                .window
                .unwrap_or((TOTAL_WINDOW / sockets).max(LEAST_WINDOW)),
            room: None,
            sent: Position::default(),
            asked: (Position::default(), u64::MAX),
            confirmed: Position::default(),
            awaited: VecDeque::new(),
            pace: args.rate.map(pace),
            cut_short: false,
            sent_stop: false,
            sent_end: false,
        })
    }

    /// Sends what is due, and returns how long to wait for an event before trying again.
    #[inline]
    fn step(&mut self, finish: bool) -> Result<Duration> {
        let Some(room) = self.room else {
            return Ok(Duration::MAX);
        };
        let common = &self.lane.common;
        if finish && !self.sent_stop {
            self.send_control(Control::Stop)?;
            (self.sent_stop, self.cut_short) = (true, true);
        }
        if self.cut_short || common.args.count == Some(self.sent.messages) {
            if !self.sent_end {
                self.send_control(Control::End {
                    count: self.sent.messages,
                })?;
                self.sent_end = true;
            }
            return Ok(Duration::MAX);
        }
        if !common.sends
            || self.sent.messages - self.confirmed.messages >= self.window
            || self.sent.bytes - self.confirmed.bytes >= room
        {
            return Ok(Duration::MAX);
        }
        if let Some((interval, due)) = &mut self.pace {
            let now = Instant::now();
            if now < *due {
                return Ok(*due - now);
            }
            *due = (*due).max(now - CATCH_UP) + *interval;
        }
        self.send_data(room)?;
        Ok(Duration::ZERO)
    }

    #[inline]
    fn send_data(&mut self, room: u64) -> Result<()> {
        let seq = self.sent.messages;
        let size = self.generator.pattern.size(seq);
        self.sent = Position {
            messages: seq + 1,
            bytes: self.sent.bytes + size as u64,
        };
        // Asking for an `Echo` four times in each window keeps the window open. Asking once in each
        // tick measures the round trips of a slow stream.
        let (asked, asked_tick) = self.asked;
        let tick = self.lane.common.ticks.get();
        let echo = self.sent.messages - asked.messages >= self.window / 4
            || self.sent.bytes - asked.bytes >= room / 4
            || tick != asked_tick
            || self.lane.common.args.count == Some(self.sent.messages);
        if echo {
            self.asked = (self.sent, tick);
            self.awaited.push_back((self.sent, Instant::now()));
        }
        // The message is counted before it is sent, or the run's end could be reported before its
        // last message.
        self.lane.sent.add(1);
        self.lane.sent_bytes.add(size as u64);
        send(self.lane, self.generator.message(seq, echo))?;
        if echo && size < HEADER {
            self.send_control(Control::Mark {
                count: self.sent.messages,
            })?;
        }
        Ok(())
    }

    fn send_control(&self, control: Control) -> Result<()> {
        send(self.lane, &control.encode(self.generator.pattern.key))
    }

    fn confirm(&mut self, count: u64, at: Instant) -> Result<()> {
        while let Some(&(position, asked)) = self.awaited.front() {
            if position.messages > count {
                break;
            }
            if position.messages == count {
                lock(&self.lane.common.latency).record((at - asked).as_nanos() as u64)?;
            }
            self.confirmed = position;
            self.awaited.pop_front();
        }
        Ok(())
    }
}

#[inline]
fn send(lane: &Lane, message: &[u8]) -> Result<()> {
    loop {
        match lane.socket.send_to(message, &lane.to, 0) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.map(drop).context("cannot send"),
        }
    }
}

/// Sends for one partner after another, until the process ends or a call fails.
pub fn run(lane: &Lane, events: &Receiver<Event>) -> Result<()> {
    let common = &lane.common;
    let mut stream: Option<Stream> = None;
    let mut finish = false;
    loop {
        let wait = match &mut stream {
            Some(stream) => stream.step(finish)?,
            None => {
                send(lane, &Control::Hello { from: common.id }.encode(0))?;
                HELLO_INTERVAL
            }
        };
        let event = if wait.is_zero() {
            events.try_recv().ok()
        } else {
            events.recv_timeout(wait).ok()
        };
        match (event, &mut stream) {
            (Some(Event::Finish), _) => finish = true,
            (Some(Event::Partner(id)), _) => stream = Some(Stream::start(lane, id)?),
            (Some(Event::Go { room }), Some(stream)) => stream.room = Some(room),
            (Some(Event::Echo { count, at }), Some(stream)) => stream.confirm(count, at)?,
            (Some(Event::PartnerStopped), Some(stream)) => stream.cut_short = true,
            (Some(Event::PartnerEnded), Some(stream)) => {
                stream.cut_short |= !common.sends || common.args.count.is_none();
            }
            (None, _) | (_, None) => {}
        }
    }
}
