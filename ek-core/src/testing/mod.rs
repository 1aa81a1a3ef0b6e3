//! Runs one plugin on the real engine, with fakes for its dependencies and a clock that stands still.
//!
//! ```
//! use ek_core::prelude::*;
//! use ek_core::testing::Fake;
//! # #[plugin(manual)] struct Risk;
//! # #[handlers] impl Risk { #[on_req] fn reserve(&self, _amount: u64) -> bool { false } }
//! # #[plugin(deps = [Risk])] #[derive(Default)] struct Trader { filled: bool }
//! # #[handlers] impl Trader { #[on_notice] fn buy(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<(), AskError> {
//! #     ctx.dep::<Risk>().reserve(price).wait().map(|fits| self.filled = fits) } }
//!
//! let risk = Fake::<Risk>::new().on(RiskRef::reserve, |&amount| amount < 100);
//! let test = MainEngine::builder().fake(risk).test::<Trader>();
//! test.stub().buy(40).send()?;
//! assert_eq!(test.calls(RiskRef::reserve), [40]);
//! assert!(test.inspect(|trader| trader.filled));
//! # Ok::<(), BoxError>(())
//! ```
//!
//! The repository's `docs/testing.md` is the manual.

mod fake;
mod method;
mod recorder;

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use fake::Fake;
#[doc(hidden)]
pub use fake::Fakeable;
pub use method::StubMethod;
pub(crate) use recorder::Record;

use crate::base::sync::locked;
use crate::base::virtual_time::VirtualTime;
use crate::envelope::Callback;
use crate::{Addressable, Broadcast, Construct, EngineBuilder, MainEngine, Plugin};
use recorder::Recorder;

/// A plugin under test.
///
/// Each method first lets all mail run its course. Then, and again when this is dropped, it panics
/// if a handler or hook has panicked or failed, there is a dead letter, or a fake has had an
/// unexpected call.
pub struct Test<P> {
    engine: MainEngine,
    time: Arc<VirtualTime>,
    record: Arc<Record>,
    plugin: PhantomData<fn() -> P>,
}

/// Testing.
impl EngineBuilder {
    /// Takes a fake, in place of the plugin or as a provider of the service that it stands for.
    pub fn fake<D: ?Sized>(mut self, fake: Fake<D>) -> Self {
        self.handed_over.push(fake.into_blueprint(self.record.clone()));
        self
    }

    /// Starts `P` for a test, with the real plugins for those of its dependencies that have no fake.
    ///
    /// # Panics
    /// If the engine does not start.
    #[track_caller]
    pub fn test<P: Construct>(self) -> Test<P> {
        Test::start(self.with::<P>())
    }

    /// [`test`](Self::test), for a plugin that is already built. It takes no dependencies by itself.
    #[track_caller]
    pub fn test_plugin<P: Plugin + Send>(self, plugin: P) -> Test<P> {
        Test::start(self.plugin(plugin))
    }
}

impl<P: Plugin> Test<P> {
    #[track_caller]
    fn start(mut builder: EngineBuilder) -> Self {
        let (time, record) = (VirtualTime::new(), builder.record.clone());
        builder.time = Some(time.clone());
        match builder.without_log().plugin(Recorder::<P>::new(&record)).start() {
            Ok(engine) => Self { engine, time, record, plugin: PhantomData },
            Err(error) => panic!("{error}"),
        }
    }

    /// The engine, for all else: other stubs, sends by name, `stats`.
    #[track_caller]
    pub fn engine(&self) -> &MainEngine {
        self.settle();
        &self.engine
    }

    /// The plugin's stub.
    #[track_caller]
    pub fn stub(&self) -> P::Ref
    where
        P: Addressable,
    {
        self.engine().get_named::<P>(P::name()).expect("the plugin has been removed")
    }

    /// Publishes an event, and lets it run its course.
    #[track_caller]
    pub fn publish<T: Broadcast>(&self, event: T) {
        self.engine()
            .publish(event)
            .timeout(Duration::from_secs(5))
            .send()
            .expect("the event was refused");
        self.run_mail();
    }

