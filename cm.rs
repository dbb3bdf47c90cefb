// SPDX-License-Identifier: GPL-2.0

//! Links: a cm_id and a QP, from the first step of connecting to the removal of their device.
//!
//! A [`Link`] lives under its owner's lock, and **dropping it is the only way to close it**. The
//! steps that sleep are taken by its [`ConnectWork`], which takes the id out of the link, works on
//! it with no lock held, and puts it back. Whoever has the id owns it, so the work, a CM handler
//! and the owner never wait for each other.
//!
//! The DEVICE_REMOVAL handler is at the end of this file.

mod iwarp;
pub(crate) mod listen;

pub(crate) use listen::Listeners;

use crate::device::{max_frags, qp_caps, ContextRef};
use crate::diag::{sysctl, Parameters};
use crate::kapi::rdma::{
    Completions, ConnectRequest, Connection, Consumer, Device, Event, Fault, Handler, Handshake,
    Id, QpCaps, Removal, Resolved, Route, Verdict,
};
use crate::kapi::{hooks, impl_task, mem, work, Net, Point, Task, UnloadGuard, WorkQueue};
use crate::proto::{
    cm_port, path_port, service_level, Agreement, Cause, ConnectData, LinkEnd, Offer, PathHistory,
    PrivateData, Reason, RequestPlan, Stamp,
};
use crate::types::Ends;
use core::mem::replace;
use core::ops::Deref;
use core::ptr;
use iwarp::ConnectPermit;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, AtomicFlag, Relaxed};
use kernel::sync::Arc;
use kernel::workqueue::{new_delayed_work, DelayedWork};

/// The most links of one owner on one path, counting those that are being torn down. Without this
/// limit, a flood of requests could make links faster than they are freed.
const MAX_LINKS: u32 = 5;

/// Our own attempts stop sooner. Those that are stuck in TCP then leave room for the remote host's
/// requests, and for one more attempt once the path is known to be back.
const MAX_LINKS_TO_CONNECT: u32 = 3;

/// A check that is stuck in TCP is followed by only one more.
const MAX_CHECKS: u32 = 2;

/// How long the CM may take to resolve a route, in milliseconds.
const ROUTE_TIMEOUT: u32 = 5000;

/// What all the links of one owner on one path share.
pub(crate) struct LinkGroup {
    /// How many links there are, counting those that are being torn down.
    count: Atomic<u32>,
    /// Whether the last request on iWARP is still waiting for TCP, or has waited in vain.
    is_unanswered: AtomicFlag,
}

impl Default for LinkGroup {
    fn default() -> Self {
        Self {
            count: Atomic::new(0),
            is_unanswered: AtomicFlag::new(false),
        }
    }
}

/// The peer that a link belongs to.
///
/// A method that is given a `work` does nothing if the link of that work is no longer the owner's.
pub(crate) trait LinkOwner: Send + Sync + Sized + 'static {
    fn ends(&self) -> Ends;

    fn net(&self) -> &Net;

    fn parameters(&self) -> Parameters;

    /// How the earlier attempts have fared.
    fn history(&self) -> PathHistory;

    /// The group of the owner's links on the path of `plan`, or of its checks of that path.
    fn link_group(&self, plan: RequestPlan) -> &LinkGroup;

    /// The stamp for a request or a reply that is about to be sent.
    fn stamp(&self) -> Stamp;

    /// Whether a link may get its QP. If not, the owner calls [`Link::resume`] later.
    fn may_handshake(&self) -> bool;

    /// The QP of a link that was [up](Link::came_up) has been stopped.
    fn stopped(this: &Arc<Self>);

    /// The CM has found our address of `plan` on `device`. Returns the context for a link there.
    /// May sleep.
    fn resolved_to(&self, plan: RequestPlan, device: &Device) -> Result<ContextRef>;

    /// Calls `f` on the link, under the owner's lock.
    fn with_link<R>(
        &self,
        work: &ConnectWork<Self>,
        f: impl FnOnce(&mut Link<Self>) -> R,
    ) -> Option<R>;

    /// Our request or our reply is about to be sent. Returns whether the link is still wanted.
    fn handshaking(this: &Arc<Self>, work: &ConnectWork<Self>) -> bool;

    /// The CM reports the link as established, with this private data.
    fn established(this: &Arc<Self>, work: &ConnectWork<Self>, data: &[u8]);

    /// The CM reports that the link has ended. A reject may have private `data`.
    fn failed(this: &Arc<Self>, work: &ConnectWork<Self>, reason: Reason, data: &[u8]);

    /// The link has completions. Runs with bottom halves disabled.
    fn completed(this: &Arc<Self>, work: &ConnectWork<Self>, completions: &mut Completions<'_>);

    /// Gives the link up, and returns it.
    fn detach(this: &Arc<Self>, work: &ConnectWork<Self>, cause: Cause) -> Option<Link<Self>>;
}

