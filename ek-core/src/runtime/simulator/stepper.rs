//! Taking the steps: by a simulation's driver, or by a test's own thread for that.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::boundary::{Boundary, Problem, Witness};
use super::carrier::{self, Lane};
use super::coroutine;
use super::queue::{Blocked, Carrier, Command, Order, Queue, Review, Work};
use super::suspension::{Suspension, end_step, outside_spans};
use crate::runtime::backoff::Spin;
use crate::runtime::block_on::block_until;
use crate::runtime::current::Current;
use crate::runtime::threads::{Spawner, StartThread, spawn};
use crate::sync::PluginId;

/// How long a test waits for one step, before it lets others run beside it. The handler may be waiting for a
/// thread, which is waiting for them.
const OVERRUN: Duration = Duration::from_millis(100);

/// The same, once a thread is known to be waiting for them.
const OVERRUN_IF_AWAITED: Duration = Duration::from_millis(2);

/// How often a simulation looks at the real time, in steps.
const STEPS_BETWEEN_LOOKS: u64 = 1024;

pub(crate) struct Simulator {
    queue: Arc<Queue>,
    /// For how long, in real time, the work of one moment may go on.
    longest_moment: Duration,
    /// The driver is taking steps.
    is_stepping: AtomicBool,
    /// From then on, any moment is cut short.
    has_stalled: AtomicBool,
}

enum Next {
    Step(Work),
    Idle(Option<Review>),
}

/// Since when, in real time, the work of one moment is known to have gone on.
#[derive(Default)]
pub(crate) struct Stall(Option<Instant>);

impl Simulator {
    /// One that this thread drives.
    pub(crate) fn driven(seed: u64, longest_moment: Duration, spawner: &Arc<Spawner>) -> Arc<Self> {
        let queue = Queue::new(Boundary::new(true), seed, spawner);
        let (is_stepping, has_stalled) = Default::default();
        Arc::new(Self { queue, longest_moment, is_stepping, has_stalled })
    }

    /// One that takes its own steps, in the plain order.
    pub(crate) fn for_test(spawner: &Arc<Spawner>) -> io::Result<Arc<Self>> {
        let simulator = Arc::new(Self {
            queue: Queue::new(Boundary::new(false), 0, spawner),
            longest_moment: Duration::MAX,
            is_stepping: AtomicBool::new(false),
            has_stalled: AtomicBool::new(false),
        });
        let own = simulator.clone();
        spawn("ek-test", move || own.step_for_test())?;
        Ok(simulator)
    }

    pub(crate) fn lane(&self) -> Lane {
        Lane::new(&self.queue, None)
    }

    /// One that has a thread of its own.
    pub(crate) fn pinned_lane(&self, start: &StartThread) -> io::Result<Lane> {
        Ok(Lane::new(&self.queue, Some(carrier::start(&self.queue, start)?)))
    }

    pub(crate) fn witness(&self, plugin: PluginId) -> Witness {
        Witness { boundary: self.queue.boundary.clone(), plugin }
    }

    pub(crate) fn suspension(&self) -> Arc<Suspension> {
        Suspension::new(&self.queue)
    }

    /// Whether it is a simulation's, and not a test's.
    #[inline]
    pub(crate) fn is_simulation(&self) -> bool {
        self.queue.boundary.is_simulation()
    }

    /// Whether its seed is 0.
    pub(crate) fn is_plain(&self) -> bool {
        self.queue.is_plain()
    }

    /// Whether this thread is taking a step, or is the driver.
    #[inline]
    pub(crate) fn is_inside(&self) -> bool {
        self.queue.boundary.is_inside()
    }

    /// Whether this is the driver, outside any step.
    #[inline]
    pub(crate) fn is_driver(&self) -> bool {
        self.is_inside() && self.queue.boundary.step().is_none()
    }

    pub(crate) fn report(&self, problem: Problem) {
        self.queue.boundary.report(problem);
    }

    /// The first that has been reported.
    #[inline]
    pub(crate) fn problem(&self) -> Option<Problem> {
        self.queue.boundary.problem()
    }

    /// For a task. Lets the work that is ready go first.
    pub(crate) fn give_way(&self) {
        let queue = self.queue.clone();
        end_step(&self.queue, move |blocked| queue.push_blocked(blocked));
    }

    /// The number of the step that the driver is in, if it is in one.
    pub(crate) fn current_step(&self) -> Option<u64> {
        self.is_stepping.load(Relaxed).then(|| self.queue.state().steps)
    }

    /// A thread outside a test's simulator is about to sleep in a call.
    pub(crate) fn note_awaited(&self) {
        self.queue.change(|state| state.is_awaited = true);
    }

    /// The plugins whose `Reply`s have yet to be used or dropped.
    pub(crate) fn plugins_with_replies(&self) -> Vec<PluginId> {
        self.queue.boundary.plugins_with_replies()
    }

    /// Lets a test's threads end.
    pub(crate) fn close(&self) {
        let mut carriers = Vec::new();
        self.queue.change(|state| {
            state.is_closed = true;
            std::mem::swap(&mut state.idle_carriers, &mut carriers);
        });
    }
}

