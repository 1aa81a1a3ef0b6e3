//! The work that is ready, and which of it comes next.
//!
//! With seed 0 that is the oldest. With any other, each piece draws a rank as it becomes ready, and keeps it.
//! One that has drawn badly is passed over many times in a row, which a fresh draw at each step would seldom do.

use std::cmp::Ordering;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::task::{Poll, Waker};

use crossbeam_channel::Sender;

use super::boundary::{Boundary, Problem, WOKEN_FROM_OUTSIDE};
use crate::runtime::current::Current;
use crate::runtime::task::{Status, Task};
use crate::runtime::threads::Spawner;
use crate::sync::{InstanceId, PluginId, SpinGuard, SpinLock, drop_safely};

/// After this many steps, what they have left behind is cleared away.
const STEPS_BETWEEN_TIDYINGS: u64 = 1 << 18;

/// The way to a thread that runs tasks.
pub(super) type Carrier = Sender<Command>;

pub(super) enum Command {
    Step(Order),
    End,
}

/// One step, for a carrier.
pub(super) struct Order {
    pub(super) task: Box<dyn Task>,
    pub(super) turn: u64,
    pub(super) carrier: Carrier,
    /// Whether the task may run on no other.
    pub(super) is_pinned: bool,
}

pub(super) enum Work {
    /// A task, and the carrier that it is pinned to.
    Run(Box<dyn Task>, Option<Carrier>),
    Resume(Blocked),
}

/// Where a task that has blocked is kept.
pub(super) enum Blocked {
    Coroutine(usize),
    /// Its thread is waiting for the number of its next turn.
    Thread(Sender<u64>),
}

/// What the engine should look at, now that nothing is ready.
pub(crate) struct Review {
    /// The instances that have begun to wait since the last review.
    pub(crate) waiting: BTreeSet<InstanceId>,
    pub(crate) is_time_to_tidy: bool,
}

struct Ranked {
    /// The least comes first.
    rank: (u64, u64),
    work: Work,
}

pub(super) struct Queue {
    pub(super) boundary: Arc<Boundary>,
    pub(super) spawner: Arc<Spawner>,
    is_plain: bool,
    state: SpinLock<State>,
}

pub(super) struct State {
    ready: BinaryHeap<Ranked>,
    random: fastrand::Rng,
    pushes: u64,
    pub(super) steps: u64,
    /// The step at which the driver next looks at the real time.
    pub(super) look_up_at: u64,
    tidied_at: u64,
    waiting: BTreeSet<InstanceId>,
    /// The latest turn, until it ends.
    pub(super) turn: Option<u64>,
    /// How many turns are under way. Only a test has more than one, and only after a step has overrun.
    pub(super) turns: usize,
    pub(super) idle_carriers: Vec<Carrier>,
    /// Whoever takes the steps, while it waits for work or for a turn to end.
    pub(super) stepper: Option<Waker>,
    /// Who is to hear when next there is nothing to do.
    pub(super) observers: Vec<Waker>,
    /// A thread outside has been waiting in a call, since there was last nothing to do.
    pub(super) is_awaited: bool,
    pub(super) is_closed: bool,
}

impl Queue {
    pub(super) fn new(boundary: Arc<Boundary>, seed: u64, spawner: &Arc<Spawner>) -> Arc<Self> {
        let state = State {
            ready: BinaryHeap::new(),
            random: fastrand::Rng::with_seed(seed),
            pushes: 0,
            steps: 0,
            look_up_at: 0,
            tidied_at: 0,
            waiting: BTreeSet::new(),
            turn: None,
            turns: 0,
            idle_carriers: Vec::new(),
            stepper: None,
            observers: Vec::new(),
            is_awaited: false,
            is_closed: false,
        };
        Arc::new(Self {
            boundary,
            spawner: spawner.clone(),
            is_plain: seed == 0,
            state: SpinLock::new(state),
        })
    }

    pub(super) fn is_plain(&self) -> bool {
        self.is_plain
    }

