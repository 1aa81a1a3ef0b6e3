//! The handle of a test, and how the builder starts one.

use std::any::TypeId;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use super::fake::Fake;
use super::method::StubMethod;
use super::recorder::{self, Record, Recorder};
use crate::engine::Pace;
use crate::runtime::{Spin, block_on, unblock};
use crate::sources::Callback;
use crate::sync::lock;
use crate::time::{Clock, Until};
use crate::{
    Addressable, AskCall, AskError, Broadcast, Construct, EngineBuilder, MainEngine, Plugin,
};

/// How many timers may fire at one moment.
const MOST_AT_ONCE: u32 = 20_000;

/// A plugin under test.
///
/// Each method first lets all mail run its course. Then, and again when this is dropped, it panics
/// if a handler or hook has panicked or failed, there is a dead letter, or a fake has had an
/// unexpected call.
pub struct Test<P> {
    engine: MainEngine,
    clock: Arc<Clock>,
    record: Arc<Record>,
    plugin: PhantomData<fn() -> P>,
}

/// Testing.
impl EngineBuilder {
    /// Takes a fake, in place of the plugin or as a provider of the service that it stands for.
    ///
    /// *Needs the `testing` feature.*
    pub fn fake<D: ?Sized>(mut self, fake: Fake<D>) -> Self {
        fake.services().for_each(|(service, name)| self.prefer(service, name));
        let record = self.record();
        self.handed_over.push(fake.into_factory(record));
        self
    }

    /// Sets the date at which a test begins. By default it is the real one.
    ///
    /// *Needs the `testing` feature.*
    pub fn opening_time(mut self, date: SystemTime) -> Self {
        self.opening_time = Some(date);
        self
    }

    fn record(&mut self) -> Arc<Record> {
        let record = self.test_record.get_or_insert_with(|| Arc::new(Record::default()));
        record.clone().downcast().expect("only this function sets it")
    }

    /// Starts `P` for a test, with the real plugins for those of its dependencies that have no fake.
    ///
    /// *Needs the `testing` feature.*
    ///
    /// # Panics
    /// If the engine does not start.
    #[track_caller]
    pub fn test<P: Construct>(self) -> Test<P> {
        Test::start(self.with::<P>())
    }

    /// [`test`](Self::test), for a plugin that is already built. It takes no dependencies by itself.
    ///
    /// *Needs the `testing` feature.*
    #[track_caller]
    pub fn test_plugin<P: Plugin + Send>(self, plugin: P) -> Test<P> {
        Test::start(self.plugin(plugin))
    }
}

impl<P: Plugin> Test<P> {
    #[track_caller]
    fn start(mut builder: EngineBuilder) -> Self {
        let record = builder.record();
        // The watchdog goes by real time, so it would take a wait for `advance` to be stuck.
        let builder = builder.paced(Pace::Test).without_log().alarm_after(Duration::MAX);
        match builder.plugin(Recorder::<P>::new(&record)).start() {
            Ok(engine) => {
                record.started.store(true, std::sync::atomic::Ordering::Relaxed);
                Self { clock: engine.clock().clone(), engine, record, plugin: PhantomData }
            }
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
    ///
    /// # Panics
    /// If no plugin handles its type.
    #[track_caller]
    pub fn publish<T: Broadcast>(&self, event: T) {
        assert!(
            self.engine().handles::<T>(recorder::NAME),
            "no plugin handles `{}`",
            std::any::type_name::<T>()
        );
        self.engine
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
        let mut events = lock(&self.record.events);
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
        let calls = lock(&self.record.calls).get_mut(&TypeId::of::<M>()).map(std::mem::take);
        let Some(calls) = calls else { panic!("no fake expects `{}`", std::any::type_name::<M>()) };
        calls.into_iter().filter_map(|call| call.downcast().ok().map(|it| *it)).collect()
    }

    /// Runs `look` on the plugin, as a handler, and returns the result. For a pool, it gets the first instance.
    #[track_caller]
    pub fn inspect<T: Send + 'static>(&self, look: impl FnOnce(&mut P) -> T + Send + 'static) -> T {
        let (sender, seen) = std::sync::mpsc::channel();
        let mut look = Some(look);
        let callback: Callback = Box::new(move |plugin, _, _| {
            let (look, plugin) =
                look.take().zip(plugin.downcast_mut()).ok_or("another plugin has its name")?;
            let _ = sender.send(catch_unwind(AssertUnwindSafe(|| look(plugin))));
            Ok(())
        });
        self.engine().run_callback(P::name(), callback);
        self.settle();
        match seen.try_recv() {
            Ok(seen) => seen.unwrap_or_else(|panic| resume_unwind(panic)),
            Err(std::sync::mpsc::TryRecvError::Empty) => {
                panic!(
                    "`{}` cannot be inspected while a handler waits, or at its limit of tasks; `advance` first",
                    P::name()
                )
            }
            Err(_) => panic!("`{}` cannot be inspected, since it is not running", P::name()),
        }
    }

    /// Moves time on. Timers fire and asks time out in order, and each runs its course before the next.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        self.settle();
        self.advance_until(duration, || None::<()>);
    }

