//! A plugin's means of reaching others.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::bounds::{Addressable, AllOf, DependencyOf, OptionalOf, PublishedBy, Service};
use super::last_input::LastInput;
use super::producers::Producers;
use super::topics::Topics;
use super::wiring::{Filled, Wiring};
use crate::call::{AskCall, Link, Relay, SendCall, Stub};
use crate::config::Config;
use crate::error::PluginError;
use crate::mailbox::{Mailbox, Owner};
use crate::message::{Broadcast, Message, Reply, RouteKind};
use crate::routing::{Channel, Endpoint, Level, LogRecord};
use crate::sync::{Handle, lock};

/// One instance of a plugin.
pub(crate) struct Instance {
    pub(crate) mailbox: Arc<Mailbox>,
    /// Its place in its pool.
    pub(crate) index: usize,
    pub(crate) producers: Producers,
    pub(crate) topics: Topics,
    pub(crate) last_input: LastInput,
    /// It may have timers or watches.
    pub(crate) has_watched: AtomicBool,
    pub(crate) on_abandon: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Instance {
    pub(crate) fn new(mailbox: Arc<Mailbox>, index: usize) -> Arc<Self> {
        Arc::new(Self {
            mailbox,
            index,
            producers: Producers::default(),
            topics: Topics::new(),
            last_input: LastInput::default(),
            has_watched: AtomicBool::new(false),
            on_abandon: Mutex::default(),
        })
    }
}

/// What every plugin can do, whatever its type: send by name and by topic, and log.
pub struct PluginContext {
    pub(crate) wiring: Arc<Wiring>,
    pub(crate) instance: Arc<Instance>,
    /// It is the one that hooks and handlers borrow, and not a clone.
    pub(crate) is_lent: bool,
}

impl Clone for PluginContext {
    fn clone(&self) -> Self {
        Self { wiring: self.wiring.clone(), instance: self.instance.clone(), is_lent: false }
    }
}

impl PluginContext {
    #[inline]
    fn owner(&self) -> Owner {
        Owner::new(&self.instance.mailbox, self.is_lent)
    }

    /// The plugin's name.
    pub fn name(&self) -> &str {
        self.wiring.address.name()
    }

    /// Which instance of its pool this is, from 0.
    pub fn instance(&self) -> usize {
        self.instance.index
    }

    /// The plugin's settings, from the file as it was last read. A `#[new]` function can take
    /// them as an argument instead.
    pub fn config<T: Config>(&self) -> Result<T, PluginError> {
        self.wiring.config.read(self.name())
    }

    /// The time that the plugin's timers go by: `Instant::now()`, but virtual in a test or a simulation.
    pub fn now(&self) -> std::time::Instant {
        self.wiring.router.engine.clock.now()
    }

    /// The date and the time of day: `SystemTime::now()`, but virtual in a test or a simulation.
    pub fn wall_time(&self) -> std::time::SystemTime {
        self.wiring.router.engine.clock.wall_time()
    }

    /// In a simulation, fails that with what this plugin has done, and returns `true`.
    pub(super) fn refuse_in_simulation(&self, what: &'static str) -> bool {
        self.wiring.router.engine.refuse_in_simulation(self.wiring.address.id(), what)
    }

    /// Broadcasts on a topic of the bus.
    pub fn put<T: Broadcast>(&self, topic: &str, payload: T) -> SendCall {
        SendCall::put(
            &self.wiring.router,
            self.instance.topics.note(topic),
            payload,
            Some(self.owner()),
        )
    }

    /// Asks `"plugin.route"`, or the only request of `"plugin"` that takes this type. Several
    /// arguments are a tuple, and none is `()`.
    pub fn ask<R: 'static>(&self, target: &str, request: impl Message) -> AskCall<R> {
        AskCall::by_name(&self.wiring.router, target, request, Some(self.owner()))
    }

    /// Sends a notice, named as for [`ask`](Self::ask).
    pub fn notify(&self, target: &str, notice: impl Message) -> SendCall {
        SendCall::by_name(&self.wiring.router, target, notice, Some(self.owner()))
    }

