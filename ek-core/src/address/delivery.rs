//! Getting one message accepted: try, and if a mailbox is full, wait in its line and try again.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::pause::{How, Pause};
use super::{Address, Bus, Channel, Hub};
use crate::base::caller::{Caller, Role};
use crate::base::guard::Defused;
use crate::envelope::{Kind, Mail, Shared};
use crate::error::{Cause, SendError};
use crate::mailbox::{Mailbox, Pass, Refusal, Terms, Turn};

pub(super) enum Target {
    /// One plugin; over `bus` if it was found by name.
    Direct {
        address: Arc<Address>,
        bus: Option<Arc<Bus>>,
    },
    /// The publisher may hold the last reference to a payload, whose `Drop` is not its fault.
    Channel(Arc<Channel>, Defused<Shared>),
    Topic(Arc<Hub>, Defused<Shared>),
    /// The name or topic was wrong. The error waits for the call to be sent.
    Nowhere(Box<SendError>),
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
    pass: Pass,
    pub(super) key: Option<u64>,
    /// The ids of the mailboxes where this message has waited its turn.
    pub(super) waited: &'a [u64],
}

impl Sending<'_> {
    pub(super) const AT_ONCE: Sending<'static> =
        Sending { pass: Pass::Overdraw, key: None, waited: &[] };

    #[inline]
    pub(super) fn pass_for(&self, mailbox: &Mailbox) -> Pass {
        if self.waited.contains(&mailbox.id) { Pass::Overdraw } else { self.pass }
    }
}

pub(super) struct Delivery {
    pub(super) target: Target,
    /// A request or notice, until it is accepted.
    pub(super) mail: Option<Mail>,
    pub(super) key: Option<u64>,
    /// The instance that a request or notice goes to, once picked.
    instance: Option<u32>,
    turn: Option<Turn>,
    waited: smallvec::SmallVec<[u64; 2]>,
    pub(super) pause: Pause,
}

impl Delivery {
    #[inline]
    pub(super) fn new(target: Target, mail: Option<Mail>) -> Self {
        Self {
            target,
            mail,
            key: None,
            instance: None,
            turn: None,
            waited: Default::default(),
            pause: Pause::new(),
        }
    }

    /// The mailbox that accepted a request, and the means to wait for its reply.
    #[inline]
    pub(super) fn accepted(&mut self) -> (&Arc<Mailbox>, &mut Pause) {
        match (&self.target, self.instance) {
            (Target::Direct { address, .. }, Some(instance)) => {
                (&address.instances[instance as usize], &mut self.pause)
            }
            _ => unreachable!("an accepted request has one mailbox"),
        }
    }

    pub(super) fn target_name(&self) -> String {
        match &self.target {
            Target::Direct { address, .. } => address.name().to_owned(),
            Target::Channel(channel, _) => channel.type_name.to_owned(),
            Target::Topic(_, shared) => {
                super::escaped(shared.topic.as_deref().unwrap_or_default()).to_string()
            }
            Target::Nowhere(_) => "nobody".to_owned(),
        }
    }

    #[inline]
    pub(super) fn try_once(&mut self) -> Result<(), SendError> {
        self.attempt(Pass::Try).map_err(|blocked| match blocked {
            Blocked::Full(mailbox) => SendError::Full { target: mailbox.name().to_owned() },
            Blocked::Failed(error) => *error,
        })
    }

    /// Never pending if `how` is [`How::Block`].
    #[inline]
    pub(super) fn poll_accept(&mut self, how: How<'_>) -> Poll<Result<(), SendError>> {
        if matches!((how, Caller::current().role), (How::Block, Role::Shared(_)))
            && !matches!(self.target, Target::Nowhere(_))
        {
            return Poll::Ready(Err(SendError::WouldBlock { target: self.target_name() }));
        }
        if self.turn.is_none() {
            match self.attempt(Pass::Wait) {
                Ok(()) => return Poll::Ready(Ok(())),
                Err(Blocked::Failed(error)) => return Poll::Ready(Err(*error)),
                Err(Blocked::Full(mailbox)) => self.join(mailbox, how),
            }
        }
        self.poll_in_line(how)
    }

    fn join(&mut self, mailbox: Arc<Mailbox>, how: How<'_>) {
        let left = self.mail.take_if(|mail| matches!(how, How::Block) || mail.replier.is_some());
        self.turn = Some(Turn::join(mailbox, left));
    }

    /// Whether the message has been accepted, as far as its sender knows.
    #[inline]
    pub(super) fn is_accepted(&self) -> bool {
        self.mail.is_none() && self.turn.is_none()
    }

    #[inline(never)]
    fn poll_in_line(&mut self, how: How<'_>) -> Poll<Result<(), SendError>> {
        while let Some(turn) = &mut self.turn {
            let called = ready!(self.pause.poll_turn(turn, how));
            self.waited.push(turn.mailbox.id);
            let attempt = match turn.collect(&mut self.mail) {
                true => Ok(()),
                false => called.map_err(Blocked::from).and_then(|()| self.attempt(Pass::Wait)),
            };
            self.turn = None;
            self.pause.reset();
            match attempt {
                Ok(()) => break,
                Err(Blocked::Failed(error)) => return Poll::Ready(Err(*error)),
                Err(Blocked::Full(mailbox)) => self.join(mailbox, how),
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn attempt(&mut self, pass: Pass) -> Result<(), Blocked> {
        if Caller::current().is_cut_off() {
            return Err(SendError::Stopped.into());
        }
        let sending = Sending { pass, key: self.key, waited: &self.waited };
        match &mut self.target {
            Target::Direct { address, bus } => loop {
                let index = self.mail.as_ref().expect("a call is sent once").route;
                let route = &address.routes[index as usize];
                let instance = *self
                    .instance
                    .get_or_insert_with(|| address.pick(route.kind, sending.key) as u32);
                let mailbox = &address.instances[instance as usize];
                let (pass, priority) = (sending.pass_for(mailbox), route.priority);
                let mut offer = |ticket| {
                    let terms = Terms { pass, ticket, priority, broadcast: false };
                    mailbox
                        .offer(&mut self.mail, terms)
                        .map_err(|refusal| Blocked::by(mailbox, refusal))
                };
                let result = match bus {
                    None => offer(0),
                    Some(bus) if route.kind == Kind::Request => bus.send("eReq.", mailbox, offer),
                    Some(bus) => bus.send("eTo.", mailbox, offer),
                };
                match &result {
                    Err(Blocked::Failed(error))
                        if redirect(address, &mut self.mail, error, sending.key) =>
                    {
                        self.instance = None
                    }
                    _ => return result,
                }
            },
            Target::Channel(channel, shared) => channel.publish(shared, &sending),
            Target::Topic(hub, shared) => hub.bus.put(&hub.site, shared, &sending),
            Target::Nowhere(error) => Err(Blocked::Failed(error.clone())),
        }
    }
}

/// Whether refused mail has somewhere else to go: the plugin added in this one's place, or another
/// instance of its pool.
#[cold]
fn redirect(
    address: &mut Arc<Address>,
    mail: &mut Option<Mail>,
    error: &SendError,
    key: Option<u64>,
) -> bool {
    let (SendError::TargetGone { cause, .. }, Some(mail)) = (error, mail) else { return false };
    if let Some(successor) = address.successor(mail.route) {
        (*address, mail.route) = successor;
        return true;
    }
    matches!(cause, Cause::Quarantined(_)) && key.is_none() && !address.is_down()
}
