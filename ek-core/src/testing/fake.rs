//! A plugin that has another's routes, and closures for handlers.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::task::Wake;

use super::method::StubMethod;
use super::recorder::Record;
use crate::actor::{Descriptor, Factory};
use crate::message::{RouteKind, TypeTag, oneshot};
use crate::sync::lock;
use crate::time::Clock;
use crate::{Addressable, BoxError, Ctx, Envelope, Options, Plugin, Route, Service};

/// Handles a call, and returns its arguments.
type Handler = Box<dyn FnMut(&mut Envelope) -> Result<Box<dyn Any + Send>, BoxError> + Send>;

/// Stands in for the plugin `D`, or for a provider of the service `D`. It has no dependencies,
/// timers or subscriptions, and a call that it was not told to expect fails the test.
#[must_use = "give it to `EngineBuilder::fake`"]
pub struct Fake<D: ?Sized> {
    name: String,
    kind: TypeTag,
    describe: fn() -> Descriptor,
    handlers: HashMap<TypeId, Handler>,
    of: PhantomData<fn(&D)>,
}

/// A `#[plugin]` struct or a `dyn` `#[service]`. The parameter keeps the two impls apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a `#[plugin]` struct nor a `dyn` `#[service]`"
)]
pub trait Fakeable<Which> {
    /// As [`Fake::new`].
    ///
    /// *Needs the `testing` feature.*
    fn fake() -> Fake<Self>;
}

impl<P: Plugin + Addressable> Fakeable<()> for P {
    fn fake() -> Fake<P> {
        Fake::of(P::name().to_owned(), TypeTag::of::<P>(), || {
            let Options { provides, publishes, .. } = P::options();
            let options = Options { provides, publishes, ..Options::new() };
            describe(TypeTag::of::<P>(), P::name(), P::routes(), options)
        })
    }
}

impl<S: ?Sized + Service> Fakeable<bool> for S {
    fn fake() -> Fake<S> {
        let letters = type_name::<S>()
            .rsplit("::")
            .take(1)
            .flat_map(str::chars)
            .filter(char::is_ascii_alphanumeric);
        let name = format!("fake_{}", letters.take(27).collect::<String>().to_lowercase());
        Fake::of(name, TypeTag::of::<Fake<S>>(), || {
            describe(TypeTag::of::<Fake<S>>(), "fake", S::routes(), Options::new().provides::<S>())
        })
    }
}

fn describe(
    kind: TypeTag,
    name: &'static str,
    mut routes: Vec<Route>,
    options: Options,
) -> Descriptor {
    for route in &mut routes {
        // The others keep their places, since stubs go by place.
        *route = if route.is_direct() {
            Route { batch: 1, inline: None, concurrent: None, ..route.clone() }
        } else {
            Route::watch()
        };
    }
    Descriptor::new(kind, name, Vec::new(), routes, 1024, Options { is_fake: true, ..options })
}

impl<D: ?Sized> Fake<D> {
    /// One that expects no calls. It has the plugin's name, or for `dyn Pricing` the name `fake_pricing`.
    pub fn new<Which>() -> Self
    where
        D: Fakeable<Which>,
    {
        D::fake()
    }

    fn of(name: String, kind: TypeTag, describe: fn() -> Descriptor) -> Self {
        Self { name, kind, describe, handlers: HashMap::new(), of: PhantomData }
    }

    /// Gives it another name, as each of several providers needs.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Expects calls of a stub's method, and answers each with what `answer` makes of its arguments.
    /// Several are a tuple. For a notice, write `|_| ()`.
    ///
    /// # Panics
    /// If `method` is some other function of the same shape.
    #[track_caller]
    pub fn on<M, Shape>(
        self,
        _method: M,
        mut answer: impl FnMut(&M::Arguments) -> M::Reply + Send + 'static,
    ) -> Self
    where
        D: Addressable,
        M: StubMethod<Shape, Stub: From<D::Ref>>,
    {
        self.expect::<M>(Box::new(move |mail| {
            let arguments = mail.take()?;
            mail.reply(answer(&arguments))?;
            Ok(Box::new(arguments))
        }))
    }

    /// Expects calls of a request, and never answers, so that each times out as time is advanced.
    #[track_caller]
    pub fn never_answer<M, Shape>(self, _method: M) -> Self
    where
        D: Addressable,
        M: StubMethod<Shape, Stub: From<D::Ref>>,
    {
        let mut unanswered = Vec::new();
        self.expect::<M>(Box::new(move |mail| {
            if mail.current().kind == RouteKind::Request {
                unanswered.push(mail.reply_later::<M::Reply>()?);
            }
            Ok(Box::new(mail.take::<M::Arguments>()?))
        }))
    }

    #[track_caller]
    fn expect<M: 'static>(mut self, handler: Handler) -> Self {
        let known =
            (self.describe)().routes.iter().any(|route| route.method == Some(TypeId::of::<M>()));
        assert!(
            known,
            "`{}` is not a method of a stub; name one as in `RiskRef::reserve`",
            type_name::<M>()
        );
        self.handlers.insert(TypeId::of::<M>(), handler);
        self
    }

    pub(super) fn services(&self) -> impl Iterator<Item = (TypeTag, &str)> {
        (self.describe)().options.provides.into_iter().map(|(service, _)| (service, &*self.name))
    }

    pub(super) fn into_factory(self, record: Arc<Record>) -> Factory {
        lock(&record.calls).extend(self.handlers.keys().map(|&method| (method, Vec::new())));
        let handlers = Arc::new(Mutex::new(self.handlers));
        let made =
            Factory::from_fn(&self.name, move |_| Ok(Faking(handlers.clone(), record.clone())));
        Factory { kind: self.kind, describe: self.describe, ..made }
    }
}

impl<D: ?Sized> std::fmt::Debug for Fake<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Fake").field(&self.name).finish()
    }
}

struct Faking(Arc<Mutex<HashMap<TypeId, Handler>>>, Arc<Record>);

impl Plugin for Faking {
    fn name() -> &'static str {
        "fake"
    }

    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        let mut handlers = lock(&self.0);
        let expected =
            mail.current().method.and_then(|method| Some((method, handlers.get_mut(&method)?)));
        let (method, handler) =
            expected.ok_or("an unexpected call; to expect it, give the fake an `on`")?;
        let arguments = handler(mail)?;
        if !ctx.wiring.router.engine.is_under_test() {
            return Ok(());
        }
        lock(&self.1.calls).entry(method).or_default().push(arguments);
        if let Some(asker) =
            mail.mail.reply_to.filter(|_| mail.is_deferred() && !self.1.is_running(ctx))
        {
            Arc::new(SkipWait { asker, clock: ctx.wiring.router.engine.clock.clone() }).wake();
        }
        Ok(())
    }
}

/// Moves time on for as long as an asker waits in vain, when the test cannot. It is woken whenever a
/// call goes to sleep.
struct SkipWait {
    asker: oneshot::Sender,
    clock: Arc<Clock>,
}

impl Wake for SkipWait {
    fn wake(self: Arc<Self>) {
        if self.asker.is_wanted() {
            self.clock.observe(&self.clone().into());
            self.clock.skip_to_deadline();
        }
    }
}
