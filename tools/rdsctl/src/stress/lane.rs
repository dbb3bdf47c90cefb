// SPDX-License-Identifier: GPL-2.0

//! An end and its lanes: their sockets, their threads, and the state that those share.

use super::Args;
use super::checker::Faults;
use super::receiver;
use super::sender::{self, Event};
use crate::net::{self, with_port};
use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use rds::{Address, Buffer, Socket};
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The unconfirmed bytes that the lanes of an end share between them, and the least for each.
const TOTAL_ROOM: usize = 4 << 20;
const LEAST_ROOM: usize = 128 << 10;

const THREAD_STACK: usize = 256 << 10;

/// A count that one thread raises and others read, which needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// How far a lane's run has come.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Phase {
    /// No partner has sent its `Start` yet.
    #[default]
    Waiting,
    Running,
    /// Both verdicts are known here.
    Settled,
    /// The partner knows them too.
    Parted,
    /// All that we sent has been delivered, so the socket may close.
    Closed,
}

/// What a lane's receiver knows, over all runs.
#[derive(Clone, Copy, Default)]
pub struct Status {
    pub phase: Phase,
    /// Faults in what we received.
    pub found: Faults,
    /// Faults in what we sent, as partners told us.
    pub reported: Faults,
    pub started_runs: u64,
    pub settled_runs: u64,
    pub first_start: Option<Instant>,
    pub last_settled: Option<Instant>,
}

/// What the lanes of an end have in common.
pub struct Common {
    pub args: Args,
    /// Tells this end from earlier and later ones on the same ports.
    pub id: u64,
    pub seed: u64,
    pub sends: bool,
    /// Advances with the monitor's clock, so that a sender need not read one for each message.
    pub ticks: Counter,
    /// Round trips, in nanoseconds.
    pub latency: Mutex<Histogram<u64>>,
    /// Why a thread gave up.
    pub error: OnceLock<String>,
}

pub struct Lane {
    pub common: Arc<Common>,
    pub index: u16,
    pub socket: Socket,
    pub peer: SocketAddr,
    /// `peer`, ready for the kernel.
    pub to: Address,
    /// How many unconfirmed bytes the partner may send us.
    pub room: u64,
    /// Reaches the sending thread.
    events: mpsc::Sender<Event>,
    pub sent: Counter,
    pub sent_bytes: Counter,
    pub delivered: Counter,
    pub received: Counter,
    pub received_bytes: Counter,
    /// Control messages of a run: they show that it is alive.
    pub heard: Counter,
    /// Messages for an earlier run, or from a stranger.
    pub ignored: Counter,
    pub status: Mutex<Status>,
}

impl Lane {
    pub fn tell_sender(&self, event: Event) {
        // A sender that is gone has left its reason in `Common::error`.
        let _ = self.events.send(event);
    }

    fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let lane = self.clone();
        let body = move || {
            if let Err(error) = work(&lane) {
                lane.common.error.get_or_init(|| format!("{error:#}"));
            }
        };
        let builder = thread::Builder::new().stack_size(THREAD_STACK);
        builder
            .spawn(body)
            .map(drop)
            .context("cannot start a thread")
    }
}

pub struct End {
    pub common: Arc<Common>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub lanes: Vec<Arc<Lane>>,
}

impl End {
    /// Binds an end's sockets from `local` upwards, and starts their threads.
    pub fn start(args: &Args, local: SocketAddr, peer: SocketAddr, sends: bool) -> Result<Self> {
        let random = || RandomState::new().hash_one(Instant::now());
        let common = Arc::new(Common {
            args: args.clone(),
            id: random(),
            // Small enough for every JSON reader to keep exactly.
            seed: args.seed.unwrap_or_else(|| random() >> 32),
            sends,
            ticks: Counter::default(),
            latency: Mutex::new(Histogram::new(3)?),
            error: OnceLock::new(),
        });
        // No partner may meet an end that then fails to bind its last socket.
        let sockets: Vec<_> = (0..args.sockets)
            .map(|index| open(&common, with_port(local, local.port() + index)))
            .collect::<Result<_>>()?;
        let mut lanes = Vec::new();
        for (index, (socket, room)) in (0..args.sockets).zip(sockets) {
            let (events, inbox) = mpsc::channel();
            let peer = with_port(peer, peer.port() + index);
            let lane = Arc::new(Lane {
                common: common.clone(),
                index,
                socket,
                peer,
                to: peer.into(),
                room,
                events,
                sent: Counter::default(),
                sent_bytes: Counter::default(),
                delivered: Counter::default(),
                received: Counter::default(),
                received_bytes: Counter::default(),
                heard: Counter::default(),
                ignored: Counter::default(),
                status: Mutex::default(),
            });
            lane.spawn(receiver::run)?;
            lane.spawn(move |lane| sender::run(lane, &inbox))?;
            lanes.push(lane);
        }
        Ok(Self {
            common,
            local,
            peer,
            lanes,
        })
    }

    /// Adds up one counter over the lanes.
    pub fn total(&self, counter: impl Fn(&Lane) -> &Counter) -> u64 {
        self.lanes.iter().map(|lane| counter(lane).get()).sum()
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.lanes.iter().map(|lane| *lock(&lane.status))
    }
}

/// Returns a bound socket with its buffers set, and the room to offer the partner.
fn open(common: &Common, local: SocketAddr) -> Result<(Socket, u64)> {
    let args = &common.args;
    let socket = net::bind(local)?;
    // A message that outlived this run would have its host dialled, and could reach a later run.
    socket.generic().set_linger(Some(Duration::ZERO))?;
    let room = (TOTAL_ROOM / usize::from(args.sockets)).max(LEAST_ROOM);
    // The last message of a window may overshoot it.
    let ample = 2 * (room + rds::MAX_MESSAGE);
    let sndbuf = socket.set_buffer(Buffer::Send, args.sndbuf.unwrap_or(ample))?;
    let rcvbuf = socket.set_buffer(Buffer::Receive, args.rcvbuf.unwrap_or(ample))?;
    ensure!(
        !common.sends || args.size.max() <= sndbuf,
        "a message of {} bytes does not fit the send buffer of {sndbuf}: raise {}",
        args.size.max(),
        if args.sndbuf.is_some_and(|asked| asked <= sndbuf) {
            "--sndbuf"
        } else {
            "net.core.wmem_max"
        }
    );
    // Whoever sets the receive buffer wants to see it overflow.
    let room = if args.rcvbuf.is_some() {
        room
    } else {
        room.min(rcvbuf / 2)
    };
    Ok((socket, room as u64))
}

/// Locks plain data, which a panic cannot leave in a harmful state.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
