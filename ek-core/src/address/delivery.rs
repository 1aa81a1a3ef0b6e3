//! Getting one message accepted: try, and if a mailbox is full, wait in its line and try again.

use std::mem::{ManuallyDrop, replace};
use std::sync::Arc;
use std::task::{Poll, ready};

use super::channel::Publish;
use super::pause::{How, Pause};
use super::{Bus, Channel, Handle, Hub};
use crate::base::caller::{Caller, Role};
use crate::base::guard::discard;
use crate::envelope::{Kind, Mail};
use crate::error::{Cause, SendError};
use crate::mailbox::{Mailbox, Pass, Refusal, Terms, Turn};

pub(super) enum Target {
    /// One plugin, by stub.
    Direct(Handle),
    /// One plugin, by name.
    Named(Handle, Arc<Bus>),
    Channel(Arc<Channel>, Publish),
    Topic(Arc<Hub>),
    /// The name or topic was wrong. The error waits for the call to be sent.
    Nowhere(Box<SendError>),
    /// The call is over, and has nothing left to drop.
    Spent,
}

/// Why an attempt did not get the message accepted.
pub(super) enum Blocked {
    Full(Arc<Mailbox>),
    Failed(Box<SendError>),
}

impl From<SendError> for Blocked {
    #[cold]
    fn from(error: SendError) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl Blocked {
    pub(super) fn by(mailbox: &Arc<Mailbox>, refusal: Refusal) -> Self {
        let target = || mailbox.name().to_owned();
        match refusal {
            Refusal::Full => Self::Full(mailbox.clone()),
            Refusal::Gone(cause) => SendError::TargetGone { target: target(), cause }.into(),
            Refusal::Overdrawn => SendError::Overdrawn {
                target: target(),
                limit: mailbox.owner.site.limits.overdraft,
            }
            .into(),
        }
    }
}

/// The terms of one attempt.
pub(super) struct Sending<'a> {
    pub(super) pass: Pass,
    pub(super) key: Option<u64>,
    /// The ids of the mailboxes where this message has waited its turn.
    pub(super) waited: &'a [u64],
    /// The plugin that a broadcast passes by, or zero.
    pub(super) except: u64,
}

impl Sending<'_> {
    pub(super) const AT_ONCE: Sending<'static> =
        Sending { pass: Pass::Overdraw, key: None, waited: &[], except: 0 };

    #[inline]
    pub(super) fn pass_for(&self, mailbox: &Mailbox) -> Pass {
        if self.waited.contains(&mailbox.id) { Pass::Overdraw } else { self.pass }
    }
}

/// Its fields are dropped by hand, so that a call that went simply pays one comparison for that.
pub(super) struct Delivery {
    /// Empty once it has been taken. A topic event's is copied, and stays.
    pub(super) mail: ManuallyDrop<Mail>,
    target: ManuallyDrop<Target>,
    pub(super) key: Option<u64>,
    /// The instance that a request or notice goes to, once picked.
    instance: Option<u32>,
    pub(super) pause: ManuallyDrop<Pause>,
}

impl Delivery {
    #[inline(always)]
    pub(super) fn new(target: Target, mail: Mail) -> Self {
        let (mail, target) = (ManuallyDrop::new(mail), ManuallyDrop::new(target));
        Self { mail, target, key: None, instance: None, pause: ManuallyDrop::new(Pause::new()) }
    }

    /// The mailbox that accepted a request, and the means to wait for its reply.
    #[inline(always)]
    pub(super) fn accepted(&mut self) -> (&Arc<Mailbox>, &mut Pause) {
        let (Target::Direct(address) | Target::Named(address, _)) = &*self.target else {
            unreachable!("an accepted request has one mailbox");
        };
        (&address.instances[self.instance.unwrap_or(0) as usize], &mut self.pause)
    }

    pub(super) fn target_name(&self) -> String {
        match &*self.target {
            Target::Direct(address) | Target::Named(address, _) => address.name().to_owned(),
            Target::Channel(channel, _) => channel.type_name.to_owned(),
            Target::Topic(_) => super::escaped(
                self.mail.shared().and_then(|it| it.topic.as_deref()).unwrap_or_default(),
            )
            .to_string(),
            Target::Nowhere(_) | Target::Spent => "nobody".to_owned(),
        }
    }

    /// The usual send, with nothing else in its way: by stub, to a single instance that has room.
    #[inline(always)]
    pub(super) fn offer_simply(&mut self, blocking: bool) -> bool {
        let Target::Direct(address) = &*self.target else { return false };
        Caller::may_send(blocking)
            && !self.pause.has_waited()
            && address.simple(self.mail.route).is_some_and(|it| it.offer_simply(&mut self.mail))
    }

    /// The same for a notice, which is then over.
    #[inline(always)]
    pub(super) fn send_simply(&mut self, blocking: bool) -> bool {
        matches!(*self.target, Target::Direct(_)) && self.send_by_stub(blocking)
    }

    #[inline(never)]
    fn send_by_stub(&mut self, blocking: bool) -> bool {
        let sent = self.offer_simply(blocking);
        if sent {
            self.spend();
        }
        sent
    }

