// SPDX-License-Identifier: GPL-2.0

//! Links: a cm_id and a QP, from the first step of connecting to the removal of their device.
//!
//! A [`Link`] lives under its owner's lock, and **dropping it is the only way to close it**. The
//! steps that sleep are taken by its [`Agent`], a job that takes the id out of the link, works on it
//! with no lock held, and puts it back. Whoever has the id owns it, so the agent, a handler and the
//! owner never wait for each other.

mod connect;

use crate::{
    address::Address,
    cause::{Cause, Reason},
    device::{ContextRef, Devices},
    kapi::{
        hooks::{self, Point},
        mem,
        module::Queue,
        net::Net,
        rdma::{
            Completions, Connection, Consumer, Device, DeviceState, Event, Fault, Handler,
            Handshake, Id, Removal, Request, Resolved, Shape, Verdict,
        },
        work::{Job, Task},
    },
    module_parameters,
    proto::{
        connect::{port, Agreement, ConnectData},
        extension::{Offer, MAX_SPAN},
        header::HEADER_LEN,
        pulse, FRAGMENT_LEN,
    },
    tunables,
};
use connect::Connect;
use core::mem::replace;
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};

/// The fewest and the most slots in a ring, whatever the tunables say.
const MIN_SLOTS: usize = 4;
const MAX_SLOTS: usize = 4095;

kernel::static_assert!(MAX_SPAN <= Shape::MAX_SPAN);

/// The longest frame that is copied to be sent.
const COPY_LEN: usize = 512;

/// The most links of one owner, counting those that are being torn down. Without it, a flood of
/// requests could make them faster than they are freed.
const MAX_LINKS: u32 = 5;

/// Dialling stops sooner, so that attempts that are stuck in TCP leave room for requests, and for
/// one more attempt once the path is known to be back.
const MAX_LINKS_TO_DIAL: u32 = 3;

/// What all the links of one owner share.
pub(crate) struct Links {
    /// How many there are, counting those that are being torn down.
    count: Atomic<u32>,
    /// On iWARP: whether the last request is still waiting for TCP, or waited in vain.
    is_unanswered: AtomicFlag,
}

impl Links {
    pub(crate) fn new() -> Self {
        Self {
            count: Atomic::new(0),
            is_unanswered: AtomicFlag::new(false),
        }
    }
}

/// Whose link it is. Each method does nothing if `agent`'s link is no longer the owner's.
pub(crate) trait Owner: Send + Sync + Sized + 'static {
    /// Our address and theirs.
    fn addresses(&self) -> (Address, Address);

    /// The type of service.
    fn tos(&self) -> u8;

    fn net(&self) -> &Net;

    fn devices(&self) -> &Devices;

    /// How long to wait for their address to answer.
    fn resolve_millis(&self) -> u32;

    fn links(&self) -> &Links;

    /// The CM has found our address on `device`, where a link is about to be made. May sleep.
    ///
    /// Returns the state of the device, unless that cannot be used.
    fn resolved_to(&self, device: &Device) -> Option<Arc<DeviceState>>;

    /// Whether the other side rejected our last request.
    fn was_rejected(&self) -> bool;

    /// Calls `f` on the link, under the owner's lock.
    fn with_link<R>(&self, agent: &Agent<Self>, f: impl FnOnce(&mut Link<Self>) -> R) -> Option<R>;

    /// Our request or our reply is about to go out. Returns whether the link is still wanted.
    fn handshaking(this: &Arc<Self>, agent: &Agent<Self>) -> bool;

    /// The CM reports the link as established, with this private data.
    fn established(this: &Arc<Self>, agent: &Agent<Self>, data: &[u8]);

    /// The link has completions. Runs with bottom halves disabled.
    fn completed(this: &Arc<Self>, agent: &Agent<Self>, completions: &mut Completions<'_>);

    /// Gives the link up, and returns it.
    fn detach(this: &Arc<Self>, agent: &Agent<Self>, cause: Cause) -> Option<Link<Self>>;
}

/// Takes a link's sleeping steps, and gets its events and completions.
pub(crate) type Agent<O> = Job<Steps<O>>;

/// What was fixed as the link was made.
pub(crate) struct Terms {
    /// Our request, or our reply.
    pub(crate) ours: ConnectData,
    /// `None` if we made the request, as then it depends on the reply.
    pub(crate) agreement: Option<Agreement>,
    pub(crate) is_iwarp: bool,
    pub(crate) shape: Shape,
    /// The index of the netdev that had our address.
    pub(crate) netdev: Option<i32>,
}

enum Stage<O: Owner> {
    /// There is no id yet.
    Dialing,
    Resolving(Id<Agent<O>>),
    Requested(Resolved<Agent<O>>, ConnectData),
    /// The agent, or the listener's handler, owns the id.
    Lent,
    Wired(Connection<Agent<O>>, Terms),
}

