// SPDX-License-Identifier: GPL-2.0

//! A lane's receiving thread: follows the partner's side of a run, and answers it.
//!
//! The thread never blocks in a send, because two congested ends would then wait for each other for
//! ever.

use super::checker::Checker;
use super::faults::Faults;
use super::lane::{Event, Lane, Phase, lock};
use super::pattern::Pattern;
use super::wire::{self, Control, Message, Start};
use crate::net::with_port;
use anyhow::{Context, Result, bail, ensure};
use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

/// The delay before an answer that the kernel refused is sent again.
const RETRY: Duration = Duration::from_millis(5);

enum Answer {
    Control(Control),
    Ping,
}

/// The receiving half of a run, from the partner's `Start`.
struct Run {
    checker: Checker,
    /// The faults of earlier runs.
    earlier: Faults,
    /// The checker's faults, as the monitor last saw them.
    published: Faults,
    /// The number of this end's messages that the partner has confirmed.
    confirmed: u64,
    /// The lane's count of sent messages when this run began.
    sent_before: u64,
    ended: bool,
    judged: bool,
    heard_bye: bool,
}

struct Receiver<'a> {
    lane: &'a Lane,
    partner: Option<u64>,
    key_in: u64,
    key_out: u64,
    run: Option<Run>,
    outbox: VecDeque<Answer>,
}

impl Receiver<'_> {
    #[inline]
    fn take(&mut self, bytes: &[u8]) -> Result<()> {
        let lane = self.lane;
        let run = match (wire::decode(self.key_in, bytes), &mut self.run) {
            (Message::Control(control), _) => return self.take_control(control),
            (_, None) => {
                lane.ignored.add(1);
                return Ok(());
            }
            (Message::Data { seq, echo }, Some(run)) => {
                run.checker.numbered(seq, bytes);
                if echo {
                    self.outbox
                        .push_back(Answer::Control(Control::Echo { count: seq + 1 }));
                }
                run
            }
            (Message::Short, Some(run)) => {
                run.checker.short(bytes);
                // After the partner's `End`, no later count would show that this message is one too
                // many.
                if run.ended && run.checker.faults == run.published {
                    run.checker.faults.repeated += 1;
                }
                run
            }
            (Message::Unknown, Some(run)) => {
                run.checker.unknown(bytes.len());
                run
            }
        };
        lane.received.add(1);
        lane.received_bytes.add(bytes.len() as u64);
        run.publish(lane);
        Ok(())
    }

    fn take_control(&mut self, control: Control) -> Result<()> {
        let lane = self.lane;
        let run = match (&control, &mut self.run) {
            (&Control::Hello { from }, _) => return self.meet(from),
            (Control::Start(start), _) => return self.start(start),
            (_, Some(run)) => run,
            (_, None) => bail!("the partner's first message was lost"),
        };
        lane.heard.add(1);
        let was_settled = run.is_settled();
        match control {
            Control::Mark { count } => {
                run.checker.expect(count);
                self.outbox
                    .push_back(Answer::Control(Control::Echo { count }));
            }
            Control::Echo { count } if count > run.confirmed => {
                lane.tell_sender(Event::Echo {
                    count,
                    at: Instant::now(),
                });
                run.confirm(lane, count);
            }
            Control::Stop => lane.tell_sender(Event::PartnerStopped),
            Control::End { count } if !run.ended => {
                run.ended = true;
                run.checker.expect(count);
                self.outbox
                    .push_back(Answer::Control(Control::Verdict(run.checker.faults)));
                lane.tell_sender(Event::PartnerEnded);
            }
            Control::Verdict(faults) if !run.judged => {
                run.judged = true;
                run.confirm(
                    lane,
                    (lane.sent.get() - run.sent_before).saturating_sub(faults.lost),
                );
                let mut status = lock(&lane.status);
                status.reported = status.reported + faults;
            }
            Control::Bye if !run.heard_bye => run.heard_bye = true,
            // An `Echo` that goes backwards comes from reordering, which the partner's own verdict
            // reports.
            Control::Echo { .. } => {}
            _ => run.checker.faults.repeated += 1,
        }
        run.publish(lane);
        if run.is_settled() {
            let mut status = lock(&lane.status);
            if !was_settled {
                self.outbox
                    .extend([Answer::Control(Control::Bye), Answer::Ping]);
                status.settled_runs += 1;
                status.last_settled = Some(Instant::now());
            }
            let phase = if run.heard_bye {
                Phase::Parted
            } else {
                Phase::Settled
            };
            status.phase = status.phase.max(phase);
        }
        Ok(())
    }

    /// Takes note of who is at the other end.
    fn meet(&mut self, partner: u64) -> Result<()> {
        let lane = self.lane;
        if self.partner == Some(partner) {
            return Ok(());
        }
        if let Some(run) = self.run.as_ref().filter(|_| !lane.common.args.persist) {
            ensure!(
                run.is_settled(),
                "the partner was restarted (--persist allows that)"
            );
            // A new process has the partner's port, so the old partner needs nothing more.
            lock(&lane.status).phase = Phase::Closed;
            return Ok(());
        }
        self.partner = Some(partner);
        self.key_in = wire::stream_key(partner, lane.common.id, lane.index);
        self.key_out = wire::stream_key(lane.common.id, partner, lane.index);
        self.run = None;
        self.outbox.clear();
        lock(&lane.status).phase = Phase::Waiting;
        lane.tell_sender(Event::Partner(partner));
        Ok(())
    }

    fn start(&mut self, start: &Start) -> Result<()> {
        let (lane, common) = (self.lane, &self.lane.common);
        self.meet(start.from)?;
        if start.to != common.id || self.partner != Some(start.from) {
            lane.ignored.add(1);
            return Ok(());
        }
        if let Some(run) = &mut self.run {
            run.checker.faults.repeated += 1;
            run.publish(lane);
            return Ok(());
        }
        let (ours, theirs) = (common.args.sockets, start.sockets);
        ensure!(
            u64::from(ours) == theirs,
            "--sockets is {ours} here and {theirs} at the partner"
        );
        ensure!(common.sends || start.sends, "neither end sends");
        ensure!(
            !start.sends || common.args.both_ends || common.args.direction.receives(),
            "the partner sends too: give it --direction receive"
        );
        let pattern = Pattern {
            key: self.key_in,
            seed: start.seed,
            sizes: start.sizes.clone(),
        };
        let mut status = lock(&lane.status);
        self.run = Some(Run {
            checker: Checker::new(pattern),
            earlier: status.found,
            published: Faults::default(),
            confirmed: 0,
            sent_before: lane.sent.get(),
            ended: false,
            judged: false,
            heard_bye: false,
        });
        status.phase = Phase::Running;
        status.started_runs += 1;
        status.first_start.get_or_insert_with(Instant::now);
        lane.heard.add(1);
        lane.tell_sender(Event::Go { room: start.room });
        Ok(())
    }

    fn take_pong(&self) {
        if self.run.as_ref().is_some_and(Run::is_settled) && self.outbox.is_empty() {
            lock(&self.lane.status).phase = Phase::Closed;
        }
    }

    /// Sends as many answers as the kernel takes at once.
    #[inline]
    fn flush(&mut self) -> Result<()> {
        let Lane {
            socket, peer, to, ..
        } = self.lane;
        while let Some(answer) = self.outbox.front() {
            let result = match answer {
                Answer::Control(control) => {
                    socket.send_to(&control.encode(self.key_out), to, libc::MSG_DONTWAIT)
                }
                Answer::Ping => {
                    let to = with_port(*peer, rds::PING_PORT).into();
                    socket.send_to(&[], &to, libc::MSG_DONTWAIT)
                }
            };
            match result {
                Err(error) if is_transient(&error) => break,
                result => result.context("cannot send")?,
            };
            self.outbox.pop_front();
        }
        Ok(())
    }
}