/// What was fixed when the QP of a link was created.
pub(crate) struct ConnParams {
    /// Our request, or our reply.
    ours: ConnectData,
    /// What both sides have agreed, if we accepted the link. Otherwise it depends on the reply.
    pub(crate) agreement: Option<Agreement>,
    pub(crate) caps: QpCaps,
    /// The index of the netdev that had our address.
    pub(crate) netdev: Option<i32>,
}

enum Stage<O: LinkOwner> {
    /// There is no id yet.
    Starting,
    Resolving(Id<ConnectWork<O>>),
    /// The id needs a QP. It then accepts this request, or else sends one.
    Resolved(Resolved<ConnectWork<O>>, Option<ConnectData>),
    /// The work, or the listener's handler, owns the id.
    Lent,
    QpReady(Connection<ConnectWork<O>>, ConnParams),
}

/// One attempt to connect, and then the connection.
pub(crate) struct Link<O: LinkOwner> {
    work: Arc<ConnectWork<O>>,
    stage: Stage<O>,
}

impl<O: LinkOwner> Link<O> {
    /// Starts connecting. The owner holds its lock until it has stored the link.
    pub(crate) fn connect(owner: &Arc<O>, plan: RequestPlan, is_prompted: bool) -> Result<Self> {
        if is_prompted {
            owner.link_group(plan).is_unanswered.store(false, Relaxed);
        }
        let most = match plan.is_check() {
            true => MAX_CHECKS,
            false => MAX_LINKS_TO_CONNECT + u32::from(is_prompted),
        };
        let work = ConnectWork::new(owner, plan, most, mem::atomic()?)?;
        let stage = Stage::Starting;
        work.schedule();
        Ok(Self { work, stage })
    }

    /// Accepts `request`, if `install` agrees and makes the link the owner's. May sleep.
    pub(crate) fn accept(
        owner: &Arc<O>,
        request: ConnectRequest<'_>,
        plan: RequestPlan,
        data: ConnectData,
        install: impl FnOnce(Self) -> bool,
    ) -> Result {
        let work = ConnectWork::new(owner, plan, MAX_LINKS, mem::sleeping()?)?;
        let link = Self {
            work: work.clone(),
            stage: Stage::Lent,
        };
        if !install(link) {
            return Ok(());
        }
        match request.adopt(work.clone()) {
            Ok(id) => {
                let stage = Stage::Resolved(id, Some(data));
                if work.put_back(stage) && !hooks::is_held(Point::Accept) {
                    work.schedule();
                }
            }
            Err(error) => work.close(error.into()),
        }
        Ok(())
    }

    /// Whether `work` is the work of this link.
    #[inline]
    pub(crate) fn is(&self, work: &ConnectWork<O>) -> bool {
        ptr::eq(&*self.work, work)
    }

    /// Goes on with a link that has waited for [`LinkOwner::may_handshake`].
    pub(crate) fn resume(&self) {
        if !hooks::is_held(Point::Accept) {
            self.work.schedule();
        }
    }

    /// The link is up, so its owner is told when its QP has been stopped.
    pub(crate) fn came_up(&self) {
        self.work.was_up.store(true, Relaxed);
    }

    /// The QP and its parameters, once the link has them.
    #[inline]
    pub(crate) fn qp(&mut self) -> Option<(&mut Connection<ConnectWork<O>>, &ConnParams)> {
        match &mut self.stage {
            Stage::QpReady(connection, params) => Some((connection, params)),
            _ => None,
        }
    }

    /// Returns what both sides have agreed, given the private data of the CM's ESTABLISHED event.
    ///
    /// If we sent the request, this posts the receives, as only the reply says how large they are.
    pub(crate) fn agree(&mut self, data: &[u8]) -> Result<Agreement, Cause> {
        let local = self.work.owner.ends().local;
        let (connection, params) = self.qp().ok_or(EINVAL)?;
        if let Some(agreement) = params.agreement {
            return Ok(agreement);
        }
        let reply = ConnectData::read_reply(data, local.ip())?;
        let agreement = (params.ours).agreement(&reply, connection.device().is_iwarp());
        connection.open(agreement.framing.frags)?;
        Ok(agreement)
    }

