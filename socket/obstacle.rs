// SPDX-License-Identifier: GPL-2.0

//! Waiting for what holds a send back, when no event marks its end.
//!
//! While a socket has met such an obstacle it does not poll writable, and a job looks at intervals
//! whether the obstacle has gone.

use super::Socket;
use crate::kapi::{
    mem,
    module::Queue,
    socket::{Call, Timeout},
    work::{Job, Task},
};
use kernel::{prelude::*, sync::Arc};

const POLL_MILLIS: u32 = 50;

/// Why a message with control messages cannot be sent now.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// A region is to be made, and the socket's address has no device.
    NoDevice,
    /// The socket's user is slowed, and has had a try less than a second ago.
    Slowed,
}

/// The task that looks whether a socket's obstacle has gone.
pub(super) struct ObstacleWatch {
    socket: Arc<Socket>,
    obstacle: Obstacle,
}

impl Socket {
    /// Waits until it is worth trying again. Without a `timeout` it fails with `EAGAIN`, and `poll`
    /// tells when that is.
    pub(super) fn wait_out(
        self: &Arc<Self>,
        obstacle: Obstacle,
        call: &Call<'_>,
        timeout: Option<&mut Timeout>,
    ) -> Result {
        let socket = self.clone();
        let job = Job::new(ObstacleWatch { socket, obstacle }, mem::charged()?)?;
        let mut state = self.state.lock();
        // If another thread's obstacle ends first, this caller merely tries once more.
        if state.obstacle.is_none() {
            job.schedule_in(POLL_MILLIS);
            state.obstacle = Some(job);
        }
        drop(state);
        let is_gone = || self.state.lock().obstacle.is_none().then_some(());
        call.wait(timeout.ok_or(EAGAIN)?, is_gone)
    }
}

impl ObstacleWatch {
    fn remains(&self) -> bool {
        let (socket, directory) = (&self.socket, &self.socket.namespace.directory);
        match self.obstacle {
            Obstacle::NoDevice => socket
                .bound
                .as_ref()
                .is_some_and(|bound| directory.has_device(bound.host.address) == Ok(false)),
            Obstacle::Slowed => {
                let common = &directory.common;
                common.throttles.must_wait(socket.user, common.now())
            }
        }
    }
}

impl Task for ObstacleWatch {
    const QUEUE: Queue = Queue::Dial;

    fn run(job: &Arc<Job<Self>>) {
        let remains = job.remains();
        let mut state = job.socket.state.lock();
        if remains && !state.is_closing {
            job.schedule_in(POLL_MILLIS);
        } else {
            state.obstacle = None;
            state.wake_writers();
        }
    }
}
