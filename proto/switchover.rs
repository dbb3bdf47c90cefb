// SPDX-License-Identifier: GPL-2.0

//! What two hosts tell each other about paths: their groups, and that their link is to move.
//!
//! A link that fails takes its operations with it. So before a link moves by choice, each host
//! *quiesces*: it finishes the operations that it has begun, and begins no message. The proposer
//! then sends MOVE. The other host answers STAY, or quiesces in turn and answers AGREE. The
//! proposer then drops the link, and connects on the new path.

use super::cause::Violation;
use super::group::{AddressPair, Announcement, Group};
use super::time::Millis;
use super::wire::control::ControlFrame;
use core::net::IpAddr;

/// How long a host waits for its operations to finish, and for the other host's answer.
const MOVE_LIMIT: Millis = 2000;

/// How long a host that has agreed waits for the link to end, or for a STAY.
const AGREED_LIMIT: Millis = 3 * MOVE_LIMIT;

/// How long after agreeing in vain a host declines the moves that are not forced.
const DECLINE_FOR: Millis = 10 * MOVE_LIMIT;

/// How far a move has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum MoveStep {
    #[default]
    Staying,
    /// We propose this path. Our MOVE is sent once we have quiesced.
    Proposing {
        to: AddressPair,
        is_forced: bool,
        is_sent: bool,
    },
    /// We agree. Once our AGREE is sent, only the end of the link or a STAY lets us go on.
    Agreeing { is_sent: bool },
}

/// The state of one link's move.
#[derive(Debug, Default)]
pub(super) struct Switchover {
    pub(super) step: MoveStep,
    pub(super) began: Millis,
    /// A MOVE that has yet to be decided on: our address on the new path, and whether it is forced.
    pub(super) asked: Option<(IpAddr, bool)>,
    pub(super) declines_until: Millis,
}

impl Switchover {
    pub(super) fn begin(&mut self, step: MoveStep, now: Millis) {
        (self.step, self.began) = (step, now);
        if matches!(step, MoveStep::Agreeing { .. }) {
            self.declines_until = now + DECLINE_FOR;
        }
    }

    /// Whether we have sent AGREE, after which only the end of the link can give the move up.
    pub(super) fn has_agreed(&self) -> bool {
        self.step == MoveStep::Agreeing { is_sent: true }
    }

    /// When we give the move up.
    pub(super) fn deadline(&self) -> Option<Millis> {
        match self.step {
            MoveStep::Staying => None,
            _ if self.has_agreed() => Some(self.began + AGREED_LIMIT),
            _ => Some(self.began + MOVE_LIMIT),
        }
    }

    /// The frame that says that we have quiesced.
    pub(super) fn next_frame(&mut self) -> ControlFrame {
        match &mut self.step {
            MoveStep::Staying => ControlFrame::Stay,
            MoveStep::Proposing {
                to,
                is_forced,
                is_sent,
            } => {
                *is_sent = true;
                ControlFrame::Move {
                    address: to.remote,
                    is_forced: *is_forced,
                }
            }
            MoveStep::Agreeing { is_sent } => {
                *is_sent = true;
                ControlFrame::Agree
            }
        }
    }
}

/// The MEMBER frames of one link. Each names one member, and a group's frames come in order.
#[derive(Debug, Default)]
pub(super) struct MemberFrames {
    /// The rank of the member that we send next.
    pub(super) next: u8,
    /// The members that have arrived so far.
    received: Option<Group>,
}

impl MemberFrames {
    /// The next frame that announces our `group`, and whether it is the last.
    pub(super) fn next_frame(&mut self, group: Option<Group>) -> (ControlFrame, bool) {
        let (members, rank) = (group.as_deref().unwrap_or_default(), self.next);
        let address = members
            .get(usize::from(rank))
            .copied()
            .unwrap_or([0; 4].into());
        let count = members.len() as u8;
        self.next += 1;
        (
            ControlFrame::Member {
                address,
                rank,
                count,
            },
            self.next >= count,
        )
    }

    /// Takes a frame, and returns the announcement if the frame completes one.
    pub(super) fn arrived(
        &mut self,
        address: IpAddr,
        rank: u8,
        count: u8,
    ) -> Result<Option<Announcement>, Violation> {
        let earlier = self.received.filter(|it| it.len() == rank.into());
        let group = match rank {
            0 => Group::of(address),
            _ => (earlier.and_then(|it| it.with(address))).ok_or(Violation::BadControl)?,
        };
        self.received = Some(group);
        Ok(match count {
            0 | 1 => Some(Announcement::Ungrouped),
            _ => (rank + 1 == count).then_some(Announcement::Group(group)),
        })
    }

    /// Whether any frame has arrived. A host without a group sends none before its HELLO.
    pub(super) fn has_any(&self) -> bool {
        self.received.is_some()
    }
}