    /// Takes the stage out, if the work has something to do with it.
    fn lend_stage(&mut self, may_handshake: bool) -> Option<Stage<O>> {
        self.stage = match replace(&mut self.stage, Stage::Lent) {
            early @ (Stage::Resolving(_) | Stage::Resolved(..)) if !may_handshake => early,
            Stage::Resolving(id) => match id.into_resolved() {
                Ok(id) => return Some(Stage::Resolved(id, None)),
                Err(id) => Stage::Resolving(id),
            },
            due @ (Stage::Starting | Stage::Resolved(..)) => return Some(due),
            other => other,
        };
        None
    }
}

/// The owner of a link, whose [`LinkGroup`] counts the link for as long as this exists.
struct CountedOwner<O: LinkOwner> {
    owner: Arc<O>,
    plan: RequestPlan,
}

impl<O: LinkOwner> CountedOwner<O> {
    fn group(&self) -> &LinkGroup {
        self.owner.link_group(self.plan)
    }
}

impl<O: LinkOwner> Deref for CountedOwner<O> {
    type Target = Arc<O>;

    fn deref(&self) -> &Arc<O> {
        &self.owner
    }
}

impl<O: LinkOwner> Drop for CountedOwner<O> {
    fn drop(&mut self) {
        self.group().count.fetch_sub(1, Relaxed);
    }
}

/// Takes the steps of a link that sleep, and gets its events until the link's id is freed.
#[pin_data]
pub(crate) struct ConnectWork<O: LinkOwner> {
    owner: CountedOwner<O>,
    was_up: AtomicFlag,
    #[pin]
    work: DelayedWork<Self>,
    unload_guard: UnloadGuard,
}

impl_task!({O: LinkOwner} ConnectWork<O>, WorkQueue::Device);

impl<O: LinkOwner> ConnectWork<O> {
    /// Makes the work of a new link. Fails with `EBUSY` if the owner has `most` links already.
    fn new(owner: &Arc<O>, plan: RequestPlan, most: u32, flags: Flags) -> Result<Arc<Self>> {
        let owner = CountedOwner {
            owner: owner.clone(),
            plan,
        };
        let earlier = owner.group().count.fetch_add(1, Relaxed);
        if earlier >= most {
            return Err(EBUSY);
        }
        let work = try_pin_init!(Self {
                    owner,
        was_up: AtomicFlag::new(false),
                    work <- new_delayed_work!("rds_ib_rs::ConnectWork"),
                    unload_guard: UnloadGuard::new()?,
                });
        Arc::try_pin_init(work, flags)
    }

    pub(crate) fn is_check(&self) -> bool {
        self.owner.plan.is_check()
    }

    /// The addresses that the link runs between.
    fn path(&self) -> Ends {
        self.owner.ends().with(self.owner.plan.path)
    }

    fn run(self: &Arc<Self>) {
        let may_handshake = self.is_check() || self.owner.may_handshake();
        let stage = self
            .owner
            .with_link(self, |it| it.lend_stage(may_handshake));
        let result = match stage.flatten() {
            Some(Stage::Starting) => self.resolve(),
            Some(Stage::Resolved(id, request)) => self.create_qp(id, request),
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.close(error.into());
        }
    }

    /// Puts the id back into the link. If the link is closed, drops the id and returns false.
    fn put_back(&self, stage: Stage<O>) -> bool {
        let put = self.owner.with_link(self, |link| link.stage = stage);
        put.is_some()
    }

    fn close(&self, cause: Cause) {
        drop(O::detach(&self.owner, self, cause));
    }

    fn resolve(self: &Arc<Self>) -> Result {
        let Ends { local, remote, tos } = self.path();
        let port = if self.owner.plan.purpose.is_some() {
            path_port
        } else {
            cm_port
        };
        let route = Route {
            local: local.with_port(0),
            remote: remote.with_port(port(remote.ip())),
            tos,
            service_level: service_level(tos),
            address_timeout_ms: self.owner.history().resolve_timeout() as u32,
            route_timeout_ms: ROUTE_TIMEOUT,
        };
        let id = Id::resolve(self.clone(), self.owner.net(), &route)?;
        self.put_back(Stage::Resolving(id));
        hooks::note(format_args!("{local} to {remote}: resolving"));
        Ok(())
    }

