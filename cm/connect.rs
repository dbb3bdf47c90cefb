// SPDX-License-Identifier: GPL-2.0

//! Sending a request on iWARP, where that blocks until TCP has connected or has given up.
//!
//! These calls have a workqueue of their own, so that hosts which do not answer delay nothing else.
//! A call cannot be interrupted, so their number is limited for the whole module.

use super::{Agent, Owner};
use crate::{
    kapi::{
        mem,
        module::{self, Queue},
        rdma::Handshake,
        work::{Job, Task},
    },
    module_parameters,
    proto::connect::Encoded,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

/// How many calls are under way.
static CALLS: Atomic<u32> = Atomic::new(0);

/// The most calls at once, whatever `max_peers` is. A workqueue runs up to 1,024.
const MAX_CALLS: u32 = 1000;

/// One of the [`CALLS`].
struct Permit(());

impl Permit {
    /// Hosts that left their last request unanswered get only a quarter of the permits.
    fn take(was_unanswered: bool) -> Result<Self> {
        let most = (module::parameter(&module_parameters::max_peers) / 4).clamp(4, MAX_CALLS);
        let (earlier, permit) = (CALLS.fetch_add(1, Relaxed), Self(()));
        let most = if was_unanswered { most / 4 } else { most };
        (earlier < most).then_some(permit).ok_or(ETIMEDOUT)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
    }
}

/// A request that is waiting to be sent.
#[pin_data]
pub(super) struct Connect<O: Owner> {
    agent: Arc<Agent<O>>,
    data: Encoded,
    #[pin]
    handshake: Mutex<Option<Handshake<Agent<O>>>>,
    _permit: Permit,
}

impl<O: Owner> Connect<O> {
    /// Has the request sent with `data`, and the link of `agent` closed if that fails. May sleep.
    ///
    /// # Errors
    ///
    /// `ETIMEDOUT` if too many requests are waiting for TCP already.
    pub(super) fn start(
        agent: &Arc<Agent<O>>,
        handshake: Handshake<Agent<O>>,
        data: Encoded,
    ) -> Result {
        let permit = Permit::take(agent.owner.links().is_unanswered.load(Relaxed))?;
        let connect = pin_init!(Self {
            agent: agent.clone(),
            data,
            handshake <- new_mutex!(Some(handshake), "rds_ib_rs::Connect"),
            _permit: permit,
        });
        Job::new(connect, mem::sleeping()?).map(|job| job.schedule())
    }
}

impl<O: Owner> Task for Connect<O> {
    const QUEUE: Queue = Queue::Connect;

    fn run(job: &Arc<Job<Self>>) {
        let Some(handshake) = job.handshake.lock().take() else {
            return;
        };
        let is_unanswered = &job.agent.owner.links().is_unanswered;
        is_unanswered.store(true, Relaxed);
        let result = job.agent.send(handshake, &job.data, "requested");
        is_unanswered.store(result == Err(ETIMEDOUT), Relaxed);
        if let Err(error) = result {
            job.agent.close(error.into());
        }
    }
}