    /// For a hand-written plugin: the stub of a service, if its `deps` have [`Dep::service`](crate::Dep::service) for that.
    pub fn service<S: ?Sized + Service>(&self) -> Option<S::Ref> {
        let first_route = Some((TypeId::of::<S>(), 0));
        let origin = |dep: &Endpoint| dep.address.routes.get(dep.base as usize)?.origin;
        self.wiring.deps.iter().find_map(|filled| match filled {
            Filled::One(dep) if origin(dep) == first_route => {
                Some(Stub::__from_link(Link::to(dep, Some(self.owner()))))
            }
            _ => None,
        })
    }

    /// For a hand-written plugin: broadcasts an event, if its options say that it [`publishes`](crate::Options::publishes) the type.
    pub fn publish_listed<T: Broadcast>(&self, event: T) -> Option<SendCall> {
        let channel = self.listed_channel::<T>()?;
        Some(SendCall::publish(Handle::new(channel), event, Some(self.owner())))
    }

    /// [`publish_listed`](Self::publish_listed), to every subscriber but this plugin.
    pub fn publish_to_others<T: Broadcast>(&self, event: T) -> Option<SendCall> {
        let channel = self.listed_channel::<T>()?;
        Some(SendCall::publish_past(self.wiring.address.id(), channel, event, self.owner()))
    }

    fn listed_channel<T: Broadcast>(&self) -> Option<&Arc<Channel>> {
        self.wiring.channels.iter().find(|it| it.event.id == TypeId::of::<T>())
    }

    /// Says what to do if the engine gives up on this instance, as at the deadline of a start or a close. Use it to
    /// end what a stuck handler is waiting for. It runs on the thread that gives up, and must not block. It takes the
    /// place of any earlier one, and runs at once if the engine has given up already.
    pub fn on_abandon(&self, end: impl FnOnce() + Send + 'static) {
        let _earlier = lock(&self.instance.on_abandon).replace(Box::new(end));
        if self.instance.mailbox.is_abandoned() {
            let end = lock(&self.instance.on_abandon).take();
            end.into_iter().for_each(|end| end());
        }
    }

    /// Whether the engine is a simulation, which a plugin that deals with the outside should refuse to start in.
    pub fn is_simulated(&self) -> bool {
        self.wiring.router.engine.clock.is_simulation()
    }

    /// Begins a round of events from a queue outside the engine. `None` while no other plugin that
    /// handles `T` is running, when they are better left in that queue.
    pub fn relay<T: Broadcast>(&self) -> Option<Relay<T>> {
        Relay::begin(&self.wiring.router, &self.wiring.address)
    }

    /// How long the asker of a request to this plugin will go on waiting.
    pub fn time_left<T>(&self, reply: &Reply<T>) -> std::time::Duration {
        let engine = &self.wiring.router.engine;
        reply.time_left(engine.limits.ask_timeout, engine.clock.now())
    }

    /// Puts a line on `eLog`. Never waits.
    pub fn write_log(&self, text: impl fmt::Display) {
        self.log(Level::Info, text);
    }

    /// [`write_log`](Self::write_log) at a level of your choice.
    pub fn log(&self, level: Level, text: impl fmt::Display) {
        self.wiring.router.log_record(LogRecord::written(level, self.name(), text.to_string()));
    }

    /// Subscribes the plugin, a pool as a whole, to one more topic. Its events go to the handler whose declared topic is the
    /// longest prefix of it: `#[on_event("eTick.")]` takes `eTick.600000`.
    pub fn subscribe(&self, topic: &str) -> Result<(), PluginError> {
        let Wiring { router, address, .. } = &*self.wiring;
        let handlers =
            (0..).zip(address.routes.iter()).filter_map(|(index, route)| match route.kind {
                RouteKind::Topic(prefix) if topic.starts_with(prefix) => {
                    Some((prefix.len(), index))
                }
                _ => None,
            });
        let problem = match handlers.max() {
            _ if ek_names::is_reserved(topic) => "that topic carries another plugin's mail",
            None => "no handler's topic is a prefix of it",
            Some((_, route)) => {
                router.subscribe_to_topic(address, route, topic);
                return Ok(());
            }
        };
        let problem = format!("cannot subscribe to {topic:?}: {problem}");
        Err(PluginError::Invalid { plugin: self.name().to_owned(), problem })
    }

