// SPDX-License-Identifier: GPL-2.0

//! The AF_RDS calls.

mod address;
mod receiving;
mod sending;

use crate::{
    kapi::{
        lock::{new_bh_lock, BhLock},
        mem,
        socket::{abi, Address, Call, Protocol, RecvMsg, SendMsg, Sock},
    },
    message::{Account, Message},
    peer::{Directory, Host, Peer},
    proto::congestion::Backlog,
    Service,
};
use core::{
    mem::{replace, take},
    net::{Ipv4Addr, SocketAddrV4},
};
use kernel::{
    list::List,
    prelude::*,
    sync::{new_mutex, Arc, Mutex, SetOnce},
};

/// An AF_RDS socket. Messages in flight may keep it after it is closed.
#[pin_data]
pub(crate) struct Socket {
    directory: Arc<Directory>,
    bound: SetOnce<Binding>,
    /// Held while binding.
    #[pin]
    binding: Mutex<()>,
    #[pin]
    state: BhLock<State>,
}

struct Binding {
    host: Arc<Host>,
    port: u16,
}

struct State {
    /// `None` once closed: it pins the module, which messages in flight must not.
    sock: Option<Sock>,
    default_dest: Option<SocketAddrV4>,
    /// The peer that was last sent to, to spare the look-up.
    last_peer: Option<Arc<Peer>>,
    /// What it has sent that is not acknowledged.
    unacked: usize,
    congestion: CongestionNotice,
    received: List<Message>,
    backlog: Backlog,
}

/// `poll` cannot name a destination, so a socket that got `ENOBUFS` is told to try again by
/// polling readable. That lasts until its next send or receive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CongestionNotice {
    Unwanted,
    Wanted,
    Pending,
}

impl State {
    /// Half of `SO_SNDBUF`, as the kernel doubles what the user sets.
    fn send_limit(&self) -> usize {
        self.sock.as_ref().map_or(0, Sock::send_buffer) / 2
    }

    /// Half of `SO_RCVBUF`, likewise.
    fn receive_limit(&self) -> usize {
        self.sock.as_ref().map_or(0, Sock::receive_buffer) / 2
    }

    fn clear_notice(&mut self) {
        if self.congestion == CongestionNotice::Pending {
            self.congestion = CongestionNotice::Unwanted;
        }
    }
}

impl Protocol for Socket {
    const FAMILY: u32 = abi::AF_RDS;
    const NAME: &'static CStr = c"RDS";

    type Service = Service;

    fn start() -> Result<Service> {
        Service::start()
    }

    fn create(service: &Service, sock: Sock, kind: u32, protocol: i32) -> Result<Arc<Self>> {
        if kind != abi::SOCK_SEQPACKET || protocol != 0 {
            return Err(ESOCKTNOSUPPORT);
        }
        let state = State {
            sock: Some(sock),
            default_dest: None,
            last_peer: None,
            unacked: 0,
            congestion: CongestionNotice::Unwanted,
            received: List::new(),
            backlog: Backlog::default(),
        };
        let socket = pin_init!(Self {
            directory: service.directory.0.clone(),
            bound: SetOnce::new(),
            binding <- new_mutex!((), "rds_ib_rs::Socket::binding"),
            state <- new_bh_lock!(state, c"rds_ib_rs::Socket"),
        });
        Arc::pin_init(socket, mem::charged()?)
    }

    fn release(this: &Arc<Self>) {
        let mut state = this.state.lock();
        let (backlog, has_queued) = (take(&mut state.backlog), state.unacked != 0);
        let garbage = (
            state.sock.take(),
            state.last_peer.take(),
            replace(&mut state.received, List::new()),
        );
        drop(state);
        drop(garbage);

        if let Some(Binding { host, port }) = this.bound.as_ref() {
            // Before the port is free, so that this cannot undo what its next owner sets.
            if backlog.is_congested() {
                host.set_congested(*port, false);
            }
            host.unbind(*port, has_queued.then(|| this.account()));
            if backlog.has_refused() {
                host.renew_links();
            }
        }
    }

    fn bind(this: &Arc<Self>, call: &Call<'_>, address: &[u8]) -> Result {
        let address = address::parse_unicast(address)?;
        let _binding = this.binding.lock();
        if this.bound.as_ref().is_some() {
            return Err(EINVAL);
        }
        if !call.is_in_initial_namespace() {
            return Err(EADDRNOTAVAIL);
        }
        let host = this.directory.host_to_bind(*address.ip())?;
        let port = host.bind(address.port(), this.clone())?;
        this.bound.populate(Binding { host, port });
        Ok(())
    }

    fn connect(this: &Arc<Self>, address: &[u8]) -> Result {
        this.state.lock().default_dest = Some(address::parse_default_dest(address)?);
        Ok(())
    }

    fn name(this: &Arc<Self>, peer: bool) -> Result<Address> {
        let dest = this.state.lock().default_dest;
        Ok(match (peer, this.bound.as_ref(), dest) {
            (true, _, dest) => address::encode(dest.ok_or(ENOTCONN)?),
            (false, Some(bound), _) => address::encode(bound.address()),
            (false, None, Some(_)) => address::encode(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)),
            (false, None, None) => Address::default(),
        })
    }

    fn send(this: &Arc<Self>, call: &Call<'_>, message: &mut SendMsg<'_>) -> Result<usize> {
        this.send_message(call, message)
    }

    fn receive(this: &Arc<Self>, call: &Call<'_>, message: &mut RecvMsg<'_>) -> Result<usize> {
        this.receive_message(call, message)
    }

    fn poll(this: &Arc<Self>, _call: &Call<'_>) -> u32 {
        let state = this.state.lock();
        let mut events = 0;
        if !state.received.is_empty() {
            events |= abi::POLL_READ;
        }
        if state.congestion == CongestionNotice::Pending {
            events |= abi::POLL_READ | abi::POLL_WRITE_BAND;
        }
        if state.unacked < state.send_limit() {
            events |= abi::POLL_WRITE;
        }
        events
    }
}

impl Socket {
    fn account(self: &Arc<Self>) -> Arc<dyn Account> {
        self.clone()
    }
}

impl Binding {
    fn address(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.host.address, self.port)
    }
}
