//! The message in a handler's hands.
//!
//! The worker owns the envelope and lends it. So a reply leaves only after the worker has counted
//! the message, and a panic cannot take the way back to the asker with it.

use std::any::{TypeId, type_name};
use std::fmt;
use std::sync::Arc;

use super::slot::{Failure, Replier, gone};
use super::{Broadcast, Mail, Message, Payload, Reply, Route, Shared, pack, unpack};
use crate::base::guard::{discard, guarded};
use crate::error::{BoxError, Cause};

/// One message, as [`Plugin::on_mail`](crate::Plugin::on_mail) gets it.
///
/// Match on [`route`](Self::route), then open it as that route's kind. Each way of opening fails,
/// naming both types, if the type asked for is not the one that arrived.
pub struct Envelope {
    routes: Arc<[Route]>,
    route: u32,
    payload: Option<Payload>,
    /// The rest of a batch.
    rest: Vec<Payload>,
    replier: Option<Replier>,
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
        self.payload.as_ref()?.downcast_ref::<Shared>()?.topic.as_deref()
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
    #[inline]
    pub fn take<T: 'static>(&mut self) -> Result<T, BoxError> {
        match self.payload.take().map(unpack) {
            Some(Ok(value)) => Ok(value),
            Some(Err(payload)) => {
                self.payload = Some(payload);
                Err(self.mismatch(type_name::<T>(), self.current().payload.name))
            }
            None => Err("the payload has already been taken".into()),
        }
    }

    /// Takes every payload of a [batch](Route::batch) of notices.
    pub fn take_batch<T: 'static>(&mut self) -> Result<Vec<T>, BoxError> {
        let mut batch = Vec::with_capacity(1 + self.rest.len());
        batch.push(self.take()?);
        batch.extend(self.rest.drain(..).filter_map(|payload| unpack(payload).ok()));
        Ok(batch)
    }

    /// Sets the reply to a request. It is sent when `on_mail` returns.
    #[inline]
    pub fn reply<R: Message>(&mut self, value: R) -> Result<(), BoxError> {
        self.expect_reply::<R>()?;
        self.answer = Some(pack(value));
        Ok(())
    }

    /// Takes the right to answer a request after `on_mail` has returned.
    pub fn reply_later<R: Message>(&mut self) -> Result<Reply<R>, BoxError> {
        self.expect_reply::<R>()?;
        let replier = self.replier.ok_or("only a request can be answered")?;
        self.deferred = true;
        Ok(Reply::new(replier))
    }

    /// The payload of a broadcast.
    #[inline]
    pub fn event<T: 'static>(&self) -> Result<&T, BoxError> {
        let shared = self.payload.as_ref().and_then(|payload| payload.downcast_ref::<Shared>());
        shared.and_then(|shared| shared.data.downcast_ref()).ok_or_else(|| self.not_event::<T>())
    }

    /// Every payload of a [batch](Route::batch) of broadcasts.
    pub fn event_batch<T: Broadcast>(&self) -> Result<Vec<Arc<T>>, BoxError> {
        let open =
            |payload: &Payload| payload.downcast_ref::<Shared>()?.data.clone().downcast().ok();
        let batch: Option<_> = self.payload.iter().chain(&self.rest).map(open).collect();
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
    fn mismatch(&mut self, expected: &'static str, found: &'static str) -> BoxError {
        self.answer = Some(pack(Failure::Mismatch { expected, found }));
        format!("the handler deals in {expected}, but the route is declared with {found}").into()
    }

    #[cold]
    fn not_event<T>(&self) -> BoxError {
        let wanted = type_name::<T>();
        match self.topic() {
            Some(topic) => {
                let shared = self.payload.as_ref().and_then(|it| it.downcast_ref::<Shared>());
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
        let (payload, replier, answer) = (None, None, None);
        Self { routes, route: 0, payload, rest: Vec::new(), replier, answer, deferred: false }
    }

    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.route
    }

    #[inline]
    pub(crate) fn current(&self) -> &Route {
        &self.routes[self.route as usize]
    }

    #[inline]
    pub(crate) fn load(&mut self, mail: Mail) {
        self.route = mail.route;
        self.payload = Some(mail.payload);
        self.replier = mail.replier;
    }

    pub(crate) fn append(&mut self, mail: Mail) {
        self.rest.push(mail.payload);
    }

    /// Whether the loaded message and `next` can share a batch. Topic events may carry anything,
    /// and one of the wrong type must fail alone.
    pub(crate) fn batches_with(&self, next: &Mail) -> bool {
        let fits = |payload: &Payload| match payload.downcast_ref::<Shared>() {
            Some(shared) => std::any::Any::type_id(&*shared.data) == self.current().payload.id,
            None => true,
        };
        next.route == self.route && self.payload.iter().all(fits) && fits(&next.payload)
    }

    /// Drops what the handler left. Returns the message of a `Drop` that panicked.
    #[inline]
    pub(crate) fn clear(&mut self) -> Option<String> {
        if self.payload.is_none() && self.rest.is_empty() {
            return None;
        }
        let mut panic = guarded(|| drop(self.payload.take())).err();
        while let Some(payload) = self.rest.pop() {
            panic = guarded(|| drop(payload)).err().or(panic);
        }
        panic
    }

    /// Tells the asker, if there is one, the reply or why there is none.
    #[inline]
    pub(crate) fn send_answer(&mut self, trouble: Option<Cause>) {
        let answer = self.answer.take();
        let Some(replier) = self.replier.take() else { return };
        let deferred = std::mem::take(&mut self.deferred);
        let answer = match (answer, trouble) {
            (answer, Some(cause @ Cause::Panicked(_))) => {
                discard(answer);
                gone(cause)
            }
            (Some(answer), _) => answer,
            (None, Some(cause)) => gone(cause),
            (None, None) if deferred => return replier.defer(),
            (None, None) => gone(Cause::NoReply),
        };
        replier.answer(answer);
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
