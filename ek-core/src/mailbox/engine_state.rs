//! What the mailboxes of one engine share: its limits, its clocks, how far it is in closing, and
//! what it has lost.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;

use crate::runtime::{Current, Role, Spin};
use crate::sync::{EngineId, InstanceId, PluginId, lock};
use crate::time::Clock;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) overdraft: usize,
    pub(crate) ask_timeout: Duration,
    pub(crate) spin: Spin,
}

impl Default for Limits {
    fn default() -> Self {
        Self { overdraft: 1 << 20, ask_timeout: Duration::from_secs(5), spin: Spin::Briefly }
    }
}

/// How far an engine has gone in closing.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Open,
    /// Only the engine's own plugins and producers may send.
    Closing,
    /// Nor does it hear what others put on its bus.
    OffTheBus,
    Closed,
}

/// A way of losing mail that `close` must report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    /// It came from inside the engine, and was refused during the close.
    Refused,
    Overdrawn,
}

/// Logs an alarm about the plugin with this name.
type RaiseAlarm = Box<dyn Fn(&str, String) + Send + Sync>;

pub(crate) struct EngineState {
    pub(crate) id: EngineId,
    pub(crate) limits: Limits,
    /// What plugins' timers and calls go by. In a test or a simulation it is virtual.
    pub(crate) clock: Arc<Clock>,
    real_clock: Arc<Clock>,
    phase: AtomicU8,
    closing_since: OnceLock<Instant>,
    /// By the name of the plugin that the mail was for.
    losses: Mutex<BTreeMap<(String, Loss), u64>>,
    /// How many events have had no subscriber at all.
    pub(crate) unheard: CachePadded<AtomicU64>,
    /// How many replacements and reloads are under way.
    pub(crate) changes: AtomicUsize,
    /// Whether its mailboxes are to have meters.
    pub(crate) is_measured: AtomicBool,
    pub(crate) raise_alarm: OnceLock<RaiseAlarm>,
    /// The watchdog sleeps while nothing happens, and this says that it wants to hear when
    /// something does.
    unwatched: AtomicBool,
    activity: (Sender<()>, Receiver<()>),
    /// The instances that have taken mail during the close. A closing engine waits for these alone,
    /// so that it need not scan them all after each `on_stop`.
    unsettled: Mutex<Vec<InstanceId>>,
    /// How many broadcasts from outside are under way. A close waits for these, and for the engine's
    /// own plugins and producers in other ways.
    outside_broadcasts: CachePadded<AtomicUsize>,
    closer: Mutex<Waker>,
}

/// A broadcast that has been admitted, and is under way until this is dropped.
pub(crate) struct Broadcasting<'a>(Option<&'a EngineState>);

impl Drop for Broadcasting<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(engine) = self.0
            && engine.outside_broadcasts.fetch_sub(1, SeqCst) == 1
            && engine.has_reached(Phase::Closing)
        {
            let closer = lock(&engine.closer).clone();
            closer.wake();
        }
    }
}

