//! Which code is inside a simulator, and the first thing that has crossed from outside.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::sync::{PluginId, next_serial};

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

/// A number that no other living thread has.
#[inline]
fn this_thread() -> usize {
    STEP.with(|step| std::ptr::from_ref(step).addr())
}

pub(super) struct Boundary {
    id: u64,
    /// `None` in a test, which any thread may reach into.
    driver: Option<usize>,
    stamps: AtomicU64,
    problem: OnceLock<Problem>,
}

impl Boundary {
    /// With `is_driven`, this thread is the driver.
    pub(super) fn new(is_driven: bool) -> Arc<Self> {
        Arc::new(Self {
            id: next_serial(),
            driver: is_driven.then(this_thread),
            stamps: AtomicU64::new(1),
            problem: OnceLock::new(),
        })
    }

    pub(super) fn is_driven(&self) -> bool {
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
        let outer = STEP.replace(Some(Step { simulator: self.id, turn }));
        let result = work();
        STEP.set(outer);
        result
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

    /// A test has no problems.
    pub(super) fn report(&self, problem: Problem) {
        if self.is_driven() {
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
    pub(super) plugin: Option<PluginId>,
}

impl Witness {
    /// Reports `what`, unless this thread is inside the simulator.
    #[inline]
    pub(crate) fn check(&self, what: &'static str) {
        if !self.boundary.is_inside() {
            self.boundary.report(Problem::NotSimulated(self.plugin, what));
        }
    }

    /// When a message that is accepted now was sent, in relation to all others.
    #[inline]
    pub(crate) fn stamp_mail(&self) -> u64 {
        self.check("was sent mail by another thread");
        self.boundary.stamp()
    }
}
