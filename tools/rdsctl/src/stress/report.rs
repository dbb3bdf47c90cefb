// SPDX-License-Identifier: GPL-2.0

//! The verdict and the figures, for people and as JSON.

use super::end::End;
use super::faults::Faults;
use super::lane::{Phase, Status, lock};
use crate::units::format_size;
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// The traffic in one direction.
#[derive(Clone, Copy)]
struct Traffic {
    messages: u64,
    bytes: u64,
}

pub struct Report {
    /// The reason why the test failed, if it did.
    pub error: Option<String>,
    local: SocketAddr,
    peer: SocketAddr,
    sockets: usize,
    seed: u64,
    seconds: f64,
    sent: Traffic,
    delivered: u64,
    received: Traffic,
    /// The faults of both directions together.
    faults: Faults,
    ignored: u64,
    refused_stopped: u64,
    refused_dead: u64,
    latency: Histogram<u64>,
    longest_stall: Duration,
    completed_runs: u64,
    abandoned_runs: u64,
}

impl Report {
    /// Reads the counters, from the point of view of `near`.
    pub fn gather(
        near: &End,
        far: Option<&End>,
        longest_stall: Duration,
        error: Option<String>,
    ) -> Self {
        let lanes: Vec<Status> = near.statuses().collect();
        let inbound = lanes.iter().map(|lane| lane.found);
        let outbound: Vec<_> = match far {
            Some(far) => far.statuses().map(|lane| lane.found).collect(),
            None => lanes.iter().map(|lane| lane.reported).collect(),
        };
        let faults = inbound
            .chain(outbound)
            .fold(Faults::default(), |sum, more| sum + more);

        let mut latency = lock(&near.common.latency).clone();
        if let Some(far) = far {
            latency += &*lock(&far.common.latency);
        }
        let began = lanes.iter().filter_map(|lane| lane.first_start).min();
        let settled = lanes.iter().all(|lane| lane.phase >= Phase::Settled);
        let ended = lanes
            .iter()
            .filter_map(|lane| lane.last_settled)
            .max()
            .filter(|_| settled);
        let ended = ended.unwrap_or_else(Instant::now);
        let started_runs = lanes
            .iter()
            .map(|lane| lane.started_runs)
            .max()
            .unwrap_or(0);
        let completed_runs = lanes
            .iter()
            .map(|lane| lane.settled_runs)
            .min()
            .unwrap_or(0);
        let delivered = near.total(|lane| &lane.delivered);
        let received = Traffic {
            messages: near.total(|lane| &lane.received),
            bytes: near.total(|lane| &lane.received_bytes),
        };

        let error = error.or_else(|| {
            if faults != Faults::default() {
                Some("messages were lost, repeated, reordered or damaged".into())
            } else {
                (delivered + received.messages == 0).then(|| "no message was checked".into())
            }
        });
        Self {
            error,
            local: near.local,
            peer: near.peer,
            sockets: lanes.len(),
            seed: near.common.seed,
            seconds: began.map_or(0.0, |began| (ended - began).as_secs_f64()),
            sent: Traffic {
                messages: near.total(|lane| &lane.sent),
                bytes: near.total(|lane| &lane.sent_bytes),
            },
            delivered,
            received,
            faults,
            ignored: near.total(|lane| &lane.ignored),
            refused_stopped: near.common.refusals.stopped.get(),
            refused_dead: near.common.refusals.dead.get(),
            latency,
            longest_stall,
            completed_runs,
            abandoned_runs: started_runs - completed_runs,
        }
    }

    pub fn print(&self, json: bool) -> io::Result<()> {
        let out = &mut io::stdout();
        if json {
            writeln!(out, "{}", self.to_json())
        } else {
            self.write_text(out)
        }
    }

    fn per_second(&self, amount: u64) -> f64 {
        if self.seconds > 0.0 {
            amount as f64 / self.seconds
        } else {
            0.0
        }
    }

    /// Returns the median, the 99th percentile and the maximum, in seconds.
    fn round_trips(&self) -> Option<[f64; 3]> {
        let seconds = |quantile| self.latency.value_at_quantile(quantile) as f64 / 1e9;
        (!self.latency.is_empty()).then(|| [0.5, 0.99, 1.0].map(seconds))
    }

    fn to_json(&self) -> Value {
        let traffic = |Traffic { messages, bytes }| {
            json!({
                "messages": messages,
                "bytes": bytes,
                "messages_per_second": self.per_second(messages),
                "bytes_per_second": self.per_second(bytes),
            })
        };
        let round_trip = |[p50, p99, max]: [f64; 3]| {
            json!({
                "samples": self.latency.len(),
                "p50_seconds": p50,
                "p99_seconds": p99,
                "max_seconds": max,
            })
        };
        json!({
            "ok": self.error.is_none(),
            "error": self.error,
            "local": self.local.to_string(),
            "peer": self.peer.to_string(),
            "sockets": self.sockets,
            "seed": self.seed,
            "seconds": self.seconds,
            "sent": traffic(self.sent),
            "delivered": self.delivered,
            "received": traffic(self.received),
            "lost": self.faults.lost,
            "repeated": self.faults.repeated,
            "reordered": self.faults.reordered,
            "damaged": self.faults.damaged,
            "ignored": self.ignored,
            "refused_stopped": self.refused_stopped,
            "refused_dead": self.refused_dead,
            "round_trip": self.round_trips().map(round_trip),
            "longest_stall_seconds": self.longest_stall.as_secs_f64(),
            "completed_runs": self.completed_runs,
            "abandoned_runs": self.abandoned_runs,
        })
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            local,
            peer,
            sockets,
            seed,
            seconds,
            completed_runs,
            abandoned_runs,
            ..
        } = self;
        let plural = if *sockets == 1 { "" } else { "s" };
        writeln!(
            out,
            "{local} with {peer}: {sockets} socket{plural}, {seconds:.2} s, seed {seed}"
        )?;
        for (name, Traffic { messages, bytes }) in
            [("sent", self.sent), ("received", self.received)]
        {
            if messages > 0 {
                writeln!(
                    out,
                    "{name:<14} {messages} messages, {} ({:.0} messages/s, {}/s)",
                    format_size(bytes as f64),
                    self.per_second(messages),
                    format_size(self.per_second(bytes))
                )?;
            }
        }
        if let Some([p50, p99, max]) = self.round_trips().map(|all| all.map(|time| time * 1e3)) {
            writeln!(
                out,
                "round trip     p50 {p50:.3} ms, p99 {p99:.3} ms, max {max:.3} ms"
            )?;
        }
        writeln!(
            out,
            "longest stall  {:.2} s",
            self.longest_stall.as_secs_f64()
        )?;
        if *completed_runs > 1 || *abandoned_runs > 0 {
            writeln!(
                out,
                "runs           {completed_runs} completed, {abandoned_runs} abandoned"
            )?;
        }
        let Faults {
            lost,
            repeated,
            reordered,
            damaged,
        } = self.faults;
        writeln!(
            out,
            "faults         {lost} lost, {repeated} repeated, {reordered} reordered, {damaged} damaged"
        )?;
        match &self.error {
            Some(error) => writeln!(out, "FAIL: {error}"),
            None if *abandoned_runs > 0 => {
                writeln!(
                    out,
                    "PASS: no fault, but the tail of an abandoned run cannot be checked"
                )
            }
            None => writeln!(out, "PASS: every message arrived once, whole and in order"),
        }
    }
}
