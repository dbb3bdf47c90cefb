// SPDX-License-Identifier: GPL-2.0

//! The AF_RDS calls. `docs/sockets.md` describes them.

mod address;
mod closing;
mod control;
mod info;
mod loopback;
mod namespace;
mod notices;
mod obstacle;
mod options;
mod orphans;
mod receiving;
mod regions;
mod send_buffer;
mod sending;
mod status;
mod streak;
mod transfers;

pub(crate) use namespace::{Member, Namespaces};
pub(crate) use orphans::Orphans;

use crate::{
    address::{Address, Name},
    kapi::{
        self,
        errno::{EADDRINUSE, EADDRNOTAVAIL, ENOPROTOOPT, ENOTCONN, ESOCKTNOSUPPORT},
        lock::{new_bh_lock, BhLock},
        mem,
        net::{self, Net},
        socket::{abi, Call, OptionValue, Protocol, RecvMsg, SendMsg, Sock},
        work::Job,
    },
    operation::Account,
    peer::{Host, Peer},
    proto::congestion::Backlog,
    Service,
};
use core::net::SocketAddr;
use kernel::{
    list::List,
    prelude::*,
    sync::{atomic::AtomicFlag, new_mutex, Arc, Mutex, SetOnce, UniqueArc},
};
use namespace::Namespace;
use notices::Notices;
use obstacle::ObstacleWatch;
use options::Options;
use orphans::Orphan;
use receiving::Datagram;
use regions::RegionTable;
use send_buffer::SendBuffer;
use streak::Streak;

/// An AF_RDS socket. Messages in flight may keep it after it is closed, and drop it in any context.
#[pin_data]
pub(crate) struct Socket {
    namespace: Arc<Namespace>,
    orphans: Arc<Orphans>,
    /// The user who opened it.
    user: u32,
    bound: SetOnce<Binding>,
    /// Whether it has had a region that [needs a sync](crate::kapi::rdma::Mr::needs_sync).
    syncs_regions: AtomicFlag,
    /// Also held while binding.
    #[pin]
    holdings: Mutex<Holdings>,
    #[pin]
    state: BhLock<State>,
}

struct Binding {
    host: Arc<Host>,
    port: u16,
}

/// What sleeps when it is dropped, and so is given up by `close`.
struct Holdings {
    member: Option<Member>,
    /// Whether `SO_RDS_TRANSPORT` has ruled loopback out.
    insists_on_rdma: bool,
    regions: RegionTable,
}

struct State {
    /// `None` once closed: it pins the module, which messages in flight must not.
    sock: Option<Sock>,
    /// `close` has begun, so nothing more is received.
    is_closing: bool,
    /// Whether it has ever sent the cookie of a region.
    has_offered: bool,
    /// Set while it is closed and its messages are still being delivered.
    orphan: Option<Arc<Job<Orphan>>>,
    /// Set while it does not poll writable for want of something other than room.
    obstacle: Option<Arc<Job<ObstacleWatch>>>,
    options: Options,
    default_dest: Option<Name>,
    /// The peer that was last sent to, to spare the look-up.
    last_peer: Option<Arc<Peer>>,
    streak: Streak,
    unacked: SendBuffer,
    notices: Notices,
    received: List<Datagram>,
    /// One that has been read, to spare the next message an allocation.
    spare: Option<Pin<UniqueArc<Datagram>>>,
    backlog: Backlog,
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

    fn wake_readers(&self) {
        self.sock.iter().for_each(Sock::wake_readers);
    }

    fn wake_writers(&self) {
        self.sock.iter().for_each(Sock::wake_writers);
    }

    fn wake_closer(&self) {
        self.sock.iter().for_each(Sock::wake_all);
    }
}

impl Protocol for Socket {
    const FAMILY: u32 = abi::AF_RDS;
    const NAME: &'static CStr = c"RDS";

    type Service = Service;

    fn start() -> Result<Service> {
        Service::start()
    }

    fn explain(error: Error) {
        // The C modules hold the RDMA port, the sysctls and the family.
        if error == EADDRINUSE || error == EEXIST {
            pr_err!(
                "rds.ko or another module already holds AF_RDS or its RDMA port. Unloading the C \
                 modules can crash the host: reboot without them, as \"Moving a cluster from the C \
                 modules\" in install.md describes\n"
            );
        }
    }

