//! What the scheduler runs, and what it learns about each.
//!
//! A task is a `Box` with one owner at a time: a run queue, the worker that runs it, or whoever keeps
//! it while it is parked. To wake a task is to hand that box to the scheduler.

use std::task::Waker;
use std::time::{Duration, Instant};

/// How long a run should take at most.
const TARGET_RUN: Duration = Duration::from_micros(50);

/// The most messages in one run.
const LARGEST_BUDGET: u32 = 256;

/// One run in this many is timed, while runs are short.
const SAMPLE_EVERY: u8 = 32;

/// The cost, in nanoseconds, above which every run is timed.
const ALWAYS_SAMPLE_ABOVE: u32 = 10_000;

/// How many times in a row a worker lingers over one task. Then it parks the task, so that a sender
/// which could run it on its own thread gets the chance.
const LINGERS: u8 = 64;

/// The limits of a cost. From the greatest it takes about 30 short runs to count as short again.
const LEAST_COST: u32 = 50;
const GREATEST_COST: u32 = 1_000_000;

pub(crate) trait Task: Send {
    fn profile(&mut self) -> &mut Profile;

    /// Handles up to `budget` messages.
    fn run(&mut self, budget: u32) -> Status;

    /// Whether it has been given more to do since it last ran. It is cheap enough to spin on.
    fn is_ready(&self) -> bool;

    /// How many messages are waiting for it.
    fn backlog(&self) -> u64;

    /// Whether the last message that it handled has an asker waiting.
    fn has_just_answered(&self) -> bool;

    /// Leaves it with whoever will wake it. Returns it if it is ready after all.
    fn park(self: Box<Self>) -> Option<Box<dyn Task>>;

    /// The plugin that it works for.
    #[cfg(feature = "simulation")]
    fn plugin(&self) -> Option<crate::sync::PluginId> {
        None
    }

    /// The stamp of the message that its next run will take, if that is what it will do.
    #[cfg(feature = "simulation")]
    fn next_mail_sent_at(&self) -> Option<u64> {
        None
    }
}

/// Why a run ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// It has no mail.
    Idle,
    /// It is in the middle of something that awaits.
    Suspended,
    /// It is suspended, and wants to go on once the tasks that it has woken have run.
    Yielded,
    /// It has used up its budget.
    Preempted,
    Finished,
}

/// What the scheduler knows of one task.
pub(crate) struct Profile {
    /// The address of its waker's data.
    pub(super) waker: usize,
    /// Whether a long run is likely to be blocked, and not just busy.
    pub(super) may_block: bool,
    /// Whether an idle worker may keep it, and watch for more mail, instead of parking it.
    may_linger: bool,
    /// How many more times in a row a worker will do that.
    lingers_left: u8,
    /// How long its next run may take, in nanoseconds. It rises at once, and falls slowly.
    pub(super) cost: u32,
    pub(super) budget: u32,
    sample_interval: u8,
    until_sample: u8,
}

impl Profile {
    pub(crate) fn new(waker: &Waker, may_block: bool, may_linger: bool) -> Self {
        Self {
            waker: waker.data().addr(),
            may_block,
            may_linger,
            lingers_left: 0,
            cost: LEAST_COST,
            budget: 1,
            sample_interval: 0,
            // A model must not depend on the clock.
            until_sample: if cfg!(test) { u8::MAX } else { 0 },
        }
    }

    /// For a future, which may well run only once. So its first run is not worth timing.
    pub(super) fn of_future(waker: &Waker) -> Self {
        let mut profile = Self::new(waker, true, false);
        profile.until_sample = profile.until_sample.max(1);
        profile
    }

    /// When the run begins, if it is one to time.
    #[inline]
    pub(super) fn begin_sample(&mut self) -> Option<Instant> {
        if self.until_sample == 0 {
            return Some(Instant::now());
        }
        self.until_sample -= 1;
        None
    }

    pub(super) fn end_sample(&mut self, begun: Instant, status: Status) {
        let took = begun.elapsed();
        let nanos = took.as_nanos().clamp(LEAST_COST.into(), GREATEST_COST.into()) as u32;
        // A cost that is high falls slowly, so that a task which is slow now and then stays so.
        let remembered =
            if self.cost > ALWAYS_SAMPLE_ABOVE { self.cost - self.cost / 8 } else { 0 };
        self.cost = nanos.max(remembered);

        let is_growing = status == Status::Preempted && took < TARGET_RUN / 2;
        if is_growing {
            self.budget = (2 * self.budget).min(LARGEST_BUDGET);
        } else if took > TARGET_RUN {
            self.budget = (self.budget as f32 * TARGET_RUN.div_duration_f32(took)).max(1.0) as u32;
        }

        if self.cost > ALWAYS_SAMPLE_ABOVE || (is_growing && self.budget < LARGEST_BUDGET) {
            self.sample_interval = 0;
        } else {
            self.sample_interval = (2 * self.sample_interval + 1).min(SAMPLE_EVERY);
        }
        self.until_sample = self.sample_interval;
    }

    /// The run that has just ended blocked its thread.
    pub(super) fn note_blocked(&mut self) {
        self.cost = GREATEST_COST;
        self.sample_next_run();
    }

    pub(super) fn sample_next_run(&mut self) {
        if !cfg!(test) {
            self.until_sample = 0;
        }
    }

    /// Its mail is coming from another thread.
    pub(super) fn allow_lingering(&mut self) {
        self.lingers_left = LINGERS;
    }

    /// Its mail is coming from the thread that runs it.
    #[inline]
    pub(super) fn stop_lingering(&mut self) {
        self.lingers_left = 0;
    }

    /// Whether a worker should linger over it once more.
    pub(super) fn take_linger(&mut self, is_idle: bool) -> bool {
        let Some(left) = self.lingers_left.checked_sub(1) else { return false };
        self.lingers_left = left;
        self.may_linger || !is_idle
    }
}