/// One attempt to be connected, and then the connection.
pub(crate) struct Link<O: Owner> {
    agent: Arc<Agent<O>>,
    /// Boxed, as the link is moved out and back for each batch of completions.
    stage: KBox<Stage<O>>,
}

impl<O: Owner> Link<O> {
    /// Starts connecting. The owner calls this under its lock, and stores the link before unlocking.
    pub(crate) fn dial(owner: &Arc<O>, is_prompted: bool) -> Result<Self> {
        if is_prompted {
            owner.links().is_unanswered.store(false, Relaxed);
        }
        let most = MAX_LINKS_TO_DIAL + u32::from(is_prompted);
        let agent = Steps::agent(owner, most, mem::atomic()?)?;
        let stage = KBox::new(Stage::Dialing, mem::atomic()?)?;
        agent.schedule();
        Ok(Self { agent, stage })
    }

    /// Accepts `request`, if `install` agrees and makes the link the owner's. May sleep.
    pub(crate) fn accept(
        owner: &Arc<O>,
        request: Request<'_>,
        data: ConnectData,
        install: impl FnOnce(Self) -> bool,
    ) -> Result {
        let agent = Steps::agent(owner, MAX_LINKS, mem::sleeping()?)?;
        let link = Self {
            agent: agent.clone(),
            stage: KBox::new(Stage::Lent, mem::sleeping()?)?,
        };
        if !install(link) {
            return Ok(());
        }
        match request.adopt(agent.clone()) {
            Ok(id) => {
                if agent.put(Stage::Requested(id, data)) && !hooks::is_held(Point::Accept) {
                    agent.schedule();
                }
            }
            Err(error) => agent.close(error.into()),
        }
        Ok(())
    }

    pub(crate) fn is(&self, agent: &Agent<O>) -> bool {
        core::ptr::eq(&*self.agent, agent)
    }

    /// Its QP and terms, once it has them.
    pub(crate) fn wired(&mut self) -> Option<(&mut Connection<Agent<O>>, &Terms)> {
        match &mut *self.stage {
            Stage::Wired(connection, terms) => Some((connection, terms)),
            _ => None,
        }
    }

    /// Takes the id out, if the agent has something to do with it.
    fn next_step(&mut self) -> Option<Step<O>> {
        let (stage, step) = match replace(&mut *self.stage, Stage::Lent) {
            Stage::Dialing => (Stage::Lent, Some(Step::Resolve)),
            Stage::Requested(id, data) => (Stage::Lent, Some(Step::Wire(id, Some(data)))),
            Stage::Resolving(id) => match id.into_resolved() {
                Ok(id) => (Stage::Lent, Some(Step::Wire(id, None))),
                Err(id) => (Stage::Resolving(id), None),
            },
            other => (other, None),
        };
        *self.stage = stage;
        step
    }
}

enum Step<O: Owner> {
    Resolve,
    /// Make the QP; then accept this request, or make one.
    Wire(Resolved<Agent<O>>, Option<ConnectData>),
}

/// The task of an [`Agent`]. It lives until the link's id is freed.
pub(crate) struct Steps<O: Owner> {
    owner: Arc<O>,
}

impl<O: Owner> Steps<O> {
    fn agent(owner: &Arc<O>, most: u32, flags: Flags) -> Result<Arc<Agent<O>>> {
        let earlier = owner.links().count.fetch_add(1, Relaxed);
        let steps = Self {
            owner: owner.clone(),
        };
        if earlier >= most {
            return Err(EBUSY);
        }
        Job::new(steps, flags)
    }
}

impl<O: Owner> Drop for Steps<O> {
    fn drop(&mut self) {
        self.owner.links().count.fetch_sub(1, Relaxed);
    }
}

impl<O: Owner> Task for Steps<O> {
    const QUEUE: Queue = Queue::Dial;

    fn run(agent: &Arc<Agent<O>>) {
        let result = match agent.owner.with_link(agent, Link::next_step).flatten() {
            Some(Step::Resolve) => agent.resolve(),
            Some(Step::Wire(id, request)) => agent.wire(id, request),
            None => Ok(()),
        };
        if let Err(error) = result {
            agent.close(error.into());
        }
    }
}

impl<O: Owner> Agent<O> {
    /// Puts the id back. If the link was closed meanwhile, drops it and returns false.
    fn put(&self, stage: Stage<O>) -> bool {
        let put = self.owner.with_link(self, |link| *link.stage = stage);
        put.is_some()
    }

    fn close(&self, cause: Cause) {
        drop(O::detach(&self.owner, self, cause));
    }

    fn resolve(self: &Arc<Self>) -> Result {
        let (local, remote) = self.owner.addresses();
        let (from, to) = (local.with_port(0), remote.with_port(port(remote.ip())));
        let (tos, millis) = (self.owner.tos(), self.owner.resolve_millis());
        let id = Id::resolve(self.clone(), self.owner.net(), from, to, tos, millis)?;
        self.put(Stage::Resolving(id));
        hooks::note(format_args!("{local} to {remote}: resolving"));
        Ok(())
    }

