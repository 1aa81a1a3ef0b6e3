//! Getting one message accepted: try, and if a mailbox is full, wait for a turn there and try again.

use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};

use ek_names::{NOTICE_PREFIX, REQUEST_PREFIX};
use smallvec::SmallVec;

use super::sleep::Woken;
use super::wait::{Mode, Waiter};
use crate::error::{Cause, SendError, escaped};
use crate::mailbox::deadlock::Request;
use crate::mailbox::{Admission, Loss, Mailbox, OnFull, Owner, Permit, Refusal};
use crate::message::{AnyKey, Mail, Message, Payload, RouteKind, Share, oneshot};
use crate::routing::{Address, Attempt, Blocked, BusLink, Channel, Query, Router};
use crate::runtime::{Current, Pause, Role};
use crate::sync::{Handle, InstanceId, PluginId, drop_safely, lock};

pub(super) enum Target {
    /// One plugin, by stub or by name.
    Plugin(Handle<Address>),
    /// One plugin, by name, from an engine whose bus is to show it.
    Mirrored(Handle<Address>, Arc<BusLink>),
    /// One key of a keyed plugin, and the mailbox that has taken the message.
    Key(Handle<Address>, AnyKey, Option<Arc<Mailbox>>),
    Channel(Handle<Channel>, Share),
    Relayed(Arc<Relayer>, Share),
    Topic(Arc<Router>, Arc<str>, Share),
    /// The name or topic was wrong. The error waits for the call to be sent.
    Nowhere(Box<SendError>),
}

/// A channel, as a plugin uses it that must not hear its own events.
pub(super) struct Relayer {
    pub(super) channel: Arc<Channel>,
    pub(super) plugin: PluginId,
    /// A subscriber's id, for each event that it refused.
    pub(super) missed: Mutex<Vec<PluginId>>,
}

pub(super) struct Delivery {
    pub(super) mail: Mail,
    pub(super) target: Target,
    /// The instance whose `ctx` it came from.
    pub(super) owner: Option<Owner>,
    key: Option<u64>,
    /// The instance that a request or notice goes to, once it has been picked.
    instance: Option<u32>,
    pub(super) waiter: Waiter,
    /// `None` until it has found a mailbox full.
    queued: Option<Queued>,
}

#[derive(Default)]
struct Queued {
    permit: Option<Permit>,
    /// The mailboxes where its turn has come.
    waited: SmallVec<[InstanceId; 2]>,
    /// The way back, if it is a request. Its mail may be among the waiters.
    asker: Option<oneshot::Sender>,
    /// It lasts as long as the permit.
    pause: Option<Pause>,
}

impl Delivery {
    #[inline]
    pub(super) fn new(target: Target, mail: Mail, owner: Option<Owner>) -> Self {
        let waiter = Waiter::default();
        Self { mail, target, owner, key: None, instance: None, waiter, queued: None }
    }

    #[inline]
    pub(super) fn by_name(
        router: &Router,
        query: &Query<'_>,
        payload: impl Message,
        owner: Option<Owner>,
    ) -> Self {
        let (target, route) = match (router.resolve(query), &router.bus) {
            (Ok((address, route)), None) => (Target::Plugin(address), route),
            (Ok((address, route)), Some(bus)) => (Target::Mirrored(address, bus.clone()), route),
            (Err(error), _) => (Target::Nowhere(Box::new(error)), 0),
        };
        Self::new(target, Mail::new(route, payload), owner)
    }

    #[inline]
    pub(super) fn set_key(&mut self, key: impl Hash) {
        self.key = Some(super::key::hash(key));
    }

    pub(super) fn target_name(&self) -> String {
        match &self.target {
            Target::Plugin(address) | Target::Mirrored(address, _) => address.name().to_owned(),
            Target::Key(address, key, _) => {
                format!("{}[{}]", address.name(), escaped(&format!("{key:?}")))
            }
            Target::Channel(channel, _) => channel.event.name.to_owned(),
            Target::Relayed(relayer, _) => relayer.channel.event.name.to_owned(),
            Target::Topic(_, topic, _) => escaped(topic).to_string(),
            Target::Nowhere(_) => "nobody".to_owned(),
        }
    }

    /// The mailbox that a request or notice goes to, with the mail and its waiter.
    #[inline]
    pub(super) fn destination(&mut self) -> Option<(&Arc<Mailbox>, &mut Mail, &mut Waiter)> {
        let mailbox = match &self.target {
            Target::Plugin(address) | Target::Mirrored(address, _) => {
                pick(address, &mut self.instance, self.mail.route(), self.key)
            }
            Target::Key(_, _, mailbox) => mailbox.as_ref()?,
            _ => return None,
        };
        Some((mailbox, &mut self.mail, &mut self.waiter))
    }

