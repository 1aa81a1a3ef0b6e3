//! An executor, and the loop of its workers.
//!
//! There are two kinds. A *pool* keeps a number of workers active, and starts another for each that
//! blocks. A *pinned* executor has one thread for life, so its tasks never change thread.
//!
//! Invariants:
//!
//! 1. A worker between runs does nothing that could block, and does not sleep or search while its
//!    local queue has a task.
//! 2. A run is marked as blocked under the lock of its local queue, which is emptied in the same
//!    step and refuses tasks from then on. So none waits behind a run that is known to be blocked.
//! 3. The monitor is awake while any worker is active. So a run that blocks unannounced is marked.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::backoff::{Backoff, Spin, Stage, stand_back};
use super::global_queue::{GlobalQueue, Wakeups};
use super::local_queue::{LocalQueue, Spilled};
use super::park::Parker;
use super::task::{Profile, Status, Task};
use super::threads::Thread;
use crate::sync::{AtomicBool, SpinGuard, SpinLock, thread_local_const};

/// How long a spare thread sleeps before it ends. The last one stays.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// How long a worker runs its newest tasks, in nanoseconds, before it turns to older ones.
const TIME_SLICE: u32 = 20_000;

/// How many times in a row a worker lingers over one task. Then it parks the task, so that a sender
/// which could run it on its own thread gets the chance.
const LINGERS: u8 = 64;

/// Starts a thread for an executor.
pub(crate) type StartThread =
    Box<dyn Fn(Box<dyn FnOnce() + Send>) -> io::Result<Thread> + Send + Sync>;

pub(crate) struct Executor {
    global: CachePadded<SpinLock<GlobalQueue>>,
    /// Whether the global queue has a task. Idle workers spin on this.
    has_tasks: CachePadded<AtomicBool>,
    /// How many workers it keeps active.
    pub(super) parallelism: usize,
    is_pinned: bool,
    spin: Spin,
    start_thread: StartThread,
}

/// A worker, as the tasks that it runs can reach it.
struct Context {
    executor: Arc<Executor>,
    local: Arc<SpinLock<LocalQueue>>,
}

thread_local_const! {
    static CONTEXT: RefCell<Option<Context>> = RefCell::new(None);
}

/// What the run on this thread has done.
#[derive(Clone, Copy)]
struct Run {
    /// The address of the data of its task's waker.
    waker: usize,
    has_woken: bool,
    has_yielded: bool,
}

thread_local_const! {
    static RUN: Cell<Run> = Cell::new(Run::of(usize::MAX));
}

impl Run {
    const fn of(waker: usize) -> Self {
        Self { waker, has_woken: false, has_yielded: false }
    }
}

/// Has the future with this waker polled again, after the tasks that this run has woken.
#[inline]
pub(crate) fn yield_now(waker: &Waker) {
    let run = RUN.with(Cell::get);
    if run.waker == waker.data().addr() {
        RUN.with(|it| it.set(Run { has_yielded: true, ..run }));
    } else {
        waker.wake_by_ref();
    }
}

#[inline]
fn with_context<T>(work: impl FnOnce(&Context) -> T) -> Option<T> {
    CONTEXT.try_with(|context| context.borrow().as_ref().map(work)).ok().flatten()
}

/// Says that this thread is about to block. If it is a worker of a pool, another takes its place.
pub(crate) fn block_in_place() {
    with_context(|context| {
        if !context.executor.is_pinned {
            context.executor.replace_blocked(context.local.lock());
        }
    });
}

/// What else the worker on this thread has to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Neighbours {
    /// This thread is not a worker.
    NotAWorker,
    /// The running task has woken others, which run as soon as it yields.
    JustWoken,
    Waiting,
    None,
}

#[inline]
pub(crate) fn neighbours() -> Neighbours {
    if RUN.with(Cell::get).has_woken {
        return Neighbours::JustWoken;
    }
    let look = |context: &Context| {
        let is_alone = context.local.lock().is_empty() && !context.executor.has_tasks();
        if is_alone { Neighbours::None } else { Neighbours::Waiting }
    };
    with_context(look).unwrap_or(Neighbours::NotAWorker)
}

impl Executor {
    /// Starts a pinned executor.
    pub(crate) fn pinned(spin: Spin, start_thread: StartThread) -> io::Result<Arc<Self>> {
        Self::start(None, spin, start_thread)
    }