    #[inline]
    pub(super) fn state(&self) -> SpinGuard<'_, State> {
        self.state.lock()
    }

    /// Makes a change, and wakes whoever takes the steps.
    #[inline]
    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        let stepper = state.stepper.take();
        drop(state);
        if let Some(stepper) = stepper {
            stepper.wake();
        }
    }

    /// For a task that has just been woken. If that is by mail, it had none before.
    #[inline]
    pub(super) fn push_task(&self, task: Box<dyn Task>, carrier: Option<Carrier>) {
        self.check_waker(|| task.plugin());
        self.push(Work::Run(task, carrier), None);
    }

    pub(super) fn push_blocked(&self, blocked: Blocked) {
        self.push(Work::Resume(blocked), None);
    }

    /// Reports a wake-up that comes from outside.
    #[inline]
    pub(super) fn check_waker(&self, plugin: impl FnOnce() -> Option<PluginId>) {
        if !self.boundary.is_inside() {
            self.boundary.report(Problem::NotSimulated(plugin(), WOKEN_FROM_OUTSIDE));
        }
    }

    #[inline]
    fn push(&self, work: Work, sent_at: Option<u64>) {
        let sent_at = sent_at.unwrap_or_else(|| self.boundary.stamp());
        self.change(|state| {
            state.pushes += 1;
            let rank = if self.is_plain { sent_at } else { state.random.u64(..) };
            state.ready.push(Ranked { rank: (rank, state.pushes), work });
        });
    }

    /// Runs a task for one message, and queues it again if it has more to do.
    #[inline]
    pub(super) fn run(&self, mut task: Box<dyn Task>, carrier: Option<Carrier>) {
        let status = task.run(1);
        if self.spawner.has_stranded_tasks() {
            self.boundary.report(Problem::NotSimulated(task.plugin(), "spawns a task on tokio"));
        }
        if status == Status::Suspended {
            self.note_waiting();
        }
        let ready = match status {
            Status::Finished => return drop_safely(task),
            Status::Preempted => Some(task),
            _ => task.park(),
        };
        if let Some(task) = ready {
            let sent_at = task.next_mail_sent_at();
            self.push(Work::Run(task, carrier), sent_at);
        }
    }

    /// For a coroutine. Takes steps until the next is not for it, or it is time for the driver to look up.
    pub(super) fn run_while_possible(&self) {
        loop {
            let mut state = self.state();
            let is_for_it =
                matches!(state.ready.peek(), Some(Ranked { work: Work::Run(_, None), .. }));
            let next = if is_for_it && state.steps < state.look_up_at { state.pop() } else { None };
            drop(state);
            let Some(Work::Run(task, _)) = next else { return };
            self.run(task, None);
        }
    }

    /// The instance on this thread is about to wait.
    pub(super) fn note_waiting(&self) {
        if let Some(instance) = Current::get().instance.filter(|_| self.boundary.is_simulation()) {
            self.state().waiting.insert(instance.whole());
        }
    }

    /// Ready once this turn is over. Until then, `waker` fires when it may be.
    pub(super) fn poll_turn_ended(&self, turn: u64, waker: &Waker) -> Poll<()> {
        let mut state = self.state();
        if state.turn != Some(turn) {
            return Poll::Ready(());
        }
        state.stepper = Some(waker.clone());
        Poll::Pending
    }
}

impl State {
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Work> {
        let next = self.ready.pop()?;
        self.steps += 1;
        Some(next.work)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.turns == 0
    }

    /// For a step that another thread is to take.
    pub(super) fn begin_turn(&mut self) -> u64 {
        self.turns += 1;
        *self.turn.insert(self.steps)
    }

    pub(super) fn end_turn(&mut self, turn: u64) {
        self.turns -= 1;
        self.turn.take_if(|latest| *latest == turn);
    }

    #[inline]
    pub(super) fn take_review(&mut self) -> Option<Review> {
        let is_time_to_tidy = self.steps - self.tidied_at >= STEPS_BETWEEN_TIDYINGS;
        if is_time_to_tidy {
            self.tidied_at = self.steps;
        } else if self.waiting.is_empty() {
            return None;
        }
        Some(Review { waiting: std::mem::take(&mut self.waiting), is_time_to_tidy })
    }
}

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Ranked {}
