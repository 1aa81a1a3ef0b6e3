//! A service's methods, with their types turned into code that reads and writes JSON.

use std::any::type_name;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ek_core::{
    AskCall, AskError, BoxError, Cause, Envelope, Method, Methods, PluginContext, Reply, SendCall,
    SendError, Visitor,
};
use futures_util::FutureExt;
use serde_json::value::RawValue;

use crate::wire::{self, Fault, Json, Kind, Portable, decode, encode};

/// A `dyn` `#[service]` whose arguments and replies are all [`Portable`].
pub trait Remote: Methods<Table<Self>> {}

impl<S: ?Sized + Methods<Table<S>>> Remote for S {}

/// A service's methods.
pub struct Table<S: ?Sized>(Vec<Box<dyn Erased<S>>>);

pub(super) type Outcome = Result<Json, Fault>;

pub(super) trait Erased<S: ?Sized>: Send + Sync {
    fn name(&self) -> &'static str;

    fn is_request(&self) -> bool;

    /// For people.
    fn signature(&self) -> String;

    /// Takes the arguments out of an importer's mail.
    fn arguments(&self, mail: &mut Envelope, limit: usize) -> Result<Json, String>;

    /// Takes the asker out of it.
    fn asker(&self, mail: &mut Envelope) -> Result<Box<dyn Asker>, BoxError>;

    /// Calls an exporter's provider.
    fn call(
        &self,
        stub: &S::Ref,
        arguments: &RawValue,
        timeout: Duration,
        limit: usize,
    ) -> Result<Box<dyn Running>, String>
    where
        S: Remote;
}

/// A call to an exporter's provider.
pub(super) trait Running: Send {
    /// As [`AskCall::start`].
    fn start(&mut self) -> bool;

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome>;
}

/// Somebody in this engine who waits for a reply from another.
pub(super) trait Asker: Send {
    fn is_waiting(&self) -> bool;

    fn time_left(&self, ctx: &PluginContext) -> Duration;

    fn answer(self: Box<Self>, outcome: Result<&RawValue, Fault>);
}

impl<S: ?Sized + Remote> Table<S> {
    pub(super) fn new() -> Self {
        let mut table = Self(Vec::new());
        S::show(&mut table);
        table
    }

    /// Each method's subject under the service's, in order.
    pub(super) fn subjects(&self, service: &str) -> Result<Vec<String>, String> {
        self.all().map(|it| Ok(format!("{service}.{}", wire::token(it.name())?))).collect()
    }

    pub(super) fn at(&self, place: usize) -> &dyn Erased<S> {
        &*self.0[place]
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &dyn Erased<S>> {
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
        encode(&mail.take::<T>().map_err(|error| error.to_string())?, limit)
    }

    fn asker(&self, mail: &mut Envelope) -> Result<Box<dyn Asker>, BoxError> {
        let reply = mail.reply_later::<R>()?;
        Ok(Box::new(Waiting { reply, name: self.name(), signature: signature::<T, R> }))
    }

    fn call(
        &self,
        stub: &S::Ref,
        arguments: &RawValue,
        timeout: Duration,
        limit: usize,
    ) -> Result<Box<dyn Running>, String> {
        let arguments = decode(arguments)?;
        if !self.is_request() {
            return Ok(Box::new(self.notify(stub, arguments).timeout(timeout)));
        }
        Ok(Box::new(Asked { call: self.ask(stub, arguments).timeout(timeout), limit }))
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
        let reply = ready!(self.call.poll_unpin(cx)).map_err(unanswered)?;
        let unfit =
            |why| Fault::new(Kind::Failed, format!("it ran, but its reply cannot cross: {why}"));
        Poll::Ready(encode(&reply, self.limit).map_err(unfit))
    }
}

impl Running for SendCall {
    fn start(&mut self) -> bool {
        false
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_unpin(cx).map_ok(|()| Json::null()).map_err(unsent)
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
                reply.mismatch(signature(name, true), format!("the exporter's reply: {why}"), true);
            }
            Err(Fault { kind, detail, expected }) => match (kind, wire::brief(&detail)) {
                (Kind::Invalid, detail) => {
                    let found = format!("{}: {detail}", signature(name, true));
                    reply.mismatch(wire::brief(&expected.unwrap_or_default()), found, false);
                }
                (Kind::Busy | Kind::Unavailable, detail) => reply.fail(Cause::Unreachable(detail)),
                (Kind::Timeout | Kind::Failed, detail) => reply.fail(Cause::Remote(detail)),
            },
        }
    }
}