    /// Starts its first worker. With no `parallelism` it is pinned.
    pub(crate) fn start(
        parallelism: Option<usize>,
        spin: Spin,
        start_thread: StartThread,
    ) -> io::Result<Arc<Self>> {
        let global = GlobalQueue { active: 1, searching: 1, ..GlobalQueue::default() };
        let executor = Arc::new(Self {
            global: CachePadded::new(SpinLock::new(global)),
            has_tasks: CachePadded::new(AtomicBool::new(false)),
            parallelism: parallelism.unwrap_or(1),
            is_pinned: parallelism.is_none(),
            spin,
            start_thread,
        });
        executor.start_worker()?;
        Ok(executor)
    }

    /// Takes a new task.
    pub(crate) fn spawn(self: &Arc<Self>, task: Box<dyn Task>) {
        let mut global = self.global();
        global.unfinished += 1;
        global.tasks.push_back(task);
        self.unlock(global);
    }

    /// Takes back one of its tasks that was parked, and now has something to do.
    #[inline]
    pub(crate) fn schedule(self: &Arc<Self>, task: Box<dyn Task>) {
        let mut task = Some(task);
        with_context(|context| {
            if let Some(task) = task.take_if(|_| Arc::ptr_eq(&context.executor, self)) {
                RUN.with(|run| run.set(Run { has_woken: true, ..run.get() }));
                self.push_local(&context.local, task);
            }
        });
        if let Some(task) = task {
            self.push_global([task]);
        }
    }

    /// Lets its threads end once its tasks have.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut global = self.global();
        global.closed = true;
        self.unlock(global);
    }

    /// Waits for the threads of a closed executor, all of whose tasks are finishing.
    pub(crate) fn join(&self) {
        let threads = std::mem::take(&mut self.global().threads);
        threads.into_iter().for_each(Thread::join);
    }

    /// A number for the run that a pinned executor is in, if it is in one.
    pub(crate) fn current_run(&self) -> Option<u64> {
        let local = self.global().workers.first()?.clone();
        local.lock().current_run()
    }

    /// Why a thread could not be started, if that has happened since the last call.
    pub(crate) fn take_spawn_error(&self) -> Option<io::Error> {
        self.global().spawn_error.take()
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    pub(super) fn global(&self) -> SpinGuard<'_, GlobalQueue> {
        self.global.lock()
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.has_tasks.load(Relaxed)
    }

    #[inline]
    fn push_local(self: &Arc<Self>, local: &SpinLock<LocalQueue>, mut task: Box<dyn Task>) {
        let profile = task.profile();
        profile.lingers_left = 0;
        let cost = profile.cost;
        let mut local = local.lock();
        local.push(task, cost);
        self.spill_excess(local);
    }

    #[inline]
    fn spill_excess(self: &Arc<Self>, mut local: SpinGuard<'_, LocalQueue>) {
        if local.is_overloaded() && !self.is_pinned {
            let spilled = local.spill_excess();
            drop(local);
            self.push_global(spilled);
        }
    }

    pub(super) fn push_global(self: &Arc<Self>, tasks: impl IntoIterator<Item = Box<dyn Task>>) {
        let mut global = self.global();
        global.tasks.extend(tasks);
        self.unlock(global);
    }

    /// Marks a worker's run as blocked, and has another take its place.
    pub(super) fn replace_blocked(self: &Arc<Self>, mut local: SpinGuard<'_, LocalQueue>) {
        let Some(spilled) = local.block() else { return };
        drop(local);
        let mut global = self.global();
        global.active -= 1;
        global.tasks.extend(spilled);
        self.unlock(global);
    }

    /// Releases the global queue after a change, and wakes the workers that it needs.
    fn unlock(self: &Arc<Self>, global: SpinGuard<'_, GlobalQueue>) {
        self.unlock_wanting(global, self.parallelism);
    }

    pub(super) fn unlock_wanting(
        self: &Arc<Self>,
        mut global: SpinGuard<'_, GlobalQueue>,
        workers: usize,
    ) {
        if self.has_tasks() == global.tasks.is_empty() {
            self.has_tasks.store(!global.tasks.is_empty(), Relaxed);
        }
        let Wakeups { parkers, new_threads } = global.recruit(workers);
        drop(global);
        for parker in parkers {
            parker.unpark();
        }
        for _ in 0..new_threads {
            // The monitor tries again for as long as tasks wait.
            if let Err(error) = self.start_worker() {
                self.global().spawn_error = Some(error);
            }
        }
    }

    /// Starts a thread for a worker that is already counted as active and searching.
    fn start_worker(self: &Arc<Self>) -> io::Result<()> {
        let executor = self.clone();
        let started = (self.start_thread)(Box::new(move || Worker::new(executor).run()));
        let mut global = self.global();
        match started {
            Ok(thread) => global.threads.push(thread),
            Err(error) => {
                global.active -= 1;
                global.searching -= 1;
                return Err(error);
            }
        }
        Ok(())
    }
}