    /// Ends a subscription to a topic, declared or added. Events already accepted still arrive.
    pub fn unsubscribe(&self, topic: &str) {
        self.wiring.router.directory.unsubscribe(self.wiring.address.id(), topic);
    }

    /// Makes [`MainEngine::run`](crate::MainEngine::run) close the engine and return.
    pub fn request_close(&self) {
        self.wiring.router.close_wanted.stop();
    }

    /// Has the engine [`reload`](crate::MainEngine::reload) its file, on another thread. The outcome is
    /// logged. Requests that come during a reload are met by one more.
    #[cfg(feature = "config")]
    pub fn request_reload(&self) {
        if let Some(request) = self.wiring.router.request_reload.get() {
            request();
        }
    }

    /// Whether the engine has begun to close, or this plugin is being removed or replaced. A plugin that
    /// keeps itself busy should then stop.
    pub fn is_closing(&self) -> bool {
        let address = &self.wiring.address;
        self.instance.mailbox.is_leaving()
            || (address.keys.is_some() && address.mailboxes[0].is_leaving())
    }
}

impl fmt::Debug for PluginContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PluginContext").field(&self.name()).finish()
    }
}

/// The context of plugin `P`: a [`PluginContext`], and the typed sends that `P` has declared.
pub struct Ctx<P> {
    context: PluginContext,
    plugin: PhantomData<fn() -> P>,
}

impl<P> Ctx<P> {
    pub(crate) fn new(context: PluginContext) -> Self {
        Self { context, plugin: PhantomData }
    }

    /// The stub of a plugin or service listed in `deps`.
    #[inline]
    pub fn dep<D: ?Sized + Addressable + DependencyOf<P>>(&self) -> D::Ref {
        let Filled::One(dep) = &self.wiring.deps[D::INDEX] else {
            unreachable!("the engine fills every typed dependency")
        };
        Stub::__from_link(Link::to(dep, Some(self.owner())))
    }

    /// The stub of a plugin or service, if the engine has one now. List it in `deps` as `optional(Risk)`
    /// or `optional(dyn Db)`.
    pub fn optional<D: ?Sized + Addressable + OptionalOf<P>>(&self) -> Option<D::Ref> {
        let Wiring { router, address, deps, .. } = &*self.wiring;
        let wanted = TypeId::of::<D>();
        let found = match &deps[D::INDEX] {
            Filled::One(used) => router.providers.named(wanted, used.address.name()),
            Filled::Any(Some(name)) if let Some(it) = router.providers.named(wanted, name) => {
                Some(it)
            }
            _ => router.providers.first(wanted, address.name()),
        };
        Some(Stub::__from_link(Link::to(&found?, Some(self.owner()))))
    }

    /// The stubs of all other plugins that provide a service now, in the order of their names. If the
    /// plugin's `uses` has providers, they are those, in that order. List it in `deps` as `all(dyn Service)`.
    pub fn all<S: ?Sized + Addressable + AllOf<P>>(&self) -> Vec<S::Ref> {
        let Wiring { router, address, deps, .. } = &*self.wiring;
        let stub = |provider: &Endpoint| Stub::__from_link(Link::to(provider, Some(self.owner())));
        if let Filled::Listed(providers) = &deps[S::INDEX] {
            return providers.iter().map(stub).collect();
        }
        let providers = router.providers.all(TypeId::of::<S>());
        providers.iter().filter(|other| other.address.name() != address.name()).map(stub).collect()
    }

    /// The plugin's own stub. For a pool, that is the whole pool.
    #[inline]
    pub fn me(&self) -> P::Ref
    where
        P: Addressable,
    {
        Stub::__from_link(Link::new(&self.wiring.address, 0, Some(self.owner())))
    }

    /// Broadcasts an event of a type listed in `publishes` to every plugin that handles it.
    #[inline]
    pub fn publish<T: PublishedBy<P>>(&self, event: T) -> SendCall {
        T::publish(&self.wiring.channels, event, self.owner())
    }
}

impl<P> Deref for Ctx<P> {
    type Target = PluginContext;

    #[inline]
    fn deref(&self) -> &PluginContext {
        &self.context
    }
}

impl<P> Clone for Ctx<P> {
    fn clone(&self) -> Self {
        Self::new(self.context.clone())
    }
}

impl<P> fmt::Debug for Ctx<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.fmt(f)
    }
}