impl Run {
    fn is_settled(&self) -> bool {
        self.ended && self.judged
    }

    fn confirm(&mut self, lane: &Lane, count: u64) {
        lane.delivered.add(count.saturating_sub(self.confirmed));
        self.confirmed = self.confirmed.max(count);
    }

    #[inline]
    fn publish(&mut self, lane: &Lane) {
        if self.published != self.checker.faults {
            self.published = self.checker.faults;
            lock(&lane.status).found = self.earlier + self.published;
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EAGAIN | libc::ENOBUFS | libc::EINTR)
    )
}

/// Receives from one partner after another, until the process ends or something is amiss.
pub fn run(lane: &Lane) -> Result<()> {
    let mut receiver = Receiver {
        lane,
        partner: None,
        key_in: 0,
        key_out: 0,
        run: None,
        outbox: VecDeque::new(),
    };
    // The spare byte shows a message that has grown.
    let mut buffer = vec![0; rds::MAX_MESSAGE + 1];
    loop {
        receiver.flush()?;
        let flags = if receiver.outbox.is_empty() {
            0
        } else {
            libc::MSG_DONTWAIT
        };
        let message = match lane.socket.recv_from(&mut buffer, flags) {
            Err(error) if is_transient(&error) => {
                match lane.socket.poll(libc::POLLIN, RETRY) {
                    Err(error) if !is_transient(&error) => {
                        return Err(error).context("cannot poll");
                    }
                    _ => continue,
                };
            }
            result => result.context("cannot receive")?,
        };
        match message
            .from
            .filter(|from| from.ip() == lane.peer.ip())
            .map(|from| from.port())
        {
            Some(port) if port == lane.peer.port() => receiver.take(&buffer[..message.len])?,
            Some(rds::PING_PORT) => receiver.take_pong(),
            _ => lane.ignored.add(1),
        }
    }
}