struct Worker {
    executor: Arc<Executor>,
    local: Arc<SpinLock<LocalQueue>>,
    parker: Arc<Parker>,
    /// How well it has paid to wait for one task's mail, and for any task.
    lingering: Backoff,
    searching: Backoff,
    gathering: Stage,
    /// The costs of the runs since it last turned to older tasks.
    slice_used: u32,
}

/// How a run ended.
#[derive(Clone, Copy)]
struct Ended {
    status: Status,
    was_blocked: bool,
    /// The local queue is empty.
    is_alone: bool,
    /// The task's mail has been coming from another thread.
    is_fed: bool,
}

/// How a worker comes to the global queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    /// It is counted as searching, so it must take a task if there is one.
    Recruited,
    /// It has run out of work, and may spin for more.
    Idle,
    /// It has just spun in vain.
    Spun,
}

impl Worker {
    fn new(executor: Arc<Executor>) -> Self {
        let local = Arc::new(SpinLock::new(LocalQueue::default()));
        executor.global().workers.push(local.clone());
        let context = Context { executor: executor.clone(), local: local.clone() };
        CONTEXT.with(|slot| slot.replace(Some(context)));
        Self {
            executor,
            local,
            parker: Parker::new(),
            lingering: Backoff::new(),
            searching: Backoff::new(),
            gathering: Stage::new(1023),
            slice_used: 0,
        }
    }

    fn run(mut self) {
        let mut next = self.search(Search::Recruited);
        while let Some(task) = next {
            next = self.run_task(task);
        }
        // A thread-local's destructor may still send.
        CONTEXT.with(RefCell::take);
    }

    /// Runs a task whose run has begun. Returns the next such task, or `None` if the thread is to end.
    #[inline]
    fn run_task(&mut self, mut task: Box<dyn Task>) -> Option<Box<dyn Task>> {
        let profile = task.profile();
        let Profile { budget, cost, lingers_left, .. } = *profile;
        RUN.with(|run| run.set(Run::of(profile.waker)));
        let sample = profile.begin_sample();
        let mut status = task.run(budget);
        if let Some(begun) = sample {
            task.profile().end_sample(begun, status);
        }
        if status == Status::Suspended && RUN.with(Cell::get).has_yielded {
            status = Status::Yielded;
        }
        self.slice_used += cost;

        let mut local = self.local.lock();
        let is_plain = !local.is_blocked() && self.slice_used <= TIME_SLICE;
        let mut next = None;
        match status {
            // It goes behind the tasks that it has woken, and ahead of older ones.
            Status::Yielded if is_plain => {
                local.push(task, cost);
                let mut next = local.pop_first()?;
                local.begin_run(&mut *next);
                self.executor.spill_excess(local);
                return Some(next);
            }
            Status::Idle | Status::Suspended if is_plain => next = local.pop_first(),
            _ => {}
        }
        let Some(mut next) = next else {
            let was_blocked = local.end_run();
            let is_alone = local.is_empty();
            drop(local);
            return self.reschedule(
                task,
                Ended { status, was_blocked, is_alone, is_fed: lingers_left > 0 },
            );
        };
        local.begin_run(&mut *next);
        drop(local);
        if let Some(task) = task.park() {
            self.executor.push_local(&self.local, task);
        }
        Some(next)
    }

