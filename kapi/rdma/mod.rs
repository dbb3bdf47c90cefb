// SPDX-License-Identifier: GPL-2.0

//! Reliable connections through the RDMA core and its connection manager (CM).
//!
//! Each object owns what it depends on, so they can only be destroyed in this order:
//!
//! ```text
//! Connection -> Id -> Cq -> Pd -> DeviceRef
//!  (QP, rings)   '--> Listener, if it accepted the id
//!       '--> Mr, as its sink or while it is being registered -> Pd
//! ```
//!
//! `docs/teardown.md` gives the reason for each step.
//!
//! C headers: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h),
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

mod client;
mod connection;
mod cq;
mod device;
mod dma;
mod event;
mod grace;
mod id;
mod listener;
mod mr;
mod qp;
mod recv_ring;
mod send_ring;
mod shadow;
mod sink;
mod state;
mod transfer;

pub(crate) use client::{Client, DeviceEvent, Watcher};
pub(crate) use connection::{Connection, Handshake, Shape};
pub(crate) use cq::{Completion, Completions, Consumer, Cq, Fault, Room};
pub(crate) use device::{Device, DeviceKey, DeviceName, Pd};
pub(crate) use event::{Event, Failure, Handler, Removal, Verdict};
pub(crate) use id::{device_of, Id, Resolved};
pub(crate) use listener::{Acceptor, Listener, Request};
pub(crate) use mr::Mr;
pub(crate) use recv_ring::Received;
pub(crate) use send_ring::{Bytes, Source};
pub(crate) use state::{DeviceState, RequestKind};
pub(crate) use transfer::{Operation, Transfer, Verb};
