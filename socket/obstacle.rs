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

/// Why a message with control messages cannot be sent now.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// A region is to be made, and the socket's address has no device.
    NoDevice,
    /// The socket's user is slowed, and has had a try less than a second ago.
    Slowed,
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
        let timer = try_pin_init!(ObstacleTimer {
            socket: self.clone(),
            obstacle,
            work <- new_delayed_work!("rds_ib_rs::ObstacleTimer"),
            unload_guard: UnloadGuard::new()?,
        });
        let timer = Arc::try_pin_init(timer, mem::charged()?)?;
        // If another thread's obstacle ends first, this caller merely tries once more.
        if !replace(&mut self.state.lock().has_obstacle, true) {
            timer.schedule_in(POLL_MILLIS);
        }
        let is_gone = || (!self.state.lock().has_obstacle).then_some(());
        call.wait(timeout.ok_or(EAGAIN)?, is_gone)
    }
}

impl ObstacleTimer {
    fn run(self: &Arc<Self>) {
        let (socket, globals) = (&self.socket, self.socket.globals());
        let remains = match self.obstacle {
            Obstacle::NoDevice => socket.bound.as_ref().is_some_and(|bound| {
                socket.pernet.context.has_device(bound.local.address()) == Ok(false)
            }),
            Obstacle::Slowed => (globals.throttles).must_wait(socket.user, globals.now().millis()),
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
