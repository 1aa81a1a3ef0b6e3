//! The application's handle on a simulated engine.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::fast::RandomState;

use super::builder::{EngineBuilder, Pace};
use super::entry::Entry;
use super::handle::MainEngine;
use crate::call::SendCall;
use crate::error::PluginError;
use crate::mailbox::Mailbox;
use crate::message::{Broadcast, TypeTag};
use crate::routing::{Channel, Level, LogRecord, MANY_TARGETS, cache_handles};
use crate::sync::{Handle, lock};
use crate::time::{Clock, Until};

const NAME: &str = "the simulation";

/// How many instances a `per_core` pool has, whatever the machine.
const WORKERS: usize = 2;

/// Time goes no further than this from the opening, so that no date overflows.
const MOST_YEARS: u64 = 4000;
const LONGEST_RUN: Duration = Duration::from_secs(MOST_YEARS * 365 * 24 * 3600);

/// A whole engine on virtual time. It runs one handler at a time, in an order that depends only on the seed and
/// the input. Nothing runs but inside one of its methods, or while this thread waits for a call.
///
/// *Needs the `simulation` feature.*
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// use ek_core::prelude::*;
///
/// struct Tick(u64);
///
/// #[plugin]
/// #[derive(Default)]
/// struct Bars {
///     high: u64,
///     highs: Vec<u64>,
/// }
///
/// #[handlers]
/// impl Bars {
///     #[on_event]
///     fn tick(&mut self, tick: &Tick) {
///         self.high = self.high.max(tick.0);
///     }
///
///     #[on_timer(every = "1m")]
///     fn close_bar(&mut self) {
///         self.highs.push(std::mem::take(&mut self.high));
///     }
///
///     #[on_req]
///     fn highs(&self) -> Vec<u64> {
///         self.highs.clone()
///     }
/// }
///
/// # fn main() -> Result<(), BoxError> {
/// let sim = MainEngine::builder().with::<Bars>().simulate(SystemTime::UNIX_EPOCH, 0)?;
/// for price in [5, 7, 6, 4] {
///     sim.publish(Tick(price))?;
///     sim.advance(Duration::from_secs(30))?;
/// }
/// assert_eq!(sim.engine().get::<Bars>()?.highs().wait()?, [7, 6]);
/// # Ok(()) }
/// ```
///
/// Dropping it closes the engine. If that is because of a panic, it prints its seed.
///
/// # Errors
/// Each method fails with [`PluginError::NotSimulated`] once a plugin has done what cannot be repeated, and with
/// [`PluginError::Busy`] once the work of one moment has outlasted the
/// [`settle_timeout`](EngineBuilder::settle_timeout). Time then goes no further.
pub struct Simulation {
    engine: MainEngine,
    seed: u64,
    last_moment: std::time::Instant,
    /// This thread kept no spare references before, and will keep none afterwards.
    has_own_caches: bool,
    /// The types that have been published, each with its channel if that will not change.
    channels: RefCell<HashMap<TypeId, Option<Arc<Channel>>, RandomState>>,
    /// Its plugins live on the thread that began it.
    not_send: PhantomData<*const ()>,
}

/// Simulating.
impl EngineBuilder {
    /// Starts every plugin in a [`Simulation`], whose date is `opening_time`.
    ///
    /// *Needs the `simulation` feature.*
    ///
    /// With seed 0, what is sent first is handled first. Any other seed chooses among the orders that a live
    /// engine might have.
    ///
    /// # Errors
    /// As for [`start`](Self::start), and if the builder has a bus or a plugin cannot be simulated.
    pub fn simulate(
        mut self,
        opening_time: SystemTime,
        seed: u64,
    ) -> Result<Simulation, PluginError> {
        if self.bus.is_some() {
            let problem =
                "cannot use a supplied bus, which has threads and a timer of its own".into();
            return Err(invalid(problem));
        }
        if !self.has_workers {
            self.settings.workers = WORKERS;
        }
        #[cfg(feature = "tokio")]
        {
            self.environment.is_simulation = true;
        }
        self.opening_time = Some(opening_time);
        let engine = self.paced(Pace::Simulation { seed }).start()?;
        let last_moment = engine.core().router.engine.clock.now() + LONGEST_RUN;
        let has_own_caches = !Handle::<Mailbox>::has_cache();
        if has_own_caches {
            cache_handles(MANY_TARGETS);
        }
        let channels = RefCell::default();
        let simulation = Simulation {
            engine,
            seed,
            last_moment,
            has_own_caches,
            channels,
            not_send: PhantomData,
        };
        simulation.advance(Duration::ZERO)?;
        Ok(simulation)
    }
}

impl Simulation {
    /// The engine, for stubs, stats and changes. What is sent through it is queued until the next `publish`,
    /// `advance` or wait. Virtual time moves on for as long as a wait lasts.
    pub fn engine(&self) -> &MainEngine {
        &self.engine
    }

    /// The virtual date, which plugins read as [`wall_time`](crate::PluginContext::wall_time).
    pub fn wall_time(&self) -> SystemTime {
        self.clock().wall_time()
    }

    /// Moves time on. All that falls due meanwhile runs to its end, in order.
    ///
    /// # Errors
    /// If that is more than 4,000 years after the opening.
    pub fn advance(&self, duration: Duration) -> Result<(), PluginError> {
        self.advance_to(self.wall_time() + duration.min(2 * LONGEST_RUN))
    }