    fn create_qp(self: &Arc<Self>, id: Resolved<Self>, request: Option<ConnectData>) -> Result {
        hooks::pause(Point::Build);
        let (Ends { local, remote, tos }, device) = (self.owner.ends(), id.device());
        let (caps, is_iwarp) = (qp_caps(device, self.is_check()), device.is_iwarp());
        let extensions = self.owner.parameters().extensions;
        let end = LinkEnd {
            receives: caps.receives.into(),
            offer: Offer::new(extensions, caps.receives.into(), max_frags(device) as usize),
            is_iwarp,
            wants_credits: sysctl::FLOW_CONTROL.get() != 0,
        };
        let netdev = self.owner.net().netdev_with(self.path().local.with_port(0));
        let context = self.owner.resolved_to(self.owner.plan, device)?;
        let cq = context.reserve(caps.completions())?;
        let (mut connection, handshake) = Connection::new(id, self.clone(), context, cq, &caps)?;

        let ours = match request {
            Some(request) => request.reply(end),
            None => ConnectData::request(local.ip(), remote.ip(), tos, end)
                .after_rejection(self.owner.history().was_rejected()),
        };
        let ours = ours.stamped(self.owner.plan.purpose, self.owner.stamp());
        let agreement = request.map(|request| ours.agreement(&request, is_iwarp));
        if let Some(agreement) = agreement {
            connection.open(agreement.framing.frags)?;
        }
        let params = ConnParams {
            ours,
            agreement,
            caps,
            netdev,
        };
        if !self.put_back(Stage::QpReady(connection, params)) {
            return Ok(());
        }
        hooks::pause(Point::Handshake);
        if !O::handshaking(&self.owner, self) {
            return Ok(());
        }
        match request {
            Some(_) => self.send(handshake, &ours.encode(), "accepted"),
            None if is_iwarp => self.request_on_iwarp(handshake, ours.encode()),
            None => self.send(handshake, &ours.encode(), "requested"),
        }
    }

    fn request_on_iwarp(self: &Arc<Self>, handshake: Handshake<Self>, data: PrivateData) -> Result {
        let (this, max_peers) = (self.clone(), self.owner.parameters().max_peers);
        let was_unanswered = self.owner.group().is_unanswered.load(Relaxed);
        let permit = ConnectPermit::take(max_peers, was_unanswered)?;
        work::spawn(WorkQueue::Network, mem::sleeping()?, move || {
            let _permit = permit;
            let is_unanswered = &this.owner.group().is_unanswered;
            is_unanswered.store(true, Relaxed);
            let result = this.send(handshake, &data, "requested");
            is_unanswered.store(result == Err(ETIMEDOUT), Relaxed);
            if let Err(error) = result {
                this.close(error.into());
            }
        })
    }

    fn send(&self, handshake: Handshake<Self>, data: &[u8], what: &str) -> Result {
        handshake.send(data)?;
        let Ends { local, remote, .. } = self.owner.ends();
        hooks::note(format_args!("{local} to {remote}: {what}"));
        Ok(())
    }
}

impl<O: LinkOwner> Consumer for ConnectWork<O> {
    fn completed(&self, completions: &mut Completions<'_>) {
        O::completed(&self.owner, self, completions);
    }

    fn failed(&self) {
        self.close(Fault::Lost.into());
    }

    fn stopped(&self) {
        if self.was_up.load(Relaxed) {
            O::stopped(&self.owner);
        }
    }
}

impl<O: LinkOwner> Handler for ConnectWork<O> {
    type Context = ContextRef;

    fn event(work: &Arc<Self>, event: Event<'_>) {
        match event {
            Event::Resolved => work.schedule(),
            Event::Established(data) => O::established(&work.owner, work, data),
            Event::Rejected(data) => O::failed(&work.owner, work, Reason::Rejected, data),
            Event::Failed(failure) => O::failed(&work.owner, work, failure.into(), &[]),
        }
    }

    /// Destroys the QP and, if it can, lets the CM free the id. A worker then releases the device.
    fn removal<'e>(work: &Arc<Self>, removal: Removal<'e>) -> Verdict<'e> {
        let link = O::detach(&work.owner, work, Reason::DeviceRemoved.into());
        match link.map(|link| link.stage) {
            Some(Stage::QpReady(connection, _)) => match connection.destroy_qp(&removal) {
                Ok((id, context)) => {
                    drop(context);
                    removal.release_to_cm(id)
                }
                Err(_connection) => removal.leave_to_owner(),
            },
            Some(Stage::Resolving(id)) => removal.release_to_cm(id),
            Some(Stage::Resolved(id, _)) => removal.release_to_cm(id.into_id()),
            // Another thread owns the id, and drops it on finding the link gone.
            Some(Stage::Starting | Stage::Lent) | None => removal.leave_to_owner(),
        }
    }
}
