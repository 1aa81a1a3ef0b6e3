//! Getting one message accepted: try, and if a mailbox is full, wait for a turn there and try again.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};

use ek_names::{NOTICE_PREFIX, REQUEST_PREFIX};
use smallvec::SmallVec;

use super::wait::{Mode, Waiter};
use crate::error::{Cause, SendError, escaped};
use crate::mailbox::{Admission, Mailbox, OnFull, Permit};
use crate::message::{Mail, RouteKind, Share};
use crate::routing::{Address, Attempt, Blocked, BusLink, Channel, Query, Router};
use crate::runtime::{Current, Role};
use crate::sync::{Handle, InstanceId, PluginId, lock};

pub(super) enum Target {
    /// One plugin, by stub or by name.
    Plugin(Handle<Address>),
    /// One plugin, by name, from an engine whose bus is to show it.
    Mirrored(Handle<Address>, Arc<BusLink>),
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
}

impl Delivery {
    #[inline]
    pub(super) fn new(target: Target, mail: Mail) -> Self {
        Self { mail, target, key: None, instance: None, waiter: Waiter::default(), queued: None }
    }

    pub(super) fn by_name(router: &Router, query: &Query<'_>, mut mail: Mail) -> Self {
        let target = match router.resolve(query) {
            Ok((address, route)) => {
                mail.route = route;
                match &router.bus {
                    Some(bus) => Target::Mirrored(address, bus.clone()),
                    None => Target::Plugin(address),
                }
            }
            Err(error) => Target::Nowhere(Box::new(error)),
        };
        Self::new(target, mail)
    }

    #[inline]
    pub(super) fn set_key(&mut self, key: impl Hash) {
        self.key = Some(foldhash::quality::FixedState::default().hash_one(key));
    }

    pub(super) fn target_name(&self) -> String {
        match &self.target {
            Target::Plugin(address) | Target::Mirrored(address, _) => address.name().to_owned(),
            Target::Channel(channel, _) => channel.type_name.to_owned(),
            Target::Relayed(relayer, _) => relayer.channel.type_name.to_owned(),
            Target::Topic(_, topic, _) => escaped(topic).to_string(),
            Target::Nowhere(_) => "nobody".to_owned(),
        }
    }

    /// The mailbox that a request or notice goes to, with the mail and its waiter.
    #[inline]
    pub(super) fn destination(&mut self) -> Option<(&Arc<Mailbox>, &mut Mail, &mut Waiter)> {
        let (Target::Plugin(address) | Target::Mirrored(address, _)) = &self.target else {
            return None;
        };
        let mailbox = pick(address, &mut self.instance, self.mail.route, self.key);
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
        let route = self.mail.route;
        let is_plain = !address.routes[route as usize].priority
            && self.queued.is_none()
            && self.mail.payload.is_some()
            && Self::may_send(blocks);
        if !is_plain {
            return false;
        }
        pick(address, &mut self.instance, route, self.key).try_push(&mut self.mail)
    }

    /// Sends if there is room now.
    pub(super) fn try_once(&mut self) -> Result<(), SendError> {
        self.attempt(OnFull::Fail).map_err(|blocked| match blocked {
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
        loop {
            let outcome = match ready!(self.poll_turn(mode)) {
                Ok(Turn::Accepted) => Ok(()),
                Ok(Turn::Send) => self.attempt(OnFull::Wait),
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

    #[cold]
    fn join_waiters(&mut self, mailbox: Arc<Mailbox>, mode: Mode<'_>) {
        if let Some(asker) = self.mail.reply_to {
            let engine = &mailbox.config.engine;
            let timeout = *self.waiter.timeout.get_or_insert(engine.limits.ask_timeout);
            asker.set_timeout(timeout, Some(engine.clock.now()));
        }
        let leaves_mail = matches!(self.target, Target::Plugin(_))
            && (self.mail.reply_to.is_some() || mode.blocks());
        let mail = leaves_mail.then(|| self.mail.take());
        self.queued.get_or_insert_default().permit = Some(Permit::request(mailbox, mail));
    }

    /// Waits for its turn, if it is among the waiters of a mailbox.
    #[inline]
    fn poll_turn(&mut self, mode: Mode<'_>) -> Poll<Result<Turn, SendError>> {
        let Some(Queued { permit: Some(permit), waited }) = &mut self.queued else {
            return Poll::Ready(Ok(Turn::Send));
        };
        let outcome = ready!(self.waiter.poll_turn(permit, mode));
        waited.push(permit.mailbox.id);
        if permit.is_accepted_or_take_back(&mut self.mail) {
            return Poll::Ready(Ok(Turn::Accepted));
        }
        Poll::Ready(outcome.map(|()| Turn::Send))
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
                let is_request = address.routes[mail.route as usize].kind == RouteKind::Request;
                let prefix = if is_request { REQUEST_PREFIX } else { NOTICE_PREFIX };
                bus.mirror([prefix, address.name()].concat(), Arc::new(()));
                Ok(())
            }
            Target::Channel(channel, share) => channel.publish(mail, *share, &attempt, |_| ()),
            Target::Relayed(relayer, share) => {
                let attempt = Attempt { except: Some(relayer.plugin), ..attempt };
                let missed = |plugin| lock(&relayer.missed).push(plugin);
                relayer.channel.publish(mail, *share, &attempt, missed)
            }
            Target::Topic(router, topic, share) => router.put(topic, mail, *share, &attempt),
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
        let mailbox = pick(address, instance, mail.route, attempt.key);
        let has_priority = address.routes[mail.route as usize].priority;
        let admission =
            Admission { has_priority, ..Admission::direct(attempt.on_full_at(mailbox)) };
        let Err(refusal) = mailbox.push(mail, admission) else { return Ok(()) };
        let blocked = Blocked::by(mailbox, refusal);
        let Blocked::Failed(error) = &blocked else { return Err(blocked) };
        let SendError::TargetGone { cause, .. } = &**error else { return Err(blocked) };
        if let Some((successor, route)) = address.successor(mail.route) {
            *address = Handle::new(&successor);
            mail.route = route;
        } else if !matches!(cause, Cause::Quarantined(_))
            || attempt.key.is_some()
            || address.is_down()
        {
            return Err(blocked);
        }
        *instance = None;
    }
}
