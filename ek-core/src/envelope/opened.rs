//! The message in a handler's hands.
//!
//! The worker owns the envelope and lends it. So a reply leaves only after the worker has counted
//! the message, and a panic cannot take the way back to the asker with it.

use std::any::{TypeId, type_name};
use std::fmt;
use std::sync::Arc;

use super::slot::{Failure, gone};
use super::{Broadcast, Mail, Message, Payload, Reply, Route};
use crate::base::guard::{discard, guarded};
use crate::error::{BoxError, Cause};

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
    deferred: bool,
}

impl Envelope {
    /// The name of the [`Route`] that the message came by.
    pub fn route(&self) -> &'static str {
        self.current().name
    }

    /// The topic, if the message is a broadcast from the bus.
    pub fn topic(&self) -> Option<&str> {
        self.mail.shared()?.topic.as_deref()
    }

    /// Opens a request or notice, runs `handler` on it, and replies with what that returns.
    pub fn handle<T: 'static, R: Message>(
        &mut self,
        handler: impl FnOnce(T) -> R,
    ) -> Result<(), BoxError> {
        let request = self.take()?;
        self.reply(handler(request))
    }

    /// Takes the payload of a request or notice.
    #[inline(always)]
    pub fn take<T: 'static>(&mut self) -> Result<T, BoxError> {
        Payload::take(&mut self.mail.payload).ok_or_else(|| self.not_taken(type_name::<T>()))
    }

    /// Takes every payload of a [batch](Route::batch) of notices.
    pub fn take_batch<T: 'static>(&mut self) -> Result<Vec<T>, BoxError> {
        let mut batch = Vec::with_capacity(1 + self.rest.len());
        batch.push(self.take()?);
        batch.extend(self.rest.drain(..).filter_map(|mut mail| Payload::take(&mut mail.payload)));
        Ok(batch)
    }

    /// Sets the reply to a request. It is sent when `on_mail` returns.
    #[inline]
    pub fn reply<R: Message>(&mut self, value: R) -> Result<(), BoxError> {
        self.expect_reply::<R>()?;
        if self.mail.replier.is_some() {
            self.answer = Some(Payload::new(value));
        }
        Ok(())
    }

    /// Takes the right to answer a request after `on_mail` has returned.
    pub fn reply_later<R: Message>(&mut self) -> Result<Reply<R>, BoxError> {
        self.expect_reply::<R>()?;
        let replier = self.mail.replier.ok_or("only a request can be answered")?;
        self.deferred = true;
        Ok(Reply::new(replier))
    }

    /// The payload of a broadcast.
    #[inline]
    pub fn event<T: 'static>(&self) -> Result<&T, BoxError> {
        let event = match self.mail.stretch() {
            Some(stretch) => stretch.event(),
            None => self.mail.shared().and_then(|shared| shared.data.downcast_ref()),
        };
        event.ok_or_else(|| self.not_event::<T>())
    }

    /// Every payload of a [batch](Route::batch) of broadcasts.
    pub fn event_batch<T: Broadcast>(&self) -> Result<Vec<Arc<T>>, BoxError> {
        let open = |mail: &Mail| mail.shared()?.data.clone().downcast().ok();
        let batch: Option<_> = [&self.mail].into_iter().chain(&self.rest).map(open).collect();
        batch.ok_or_else(|| self.not_event::<T>())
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
    fn not_taken(&mut self, wanted: &'static str) -> BoxError {
        match self.mail.payload {
            Some(_) => self.mismatch(wanted, self.current().payload.name),
            None => "the payload has already been taken".into(),
        }
    }

    #[cold]
    fn mismatch(&mut self, expected: &'static str, found: &'static str) -> BoxError {
        self.answer = self.mail.replier.map(|_| {
            Payload::new(Failure::Mismatch {
                expected: expected.into(),
                found: found.into(),
                delivered: true,
            })
        });
        format!("the handler deals in {expected}, but the route is declared with {found}").into()
    }

    #[cold]
    fn not_event<T>(&self) -> BoxError {
        let wanted = type_name::<T>();
        match self.topic() {
            Some(topic) => {
                let shared = self.mail.shared();
                let hint =
                    if shared.is_some_and(|it| it.data.is::<&str>()) { ", but &str" } else { "" };
                format!("the event on {topic:?} does not carry {wanted}{hint}").into()
            }
            None => format!("`{}` is not a broadcast of {wanted}", self.current()).into(),
        }
    }
}

/// The worker's side.
impl Envelope {
    pub(crate) fn empty(routes: Arc<[Route]>) -> Self {
        Self { routes, mail: Mail::default(), rest: Vec::new(), answer: None, deferred: false }
    }

    #[inline]
    pub(crate) fn current(&self) -> &Route {
        &self.routes[self.mail.route as usize]
    }

    /// The payload of each broadcast in hand.
    #[cfg(feature = "testing")]
    pub(crate) fn shared_payloads(&self) -> impl Iterator<Item = ek_event::EventData> {
        [&self.mail]
            .into_iter()
            .chain(&self.rest)
            .filter_map(|mail| Some(mail.shared()?.data.clone()))
    }

    pub(crate) fn append(&mut self, mail: Mail) {
        self.rest.push(mail);
    }

    /// Whether the loaded message and `next` can share a batch. Topic events may carry anything,
    /// and one of the wrong type must fail alone.
    pub(crate) fn batches_with(&self, next: &Mail) -> bool {
        let carried = |shared: &super::Shared| std::any::Any::type_id(&*shared.data);
        let fits =
            |mail: &Mail| mail.shared().is_none_or(|it| carried(it) == self.current().payload.id);
        let is_due = next.payload.as_ref().is_some_and(Payload::is::<super::Due>);
        next.route == self.mail.route && !is_due && fits(&self.mail) && fits(next)
    }

    #[inline(always)]
    pub(crate) fn is_clear(&self) -> bool {
        self.mail.payload.is_none() && self.rest.is_empty()
    }

    /// Drops what the handler left. Returns the message of a `Drop` that panicked.
    #[inline]
    pub(crate) fn clear(&mut self) -> Option<String> {
        let mut panic = guarded(|| self.mail.payload = None).err();
        while let Some(mail) = self.rest.pop() {
            panic = guarded(|| drop(mail)).err().or(panic);
        }
        panic
    }

    /// Tells the asker, if there is one, the reply.
    #[inline(always)]
    pub(crate) fn send_answer(&mut self) {
        let Some(replier) = self.mail.replier else { return };
        match (std::mem::take(&mut self.deferred), &self.answer) {
            (_, Some(_)) => _ = replier.answer(&mut self.answer),
            (true, None) => replier.defer(),
            (false, None) => _ = replier.answer(&mut gone(Cause::NoReply)),
        }
    }

    /// Makes this the answer: in place of any reply if it is a panic, and otherwise for want of one.
    pub(crate) fn fail(&mut self, cause: Cause) {
        if self.mail.replier.is_some()
            && (self.answer.is_none() || matches!(cause, Cause::Panicked(_)))
        {
            discard(std::mem::replace(&mut self.answer, gone(cause)));
        }
    }

    /// Gives back the memory that a large batch left.
    pub(crate) fn trim(&mut self) {
        self.rest = Vec::new();
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope").field("route", &self.route()).finish_non_exhaustive()
    }
}