    fn create(
        service: &Service,
        net: Net,
        sock: Sock,
        kind: u32,
        protocol: i32,
    ) -> Result<Arc<Self>> {
        if kind != abi::SOCK_SEQPACKET || protocol != 0 {
            return Err(ESOCKTNOSUPPORT);
        }
        let member = service.namespaces.join(net)?;
        let namespace = member.namespace().clone();
        let holdings = Holdings {
            member: Some(member),
            insists_on_rdma: false,
            regions: RegionTable::default(),
        };
        let state = State {
            sock: Some(sock),
            is_closing: false,
            has_offered: false,
            orphan: None,
            obstacle: None,
            options: Options::default(),
            default_dest: None,
            last_peer: None,
            streak: Streak::default(),
            unacked: SendBuffer::new(),
            notices: Notices::new(),
            received: List::new(),
            spare: None,
            backlog: Backlog::default(),
        };
        let socket = pin_init!(Self {
            namespace,
            orphans: service.orphans.clone(),
            user: kapi::current_user(),
            bound: SetOnce::new(),
            syncs_regions: AtomicFlag::new(false),
            holdings <- new_mutex!(holdings, "rds_ib_rs::Socket::holdings"),
            state <- new_bh_lock!(state, c"rds_ib_rs::Socket"),
        });
        let socket = Arc::pin_init(socket, mem::charged()?)?;
        socket.namespace.enlist(&socket)?;
        Ok(socket)
    }

    fn release(this: &Arc<Self>, call: &Call<'_>) {
        this.close(call);
    }

    fn bind(this: &Arc<Self>, call: &Call<'_>, address: &[u8]) -> Result {
        let name = address::parse_unicast(address)?;
        if this.is_off_device(call.bound_device(), name.address) {
            return Err(EADDRNOTAVAIL);
        }
        let holdings = this.holdings.lock();
        let default_dest = this.state.lock().default_dest;
        if this.bound.as_ref().is_some()
            || default_dest.is_some_and(|dest| address::scopes_differ(name.address, dest.address))
        {
            return Err(EINVAL);
        }
        let (directory, is_loopback) = (&this.namespace.directory, name.address.ip().is_loopback());
        if !is_loopback && directory.has_device(name.address)? {
            this.namespace.listen()?;
        } else if holdings.insists_on_rdma {
            return Err(ENOPROTOOPT);
        } else if !is_loopback {
            return Err(EADDRNOTAVAIL);
        }
        let (host, port) = directory.bind(name, this.clone())?;
        this.bound.populate(Binding { host, port });
        Ok(())
    }

    fn connect(this: &Arc<Self>, address: &[u8]) -> Result {
        let dest = address::parse_default_dest(address)?;
        let bound = this.bound.as_ref();
        if bound.is_some_and(|bound| address::scopes_differ(bound.host.address, dest.address)) {
            return Err(EINVAL);
        }
        this.state.lock().default_dest = Some(dest);
        Ok(())
    }

    fn name(this: &Arc<Self>, peer: bool) -> Result<Option<SocketAddr>> {
        let dest = this.state.lock().default_dest;
        Ok(match (peer, this.bound.as_ref()) {
            (true, _) => Some(dest.ok_or(ENOTCONN)?.into()),
            (false, Some(bound)) => Some(bound.name().into()),
            (false, None) => dest.map(|dest| (net::unspecified(dest.address.ip()), 0).into()),
        })
    }

    fn set_option(
        this: &Arc<Self>,
        call: &Call<'_>,
        level: u32,
        name: u32,
        value: &OptionValue,
    ) -> Result {
        match level {
            abi::SOL_RDS => this.set_rds_option(call, name, value),
            _ => Err(ENOPROTOOPT),
        }
    }

    fn get_option(
        this: &Arc<Self>,
        level: u32,
        name: u32,
        value: UserPtr,
        len: UserPtr,
    ) -> Result<usize> {
        match level {
            abi::SOL_RDS => this.get_rds_option(name, value, len),
            _ => Err(ENOPROTOOPT),
        }
    }

    fn ioctl(this: &Arc<Self>, command: u32, argument: UserPtr) -> Result {
        this.control_call(command, argument)
    }

    fn send(this: &Arc<Self>, call: &Call<'_>, message: &mut SendMsg<'_>) -> Result<usize> {
        this.send_message(call, message)
    }

    fn receive(this: &Arc<Self>, call: &Call<'_>, message: &mut RecvMsg<'_>) -> Result<usize> {
        this.receive_message(call, message)
    }

    fn poll(this: &Arc<Self>) -> u32 {
        let state = this.state.lock();
        let mut events = state.notices.events();
        if !state.received.is_empty() {
            events |= abi::POLL_READ;
        }
        if state.unacked.has_room(state.send_limit()) && state.obstacle.is_none() {
            events |= abi::POLL_WRITE;
        }
        events
    }
}

impl Socket {
    /// Whether `SO_BINDTODEVICE` names a netdev, with index `device`, and `address` is on another.
    #[inline]
    fn is_off_device(&self, device: c_int, address: Address) -> bool {
        let net = &self.namespace.directory.net;
        device != 0 && (net.netdev_with(address.with_port(0))).is_some_and(|its| its != device)
    }

    fn account(self: &Arc<Self>) -> Arc<dyn Account> {
        self.clone()
    }
}

impl Binding {
    fn name(&self) -> Name {
        Name {
            address: self.host.address,
            port: self.port,
        }
    }

    fn is_loopback(&self) -> bool {
        self.host.address.ip().is_loopback()
    }
}
