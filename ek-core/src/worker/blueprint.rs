//! A plugin with its type erased. The loop over its mail is the only code compiled for each type.

use std::sync::{Arc, Mutex};

use super::desk::Desk;
use crate::base::executor::LocalFuture;
use crate::base::guard::discard;
use crate::base::sync::locked;
use crate::envelope::{Route, TypeTag};
use crate::error::BoxError;
use crate::mailbox::Hook;
use crate::plugin::wiring::Construct;
use crate::plugin::{Ctx, Dep, Options, Plugin, PluginContext};

/// How to make one plugin.
#[derive(Clone)]
pub struct Blueprint {
    pub(crate) name: Arc<str>,
    pub(crate) kind: TypeTag,
    pub(crate) describe: fn() -> Description,
    pub(crate) recipe: Recipe,
}

/// How to make its instances.
#[derive(Clone)]
pub(crate) struct Recipe {
    /// Handed over as a value, so there can never be a second.
    pub(crate) built: bool,
    pub(super) source: Arc<dyn Source>,
}

/// What a plugin's type declares.
pub(crate) struct Description {
    pub(crate) kind: TypeTag,
    pub(crate) default_name: &'static str,
    pub(crate) deps: Vec<Dep>,
    pub(crate) routes: Arc<[Route]>,
    pub(crate) capacity: usize,
    pub(crate) options: Options,
}

pub(super) trait Source: Send + Sync {
    /// Called on the instance's worker.
    fn host(self: Arc<Self>, context: PluginContext) -> Box<dyn Host>;
}

/// One instance, or the place for one.
pub(super) trait Host {
    fn is_built(&self) -> bool;
    fn run(&mut self, hook: Hook) -> LocalFuture<'_, Result<(), BoxError>>;
    /// Handles mail until there is no more. A handler's panic unwinds out of it, to be caught once
    /// and not guarded against for each message.
    fn serve<'a>(&'a mut self, desk: &'a mut Desk) -> LocalFuture<'a, ()>;
}

type Make<P> = dyn for<'a> Fn(&'a Ctx<P>) -> LocalFuture<'a, Result<P, BoxError>> + Send + Sync;

struct Maker<P>(Box<Make<P>>);

impl Blueprint {
    fn new<P: Plugin>(name: &str, built: bool, make: Box<Make<P>>) -> Self {
        let describe = || {
            Description::new(
                TypeTag::of::<P>(),
                P::name(),
                P::deps(),
                P::routes(),
                P::mailbox_cap(),
                P::options(),
            )
        };
        Self {
            name: name.into(),
            kind: TypeTag::of::<P>(),
            describe,
            recipe: Recipe { built, source: Arc::new(Maker(make)) },
        }
    }

    pub(crate) fn constructed<P: Construct>() -> Self {
        Self::new::<P>(P::name(), false, Box::new(|ctx| Box::pin(P::construct(ctx))))
    }

    pub(crate) fn made<P: Plugin>(
        name: &str,
        make: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<P>(name, false, Box::new(move |ctx| Box::pin(std::future::ready(make(ctx)))))
    }

    pub(crate) fn built<P: Plugin + Send>(name: &str, plugin: P) -> Self {
        let plugin = Unstarted(Mutex::new(Some(plugin)));
        let made = Self::made(name, move |_| plugin.take().ok_or("its one value is gone".into()));
        Self { recipe: Recipe { built: true, ..made.recipe }, ..made }
    }
}

impl Description {
    /// A plugin's own routes come first, and then those of each service that it provides.
    pub(crate) fn new(
        kind: TypeTag,
        default_name: &'static str,
        deps: Vec<Dep>,
        mut routes: Vec<Route>,
        capacity: usize,
        options: Options,
    ) -> Self {
        for (index, route) in (0..).zip(&mut routes) {
            let service = options.provides.iter().rfind(|(_, base)| *base <= index);
            let (origin, base) = service.copied().unwrap_or((kind, 0));
            route.origin = Some((origin.id, index - base));
        }
        routes.push(Route::watch());
        Self { kind, default_name, deps, routes: routes.into(), capacity, options }
    }
}

/// A value that is dropped with the blueprint if its plugin never starts.
struct Unstarted<P>(Mutex<Option<P>>);

impl<P> Unstarted<P> {
    fn take(&self) -> Option<P> {
        locked(&self.0).take()
    }
}

impl<P> Drop for Unstarted<P> {
    fn drop(&mut self) {
        discard(self.take());
    }
}

struct Hosted<P> {
    plugin: Option<P>,
    ctx: Ctx<P>,
    maker: Arc<Maker<P>>,
}

impl<P: Plugin> Source for Maker<P> {
    fn host(self: Arc<Self>, context: PluginContext) -> Box<dyn Host> {
        Box::new(Hosted { plugin: None, ctx: Ctx::new(context), maker: self })
    }
}

impl<P: Plugin> Host for Hosted<P> {
    fn is_built(&self) -> bool {
        self.plugin.is_some()
    }

    fn run(&mut self, hook: Hook) -> LocalFuture<'_, Result<(), BoxError>> {
        let Self { plugin: place, ctx, maker } = self;
        Box::pin(async move {
            match (hook, place.as_mut()) {
                (Hook::Constructor, _) => *place = Some(maker.0(ctx).await?),
                (Hook::Init, Some(plugin)) => plugin.on_init(ctx)?,
                (Hook::Start, Some(plugin)) => plugin.on_start_async(ctx).await?,
                (Hook::Stop, Some(plugin)) => plugin.on_stop_async(ctx).await?,
                (Hook::Drop, _) => drop(place.take()),
                _ => {}
            }
            Ok(())
        })
    }

    fn serve<'a>(&'a mut self, desk: &'a mut Desk) -> LocalFuture<'a, ()> {
        let (plugin, ctx) = (self.plugin.as_mut().expect("it has started"), &self.ctx);
        Box::pin(async move {
            while desk.next().await {
                let outcome = match desk.callback {
                    Some(_) => desk.observe().call(|| desk.call_back(plugin, ctx)),
                    None => loop {
                        let outcome = desk
                            .observe()
                            .watch(plugin.on_mail_async(ctx, &mut desk.envelope))
                            .await;
                        if outcome.is_err() || !desk.run_on() {
                            break outcome;
                        }
                    },
                };
                desk.finish(outcome);
            }
        })
    }
}
