//! A contract as one side has it: the plugin that stands for the other side, and what that is given and gives.

use ek_core::{BoxError, Dep, Envelope, MainEngine, Options, PluginContext, Route};
use ek_wire::call::{self, Fault};
use ek_wire::json::Json;
use ek_wire::methods::{Asker, Outcome};
use ek_wire::{brief, compose};
use serde_json::value::RawValue;

use super::events::{EventType, Failures, Packed, Publisher};
use super::services::{Provider, Providers, Service};
use super::terms::Terms;

pub(crate) struct Side {
    /// What the other side provides.
    remote: Vec<Service>,
    /// What goes to the other side, and what comes from it.
    sent: Vec<EventType>,
    received: Vec<EventType>,
}

/// A piece of mail, ready to cross.
pub(crate) enum Outgoing<'a> {
    /// There is an asker if it is a request.
    Call { path: &'a str, body: bytes::Bytes, asker: Option<Box<dyn Asker>> },
    /// The failures are those that cannot cross.
    Events { name: &'a str, lines: Vec<Packed>, failures: Failures },
}

impl Side {
    pub(crate) fn of_host(terms: Terms) -> Self {
        Self { remote: terms.provides, sent: terms.takes, received: terms.publishes }
    }

    pub(crate) fn of_child(terms: Terms) -> Self {
        Self { remote: terms.uses, sent: terms.publishes, received: terms.takes }
    }

    /// The plugin's routes begin with these: first the events', then the services'.
    pub(crate) fn routes(&self) -> Vec<Route> {
        let events = self.sent.iter().map(|it| it.route.clone());
        events.chain(self.remote.iter().flat_map(|it| it.typed.routes())).collect()
    }

    pub(crate) fn options(&self) -> Options {
        let mut options = Options::new().version(env!("CARGO_PKG_VERSION"));
        let mut first_route = self.sent.len();
        for service in &self.remote {
            options = service.typed.provide(options, first_route);
            first_route += service.methods.len();
        }
        self.received.iter().fold(options, |options, event| (event.declare)(options))
    }

    /// Whether this side's plugins have anything to send to the other.
    pub(crate) fn sends(&self) -> bool {
        !self.sent.is_empty() || !self.remote.is_empty()
    }

    /// Takes mail of one of [`routes`](Self::routes) apart. An asker hears at once if its request cannot cross.
    pub(crate) fn open(
        &self,
        ctx: &PluginContext,
        mail: &mut Envelope,
        limit: usize,
    ) -> Result<Outgoing<'_>, BoxError> {
        if let Some(event) = self.sent.get(mail.route_index()) {
            let mut failures = Failures::default();
            let lines = (event.pack)(mail, limit, &mut failures)?;
            return Ok(Outgoing::Events { name: event.name, lines, failures });
        }
        let mut methods = self
            .remote
            .iter()
            .flat_map(|service| (0..service.methods.len()).map(move |at| (service, at)));
        let (service, at) =
            methods.nth(mail.route_index() - self.sent.len()).ok_or("there is no such method")?;
        let method = &service.methods[at];
        let asker = method.is_request.then(|| service.typed.asker(at, mail)).transpose()?;
        match service.typed.arguments(at, mail, limit) {
            Ok(arguments) => {
                let body = compose::call(
                    asker.is_none(),
                    asker.as_ref().map(|it| it.timeout_ms(ctx)),
                    &arguments,
                );
                Ok(Outgoing::Call { path: &method.path, body, asker })
            }
            Err(why) => {
                if let Some(asker) = asker {
                    asker.answer(Err(Fault::invalid("values that can cross", &why)));
                }
                Err(format!("it cannot cross: {why}").into())
            }
        }
    }

    /// Publishes a line of events from the other side.
    pub(crate) fn publish(
        &self,
        ctx: &PluginContext,
        publisher: Publisher,
        name: &str,
        body: &[u8],
    ) -> Result<Failures, Fault> {
        let Some(event) = self.received.iter().find(|it| it.name == name) else {
            let names: Vec<_> = self.received.iter().map(|it| it.name).collect();
            let expected = format!("one of [{}]", names.join(", "));
            return Err(Fault::invalid(&expected, format!("the contract has no event `{name}`")));
        };
        let events: Vec<&RawValue> = call::read(body, usize::MAX)
            .map_err(|why| Fault::invalid("an array of events", why))?;
        Ok((event.publish)(ctx, publisher, &events))
    }

    /// Fails if no plugin here takes an event that the other side sends.
    pub(crate) fn check_subscribers(&self, ctx: &PluginContext) -> Result<(), String> {
        match self.received.iter().find(|it| !(it.has_subscriber)(ctx)) {
            Some(event) => Err(format!("none of its plugins takes the event `{}`", event.name)),
            None => Ok(()),
        }
    }
}

impl Failures {
    pub(crate) fn into_reply(self) -> Outcome {
        Ok(Json::of(&self, usize::MAX).expect("it has only a number and text"))
    }
}

impl Terms {
    pub(crate) fn deps_of_host(&self) -> Vec<Dep> {
        self.uses.iter().map(|it| it.typed.dep()).collect()
    }

    /// The host's services that the child is granted.
    pub(crate) fn providers_in_host(self, ctx: &PluginContext) -> Result<Providers, String> {
        bind(self.uses, |service| service.typed.among_deps(ctx))
    }

    pub(crate) fn providers_in_child(self, engine: &MainEngine) -> Result<Providers, String> {
        bind(self.provides, |service| service.typed.in_engine(engine))
    }
}

fn bind(
    services: Vec<Service>,
    find: impl Fn(&Service) -> Option<Box<dyn Provider>>,
) -> Result<Providers, String> {
    let with_methods = services.into_iter().filter(|service| !service.methods.is_empty());
    let bound = with_methods.map(|service| match find(&service) {
        Some(provider) => Ok((service, provider)),
        None => Err(format!("it needs exactly one plugin that provides `{}`", service.name)),
    });
    bound.collect::<Result<_, _>>().map(Providers)
}

/// Gives the other side's answer to the asker, if there is one. Returns the outcome of the handler.
pub(crate) fn conclude(
    answer: Result<Box<RawValue>, Fault>,
    asker: Option<Box<dyn Asker>>,
) -> Result<(), BoxError> {
    let failure = answer.as_ref().err().map(|fault| match &fault.expected {
        Some(expected) => brief(&format!("{}; the other side expected {expected}", fault.detail)),
        None => brief(&fault.detail),
    });
    match (answer, asker) {
        (Ok(reply), Some(asker)) => asker.answer(Ok(&reply)),
        (Err(fault), Some(asker)) => asker.answer(Err(fault)),
        (_, None) => {}
    }
    failure.map_or(Ok(()), |why| Err(why.into()))
}