    /// Ends a call whose mail has been accepted.
    #[inline(always)]
    pub(super) fn spend(&mut self) {
        match &mut *self.target {
            Target::Direct(address) if !self.pause.has_waited() => {
                address.release();
                self.target = ManuallyDrop::new(Target::Spent);
            }
            _ => self.clear(),
        }
    }

    #[inline(never)]
    fn clear(&mut self) {
        if self.mail.payload.is_some() || cfg!(feature = "tracing") {
            // A publisher may hold the last reference to a payload, whose `Drop` is not its fault.
            discard(self.mail.take());
        }
        if self.pause.has_waited() {
            self.pause.recycle();
        }
        drop(replace(&mut *self.target, Target::Spent));
    }

    #[inline(never)]
    pub(super) fn try_once(&mut self) -> Result<(), SendError> {
        self.attempt(Pass::Try).map_err(|blocked| match blocked {
            Blocked::Full(mailbox) => SendError::Full { target: mailbox.name().to_owned() },
            Blocked::Failed(error) => *error,
        })
    }

    /// Never pending if `how` is [`How::Block`].
    #[inline(never)]
    pub(super) fn poll_accept(&mut self, how: How<'_>) -> Poll<Result<(), SendError>> {
        if matches!((how, Caller::current().role), (How::Block, Role::Shared(_)))
            && !matches!(*self.target, Target::Nowhere(_))
        {
            return Poll::Ready(Err(SendError::WouldBlock { target: self.target_name() }));
        }
        loop {
            let attempt = match ready!(self.pause.poll_turn(how, &mut self.mail)) {
                Ok(true) => Ok(()),
                Ok(false) => self.attempt(Pass::Wait),
                Err(error) => Err(error.into()),
            };
            self.pause.end_wait();
            match attempt {
                Ok(()) => return Poll::Ready(Ok(())),
                Err(Blocked::Failed(error)) => return Poll::Ready(Err(*error)),
                Err(Blocked::Full(mailbox)) => {
                    let is_ask = self.mail.replier.is_some();
                    if let Some(replier) = self.mail.replier {
                        let site = &mailbox.owner.site;
                        let timeout = *self.pause.timeout.get_or_insert(site.limits.ask_timeout);
                        replier.limit(timeout, Some(site.now()));
                    }
                    let leaves = matches!(*self.target, Target::Direct(_) | Target::Named(..))
                        && (is_ask || matches!(how, How::Block));
                    self.pause.join(Turn::join(mailbox, leaves.then(|| self.mail.take())));
                }
            }
        }
    }

    fn attempt(&mut self, pass: Pass) -> Result<(), Blocked> {
        if Caller::current().is_cut_off() {
            return Err(SendError::Stopped.into());
        }
        let sending = Sending { pass, key: self.key, waited: self.pause.waited(), except: 0 };
        let mail = &mut *self.mail;
        assert!(mail.payload.is_some(), "a call was polled after it had finished");
        let (address, bus) = match (&mut *self.target, mail.shared()) {
            (Target::Channel(channel, publish), _) => return publish(channel, mail, &sending),
            (Target::Topic(hub), Some(shared)) => return hub.bus.put(&hub.site, shared, &sending),
            (Target::Nowhere(error), _) => return Err(Blocked::Failed(error.clone())),
            (Target::Direct(address), _) => (address, None),
            (Target::Named(address, bus), _) => (address, Some(&**bus)),
            (Target::Topic(_), None) => unreachable!("a broadcast is shared"),
            (Target::Spent, _) => unreachable!("a spent call has no payload"),
        };
        loop {
            let route = &address.routes[mail.route as usize];
            let instance =
                self.instance.get_or_insert_with(|| address.pick(route.kind, sending.key) as u32);
            let mailbox = &address.instances[*instance as usize];
            let (pass, priority) = (sending.pass_for(mailbox), route.priority);
            let mut offer = |ticket| {
                let terms = Terms { pass, ticket, priority, broadcast: false };
                mailbox.offer(mail, terms).map_err(|refusal| Blocked::by(mailbox, refusal))
            };
            let result = match bus {
                None => offer(0),
                Some(bus) if route.kind == Kind::Request => bus.send("eReq.", mailbox, offer),
                Some(bus) => bus.send("eTo.", mailbox, offer),
            };
            match &result {
                Err(Blocked::Failed(error)) if redirect(address, mail, error, sending.key) => {
                    self.instance = None
                }
                _ => return result,
            }
        }
    }
}

/// Whether refused mail has somewhere else to go: the plugin added in this one's place, or another
/// instance of its pool.
#[cold]
fn redirect(address: &mut Handle, mail: &mut Mail, error: &SendError, key: Option<u64>) -> bool {
    let SendError::TargetGone { cause, .. } = error else { return false };
    if let Some((successor, route)) = address.successor(mail.route) {
        (*address, mail.route) = (Handle::to(&successor), route);
        return true;
    }
    matches!(cause, Cause::Quarantined(_)) && key.is_none() && !address.is_down()
}

impl Drop for Delivery {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.target, Target::Spent) {
            self.clear();
        }
    }
}
