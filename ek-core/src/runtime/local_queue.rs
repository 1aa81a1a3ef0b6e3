//! The tasks that one worker is to run next, and whether it is blocked. This is plain data, behind a
//! lock that the worker shares only with the monitor.
//!
//! The tasks that a run wakes go to the front, in the order of waking. So a chain of sends or asks
//! is followed to its end on one thread.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::task::Task;

/// The longest that a task is expected to wait for its own worker, in nanoseconds. Beyond that it
/// is quicker to wake another.
const LONGEST_WAIT: u64 = 20_000;

/// Tasks on their way to the global queue.
pub(super) type Spilled = SmallVec<[Box<dyn Task>; 4]>;

#[derive(Default)]
pub(super) struct LocalQueue {
    tasks: VecDeque<Queued>,
    /// The sum of the queued tasks' costs.
    backlog: u64,
    /// How many at the front the current run has woken.
    woken: usize,
    state: State,
    /// How many runs have begun.
    runs: u64,
}

pub(super) struct Queued {
    pub(super) task: Box<dyn Task>,
    pub(super) cost: u32,
}

#[derive(Default)]
enum State {
    #[default]
    BetweenRuns,
    Running(Run),
    /// Another thread has taken its place, until this run ends. Its queue stays empty.
    Blocked {
        may_block: bool,
    },
}

struct Run {
    cost: u32,
    may_block: bool,
    /// When the monitor first saw it.
    first_seen: Option<Instant>,
}

/// A run, as the monitor sees it.
pub(super) struct RunAge {
    /// How long ago it was first seen.
    pub(super) age: Duration,
    pub(super) may_block: bool,
}

impl LocalQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn is_blocked(&self) -> bool {
        matches!(self.state, State::Blocked { .. })
    }

    /// Whether it was replaced in a run that had promised not to block.
    pub(super) fn has_overrun(&self) -> bool {
        matches!(self.state, State::Blocked { may_block: false })
    }

    /// A number for the run that is under way, if one is.
    pub(super) fn current_run(&self) -> Option<u64> {
        (!matches!(self.state, State::BetweenRuns)).then_some(self.runs)
    }

    /// Queues a task ahead of all but those that this run has woken before it.
    #[inline]
    pub(super) fn push(&mut self, queued: Queued) {
        self.backlog += u64::from(queued.cost);
        match self.woken {
            0 => self.tasks.push_front(queued),
            woken => self.tasks.insert(woken, queued),
        }
        self.woken += 1;
    }

    /// Moves the task that has been passed over for longest to the front. Those that the last run has woken
    /// have not been, and an asker must stay behind the one that it has asked.
    pub(super) fn promote_oldest(&mut self) {
        if self.tasks.len() > self.woken
            && let Some(oldest) = self.tasks.pop_back()
        {
            self.tasks.push_front(oldest);
        }
    }

    /// Whether the last task would wait too long.
    #[inline]
    pub(super) fn is_overloaded(&self) -> bool {
        let running = match &self.state {
            State::BetweenRuns => 0,
            State::Running(run) => u64::from(run.cost),
            State::Blocked { .. } => return !self.is_empty(),
        };
        let waits_too_long =
            |last: &Queued| running + self.backlog - u64::from(last.cost) > LONGEST_WAIT;
        self.tasks.back().is_some_and(waits_too_long)
    }

    /// Takes out the tasks that would wait too long.
    pub(super) fn spill_excess(&mut self) -> Spilled {
        let mut spilled = Spilled::new();
        while self.is_overloaded() {
            spilled.extend(self.pop_last());
        }
        spilled
    }

    pub(super) fn spill_all(&mut self) -> Spilled {
        self.backlog = 0;
        self.woken = 0;
        self.tasks.drain(..).map(|queued| queued.task).collect()
    }

    /// Takes the task that has been passed over for longest.
    fn pop_last(&mut self) -> Option<Box<dyn Task>> {
        let Queued { task, cost } = self.tasks.pop_back()?;
        self.backlog -= u64::from(cost);
        self.woken = self.woken.min(self.tasks.len());
        Some(task)
    }

    #[inline]
    pub(super) fn pop_first(&mut self) -> Option<Box<dyn Task>> {
        let Queued { task, cost } = self.tasks.pop_front()?;
        self.backlog -= u64::from(cost);
        self.woken = 0;
        Some(task)
    }

    #[inline]
    pub(super) fn begin_run(&mut self, task: &mut dyn Task) {
        let profile = task.profile();
        let run = Run { cost: profile.cost, may_block: profile.may_block, first_seen: None };
        self.state = State::Running(run);
        self.woken = 0;
        self.runs += 1;
    }

    /// Returns whether the run was blocked.
    #[inline]
    pub(super) fn end_run(&mut self) -> bool {
        matches!(std::mem::take(&mut self.state), State::Blocked { .. })
    }

    /// Marks the current run as blocked, and gives up the queue. `None` if there is no run to mark.
    pub(super) fn block(&mut self) -> Option<Spilled> {
        let State::Running(Run { may_block, .. }) = self.state else { return None };
        self.state = State::Blocked { may_block };
        Some(self.spill_all())
    }

    /// The current run, unless it is known to be blocked.
    pub(super) fn sight(&mut self, now: Instant) -> Option<RunAge> {
        let State::Running(run) = &mut self.state else { return None };
        let first_seen = *run.first_seen.get_or_insert(now);
        Some(RunAge { age: now - first_seen, may_block: run.may_block })
    }
}
