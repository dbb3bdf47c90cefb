// SPDX-License-Identifier: GPL-2.0

//! The options of `SOL_RDS`, and the ioctls.

use super::{
    control::{words, RegionArgs},
    info, status, Socket,
};
use crate::{
    kapi::{
        errno::{ENOPROTOOPT, ENOTCONN, EOPNOTSUPP},
        net,
        socket::{abi, Call, Flag, OptionValue},
    },
    peer::Peer,
    recv::Tracer,
};
use kernel::{prelude::*, sync::Arc, transmute::AsBytes, uaccess::UserSlice};

const CANCEL_SENT_TO: u32 = 1;
const GET_MR: u32 = 2;
const FREE_MR: u32 = 3;
const RECVERR: u32 = 5;
const CONG_MONITOR: u32 = 6;
const GET_MR_FOR_DEST: u32 = 7;
const TRANSPORT: u32 = 8;
const RXPATH_LATENCY: u32 = 10;
/// Our own, well clear of those that the C modules may yet add.
const DEST_SNDBUF: u32 = 1000;
const RESET: u32 = 1003;

const SIOCRDSSETTOS: u32 = 0x89e0;
const SIOCRDSGETTOS: u32 = 0x89e1;

/// The values of `SO_RDS_TRANSPORT`.
const NO_TRANSPORT: i32 = -1;
const RDMA: i32 = 0;
const TCP: i32 = 2;
const LOOPBACK: i32 = 3;

/// Which steps of a message's way in are to be timed.
#[derive(Clone, Copy, Default)]
pub(super) struct TracePoints {
    pub(super) count: u8,
    pub(super) points: [u8; 3],
}

#[derive(Default)]
pub(super) struct Options {
    pub(super) tos: u8,
    /// The type of service cannot change after that, or messages would overtake each other.
    pub(super) has_sent: bool,
    /// `RDS_RECVERR`, which counts as on until it is set.
    pub(super) reports_failures: Option<bool>,
    pub(super) trace_points: TracePoints,
    pub(super) tracer: Option<Tracer>,
}

/// The value, which must have exactly `N` bytes.
fn exactly<const N: usize>(value: &OptionValue, otherwise: Error) -> Result<[u8; N]> {
    match value.len() == N {
        true => value.read(),
        false => Err(otherwise),
    }
}

fn int(value: &OptionValue) -> Result<i32> {
    value.read().map(i32::from_ne_bytes)
}

fn put<T: AsBytes>(to: UserPtr, value: T) -> Result {
    UserSlice::new(to, size_of::<T>()).writer().write(&value)
}

impl Socket {
    pub(super) fn set_rds_option(
        self: &Arc<Self>,
        call: &Call<'_>,
        name: u32,
        value: &OptionValue,
    ) -> Result {
        match name {
            CANCEL_SENT_TO => {
                let bound = self.bound.as_ref().ok_or(ENOTCONN)?;
                let dest = match value.len() {
                    ..28 => net::parse_v4(&value.read()?),
                    _ => net::parse_v6(&value.read()?),
                };
                self.cancel_sent_to(call, bound, dest.into());
            }
            GET_MR => {
                self.make_region(&RegionArgs::parse(&exactly::<32>(value, EINVAL)?)?)?;
            }
            // A region serves every destination that its device reaches.
            GET_MR_FOR_DEST => {
                self.make_region(&RegionArgs::parse(&exactly::<160>(value, EINVAL)?[128..])?)?;
            }
            FREE_MR => match words(&exactly::<16>(value, EINVAL)?)? {
                // It asks for all freed regions to be invalidated, which they are already.
                [0] if self.transport() == RDMA => {}
                [cookie] => self.free_region(cookie)?,
            },
            RECVERR => {
                let is_on = int(value)? != 0;
                self.state.lock().options.reports_failures = Some(is_on);
            }
            CONG_MONITOR => {
                let is_on = int(value)? != 0;
                self.state.lock().notices.monitor(is_on);
            }
            TRANSPORT => self.choose_transport(value)?,
            abi::SO_TIMESTAMP_OLD | abi::SO_TIMESTAMP_NEW => {
                let is_on = exactly::<4>(value, EFAULT)? != [0; 4];
                if name == abi::SO_TIMESTAMP_NEW {
                    call.set(Flag::NewTimestamp, true);
                }
                call.set(Flag::Nanoseconds, false);
                call.set(Flag::Timestamp, is_on);
            }
            RXPATH_LATENCY => self.trace(exactly(value, EFAULT)?)?,
            RESET => status::reset(&self.namespace.directory, exactly(value, EINVAL))?,
            DEST_SNDBUF => {
                let limit = int(value)?.try_into()?;
                let mut state = self.state.lock();
                state.unacked.dest_limit = limit;
                state.ease(u64::MAX);
            }
            _ => return Err(ENOPROTOOPT),
        }
        Ok(())
    }