impl EngineState {
    pub(crate) fn new(
        limits: Limits,
        real_clock: Arc<Clock>,
        virtual_clock: Option<Arc<Clock>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: EngineId::new(),
            limits,
            clock: virtual_clock.unwrap_or_else(|| real_clock.clone()),
            real_clock,
            phase: AtomicU8::new(Phase::Open as u8),
            closing_since: OnceLock::new(),
            losses: Mutex::default(),
            unheard: CachePadded::default(),
            changes: AtomicUsize::new(0),
            is_measured: AtomicBool::new(false),
            raise_alarm: OnceLock::new(),
            unwatched: AtomicBool::new(false),
            activity: crossbeam_channel::bounded(1),
            unsettled: Mutex::default(),
            outside_broadcasts: CachePadded::default(),
            closer: Mutex::new(Waker::noop().clone()),
        })
    }

    /// The clock for a call from this thread. A test's own calls go by real time, or they could
    /// never time out.
    fn clock_for_call(&self) -> &Arc<Clock> {
        if self.clock.governs_this_thread() { &self.clock } else { &self.real_clock }
    }

    /// The same, for a call that is about to sleep.
    pub(crate) fn clock_for_sleep(&self) -> &Arc<Clock> {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.clock.simulator().filter(|it| !it.is_inside()) {
            simulator.note_awaited();
        }
        self.clock_for_call()
    }

    /// The clock for the engine's own waits on this thread, such as for a plugin to stop. It is real in a test.
    pub(crate) fn own_clock(&self) -> &Arc<Clock> {
        if self.clock.is_simulation() { self.clock_for_call() } else { &self.real_clock }
    }

    pub(crate) fn is_under_test(&self) -> bool {
        self.clock.is_virtual() && !self.clock.is_simulation()
    }

    /// Lets the clocks' threads end, and a simulator's.
    pub(crate) fn close_clocks(&self) {
        self.real_clock.close();
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.clock.simulator() {
            if simulator.is_driver() {
                self.clock.give_way();
            }
            simulator.close();
        }
    }

    /// In a simulation, fails that with what the plugin has done, and returns `true`.
    #[cfg_attr(not(feature = "simulation"), expect(unused_variables))]
    pub(crate) fn refuse_in_simulation(&self, plugin: PluginId, what: &'static str) -> bool {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.clock.simulator() {
            simulator.report(crate::runtime::Problem::NotSimulated(Some(plugin), what));
        }
        self.clock.is_simulation()
    }

    /// tokio panics where it has no timers or sockets to offer, and a live engine would have gone on. This cannot
    /// see such a panic if the plugin catches it.
    pub(crate) fn check_failure(&self, plugin: PluginId, failure: &str) {
        if self.clock.is_simulation() && failure.contains("Tokio 1.x") {
            self.refuse_in_simulation(plugin, "uses a timer or socket of tokio's");
        }
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.closing_since.get_or_init(Instant::now);
        self.phase.store(phase as u8, SeqCst);
    }

    /// How long ago the close began. It is zero until then.
    pub(super) fn closing_for(&self) -> Duration {
        self.closing_since.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    /// Whether it is closing, and this thread works for one of its plugins.
    pub(crate) fn is_closing_on_sender(&self) -> bool {
        let sender = Current::get();
        // A helper has no engine once it is no longer let in.
        let is_inside = sender.engine.map_or(sender.plugin.is_some(), |engine| engine == self.id);
        is_inside && self.has_reached(Phase::Closing)
    }

    pub(crate) fn count_loss(&self, target: &str, loss: Loss) {
        *lock(&self.losses).entry((target.to_owned(), loss)).or_default() += 1;
    }

    pub(crate) fn losses(&self) -> BTreeMap<(String, Loss), u64> {
        lock(&self.losses).clone()
    }

    #[inline]
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(SeqCst) >= phase as u8
    }

    /// `None` if this thread may no longer broadcast through this engine.
    #[inline]
    pub(crate) fn begin_broadcast(&self) -> Option<Broadcasting<'_>> {
        let sender = Current::get();
        let is_inside = sender.engine == Some(self.id);
        if is_inside && !matches!(sender.role, Role::Helper { .. }) {
            return (!self.has_reached(Phase::Closed)).then_some(Broadcasting(None));
        }
        // It is counted before it looks, and a close looks after it has changed the phase. So one
        // of the two sees the other.
        self.outside_broadcasts.fetch_add(1, SeqCst);
        let too_late = if is_inside { Phase::Closed } else { Phase::Closing };
        Some(Broadcasting(Some(self))).filter(|_| !self.has_reached(too_late))
    }

    /// Waits for the broadcasts that have been admitted from threads which are not the engine's.
    pub(crate) fn outside_broadcasts_ended(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            lock(&self.closer).clone_from(cx.waker());
            if self.outside_broadcasts.load(SeqCst) == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    #[inline]
    pub(crate) fn note_activity(&self) {
        if self.unwatched.load(Relaxed) {
            self.wake_watchdog();
        }
    }

    #[cold]
    fn wake_watchdog(&self) {
        self.unwatched.store(false, Relaxed);
        // If the channel is full, the watchdog is being woken already.
        let _ = self.activity.0.try_send(());
    }

    /// A channel that gets a message at the next activity.
    pub(crate) fn next_activity(&self) -> &Receiver<()> {
        self.unwatched.store(true, Relaxed);
        &self.activity.1
    }

    pub(super) fn note_unsettled(&self, instance: InstanceId) {
        lock(&self.unsettled).push(instance);
    }

    pub(crate) fn take_unsettled(&self) -> Vec<InstanceId> {
        std::mem::take(&mut lock(&self.unsettled))
    }
}
