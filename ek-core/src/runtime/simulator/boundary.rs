//! Which code is inside a simulator, and the first thing that has crossed from outside.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use crate::sync::{PluginId, lock, next_serial};

pub(super) const WOKEN_FROM_OUTSIDE: &str = "was woken by another thread";

/// Why a simulation cannot go on.
#[derive(Clone, Copy)]
pub(crate) enum Problem {
    /// What a plugin has done or met, to follow its name.
    NotSimulated(Option<PluginId>, &'static str),
    /// There is no end to the work of one moment.
    Stalled,
}

/// The step that this thread is taking.
#[derive(Clone, Copy)]
pub(super) struct Step {
    simulator: u64,
    /// `None` on a coroutine.
    pub(super) turn: Option<u64>,
}

thread_local!(static STEP: Cell<Option<Step>> = const { Cell::new(None) });

/// A number that no other thread has had.
#[inline]
fn this_thread() -> u64 {
    thread_local!(static NUMBER: u64 = next_serial());
    NUMBER.with(|number| *number)
}

pub(super) struct Boundary {
    id: u64,
    /// `None` in a test, which any thread may reach into.
    driver: Option<u64>,
    stamps: AtomicU64,
    problem: OnceLock<Problem>,
    /// How many `Reply`s each plugin has taken, and not yet used or dropped.
    replies: Mutex<BTreeMap<PluginId, usize>>,
}

impl Boundary {
    /// With `is_simulation`, this thread is the driver.
    pub(super) fn new(is_simulation: bool) -> Arc<Self> {
        Arc::new(Self {
            id: next_serial(),
            driver: is_simulation.then(this_thread),
            stamps: AtomicU64::new(1),
            problem: OnceLock::new(),
            replies: Mutex::default(),
        })
    }

    pub(super) fn is_simulation(&self) -> bool {
        self.driver.is_some()
    }

    #[inline]
    pub(super) fn step(&self) -> Option<Step> {
        STEP.get().filter(|step| step.simulator == self.id)
    }

    /// Whether this thread is taking a step, or is the driver.
    #[inline]
    pub(super) fn is_inside(&self) -> bool {
        self.driver == Some(this_thread()) || self.step().is_some()
    }

    /// Does `work` as steps of this simulator.
    #[inline]
    pub(super) fn stepping<T>(&self, turn: Option<u64>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Step>);
        impl Drop for Restore {
            fn drop(&mut self) {
                STEP.set(self.0);
            }
        }
        let _outer = Restore(STEP.replace(Some(Step { simulator: self.id, turn })));
        work()
    }

    /// For a thread that was blocked, and has been given a new turn.
    pub(super) fn go_on_in(&self, turn: u64) {
        STEP.set(Some(Step { simulator: self.id, turn: Some(turn) }));
    }

    /// A number that is greater than all before it. Threads that race may get the same, and have no order anyway.
    #[inline]
    pub(super) fn stamp(&self) -> u64 {
        let stamp = self.stamps.load(Relaxed);
        self.stamps.store(stamp + 1, Relaxed);
        stamp
    }

    pub(super) fn plugins_with_replies(&self) -> Vec<PluginId> {
        lock(&self.replies)
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(plugin, _)| *plugin)
            .collect()
    }

    /// A test has no problems.
    pub(super) fn report(&self, problem: Problem) {
        if self.is_simulation() {
            self.problem.get_or_init(|| problem);
        }
    }

    #[inline]
    pub(super) fn problem(&self) -> Option<Problem> {
        self.problem.get().copied()
    }
}

/// Notices when another thread acts on a simulated plugin.
#[derive(Clone)]
pub(crate) struct Witness {
    pub(super) boundary: Arc<Boundary>,
    pub(super) plugin: PluginId,
}

impl Witness {
    /// Reports `what`, unless this thread is inside the simulator.
    #[inline]
    fn check(&self, what: &'static str) {
        if !self.boundary.is_inside() {
            self.boundary.report(Problem::NotSimulated(Some(self.plugin), what));
        }
    }

    #[inline]
    pub(crate) fn note_woken(&self) {
        self.check(WOKEN_FROM_OUTSIDE);
    }

    pub(crate) fn note_reply_taken(&self) {
        *lock(&self.boundary.replies).entry(self.plugin).or_default() += 1;
    }

    pub(crate) fn note_reply_used(&self) {
        self.check("answered a request from another thread");
        *lock(&self.boundary.replies).entry(self.plugin).or_default() -= 1;
    }

    /// When a message that is accepted now was sent, in relation to all others.
    #[inline]
    pub(crate) fn stamp_mail(&self) -> u64 {
        self.check("was sent mail by another thread");
        self.boundary.stamp()
    }
}