    pub(super) fn get_rds_option(&self, name: u32, value: UserPtr, len: UserPtr) -> Result<usize> {
        let room: i32 = UserSlice::new(len, size_of::<i32>()).reader().read()?;
        let number = match name {
            RECVERR => self
                .state
                .lock()
                .options
                .reports_failures
                .unwrap_or(true)
                .into(),
            TRANSPORT => self.transport(),
            DEST_SNDBUF => self.state.lock().unacked.dest_limit.try_into()?,
            info::FIRST..=info::LAST
            | info::PEER_STATUS
            | info::SOCKET_STATUS
            | info::DEVICE_STATUS => {
                let snapshot = info::take(&self.namespace, name, value, room)?;
                put(len, i32::try_from(snapshot.total).unwrap_or(i32::MAX))?;
                return snapshot.record_len.ok_or(ENOSPC);
            }
            _ => return Err(ENOPROTOOPT),
        };
        if room < 4 {
            return Err(EINVAL);
        }
        put(value, number)?;
        put(len, 4i32).map(|()| 0)
    }

    pub(super) fn control_call(&self, command: u32, argument: UserPtr) -> Result {
        let as_int = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        match command {
            SIOCRDSSETTOS => {
                let tos: u8 = UserSlice::new(argument, 1).reader().read()?;
                if self.transport() != RDMA {
                    return Err(ENOTTY);
                }
                let options = &mut self.state.lock().options;
                if options.tos != 0 || options.has_sent {
                    return Err(EINVAL);
                }
                options.tos = tos;
                Ok(())
            }
            SIOCRDSGETTOS => {
                let tos = self.state.lock().options.tos;
                put(argument, tos)
            }
            abi::SIOCINQ => {
                let next = self.state.lock().received.iter().next().map(|it| it.len());
                put(argument, as_int(next.unwrap_or(0)))
            }
            abi::SIOCOUTQ => {
                let unacked = self.state.lock().unacked.total();
                // Whoever asks is likely to wait for 0, and the last messages may not have asked.
                if let Some(bound) = self.bound.as_ref().filter(|_| unacked != 0) {
                    bound.host.for_each_peer(Peer::ask_for_ack);
                }
                put(argument, as_int(unacked))
            }
            _ => Err(ENOIOCTLCMD),
        }
    }

    fn transport(&self) -> i32 {
        match self.bound.as_ref() {
            Some(bound) if bound.is_loopback() => LOOPBACK,
            None if !self.holdings.lock().insists_on_rdma => NO_TRANSPORT,
            _ => RDMA,
        }
    }

    fn choose_transport(&self, value: &OptionValue) -> Result {
        let wanted = exactly(value, EINVAL).map(i32::from_ne_bytes);
        let mut holdings = self.holdings.lock();
        if holdings.insists_on_rdma || self.bound.as_ref().is_some() {
            return Err(EOPNOTSUPP);
        }
        match wanted? {
            RDMA => holdings.insists_on_rdma = true,
            1..=TCP => return Err(ENOPROTOOPT),
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn trace(&self, [count, points @ ..]: [u8; 4]) -> Result {
        let wanted = points.get(..count.into()).ok_or(EFAULT)?;
        let is_good = wanted.iter().all(|&point| point <= 2);
        let count = count * u8::from(is_good);
        let options = &mut self.state.lock().options;
        options.trace_points = TracePoints { count, points };
        options.tracer = (count != 0).then(Tracer::new);
        is_good.then_some(()).ok_or(EFAULT)
    }
}
