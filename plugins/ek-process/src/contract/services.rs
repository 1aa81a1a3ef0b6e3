//! A contract's services, with their types erased.

use std::time::Duration;

use ek_core::{BoxError, Dep, Envelope, MainEngine, Options, PluginContext, Route};
use ek_wire::call::{self, Call, Fault, Kind};
use ek_wire::json::Json;
use ek_wire::methods::{Asker, Remote, Running, Table};
use futures_util::future::BoxFuture;
use serde_json::value::RawValue;

use super::HANDLER_FAILED;

pub(super) struct Service {
    pub(super) name: &'static str,
    pub(super) methods: Vec<Method>,
    pub(super) typed: Box<dyn Typed>,
}

pub(super) struct Method {
    /// As a line has it: `service.method`.
    pub(super) path: String,
    pub(super) is_request: bool,
    pub(super) signature: String,
}

/// Methods go by their places.
pub(super) trait Typed: Send + Sync {
    fn routes(&self) -> Vec<Route>;

    fn provide(&self, options: Options, first_route: usize) -> Options;

    fn dep(&self) -> Dep;

    fn asker(&self, method: usize, mail: &mut Envelope) -> Result<Box<dyn Asker>, BoxError>;

    fn arguments(&self, method: usize, mail: &mut Envelope, limit: usize) -> Result<Json, String>;

    fn among_deps(&self, ctx: &PluginContext) -> Option<Box<dyn Provider>>;

    fn in_engine(&self, engine: &MainEngine) -> Option<Box<dyn Provider>>;
}

/// The plugin on this side that provides a service.
pub(super) trait Provider: Send {
    fn call(
        &self,
        method: usize,
        arguments: &RawValue,
        timeout: Option<Duration>,
        limit: usize,
    ) -> Result<Box<dyn Running>, String>;

    fn finished_so_far(&self, method: usize) -> BoxFuture<'static, u64>;
}

impl Service {
    pub(super) fn of<S: ?Sized + Remote>(name: &'static str) -> Self {
        let table = Table::<S>::default();
        let methods = table.all().map(|it| Method {
            path: format!("{name}.{}", it.name()),
            is_request: it.is_request(),
            signature: it.signature(),
        });
        Self { name, methods: methods.collect(), typed: Box::new(table) }
    }
}

impl<S: ?Sized + Remote> Typed for Table<S> {
    fn routes(&self) -> Vec<Route> {
        S::routes().into_iter().map(|route| route.batch(1).queued()).collect()
    }

    fn provide(&self, options: Options, first_route: usize) -> Options {
        options.provides_at::<S>(first_route)
    }

    fn dep(&self) -> Dep {
        Dep::service::<S>()
    }

    fn asker(&self, method: usize, mail: &mut Envelope) -> Result<Box<dyn Asker>, BoxError> {
        self.at(method).asker(mail)
    }

    fn arguments(&self, method: usize, mail: &mut Envelope, limit: usize) -> Result<Json, String> {
        self.at(method).arguments(mail, limit)
    }

    fn among_deps(&self, ctx: &PluginContext) -> Option<Box<dyn Provider>> {
        Some(Box::new(Bound(Self::default(), ctx.service::<S>()?)))
    }

    fn in_engine(&self, engine: &MainEngine) -> Option<Box<dyn Provider>> {
        Some(Box::new(Bound(Self::default(), engine.get::<S>().ok()?)))
    }
}

struct Bound<S: ?Sized + Remote>(Table<S>, S::Ref);

impl<S: ?Sized + Remote> Provider for Bound<S> {
    fn call(
        &self,
        method: usize,
        arguments: &RawValue,
        timeout: Option<Duration>,
        limit: usize,
    ) -> Result<Box<dyn Running>, String> {
        self.0.at(method).call(&self.1, arguments, timeout, limit)
    }

    fn finished_so_far(&self, method: usize) -> BoxFuture<'static, u64> {
        self.0.at(method).finished_so_far(&self.1)
    }
}

/// All that the other side may call on this one.
pub(crate) struct Providers(pub(super) Vec<(Service, Box<dyn Provider>)>);

/// A call from the other side, which has yet to be sent.
pub(crate) struct Started<'a> {
    pub(crate) call: Box<dyn Running>,
    pub(crate) is_request: bool,
    /// How long its caller will wait, if that has said.
    pub(crate) timeout: Option<Duration>,
    provider: &'a dyn Provider,
    method: usize,
}

impl Providers {
    /// Reads a call. `deadline` turns its caller's timeout into the one that it is to have here.
    pub(crate) fn start(
        &self,
        path: &str,
        body: &[u8],
        deadline: fn(Option<Duration>) -> Option<Duration>,
        limit: usize,
    ) -> Result<Started<'_>, Fault> {
        let found = self.0.iter().find_map(|(service, provider)| {
            let at = service.methods.iter().position(|it| it.path == path)?;
            Some((&service.methods[at], at, &**provider))
        });
        let Some((method, at, provider)) = found else {
            let paths = self.0.iter().flat_map(|(it, _)| &it.methods).map(|it| &*it.path);
            let expected = format!("one of [{}]", paths.collect::<Vec<_>>().join(", "));
            return Err(Fault::invalid(&expected, format!("the contract has no `{path}`")));
        };
        let invalid = |why: String| Fault::invalid(&method.signature, why);
        let call: Call<'_> = call::read(body, limit).map_err(invalid)?;
        if call.notice == method.is_request {
            return Err(invalid("one is a request and the other a notice".into()));
        }
        let timeout = call.timeout_ms.map(Duration::from_millis);
        let call = provider.call(at, call.args, deadline(timeout), limit).map_err(invalid)?;
        Ok(Started { call, is_request: method.is_request, timeout, provider, method: at })
    }
}

impl Started<'_> {
    /// Sends a notice, and blocks until it has been handled.
    pub(crate) fn send_and_see_through(self) -> ek_wire::methods::Outcome {
        let failures = || futures_executor::block_on(self.provider.finished_so_far(self.method));
        let (before, sent) = (failures(), self.call.wait()?);
        if failures() > before { Err(Fault::new(Kind::Failed, HANDLER_FAILED)) } else { Ok(sent) }
    }
}
