//! A service's methods, with their types turned into code that reads and writes JSON.

use std::any::type_name;
use std::task::{Context, Poll};
use std::time::Duration;

use ek_core::{
    AskCall, AskError, BoxError, Cause, Envelope, Method, Methods, PluginContext, Reply, SendCall,
    SendError, Visitor,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::value::RawValue;

use crate::call::{Fault, Kind};
use crate::json::{Json, Portable, read as decode};
use crate::text::brief;

/// A `dyn` `#[service]` whose arguments and replies are all [`Portable`].
pub trait Remote: Methods<Table<Self>> {}

impl<S: ?Sized + Methods<Table<S>>> Remote for S {}

/// A service's methods.
pub struct Table<S: ?Sized>(Vec<Box<dyn Erased<S>>>);

/// A reply, or why there is none.
pub type Outcome = Result<Json, Fault>;

/// One method, whatever its types.
pub trait Erased<S: ?Sized>: Send + Sync {
    /// Its name.
    fn name(&self) -> &'static str;

    /// Whether it is a request, and not a notice.
    fn is_request(&self) -> bool;

    /// For people.
    fn signature(&self) -> String;

    /// Takes the arguments out of mail that is for another process.
    ///
    /// # Errors
    /// If they cannot be written as JSON within the limit.
    fn arguments(&self, mail: &mut Envelope, limit: usize) -> Result<Json, String>;

    /// Takes the asker out of it.
    ///
    /// # Errors
    /// If the mail is no request of this method.
    fn asker(&self, mail: &mut Envelope) -> Result<Box<dyn Asker>, BoxError>;

    /// Calls a provider in this engine.
    ///
    /// # Errors
    /// If the arguments cannot be read.
    fn call(
        &self,
        stub: &S::Ref,
        arguments: &RawValue,
        timeout: Option<Duration>,
        limit: usize,
    ) -> Result<Box<dyn Running>, String>
    where
        S: Remote;

    /// As [`Method::finished_so_far`].
    fn finished_so_far(&self, stub: &S::Ref) -> BoxFuture<'static, u64>
    where
        S: Remote;
}

/// A call to a provider in this engine.
pub trait Running: Send {
    /// As [`AskCall::start`].
    fn start(&mut self) -> bool;

    /// As a future's.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome>;

    /// Blocks until it is over.
    ///
    /// # Errors
    /// If the call failed.
    fn wait(self: Box<Self>) -> Outcome;

    /// As [`AskCall::is_handed_on`].
    fn is_handed_on(&self) -> bool {
        false
    }
}

/// Somebody in this engine who waits for a reply from another.
pub trait Asker: Send {
    /// Whether it has yet to give up.
    fn is_waiting(&self) -> bool;

    /// How long it will go on waiting.
    fn time_left(&self, ctx: &PluginContext) -> Duration;

    /// The same, for a call. It is rounded up, so that the asker's own deadline comes first.
    fn timeout_ms(&self, ctx: &PluginContext) -> u64 {
        self.time_left(ctx).as_micros().div_ceil(1000).min(1 << 53) as u64
    }

    /// Gives it the reply, or the error that stands for the fault.
    fn answer(self: Box<Self>, outcome: Result<&RawValue, Fault>);
}

impl<S: ?Sized + Remote> Default for Table<S> {
    fn default() -> Self {
        let mut table = Self(Vec::new());
        S::show(&mut table);
        table
    }
}

impl<S: ?Sized + Remote> Table<S> {
    /// The method at this place.
    pub fn at(&self, place: usize) -> &dyn Erased<S> {
        &*self.0[place]
    }

    /// All, in order.
    pub fn all(&self) -> impl Iterator<Item = &dyn Erased<S>> {
        self.0.iter().map(|it| &**it)
    }
}

impl<S, T, R> Visitor<S, T, R> for Table<S>
where
    S: ?Sized + ek_core::Service,
    T: Portable,
    R: Portable,
{
    fn visit(&mut self, method: Method<S, T, R>) {
        self.0.push(Box::new(method));
    }
}

fn signature<T, R>(name: &str, is_request: bool) -> String {
    match is_request {
        true => format!("request {name}({}) -> {}", type_name::<T>(), type_name::<R>()),
        false => format!("notice {name}({})", type_name::<T>()),
    }
}

impl<S, T, R> Erased<S> for Method<S, T, R>
where
    S: ?Sized + ek_core::Service,
    T: Portable,
    R: Portable,
{
    fn name(&self) -> &'static str {
        self.name()
    }

    fn is_request(&self) -> bool {
        self.is_request()
    }

    fn signature(&self) -> String {
        signature::<T, R>(self.name(), self.is_request())
    }

    fn arguments(&self, mail: &mut Envelope, limit: usize) -> Result<Json, String> {
        Json::of(&mail.take::<T>().map_err(|error| error.to_string())?, limit)
    }

    fn asker(&self, mail: &mut Envelope) -> Result<Box<dyn Asker>, BoxError> {
        let reply = mail.reply_later::<R>()?;
        Ok(Box::new(Waiting { reply, name: self.name(), signature: signature::<T, R> }))
    }

    fn call(
        &self,
        stub: &S::Ref,
        arguments: &RawValue,
        timeout: Option<Duration>,
        limit: usize,
    ) -> Result<Box<dyn Running>, String> {
        let arguments = decode(arguments)?;
        if !self.is_request() {
            let call = self.notify(stub, arguments);
            return Ok(Box::new(match timeout {
                Some(timeout) => call.timeout(timeout),
                None => call,
            }));
        }
        let mut call = self.ask(stub, arguments);
        if let Some(timeout) = timeout {
            call = call.timeout(timeout);
        }
        Ok(Box::new(Asked { call, limit }))
    }

    fn finished_so_far(&self, stub: &S::Ref) -> BoxFuture<'static, u64> {
        self.finished_so_far(stub).boxed()
    }
}