    /// Follows any run after which the newest task does not simply run next.
    #[inline(never)]
    fn reschedule(&mut self, mut task: Box<dyn Task>, run: Ended) -> Option<Box<dyn Task>> {
        let Ended { status, was_blocked, is_alone, is_fed } = run;
        if was_blocked {
            task.profile().note_blocked();
        }
        let is_waiting = matches!(status, Status::Idle | Status::Suspended);
        let mut search = Search::Idle;
        if is_waiting && is_alone && is_fed && self.executor.spin == Spin::Briefly {
            search = self.linger(&mut *task, run);
        }
        let mut ready = match status {
            Status::Finished => None,
            _ if is_waiting && !task.is_ready() => task.park(),
            _ => Some(task),
        };

        let is_slice_over = self.slice_used > TIME_SLICE;
        let is_simple = !was_blocked && !is_slice_over && status != Status::Finished;
        if is_simple && is_alone && (ready.is_none() || !self.executor.has_tasks()) {
            return match ready {
                Some(task) => Some(self.begin(task)),
                None => self.search(search),
            };
        }
        if let Some(task) = ready.take_if(|_| status == Status::Yielded && !is_alone) {
            self.executor.push_local(&self.local, task);
        }

        let mut global = self.executor.global();
        global.unfinished -= usize::from(status == Status::Finished);
        global.active += usize::from(was_blocked);
        // A thread that is not needed goes on with its own task, but takes no other.
        let is_spare = global.active > self.executor.parallelism;
        let mut older = global.tasks.pop_front_if(|_| !is_spare && (is_alone || is_slice_over));
        match &mut older {
            Some(older) => older.profile().lingers_left = LINGERS,
            None => older = ready.take_if(|_| is_alone && (was_blocked || !is_spare)),
        }
        global.tasks.extend(ready);
        self.executor.unlock(global);

        let mut local = self.local.lock();
        if is_spare && !is_alone {
            let spilled: Spilled = local.spill_all();
            drop(local);
            self.executor.push_global(spilled);
            return self.search(search);
        }
        if is_slice_over {
            self.slice_used = 0;
            if let Some(mut oldest) = local.pop_last() {
                let cost = oldest.profile().cost;
                local.push_first(oldest, cost);
            }
        }
        let next = older.or_else(|| local.pop_first());
        drop(local);
        match next {
            Some(next) => Some(self.begin(next)),
            None => self.search(search),
        }
    }

    /// Keeps a task that another thread is feeding, and waits a moment for more of its mail. That
    /// sender then need not go through the scheduler. Returns how to search if none comes.
    fn linger(&mut self, task: &mut dyn Task, run: Ended) -> Search {
        let profile = task.profile();
        profile.lingers_left -= 1;
        if run.status == Status::Idle && !profile.may_linger {
            return Search::Idle;
        }
        // To follow a stream closely would take the mailbox from its sender's core at each message.
        let gather = || stand_back(Spin::Briefly) && task.backlog() > 1;
        if run.status == Status::Idle && !task.has_just_answered() && self.gathering.attempt(gather)
        {
            task.profile().lingers_left = LINGERS;
            return Search::Idle;
        }
        // While it counts as blocked, another worker sees to the global queue.
        let has_work = || task.is_ready() || (!run.was_blocked && self.executor.has_tasks());
        if has_work() || self.lingering.wait(has_work) { Search::Idle } else { Search::Spun }
    }

    fn begin(&self, mut task: Box<dyn Task>) -> Box<dyn Task> {
        let mut local = self.local.lock();
        local.begin_run(&mut *task);
        self.executor.spill_excess(local);
        task
    }

    /// Waits for a task from the global queue, and begins its run. `None` if the thread is to end.
    fn search(&mut self, how: Search) -> Option<Box<dyn Task>> {
        let mut is_counted = how == Search::Recruited;
        let mut may_spin = how == Search::Idle && self.executor.spin == Spin::Briefly;
        loop {
            let mut global = self.executor.global();
            global.searching -= usize::from(is_counted);
            let may_work = is_counted || global.active <= self.executor.parallelism;
            if may_work && let Some(mut task) = global.tasks.pop_front() {
                self.executor.unlock(global);
                task.profile().lingers_left = LINGERS;
                self.slice_used = 0;
                return Some(self.begin(task));
            }
            if global.is_over() {
                global.active -= 1;
                global.remove_worker(&self.local);
                return None;
            }
            if may_work && may_spin {
                global.searching += 1;
                drop(global);
                may_spin = self.searching.wait(|| self.executor.has_tasks());
            } else {
                global.fall_asleep(&self.parker);
                drop(global);
                if !self.sleep() {
                    return None;
                }
            }
            is_counted = true;
        }
    }

    /// Returns `true` once recruited, or `false` if the thread is no longer needed.
    fn sleep(&self) -> bool {
        let keep_until = (!self.executor.is_pinned).then(|| Instant::now() + KEEP_ALIVE);
        if self.parker.park(keep_until) {
            return true;
        }
        let mut global = self.executor.global();
        let place = global.sleeping.iter().position(|other| Arc::ptr_eq(other, &self.parker));
        let Some(place) = place.filter(|_| global.workers.len() > 1) else {
            drop(global);
            return self.parker.park(None);
        };
        global.sleeping.remove(place);
        global.remove_worker(&self.local);
        let own = global.threads.iter().position(Thread::is_current);
        let detached = own.map(|own| global.threads.swap_remove(own));
        drop(global);
        drop(detached);
        false
    }
}