    /// Sends a request, and moves time on until it is answered or its deadline has come.
    ///
    /// # Errors
    /// As for [`AskCall::wait`].
    #[track_caller]
    pub fn wait<R: 'static>(&self, call: AskCall<R>) -> Result<R, AskError> {
        self.settle();
        let after = call.own_timeout().unwrap_or(self.engine.ask_timeout());
        let mut call = call.timeout(Duration::MAX);
        let mut poll = || match Pin::new(&mut call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        };
        // Short of the deadline, which comes before a timer of the same moment.
        let last = Duration::from_nanos(1).min(after);
        let sent = poll();
        self.run_mail();
        let outcome = sent.or_else(&mut poll).or_else(|| self.advance_until(after - last, poll));
        outcome.unwrap_or_else(|| {
            let timed_out = call.timeout(Duration::ZERO).wait().map_err(|error| match error {
                AskError::Timeout { target, delivered, backlog, doing, .. } => {
                    AskError::Timeout { target, after, delivered, backlog, doing }
                }
                error => error,
            });
            self.advance_until(last, || None::<()>);
            timed_out
        })
    }

    #[track_caller]
    fn advance_until<T>(
        &self,
        longest: Duration,
        mut done: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let until = Until::Moment(self.clock.in_time(longest));
        let mut moment = self.clock.now();
        let mut at_once = 0;
        while self.clock.step(until) {
            self.run_mail();
            if let Some(done) = done() {
                return Some(done);
            }
            let now = self.clock.now();
            at_once = if std::mem::replace(&mut moment, now) == now { at_once + 1 } else { 0 };
            assert!(
                at_once < MOST_AT_ONCE,
                "time cannot move: {MOST_AT_ONCE} timers have fired at one moment"
            );
        }
        None
    }

    /// Takes the failures so far, as lines of the log, so that they do not fail the test.
    #[track_caller]
    pub fn failures(&self) -> Vec<String> {
        self.run_mail();
        std::mem::take(&mut lock(&self.record.failures))
    }

    #[track_caller]
    fn run_mail(&self) {
        if let Err(error) = self.engine.wait_until_still() {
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
        let engine = self.engine.clone();
        let mut closing = pin!(unblock(move || engine.close()));
        let closed = block_on(
            Spin::Briefly,
            poll_fn(|cx| {
                let closed = closing.as_mut().poll(cx);
                if closed.is_pending() && self.engine.poll_still(cx).is_ready() {
                    self.clock.skip_to_deadline();
                }
                closed
            }),
        );
        let mut failures = std::mem::take(&mut *lock(&self.record.failures));
        failures.extend(closed.err().map(|error| error.to_string()));
        assert!(failures.is_empty() || std::thread::panicking(), "{}", failures.join("\n"));
    }
}

impl<P> std::fmt::Debug for Test<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Test").field(&self.engine).finish()
    }
}