struct Asked<R> {
    call: AskCall<R>,
    limit: usize,
}

impl<R: Portable> Running for Asked<R> {
    fn start(&mut self) -> bool {
        self.call.start()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.call.poll_unpin(cx).map(|reply| outcome(reply, self.limit))
    }

    fn wait(self: Box<Self>) -> Outcome {
        outcome(self.call.wait(), self.limit)
    }

    fn is_handed_on(&self) -> bool {
        self.call.is_handed_on()
    }
}

fn outcome<R: Portable>(reply: Result<R, AskError>, limit: usize) -> Outcome {
    let unfit =
        |why| Fault::new(Kind::Failed, format!("it ran, but its reply cannot cross: {why}"));
    Json::of(&reply.map_err(unanswered)?, limit).map_err(unfit)
}

impl Running for SendCall {
    fn start(&mut self) -> bool {
        false
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_unpin(cx).map_ok(|()| Json::null()).map_err(unsent)
    }

    fn wait(self: Box<Self>) -> Outcome {
        self.send().map(|()| Json::null()).map_err(unsent)
    }
}

fn unsent(error: SendError) -> Fault {
    Fault::new(
        if matches!(error, SendError::Timeout { .. }) { Kind::Busy } else { Kind::Unavailable },
        error,
    )
}

fn unanswered(error: AskError) -> Fault {
    let kind = match error {
        AskError::Timeout { .. } => Kind::Timeout,
        _ if error.was_delivered() => Kind::Failed,
        _ => Kind::Unavailable,
    };
    Fault::new(kind, error)
}

struct Waiting<R> {
    reply: Reply<R>,
    name: &'static str,
    signature: fn(&str, bool) -> String,
}

impl<R: Portable> Asker for Waiting<R> {
    fn is_waiting(&self) -> bool {
        self.reply.is_wanted()
    }

    fn time_left(&self, ctx: &PluginContext) -> Duration {
        ctx.time_left(&self.reply)
    }

    fn answer(self: Box<Self>, outcome: Result<&RawValue, Fault>) {
        let Self { reply, name, signature } = *self;
        match outcome.map(decode) {
            Ok(Ok(value)) => reply.send(value),
            Ok(Err(why)) => {
                reply.mismatch(signature(name, true), format!("the provider's reply: {why}"), true);
            }
            Err(Fault { kind, detail, expected }) => match (kind, brief(&detail)) {
                (Kind::Invalid, detail) => {
                    let found = format!("{}: {detail}", signature(name, true));
                    reply.mismatch(brief(&expected.unwrap_or_default()), found, false);
                }
                (Kind::Busy | Kind::Unavailable, detail) => reply.fail(Cause::Unreachable(detail)),
                (Kind::Timeout | Kind::Failed, detail) => reply.fail(Cause::Remote(detail)),
            },
        }
    }
}