    /// Whether this thread may make a call that blocks, or one that does not.
    #[inline]
    pub(super) fn may_send(blocks: bool) -> bool {
        let sender = Current::get();
        !sender.is_cut_off() && (sender.role.may_block() || !blocks)
    }

    /// The usual send, with nothing in its way: to one plugin, which has room.
    #[inline]
    pub(super) fn try_fast(&mut self, blocks: bool) -> bool {
        let Target::Plugin(address) = &self.target else { return false };
        let route = self.mail.route();
        let is_plain = !address.routes[route as usize].priority
            && self.queued.is_none()
            && self.mail.payload.is_some()
            && Self::may_send(blocks);
        if !is_plain {
            return false;
        }
        pick(address, &mut self.instance, route, self.key).try_push(&mut self.mail)
    }

    /// What this thread is while it waits or is refused, if that is not what it usually is.
    #[inline]
    pub(super) fn helper(&self) -> Option<Current> {
        self.owner.filter(|_| Current::get().role == Role::Outside)?.as_helper()
    }

    /// The request with this asker, as its waits need to know it.
    pub(super) fn request(&self, asker: oneshot::Sender) -> Request {
        let address = self.address();
        let route = address.map(|address| &address.routes[self.mail.route() as usize]);
        Request {
            asker,
            has_priority: route.is_some_and(|route| route.priority),
            is_movable: self.key.is_none() && address.is_some_and(|it| it.mailboxes.len() > 1),
            is_certain: Current::get().role != Role::Helper { is_awaited: false },
        }
    }

    fn address(&self) -> Option<&Handle<Address>> {
        match &self.target {
            Target::Plugin(address) | Target::Mirrored(address, _) | Target::Key(address, ..) => {
                Some(address)
            }
            _ => None,
        }
    }

    /// Moves an accepted request that is still queued to an idle instance of its pool. If there is none,
    /// one that `must_leave` takes the next instance.
    pub(super) fn move_request(&mut self, asker: oneshot::Sender, must_leave: bool) {
        let (Some(address), Some(from)) = (self.address(), self.instance) else { return };
        // An instance that has nothing else to do is only waiting for a core, as any other would be.
        if !address.spread.may_share_thread && address.mailboxes[from as usize].load() <= 1 {
            return self.waiter.pass_vacancy_on();
        }
        let next = || address.next_after(from as usize).filter(|_| must_leave);
        let Some(to) = address.find_idle().or_else(next) else { return };
        // For a moment it is in no mailbox, so a close must wait for it as for a broadcast.
        let engine = address.config.engine.clone();
        let Some(_moving) = engine.begin_broadcast() else { return self.waiter.pass_vacancy_on() };
        let Some(mut mail) = address.mailboxes[from as usize].withdraw(asker) else {
            return self.waiter.pass_vacancy_on();
        };
        let has_priority = self.request(asker).has_priority;
        let admission = Admission { has_priority, ..Admission::OWN };
        let mut push = |to: usize| address.mailboxes[to].push(&mut mail, admission).map(|()| to);
        match push(to).or_else(|_| push(from as usize)) {
            Ok(instance) => self.instance = Some(instance as u32),
            Err(Refusal::Gone(cause)) => asker.fail(cause),
            Err(Refusal::Full | Refusal::Overdrawn) => unreachable!("such mail needs no room"),
        }
        drop_safely(mail);
    }

    /// Sends if there is room now.
    pub(super) fn try_once(&mut self) -> Result<(), SendError> {
        let Err(blocked) = self.attempt(OnFull::Fail) else { return Ok(()) };
        let outcome = match self.helper() {
            Some(helper) => {
                self.mail.set_background(self.mail.is_background() || helper.is_background);
                helper.during(|| self.attempt(OnFull::Fail).inspect_err(|it| self.count_loss(it)))
            }
            None => Err(blocked).inspect_err(|blocked| self.count_loss(blocked)),
        };
        outcome.map_err(|blocked| match blocked {
            Blocked::Full(mailbox) => SendError::Full { target: mailbox.name().to_owned() },
            Blocked::Failed(error) => *error,
        })
    }