    /// [`advance`](Self::advance), to this date. Time never moves back, so a date that has passed stands for now.
    ///
    /// # Errors
    /// As for [`advance`](Self::advance).
    pub fn advance_to(&self, date: SystemTime) -> Result<(), PluginError> {
        let Some(moment) = self.clock().moment_of(date).filter(|it| *it <= self.last_moment) else {
            return Err(invalid(format!(
                "cannot go further than {MOST_YEARS} years from its opening"
            )));
        };
        self.run_until(Until::Moment(moment))
    }

    /// Publishes an event, and runs all that follows from it at this moment. If a fake stands in for the
    /// type's publisher, the event comes from that, so it also reaches those who have it in their `inputs`.
    ///
    /// # Errors
    /// If the event is refused, or several fakes are among the `inputs` for its type.
    pub fn publish<T: Broadcast>(&self, event: T) -> Result<(), PluginError> {
        let known = self
            .channels
            .borrow()
            .get(&TypeId::of::<T>())
            .and_then(|it| it.as_ref().map(Handle::new));
        let channel = match known {
            Some(channel) => channel,
            None => self.find_channel(TypeTag::of::<T>())?,
        };
        self.publish_on(channel, event)
    }

    /// [`publish`](Self::publish), as if the plugin of this name had.
    ///
    /// # Errors
    /// If the event is refused, or the plugin does not publish its type.
    pub fn publish_as<T: Broadcast>(&self, publisher: &str, event: T) -> Result<(), PluginError> {
        let entry = self.engine.core().registry().named(publisher)?.clone();
        let Some(channel) = self.channel_of(&entry, TypeTag::of::<T>()) else {
            let problem = format!("does not publish `{}`", std::any::type_name::<T>());
            return Err(PluginError::Invalid { plugin: publisher.to_owned(), problem });
        };
        self.publish_on(Handle::new(&channel), event)
    }

    /// Puts a line on `eLog`, in the name of the simulation. It is printed when that next runs.
    pub fn log(&self, level: Level, text: impl fmt::Display) {
        self.engine.core().router.log_record(LogRecord::written(level, NAME, text.to_string()));
    }

    fn publish_on<T: Broadcast>(
        &self,
        channel: Handle<Channel>,
        event: T,
    ) -> Result<(), PluginError> {
        self.engine.core().check_simulation()?;
        let sent = SendCall::publish(channel, event, None).send();
        self.run_until(Until::Now)?;
        sent.map_err(|error| PluginError::NotPublished(error.into()))
    }

    fn channel_of(&self, publisher: &Entry, event: TypeTag) -> Option<Arc<Channel>> {
        let publishes = publisher.descriptor.options.publishes.iter().any(|it| it.id == event.id);
        publishes.then(|| self.engine.core().router.channels.of_publisher(event, publisher.name()))
    }

    #[cold]
    fn find_channel(&self, event: TypeTag) -> Result<Handle<Channel>, PluginError> {
        let core = self.engine.core();
        let entries = core.registry().all();
        let fakes = entries.iter().filter(|entry| entry.descriptor.options.is_fake);
        let mut fakes: Vec<_> = fakes
            .filter_map(|entry| Some((entry.name(), self.channel_of(entry, event)?)))
            .collect();
        // With several, a reload may change which is meant.
        let is_settled = fakes.len() <= 1;
        if !is_settled {
            fakes.retain(|(_, channel)| !channel.wired_subscribers().is_empty());
        }
        let channel = match &fakes[..] {
            [] => core.router.channels.of_type(event),
            [(_, only)] => Handle::new(only),
            several => {
                let names: Vec<_> = several.iter().map(|(name, _)| name.to_string()).collect();
                let problem = format!(
                    "cannot tell which of {} publishes this `{}`; use `publish_as`",
                    names.join(", "),
                    event.name
                );
                return Err(invalid(problem));
            }
        };
        let kept = is_settled.then(|| Arc::clone(&channel));
        let is_first = self.channels.borrow_mut().insert(event.id, kept).is_none();
        if is_first && channel.subscribers().0.is_empty() {
            self.log(
                Level::Warn,
                format!("publishes `{}`, and no plugin takes it from there", event.name),
            );
        }
        Ok(channel)
    }

    fn clock(&self) -> &Clock {
        &self.engine.core().router.engine.clock
    }

    fn run_until(&self, until: Until) -> Result<(), PluginError> {
        let core = self.engine.core();
        if !self.clock().is_driver() {
            return Err(PluginError::FromInside("advance"));
        }
        let must_close =
            || core.router.close_wanted.is_stopped() && lock(&core.postponed_close).is_some();
        self.clock().run_until(until, must_close);
        if must_close() {
            let close = lock(&core.postponed_close).take();
            if let Some(close) = close {
                close();
            }
        }
        core.check_simulation()
    }
}

fn invalid(problem: String) -> PluginError {
    PluginError::Invalid { plugin: NAME.into(), problem }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The test harness captures this macro's output, and no other.
            eprintln!("the simulation had seed {}", self.seed);
        }
        // Whatever a close leaves undone has been logged.
        let _ = self.engine.close();
        if self.has_own_caches {
            cache_handles(0);
        }
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Simulation");
        fields.field("seed", &self.seed).field("engine", &self.engine).finish_non_exhaustive()
    }
}
