//! The message in a handler's hands.
//!
//! The actor owns the envelope and lends it. So a reply leaves only after the actor has counted the
//! message, and a panic cannot take the way back to the asker with it.

use std::any::{TypeId, type_name};
use std::fmt;
use std::sync::Arc;

use super::held::HeldAnswer;
use super::oneshot::Failure;
use super::{Broadcast, Mail, Message, Payload, Reply, Route, RouteKind};
use crate::error::{BoxError, Cause};
use crate::sync::{catch_panic, drop_safely};

/// One message, as [`Plugin::on_mail`](crate::Plugin::on_mail) gets it.
///
/// Match on [`route`](Self::route), then open it as that route's kind. Each way of opening fails,
/// naming both types, if the type asked for is not the one that arrived.
pub struct Envelope {
    routes: Arc<[Route]>,
    pub(crate) mail: Mail,
    /// The rest of a batch.
    rest: Vec<Mail>,
    answer: Option<Payload>,
    /// The handler has taken a `Reply`.
    deferred: bool,
    /// For its `Reply`s, in a simulation.
    #[cfg(feature = "simulation")]
    pub(crate) witness: Option<crate::runtime::Witness>,
}

impl Envelope {
    /// The name of the [`Route`] that the message came by.
    pub fn route(&self) -> &'static str {
        self.current().name
    }

    /// The place of that route among the plugin's. Two services may have routes of one name.
    #[inline]
    pub fn route_index(&self) -> usize {
        self.mail.route() as usize
    }

    /// The topic, if the message was put on one.
    pub fn topic(&self) -> Option<&str> {
        self.mail.event()?.topic.as_deref()
    }

    /// Opens a request or notice, runs `handler` on it, and replies with what that returns.
    ///
    /// # Errors
    /// As for [`take`](Self::take) and [`reply`](Self::reply).
    pub fn handle<T: 'static, R: Message>(
        &mut self,
        handler: impl FnOnce(T) -> R,
    ) -> Result<(), BoxError> {
        let request = self.take()?;
        self.reply(handler(request))
    }

    /// Takes the payload of a request or notice.
    ///
    /// # Errors
    /// If the payload is no `T`, or has been taken.
    #[inline]
    pub fn take<T: 'static>(&mut self) -> Result<T, BoxError> {
        match Payload::take(&mut self.mail.payload) {
            Some(payload) => Ok(payload),
            None => self.take_boxed(),
        }
    }

    /// Takes every payload of a [batch](Route::batch) of notices.
    ///
    /// # Errors
    /// If any payload is no `T`, or they have been taken.
    pub fn take_batch<T: 'static>(&mut self) -> Result<Vec<T>, BoxError> {
        let mut batch = Vec::with_capacity(1 + self.rest.len());
        batch.push(self.take()?);
        for mut mail in self.rest.drain(..) {
            batch.extend(
                Payload::take(&mut mail.payload).or_else(|| Payload::take_boxed(&mut mail.payload)),
            );
        }
        Ok(batch)
    }

    /// Sets the reply to a request. It is sent when `on_mail` returns.
    ///
    /// # Errors
    /// If the route does not reply with an `R`.
    #[inline]
    pub fn reply<R: Message>(&mut self, value: R) -> Result<(), BoxError> {
        self.expect_reply::<R>()?;
        if self.is_request() {
            self.answer = Some(Payload::new(value));
        }
        Ok(())
    }

    /// Takes the right to answer a request after `on_mail` has returned.
    ///
    /// # Errors
    /// If the mail is no request that is still to be answered with an `R`.
    pub fn reply_later<R: Message>(&mut self) -> Result<Reply<R>, BoxError> {
        self.expect_reply::<R>()?;
        let asker = self.mail.reply_to.ok_or("only a request can be answered")?;
        self.deferred = true;
        #[cfg_attr(not(feature = "simulation"), expect(unused_mut))]
        let mut reply = Reply::new(asker);
        #[cfg(feature = "simulation")]
        if let Some(witness) = &self.witness {
            witness.note_reply_taken();
            reply.witness = Some(witness.clone());
        }
        Ok(reply)
    }

    /// The payload of a broadcast.
    ///
    /// # Errors
    /// If the mail is no broadcast of a `T`.
    #[inline]
    pub fn event<T: 'static>(&self) -> Result<&T, BoxError> {
        let event = match self.mail.event() {
            Some(shared) => shared.data.downcast_ref(),
            None if self.current().borrows_event => {
                self.mail.payload.as_ref().and_then(Payload::get)
            }
            None => None,
        };
        event.ok_or_else(|| self.not_event::<T>())
    }

    /// Every payload of a [batch](Route::batch) of broadcasts.
    ///
    /// # Errors
    /// If any is no broadcast of a `T`.
    pub fn event_batch<T: Broadcast>(&self) -> Result<Vec<Arc<T>>, BoxError> {
        let open = |mail: &Mail| mail.event()?.data.clone().downcast().ok();
        let batch: Option<_> = self.all_mail().map(open).collect();
        batch.ok_or_else(|| self.not_event::<T>())
    }

    #[inline]
    fn is_request(&self) -> bool {
        matches!(self.current().kind, RouteKind::Request)
    }

    #[inline]
    fn expect_reply<R: 'static>(&mut self) -> Result<(), BoxError> {
        let declared = self.current().reply;
        if declared.id == TypeId::of::<R>() {
            return Ok(());
        }
        Err(self.mismatch(type_name::<R>(), declared.name))
    }

    #[cold]
    fn take_boxed<T: 'static>(&mut self) -> Result<T, BoxError> {
        Payload::take_boxed(&mut self.mail.payload).ok_or_else(|| match self.mail.payload {
            Some(_) => self.mismatch(type_name::<T>(), self.current().payload.name),
            None => "the payload has already been taken".into(),
        })
    }

    #[cold]
    fn mismatch(&mut self, expected: &'static str, found: &'static str) -> BoxError {
        if self.is_request() {
            let failure = Failure::Mismatch {
                expected: expected.into(),
                found: found.into(),
                delivered: true,
            };
            self.answer = Some(Payload::new(failure));
        }
        format!("the handler deals in {expected}, but the route is declared with {found}").into()
    }

    #[cold]
    fn not_event<T>(&self) -> BoxError {
        let wanted = type_name::<T>();
        let Some(topic) = self.topic() else {
            return format!("`{}` is not a broadcast of {wanted}", self.current()).into();
        };
        let is_str = self.mail.event().is_some_and(|event| event.data.is::<&str>());
        let hint = if is_str { ", but &str" } else { "" };
        format!("the event on {topic:?} does not carry {wanted}{hint}").into()
    }
}