    /// Sends, waiting for room.
    pub(super) fn poll_accept(&mut self, mode: Mode<'_>) -> Poll<Result<(), Box<SendError>>> {
        let role = Current::get().role;
        if mode.blocks() && !role.may_block() && !matches!(self.target, Target::Nowhere(_)) {
            let error =
                SendError::WouldBlock { target: self.target_name(), inline: role == Role::Leaf };
            return Poll::Ready(Err(error.into()));
        }
        // Most mail is accepted whoever sends it, and to find out who that is takes a lock.
        if self.queued.is_none() && self.attempt(OnFull::Wait).is_ok() {
            return Poll::Ready(Ok(()));
        }
        match self.helper() {
            Some(helper) => {
                self.mail.set_background(self.mail.is_background() || helper.is_background);
                helper.during(|| self.poll_accept_slowly(mode))
            }
            None => self.poll_accept_slowly(mode),
        }
    }

    #[inline(never)]
    fn poll_accept_slowly(&mut self, mode: Mode<'_>) -> Poll<Result<(), Box<SendError>>> {
        loop {
            let turn = ready!(self.poll_turn(mode));
            if let Some(queued) = &mut self.queued {
                queued.pause = None;
            }
            let outcome = match turn {
                Ok(Turn::Accepted) => Ok(()),
                Ok(Turn::Send) => self.attempt(OnFull::Wait).inspect_err(|it| self.count_loss(it)),
                Err(error) => Err(error.into()),
            };
            if let Some(queued) = &mut self.queued {
                self.waiter.reset();
                queued.permit = None;
            }
            match outcome {
                Ok(()) => return Poll::Ready(Ok(())),
                Err(Blocked::Failed(error)) => return Poll::Ready(Err(error)),
                Err(Blocked::Full(mailbox)) => self.join_waiters(mailbox, mode),
            }
        }
    }

    /// Notes a refusal that `close` must report.
    #[cold]
    fn count_loss(&self, blocked: &Blocked) {
        let Blocked::Failed(error) = blocked else { return };
        let engine = match &self.target {
            Target::Plugin(address) | Target::Mirrored(address, _) | Target::Key(address, ..) => {
                &address.config.engine
            }
            Target::Channel(channel, _) => &channel.engine,
            Target::Topic(router, ..) => &router.engine,
            // What a relay cannot deliver stays in its queue.
            Target::Relayed(..) | Target::Nowhere(_) => return,
        };
        match &**error {
            SendError::Overdrawn { target, .. } => engine.count_loss(target, Loss::Overdrawn),
            _ if !engine.is_closing_on_sender() => {}
            SendError::Stopped => engine.count_loss(&self.target_name(), Loss::Refused),
            SendError::TargetGone { target, cause: Cause::Closing | Cause::Quarantined(_) } => {
                engine.count_loss(target, Loss::Refused);
            }
            _ => {}
        }
    }

    #[cold]
    fn join_waiters(&mut self, mailbox: Arc<Mailbox>, mode: Mode<'_>) {
        let asker = self.mail.reply_to;
        if let (Some(asker), Some(timeout)) = (asker, self.waiter.timeout) {
            asker.set_timeout(timeout, Some(mailbox.config.engine.clock.now()));
        }
        let leaves_mail =
            matches!(self.target, Target::Plugin(_)) && (asker.is_some() || mode.blocks());
        let mail = leaves_mail.then(|| self.mail.take());
        let queued = self.queued.get_or_insert_default();
        queued.asker = asker;
        queued.pause = Current::get().pause_grace();
        queued.permit = Some(Permit::request(mailbox, mail));
    }

    /// Waits for its turn, if it is among the waiters of a mailbox.
    fn poll_turn(&mut self, mode: Mode<'_>) -> Poll<Result<Turn, SendError>> {
        let request = self.queued.as_ref().and_then(|it| it.asker).map(|asker| self.request(asker));
        let Some(Queued { permit: Some(permit), waited, .. }) = &mut self.queued else {
            return Poll::Ready(Ok(Turn::Send));
        };
        let mut idle = None;
        let outcome = loop {
            let outcome = ready!(self.waiter.poll_turn(permit, request, mode));
            if let (Ok(Woken::ToMove), Target::Plugin(address) | Target::Mirrored(address, _)) =
                (&outcome, &self.target)
            {
                idle = address.find_idle_with_room();
            }
            if outcome != Ok(Woken::ToMove) || idle.is_some() {
                break outcome;
            }
        };
        if permit.is_accepted_or_take_back(&mut self.mail) {
            return Poll::Ready(Ok(Turn::Accepted));
        }
        match idle {
            Some(idle) => self.instance = Some(idle as u32),
            None => waited.push(permit.mailbox.id),
        }
        Poll::Ready(outcome.map(|_| Turn::Send))
    }

