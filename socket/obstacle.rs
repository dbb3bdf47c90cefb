// SPDX-License-Identifier: GPL-2.0

//! Waiting for what holds a send back, when no event marks its end.
//!
//! While a socket has met such an obstacle it does not poll writable, and a timer looks at
//! intervals whether the obstacle has gone.

use super::Socket;
use crate::kapi::socket::{Call, Timeout};
use crate::kapi::{impl_task, mem, Task, UnloadGuard, WorkQueue};
use core::mem::replace;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::workqueue::{new_delayed_work, DelayedWork};

const POLL_MILLIS: u32 = 50;

/// How long a peer that is down keeps a socket with other peers from polling writable.
const STALL_MILLIS: u32 = 1000;

/// Why a message cannot be sent now.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// A region is to be made, and the socket's address has no device.
    NoDevice,
    /// The socket's user is slowed, and has had a try less than a second ago.
    Slowed,
    /// The peer is down and the socket has no room for it, but the next send may go elsewhere.
    Stalled,
}

/// Looks at intervals whether the obstacle of a socket has gone.
#[pin_data]
struct ObstacleTimer {
    socket: Arc<Socket>,
    obstacle: Obstacle,
    #[pin]
    work: DelayedWork<Self>,
    unload_guard: UnloadGuard,
}

impl_task!(ObstacleTimer, WorkQueue::Device);

impl Socket {
    /// Waits until it is worth trying again. Without a `timeout` it fails with `EAGAIN`, and `poll`
    /// tells when that is.
    pub(super) fn wait_out(
        self: &Arc<Self>,
        obstacle: Obstacle,
        call: &Call<'_>,
        timeout: Option<&mut Timeout>,
    ) -> Result {
        let timer = ObstacleTimer::new(self, obstacle)?;
        // If another thread's obstacle ends first, this caller merely tries once more.
        if !replace(&mut self.state.lock().has_obstacle, true) {
            timer.schedule_in(POLL_MILLIS);
        }
        let is_gone = || (!self.state.lock().has_obstacle).then_some(());
        call.wait(timeout.ok_or(EAGAIN)?, is_gone)
    }

    /// Starts the timer after which a stalled socket polls writable, if it has other peers.
    pub(super) fn limit_stall(self: &Arc<Self>) -> Result {
        let state = self.state.lock();
        if state.has_stall_timer || state.peers.iter().nth(1).is_none() {
            return Ok(());
        }
        drop(state);
        let timer = ObstacleTimer::new(self, Obstacle::Stalled)?;
        self.state.lock().has_stall_timer = true;
        timer.schedule_in(STALL_MILLIS);
        Ok(())
    }
}

impl ObstacleTimer {
    fn new(socket: &Arc<Socket>, obstacle: Obstacle) -> Result<Arc<Self>> {
        let timer = try_pin_init!(Self {
            socket: socket.clone(),
            obstacle,
            work <- new_delayed_work!("rds_ib_rs::ObstacleTimer"),
            unload_guard: UnloadGuard::new()?,
        });
        Arc::try_pin_init(timer, mem::charged()?)
    }

    fn run(self: &Arc<Self>) {
        let (socket, globals) = (&self.socket, self.socket.globals());
        let remains = match self.obstacle {
            Obstacle::NoDevice => socket.bound.as_ref().is_some_and(|bound| {
                socket.pernet.context.has_device(bound.local.address()) == Ok(false)
            }),
            Obstacle::Slowed => {
                (globals.throttles).must_wait(socket.account.user, globals.now().millis())
            }
            Obstacle::Stalled => {
                let mut state = socket.state.lock();
                state.has_stall_timer = false;
                return state.wake_writers();
            }
        };
        let mut state = socket.state.lock();
        if remains && !state.is_closing {
            self.schedule_in(POLL_MILLIS);
        } else {
            state.has_obstacle = false;
            state.wake_writers();
        }
    }
}