/// The actor's side.
impl Envelope {
    pub(crate) fn empty(routes: Arc<[Route]>) -> Self {
        Self {
            routes,
            mail: Mail::default(),
            rest: Vec::new(),
            answer: None,
            deferred: false,
            #[cfg(feature = "simulation")]
            witness: None,
        }
    }

    /// Takes the message out, and leaves this empty.
    pub(crate) fn detach(&mut self) -> Self {
        let detached = std::mem::replace(self, Self::empty(self.routes.clone()));
        #[cfg(feature = "simulation")]
        self.witness.clone_from(&detached.witness);
        detached
    }

    /// The route of the message.
    #[inline]
    pub(crate) fn current(&self) -> &Route {
        &self.routes[self.mail.route() as usize]
    }

    fn all_mail(&self) -> impl Iterator<Item = &Mail> {
        std::iter::once(&self.mail).chain(&self.rest)
    }

    /// Whether the handler has taken a `Reply`.
    #[inline]
    pub(crate) fn is_deferred(&self) -> bool {
        self.deferred
    }

    /// Adds a message to the batch.
    pub(crate) fn append(&mut self, mail: Mail) {
        self.rest.push(mail);
    }

    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        self.mail.payload.is_none() && self.rest.is_empty()
    }

    /// Drops what the handler left. Returns the message of a `Drop` that panicked.
    pub(crate) fn clear(&mut self) -> Option<String> {
        let mut panic = catch_panic(|| self.mail.payload = None).err();
        while let Some(mail) = self.rest.pop() {
            panic = catch_panic(|| drop(mail)).err().or(panic);
        }
        panic
    }

    /// Sends the answer, if an asker is waiting on a oneshot. One who ran the request in place
    /// [takes](Self::take_answer) it instead.
    #[inline]
    pub(crate) fn send_answer(&mut self) {
        let Some(asker) = self.mail.reply_to else { return };
        let is_deferred = std::mem::take(&mut self.deferred);
        if self.answer.is_some() {
            asker.send_from(&mut self.answer);
        } else if is_deferred {
            asker.defer();
        } else {
            asker.fail(Cause::NoReply);
        }
    }

    #[inline]
    pub(crate) fn take_answer(&mut self, into: &mut Option<Payload>) {
        std::mem::swap(&mut self.answer, into);
    }

    /// Takes the answer, to be sent later as if by a `Reply`.
    pub(crate) fn hold_answer(&mut self) -> Option<HeldAnswer> {
        let held = HeldAnswer::new(self.mail.reply_to?, self.answer.take()?);
        self.deferred = true;
        Some(held)
    }

    /// Makes this the answer: in place of any reply if it is a panic, and otherwise for want of one.
    pub(crate) fn fail(&mut self, failure: Failure) {
        let is_panic = matches!(failure, Failure::Gone(Cause::Panicked(_)));
        if self.is_request() && (self.answer.is_none() || is_panic) {
            drop_safely(self.answer.replace(Payload::new(failure)));
        }
    }

    /// Gives back the memory that a large batch left.
    pub(crate) fn shrink(&mut self) {
        self.rest = Vec::new();
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope").field("route", &self.route()).finish_non_exhaustive()
    }
}
