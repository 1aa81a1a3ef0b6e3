//! A plugin's means of reaching others.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::bounds::{Addressable, AllOf, DependencyOf, OptionalOf, PublishedBy};
use super::last_input::LastInput;
use super::producers::Producers;
use super::topics::Topics;
use super::wiring::{Filled, Wiring};
use crate::call::{AskCall, Link, SendCall, Stub};
use crate::config::Config;
use crate::error::PluginError;
use crate::mailbox::{Mailbox, Owner};
use crate::message::{Broadcast, Message, RouteKind};
use crate::routing::{Endpoint, Level, LogRecord};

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
    pub(super) fn owner(&self) -> Owner {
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
    ///
    /// # Errors
    /// If the settings are not a `T`. The error has the file and the line.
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

    /// Broadcasts on a topic.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_event]
    ///     fn tick(&self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), SendError> {
    ///         ctx.put("ePrice.ACME", tick.price).send()
    ///     }
    /// }
    /// # fn main() {}
    /// ```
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
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = ["risk"])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_req]
    ///     fn may_buy(&self, ctx: &Ctx<Self>, price: u64) -> Result<bool, AskError> {
    ///         ctx.ask("risk.reserve", price).wait()
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn ask<R: 'static>(&self, target: &str, request: impl Message) -> AskCall<R> {
        AskCall::by_name(&self.wiring.router, target, request, Some(self.owner()))
    }

    /// Sends a notice, named as for [`ask`](Self::ask).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = ["risk"])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     fn cancel(&self, ctx: &Ctx<Self>, price: u64) -> Result<(), SendError> {
    ///         ctx.notify("risk.release", price).send()
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn notify(&self, target: &str, notice: impl Message) -> SendCall {
        SendCall::by_name(&self.wiring.router, target, notice, Some(self.owner()))
    }

    /// Puts a line on `eLog`. Never waits.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_start]
    ///     fn start(&mut self, ctx: &Ctx<Self>) {
    ///         ctx.write_log("open for business");
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn write_log(&self, text: impl fmt::Display) {
        self.log(Level::Info, text);
    }

    /// [`write_log`](Self::write_log) at a level of your choice.
    pub fn log(&self, level: Level, text: impl fmt::Display) {
        self.wiring.router.log_record(LogRecord::written(level, self.name(), text.to_string()));
    }

    /// Subscribes the plugin, a pool as a whole, to one more topic. Its events go to the handler whose declared topic is the
    /// longest prefix of it: `#[on_event("eTick.")]` takes `eTick.600000`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_start]
    ///     fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), PluginError> {
    ///         ctx.subscribe("ePrice.ACME")
    ///     }
    ///
    ///     #[on_event("ePrice.")]
    ///     fn price(&mut self, topic: &str, price: &u64) {
    ///         println!("{topic} is {price}");
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    /// If the topic is reserved, or no handler's topic is a prefix of it.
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
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_event]
    ///     fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) {
    ///         if tick.price == 0 {
    ///             ctx.request_close();
    ///         }
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn request_close(&self) {
        self.wiring.router.close_wanted.stop();
    }

    /// Has the engine [`reload`](crate::MainEngine::reload) its file, on another thread. The outcome is
    /// logged. Requests that come during a reload are met by one more.
    ///
    /// *Needs the `config` feature.*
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
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
/// #[plugin(deps = [Risk], publishes = [Tick])]
/// #[derive(Default)]
/// struct Trader;
///
/// #[handlers]
/// impl Trader {
///     #[on_notice]
///     fn buy(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<(), BoxError> {
///         if ctx.dep::<Risk>().reserve(price).wait()? {
///             ctx.publish(Tick { price }).send()?;
///             ctx.write_log(format!("bought at {price}"));
///         }
///         Ok(())
///     }
/// }
/// # fn main() {}
/// ```
pub struct Ctx<P> {
    context: PluginContext,
    plugin: PhantomData<fn() -> P>,
}

impl<P> Ctx<P> {
    pub(crate) fn new(context: PluginContext) -> Self {
        Self { context, plugin: PhantomData }
    }

    /// The stub of a plugin or service listed in `deps`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = [Risk, dyn Pricing])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_req]
    ///     fn buy(&mut self, ctx: &Ctx<Self>, symbol: String) -> Result<bool, AskError> {
    ///         let price = ctx.dep::<dyn Pricing>().price(symbol).wait()?;
    ///         ctx.dep::<Risk>().reserve(price).wait()
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    #[inline]
    pub fn dep<D: ?Sized + Addressable + DependencyOf<P>>(&self) -> D::Ref {
        let Filled::One(dep) = &self.wiring.deps[D::INDEX] else {
            unreachable!("the engine fills every typed dependency")
        };
        Stub::__from_link(Link::to(dep, Some(self.owner())))
    }

    /// The stub of a plugin or service, if the engine has one now. List it in `deps` as `optional(Risk)`
    /// or `optional(dyn Db)`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = [optional(Risk)])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_req]
    ///     fn may_buy(&self, ctx: &Ctx<Self>, price: u64) -> Result<bool, AskError> {
    ///         ctx.optional::<Risk>().map_or(Ok(true), |risk| risk.reserve(price).wait())
    ///     }
    /// }
    /// # fn main() {}
    /// ```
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
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = [all(dyn Pricing)])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_req]
    ///     fn prices(&self, ctx: &Ctx<Self>, symbol: String) -> Result<Vec<u64>, AskError> {
    ///         ctx.all::<dyn Pricing>().iter().map(|venue| venue.price(symbol.clone()).wait()).collect()
    ///     }
    /// }
    /// # fn main() {}
    /// ```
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
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     fn count_down(&mut self, ctx: &Ctx<Self>, left: u32) -> Result<(), SendError> {
    ///         if left > 0 { ctx.me().count_down(left - 1).send() } else { Ok(()) }
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    #[inline]
    pub fn me(&self) -> P::Ref
    where
        P: Addressable,
    {
        Stub::__from_link(Link::new(&self.wiring.address, 0, Some(self.owner())))
    }

    /// Broadcasts an event of a type listed in `publishes` to every plugin that handles it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(publishes = [Tick])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     fn quote(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<(), SendError> {
    ///         ctx.publish(Tick { price }).send()
    ///     }
    /// }
    /// # fn main() {}
    /// ```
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