    /// Records a topic from now on, for [`published`](Self::published).
    #[track_caller]
    pub fn listen(&self, topic: &str) {
        self.engine().ask::<()>(recorder::NAME, topic.to_owned()).wait().expect("cannot listen");
    }

    /// Takes the events of this type that have been published since the last call, in order.
    ///
    /// # Panics
    /// If the type is not in the plugin's `publishes`, and no topic is listened to.
    #[track_caller]
    pub fn published<T: Broadcast>(&self) -> Vec<Arc<T>> {
        self.settle();
        let recorded = self.record.listens()
            || P::options().publishes.iter().any(|it| it.id == TypeId::of::<T>());
        assert!(recorded, "`{}` does not publish `{}`", P::name(), std::any::type_name::<T>());
        let mut events = locked(&self.record.events);
        events
            .extract_if(.., |event| event.is::<T>())
            .filter_map(|event| event.downcast().ok())
            .collect()
    }

    /// Takes the arguments of the calls that fakes have had of this stub method since the last
    /// time, in order. Several are a tuple.
    ///
    /// # Panics
    /// If no fake expects the method.
    #[track_caller]
    pub fn calls<M: StubMethod<Shape>, Shape>(&self, _method: M) -> Vec<M::Arguments> {
        self.settle();
        let calls = locked(&self.record.calls).get_mut(&TypeId::of::<M>()).map(std::mem::take);
        let Some(calls) = calls else { panic!("no fake expects `{}`", std::any::type_name::<M>()) };
        calls.into_iter().filter_map(|call| call.downcast().ok().map(|it| *it)).collect()
    }

    /// Runs `look` on the plugin, on its worker, and returns the result. For a pool, it gets the first instance.
    #[track_caller]
    pub fn inspect<T: Send + 'static>(&self, look: impl FnOnce(&mut P) -> T + Send + 'static) -> T {
        let ((sender, seen), mut look) = (std::sync::mpsc::channel(), Some(look));
        let callback: Callback = Box::new(move |plugin, _, _| {
            let (look, plugin) =
                look.take().zip(plugin.downcast_mut()).ok_or("another plugin has its name")?;
            let _ = sender.send(look(plugin));
            Ok(())
        });
        self.engine().run_on(P::name(), callback);
        self.settle();
        seen.try_recv().expect(
            "the plugin cannot be inspected: it has stopped, or a handler is waiting for a reply",
        )
    }

    /// Moves time on. Timers fire and asks time out in order, and each runs its course before the next.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        self.settle();
        let until = self.time.now() + duration;
        while self.time.step(until) {
            self.run_mail();
        }
    }

    /// Takes the failures so far, as lines of the log, so that they do not fail the test.
    #[track_caller]
    pub fn failures(&self) -> Vec<String> {
        self.run_mail();
        std::mem::take(&mut locked(&self.record.failures))
    }

    #[track_caller]
    fn run_mail(&self) {
        if let Err(error) = self.engine.settle_or_sleep(&self.time) {
            panic!("{error}");
        }
    }

    #[track_caller]
    fn settle(&self) {
        let failures = self.failures();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

impl<P> Drop for Test<P> {
    /// Closes the engine. Asks that would never be answered time out meanwhile.
    fn drop(&mut self) {
        let closed = std::thread::scope(|scope| {
            let closing = scope.spawn(|| self.engine.close());
            while !closing.is_finished() {
                if let Some(deadline) =
                    self.time.wind_down().filter(|_| self.engine.is_still(&self.time))
                {
                    self.time.step(deadline);
                }
                std::thread::sleep(Duration::from_micros(100));
            }
            closing.join()
        });
        let mut failures = std::mem::take(&mut *locked(&self.record.failures));
        failures.extend(closed.ok().and_then(Result::err).map(|error| error.to_string()));
        assert!(failures.is_empty() || std::thread::panicking(), "{}", failures.join("\n"));
    }
}

impl<P> std::fmt::Debug for Test<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Test").field(&self.engine).finish()
    }
}
