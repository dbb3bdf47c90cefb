// SPDX-License-Identifier: GPL-2.0

//! How a peer's messages become work requests.

mod queue;

pub(crate) use queue::{Load, Orphaned, SendQueue};

use crate::{
    kapi::{
        hooks::{self, Point},
        rdma::{Connection, Handler, Operation as _},
    },
    message::Message,
    pack::Pack,
    proto::{
        header::HEADER_LEN,
        outbound::{Body, Store},
        session::Session,
    },
    stats::Counter,
};
use kernel::{prelude::*, sync::Arc};

/// The slots that messages leave free, so that a busy link can still register a region.
const SPARE_SLOTS: usize = 1;

/// A message's first frame, which waits until the operations before it are staged.
struct Prelude {
    header: [u8; HEADER_LEN],
    message: Arc<Message>,
    fragments: usize,
    /// Which operation is next, and which of its steps.
    operation: usize,
    step: usize,
}

impl Prelude {
    /// Stages one more request. Returns whether that was the frame, which comes last.
    fn advance<H: Handler>(&mut self, connection: &mut Connection<H>) -> Result<bool> {
        while let Some(operation) = self.message.operations().nth(self.operation) {
            // When a message is sent again, its operations are not. Each has succeeded on an earlier
            // link, or is ahead of the message on this one.
            let is_repeat = self.step == 0 && operation.is_started();
            if self.step < operation.transfer().steps() && !is_repeat {
                if self.step == 0 {
                    operation.start();
                }
                connection.stage_step(operation.clone(), self.step)?;
                self.step += 1;
                return Ok(false);
            }
            (self.operation, self.step) = (self.operation + 1, 0);
        }
        if self.message.operations().any(|it| it.is_fenced) {
            connection.fence();
        }
        connection.stage_from(&self.header, self.message.clone(), 0..self.fragments)?;
        Ok(true)
    }
}

/// Posts a beat, and returns whether it did. A ring without room has completions coming anyway.
pub(crate) fn beat<H: Handler>(connection: &mut Connection<H>) -> Result<bool> {
    connection.post()?;
    if connection.room() <= SPARE_SLOTS {
        return Ok(false);
    }
    connection.stage_beat()?;
    connection.post().map(|()| true)
}

/// Whether [`stage`] may have something to do.
#[inline]
pub(crate) fn is_due(session: &Session<Arc<Message>>, queue: &SendQueue) -> bool {
    queue.has_waiting() || queue.prelude.is_some() || !session.is_idle()
}

/// Stages as many requests as are due and fit. Does not sleep.
pub(crate) fn stage<H: Handler>(
    connection: &mut Connection<H>,
    session: &mut Session<Arc<Message>>,
    queue: &mut SendQueue,
) -> Result {
    let is_busy = connection.is_busy();
    while is_due(session, queue) {
        if connection.room() <= SPARE_SLOTS {
            Counter::RingFull.count();
            break;
        }
        if let Some(prelude) = &mut queue.prelude {
            let is_iwarp = connection.device().is_iwarp();
            // On iWARP only frames show that we are alive, and a long read or write has none.
            if let Some(ack) = is_iwarp.then(|| session.next_ack()).flatten() {
                Counter::AckSent.count();
                connection.stage_copy(&ack, &[])?;
            } else if prelude.advance(connection)? {
                queue.prelude = None;
            }
            continue;
        }
        if session.is_mid_message() && hooks::is_held(Point::Fragment) {
            break;
        }
        let Some(frame) = session.next_frame(queue, is_busy) else {
            break;
        };
        match frame.body {
            Body::Fixed(bytes) => {
                connection.stage_copy(&frame.header, bytes)?;
                if bytes.is_empty() {
                    Counter::AckSent.count();
                    connection.signal();
                }
            }
            Body::Fragments {
                payload,
                index: 0,
                count,
            } if payload.operations().next().is_some() => {
                queue.prelude = Some(Prelude {
                    header: frame.header,
                    message: payload,
                    fragments: count,
                    operation: 0,
                    step: 0,
                });
            }
            Body::Fragments {
                payload,
                index,
                count,
            } => {
                connection.stage_from(&frame.header, payload, index..index + count)?;
            }
            Body::Pack { count } => {
                let len = queue.plain_lens().take(count).sum();
                let messages = core::iter::from_fn(|| session.next_packed(queue));
                let pack = Pack::new(count, len, messages)?;
                let buffers = 0..Pack::buffers(&pack).count();
                Counter::PackSent.count();
                connection.stage_from(&frame.header, pack, buffers)?;
                connection.signal();
            }
        }
    }
    Ok(())
}