    fn wire(self: &Arc<Self>, id: Resolved<Self>, request: Option<ConnectData>) -> Result {
        hooks::pause(Point::Build);
        let (local, remote) = self.owner.addresses();
        let (shape, is_iwarp) = (shape_for(id.device()), id.device().is_iwarp());
        let netdev = self.owner.net().netdev_with(local.with_port(0));
        let state = self.owner.resolved_to(id.device()).ok_or(ENODEV)?;
        let context = self.owner.devices().context(id.device(), state)?;
        let room = context.reserve(shape.completions())?;
        let (mut connection, handshake) = Connection::new(id, self.clone(), context, room, &shape)?;

        let features = crate::kapi::module::parameter(&module_parameters::extensions);
        let receives = shape.receives;
        let offer = Offer::new(features, receives.into(), shape.span.into());
        let ours = match request {
            Some(request) => request.reply(receives.into(), offer),
            None => {
                let uses_credits = is_iwarp || tunables::FLOW_CONTROL.get() != 0;
                let credit = if uses_credits { receives.into() } else { 0 };
                ConnectData::request(local.ip(), remote.ip(), self.owner.tos(), credit)
                    .offering(offer)
                    .after_rejection(self.owner.was_rejected())
            }
        };
        let agreement = request.map(|request| ours.agreement(&request));
        if let Some(agreement) = agreement {
            connection.open(agreement.framing.span)?;
        }
        let terms = Terms {
            ours,
            agreement,
            is_iwarp,
            shape,
            netdev,
        };
        if !self.put(Stage::Wired(connection, terms)) {
            return Ok(());
        }
        hooks::pause(Point::Handshake);
        if !O::handshaking(&self.owner, self) {
            return Ok(());
        }
        match request {
            Some(_) => self.send(handshake, &ours.encode(), "accepted"),
            None if is_iwarp => Connect::start(self, handshake, ours.encode()),
            None => self.send(handshake, &ours.encode(), "requested"),
        }
    }

    fn send(&self, handshake: Handshake<Self>, data: &[u8], what: &str) -> Result {
        handshake.send(data)?;
        let (local, remote) = self.owner.addresses();
        hooks::note(format_args!("{local} to {remote}: {what}"));
        Ok(())
    }
}

/// The rings of a link on `device`.
fn shape_for(device: &Device) -> Shape {
    let limits = device.limits();
    // The two markers of a drain complete into the CQ too.
    let per_queue = limits.cq_depth.saturating_sub(2) / 2;
    let most = MAX_SLOTS.min(limits.queue_depth.min(per_queue) as usize);
    let slots = |wanted: usize| wanted.max(MIN_SLOTS).min(most) as u16;
    Shape {
        sends: slots(tunables::SENDS.get()),
        receives: slots(tunables::RECEIVES.get()),
        span: Shape::max_span(device).min(MAX_SPAN as u8),
        signal_every: tunables::UNSIGNALED.get() as u16,
        copy_len: COPY_LEN,
        head_len: HEADER_LEN,
        body_len: FRAGMENT_LEN,
        ack_timeout: pulse::ack_timeout(tunables::peer_timeout()),
    }
}

impl<O: Owner> Handler for Agent<O> {
    type Home = ContextRef;

    fn event(agent: &Arc<Self>, event: Event<'_>) {
        match event {
            Event::Resolved => agent.schedule(),
            Event::Established(data) => O::established(&agent.owner, agent, data),
            Event::Failed(failure) => agent.close(Cause::Cm(failure)),
        }
    }

    /// Destroys the QP, drops the device reference and returns nonzero, so that the CM frees the id.
    fn removal<'e>(agent: &Arc<Self>, removal: Removal<'e>) -> Verdict<'e> {
        let link = O::detach(&agent.owner, agent, Reason::DeviceRemoved.into());
        match link.map(|link| KBox::into_inner(link.stage)) {
            Some(Stage::Wired(connection, _)) => match connection.destroy_qp(&removal) {
                Ok((id, context)) => {
                    drop(context);
                    removal.surrender(id)
                }
                Err(_connection) => removal.leave_to_owner(),
            },
            Some(Stage::Resolving(id)) => removal.surrender(id),
            Some(Stage::Requested(id, _)) => removal.surrender(id.into_id()),
            // Another thread owns the id, and drops it on finding the link gone.
            Some(Stage::Dialing | Stage::Lent) | None => removal.leave_to_owner(),
        }
    }
}

impl<O: Owner> Consumer for Agent<O> {
    fn completed(&self, completions: &mut Completions<'_>) {
        O::completed(&self.owner, self, completions);
    }

    fn failed(&self) {
        self.close(Fault::Lost.into());
    }
}