    /// Takes the payload of mail that was not accepted.
    pub(super) fn take_back(&mut self) -> Option<Payload> {
        let mut payload = self.mail.take().payload;
        if let Target::Channel(_, share) | Target::Relayed(_, share) | Target::Topic(_, _, share) =
            &self.target
        {
            (share.restore)(&mut payload);
        }
        payload
    }

    fn attempt(&mut self, on_full: OnFull) -> Result<(), Blocked> {
        if Current::get().is_cut_off() {
            return Err(SendError::Stopped.into());
        }
        let Self { mail, target, key, instance, queued, .. } = self;
        assert!(mail.payload.is_some(), "a call was polled after it had finished");
        let waited = queued.as_ref().map_or(&[][..], |queued| &queued.waited);
        let attempt = Attempt { on_full, key: *key, waited, except: None };
        match target {
            Target::Plugin(address) => send_direct(address, instance, mail, &attempt),
            Target::Mirrored(address, bus) => {
                bus.find_room(&attempt)?;
                send_direct(address, instance, mail, &attempt)?;
                let is_request = address.routes[mail.route() as usize].kind == RouteKind::Request;
                let prefix = if is_request { REQUEST_PREFIX } else { NOTICE_PREFIX };
                bus.mirror([prefix, address.name()].concat(), Arc::new(()));
                Ok(())
            }
            Target::Key(address, key, mailbox) => {
                *mailbox = Some(send_to_key(address, key, mail, &attempt)?);
                Ok(())
            }
            Target::Channel(channel, share) => channel.publish(mail, share, &attempt, |_| ()),
            Target::Relayed(relayer, share) => {
                let attempt = Attempt { except: Some(relayer.plugin), ..attempt };
                let missed = |plugin| lock(&relayer.missed).push(plugin);
                relayer.channel.publish(mail, share, &attempt, missed)
            }
            Target::Topic(router, topic, share) => router.put(topic, mail, share, &attempt),
            Target::Nowhere(error) => Err(Blocked::Failed(error.clone())),
        }
    }
}

/// What a sender does when its turn has come.
enum Turn {
    /// Nothing, since the mail that it left has been let in.
    Accepted,
    Send,
}

/// The mailbox of the instance that was picked before, or else of one that is picked now.
#[inline]
fn pick<'a>(
    address: &'a Address,
    instance: &mut Option<u32>,
    route: u32,
    key: Option<u64>,
) -> &'a Arc<Mailbox> {
    let index = *instance.get_or_insert_with(|| address.pick(route, key) as u32);
    &address.mailboxes[index as usize]
}

/// Sends a request or notice. If it is refused, it may have somewhere else to go: the plugin added in
/// this one's place, or another instance of its pool.
fn send_direct(
    address: &mut Handle<Address>,
    instance: &mut Option<u32>,
    mail: &mut Mail,
    attempt: &Attempt<'_>,
) -> Result<(), Blocked> {
    loop {
        let mailbox = pick(address, instance, mail.route(), attempt.key);
        let has_priority = address.routes[mail.route() as usize].priority;
        let admission =
            Admission { has_priority, ..Admission::direct(attempt.on_full_at(mailbox)) };
        let Err(refusal) = mailbox.push(mail, admission) else { return Ok(()) };
        let blocked = Blocked::by(mailbox, refusal);
        let Blocked::Failed(error) = &blocked else { return Err(blocked) };
        let SendError::TargetGone { cause, .. } = &**error else { return Err(blocked) };
        if let Some((successor, route)) = address.successor(mail.route()) {
            *address = Handle::new(&successor);
            mail.set_route(route);
        } else if !matches!(cause, Cause::Quarantined(_))
            || attempt.key.is_some()
            || address.is_down()
        {
            return Err(blocked);
        }
        *instance = None;
    }
}

/// [`send_direct`], for a keyed plugin. Returns the mailbox that has taken it.
fn send_to_key(
    address: &mut Handle<Address>,
    key: &AnyKey,
    mail: &mut Mail,
    attempt: &Attempt<'_>,
) -> Result<Arc<Mailbox>, Blocked> {
    loop {
        let keys = address.keys.as_ref().expect("only a keyed plugin's stub has a key");
        let (mailbox, refusal) = match keys.send(key, mail, attempt) {
            Ok(mailbox) => return Ok(mailbox),
            Err(refused) => refused,
        };
        let successor = || address.successor(mail.route()).filter(|(it, _)| it.keys.is_some());
        let Some((successor, route)) =
            matches!(refusal, Refusal::Gone(_)).then(successor).flatten()
        else {
            return Err(Blocked::by(&mailbox, refusal));
        };
        *address = Handle::new(&successor);
        mail.set_route(route);
    }
}