/// The driver's side.
impl Simulator {
    /// Takes steps until nothing is ready, or until it has stalled.
    #[inline]
    pub(crate) fn run(&self, stall: &mut Stall) -> Result<Option<Review>, Problem> {
        let mut next = self.next(stall)?;
        if let Next::Idle(review) = next {
            return Ok(review);
        }
        let steps = || loop {
            match next {
                Next::Idle(review) => return Ok(review),
                Next::Step(work) => self.take_steps(work),
            }
            next = self.next(stall)?;
        };
        struct Stepping<'a>(&'a AtomicBool);
        impl Drop for Stepping<'_> {
            fn drop(&mut self) {
                self.0.store(false, Relaxed);
            }
        }
        self.is_stepping.store(true, Relaxed);
        let _stepping = Stepping(&self.is_stepping);
        let inside = || self.queue.boundary.stepping(None, || outside_spans(steps));
        Current::get().during(|| self.queue.spawner.enter_afresh(inside))
    }

    #[inline]
    fn next(&self, stall: &mut Stall) -> Result<Next, Problem> {
        let mut state = self.queue.state();
        if state.steps >= state.look_up_at {
            state.look_up_at = state.steps + STEPS_BETWEEN_LOOKS;
            if self.is_stalled(stall) {
                self.has_stalled.store(true, Relaxed);
                self.report(Problem::Stalled);
                return Err(Problem::Stalled);
            }
        }
        Ok(state.pop().map_or_else(|| Next::Idle(state.take_review()), Next::Step))
    }

    /// Takes this step, and perhaps those that follow.
    #[inline]
    fn take_steps(&self, first: Work) {
        match first {
            Work::Run(task, None) => {
                let queue = self.queue.clone();
                coroutine::start(move || {
                    queue.run(task, None);
                    queue.run_while_possible();
                });
            }
            Work::Resume(Blocked::Coroutine(key)) => coroutine::resume(key),
            work => {
                let turn = self.queue.state().begin_turn();
                self.hand_over(work, turn);
            }
        }
    }

    fn is_stalled(&self, stall: &mut Stall) -> bool {
        self.has_stalled.load(Relaxed)
            || stall.0.get_or_insert_with(Instant::now).elapsed() > self.longest_moment
    }
}

/// Steps on other threads.
impl Simulator {
    fn step_for_test(&self) {
        let next =
            || block_until(Spin::Briefly, poll_fn(|cx| self.poll_work(cx.waker())), |_| None);
        while let Some((work, turn)) = next().flatten() {
            self.hand_over(work, turn);
        }
    }

    /// The next step, with its turn begun. `None` once it is closed, and all is done.
    fn poll_work(&self, waker: &Waker) -> Poll<Option<(Work, u64)>> {
        let mut state = self.queue.state();
        if let Some(work) = state.pop() {
            return Poll::Ready(Some((work, state.begin_turn())));
        }
        state.stepper = Some(waker.clone());
        if !state.is_idle() {
            return Poll::Pending;
        }
        state.is_awaited = false;
        let (observers, is_closed) = (std::mem::take(&mut state.observers), state.is_closed);
        drop(state);
        observers.into_iter().for_each(Waker::wake);
        if is_closed { Poll::Ready(None) } else { Poll::Pending }
    }

    /// Has another thread take a step, and waits until that is over.
    fn hand_over(&self, work: Work, turn: u64) {
        match work {
            Work::Run(task, pinned) => {
                let is_pinned = pinned.is_some();
                let carrier = pinned.unwrap_or_else(|| self.idle_carrier());
                let order = Order { task, turn, carrier: carrier.clone(), is_pinned };
                // The error would hold the task, which no other thread may drop.
                let sent = carrier.send(Command::Step(order)).map_err(std::mem::forget);
                sent.expect("a carrier outlasts its tasks");
            }
            Work::Resume(Blocked::Thread(thread)) => _ = thread.send(turn),
            Work::Resume(Blocked::Coroutine(_)) => unreachable!("the driver resumes those"),
        }
        let ended = poll_fn(|cx| self.queue.poll_turn_ended(turn, cx.waker()));
        let begun = (!self.is_simulation()).then(Instant::now);
        let overrun = || if self.queue.state().is_awaited { OVERRUN_IF_AWAITED } else { OVERRUN };
        block_until(Spin::Briefly, ended, |_| Some(begun? + overrun()));
    }

    fn idle_carrier(&self) -> Carrier {
        let idle = self.queue.state().idle_carriers.pop();
        idle.unwrap_or_else(|| {
            let spawner = self.queue.spawner.clone();
            let start: StartThread = Arc::new(move |body| spawner.spawn("ek-pool", body));
            carrier::start(&self.queue, &start).expect("a test has run out of threads").0
        })
    }

    /// How many steps it has taken, if nothing is ready or running. `waker` fires when that next comes about.
    pub(crate) fn steps_if_idle(&self, waker: &Waker) -> Option<u64> {
        let mut state = self.queue.state();
        if !state.observers.iter().any(|other| other.will_wake(waker)) {
            state.observers.push(waker.clone());
        }
        state.is_idle().then_some(state.steps)
    }
}
