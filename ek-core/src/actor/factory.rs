//! How to make one plugin, with its type erased.

use std::any::Any;
use std::cell::RefCell;
use std::future::ready;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use super::host::{Build, Host, Hosted};
use super::shared::Shared;
use crate::error::BoxError;
use crate::message::{Envelope, Route, TypeTag};
use crate::plugin::handlers::Construct;
use crate::plugin::{Ctx, Dep, ErasedFactory, OnPanic, Options, Plugin, PluginContext, StopHook};
use crate::sync::{drop_safely, lock};

/// A request is run in place only if the plugin's handlers, as one future, are at most this large.
/// The asker's stack may be small.
const LARGEST_IN_PLACE: usize = 64 << 10;

const GONE: &str = "its one value is gone";

/// A plugin that `discover` finds.
pub struct Registration {
    /// `None` if it cannot be built.
    pub factory: Option<ErasedFactory>,
    /// The file and line where it is declared.
    pub place: (&'static str, u32),
}

inventory::collect!(Registration);

#[derive(Clone)]
pub(crate) struct Factory {
    pub(crate) name: Arc<str>,
    pub(crate) kind: TypeTag,
    pub(crate) describe: fn() -> Descriptor,
    /// It was handed over as a value, so there can never be a second.
    pub(crate) is_value: bool,
    /// Whether an instance can change thread between messages.
    pub(crate) state_is_send: bool,
    /// Whether it can while a hook or handler awaits.
    pub(crate) futures_are_send: bool,
    /// Whether its `inline` handlers can run on an asker's thread.
    pub(crate) can_run_in_place: bool,
    pub(crate) stop_hook: StopHook,
    /// It is built by `Default`, so a new one need not be stored until it changes.
    pub(crate) is_default: bool,
    /// How the engine could build the same type by itself.
    pub(crate) constructed: Option<ErasedFactory>,
    #[cfg(feature = "config")]
    pub(crate) has_on_config: bool,
    pub(crate) make_host: MakeHost,
}

#[derive(Clone)]
pub(crate) struct MakeHost(pub(super) Arc<MakeHostFn>);

type MakeHostFn = dyn Fn(Rc<Shared>, PluginContext) -> Rc<dyn Host> + Send + Sync;

/// What a plugin's type declares.
pub(crate) struct Descriptor {
    pub(crate) kind: TypeTag,
    pub(crate) default_name: &'static str,
    pub(crate) deps: Vec<Dep>,
    pub(crate) routes: Arc<[Route]>,
    pub(crate) capacity: usize,
    pub(crate) options: Options,
}

impl Factory {
    fn new<P: Plugin>(name: &str, build: Arc<Build<P>>) -> Self {
        let make_host = move |shared, context| -> Rc<dyn Host> {
            let ctx = Ctx::new(PluginContext { is_lent: true, ..context });
            Rc::new(Hosted { shared, plugin: RefCell::new(None), ctx, build: build.clone() })
        };
        let mobility = P::__mobility();
        Self {
            name: name.into(),
            kind: TypeTag::of::<P>(),
            describe: Descriptor::of::<P>,
            is_value: false,
            state_is_send: mobility.state,
            futures_are_send: mobility.futures,
            can_run_in_place: P::__HAS_INLINE
                && !P::__IS_KEYED
                && !P::__PERSISTS
                && handler_size(P::on_mail_async) <= LARGEST_IN_PLACE,
            stop_hook: P::__STOP_HOOK,
            is_default: false,
            constructed: P::__FACTORY,
            #[cfg(feature = "config")]
            has_on_config: P::__HAS_ON_CONFIG,
            make_host: MakeHost(Arc::new(make_host)),
        }
    }

    /// For one that is built by its `#[new]` or `Default`.
    pub(crate) fn constructed<P: Construct>() -> Self {
        let build: Arc<Build<P>> =
            Arc::new(|ctx| Box::pin(async { P::construct(ctx).await.map(Box::new) }));
        Self { is_default: P::IS_DEFAULT, ..Self::new(P::name(), build) }
    }

    pub(crate) fn erased<P: Construct>() -> Box<dyn Any> {
        Box::new(Self::constructed::<P>())
    }

    pub(crate) fn from_erased(make: ErasedFactory) -> Self {
        *make().downcast().expect("`erased` made it")
    }

    pub(crate) fn from_fn<P: Plugin>(
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let build = SafelyDropped(Some(build));
        Self::new::<P>(name, Arc::new(move |ctx| Box::pin(ready(build.get()(ctx).map(Box::new)))))
    }

    /// For one whose value is put in its place, and that cannot be built.
    pub(crate) fn unbuildable<P: Plugin>(name: &str) -> Self {
        Self { is_value: true, ..Self::from_fn::<P>(name, |_| Err(GONE.into())) }
    }

    pub(crate) fn from_value<P: Plugin + Send>(name: &str, plugin: Box<P>) -> Self {
        let value = SafelyDropped(Some(Mutex::new(Some(plugin))));
        let take = move || lock(value.get()).take().ok_or(GONE.into());
        let factory = Self::new::<P>(name, Arc::new(move |_| Box::pin(ready(take()))));
        Self { is_value: true, state_is_send: true, ..factory }
    }
}

fn handler_size<'a, P: 'a, F>(_: fn(&'a mut P, &'a Ctx<P>, &'a mut Envelope) -> F) -> usize {
    size_of::<F>()
}

impl Descriptor {
    fn of<P: Plugin>() -> Self {
        let kind = TypeTag::of::<P>();
        let mut routes = P::routes();
        if !P::__HAS_CONCURRENT {
            // A hand-written provider takes its routes from the service, and one message at a time.
            routes.iter_mut().for_each(|route| route.concurrent = None);
        }
        Self::new(kind, P::name(), P::deps(), routes, P::mailbox_cap(), P::options())
    }

    /// A plugin's own routes come first, and then those of each service that it provides.
    pub(crate) fn new(
        kind: TypeTag,
        default_name: &'static str,
        deps: Vec<Dep>,
        mut routes: Vec<Route>,
        capacity: usize,
        mut options: Options,
    ) -> Self {
        if options.persist.is_some() && options.on_panic == OnPanic::Continue {
            // Only a restart gets rid of a half-made change.
            options.on_panic = OnPanic::Restart;
        }
        for (index, route) in (0..).zip(&mut routes) {
            let service = options.provides.iter().rfind(|(_, base)| *base <= index);
            let (origin, base) = service.copied().unwrap_or((kind, 0));
            route.borrows_event &= options.keyed.is_none();
            route.origin = Some((origin.id, index - base));
        }
        routes.extend([Route::task(), Route::watch()]);
        Self { kind, default_name, deps, routes: routes.into(), capacity, options }
    }
}

/// A user's value that is dropped with the factory, on whichever thread lets go of that last.
pub(super) struct SafelyDropped<T>(pub(super) Option<T>);

impl<T> SafelyDropped<T> {
    fn get(&self) -> &T {
        self.0.as_ref().expect("it is held until the drop")
    }
}

impl<T> Drop for SafelyDropped<T> {
    fn drop(&mut self) {
        drop_safely(self.0.take());
    }
}
