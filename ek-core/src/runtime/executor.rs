//! An executor: its queues, its threads, and how a task is handed to it.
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
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::backoff::Spin;
use super::global_queue::{GlobalQueue, Recruits};
use super::local_queue::{LocalQueue, Queued};
#[cfg(feature = "simulation")]
use super::simulator::Lane;
use super::task::Task;
use super::threads::{StartThread, Thread};
use crate::sync::{AtomicBool, SpinGuard, SpinLock, thread_local_const};

pub(crate) struct Executor {
    global: CachePadded<SpinLock<GlobalQueue>>,
    /// Whether the global queue has a task. Idle workers spin on this.
    has_tasks: CachePadded<AtomicBool>,
    /// Whether a worker that is lingering would search instead. Whoever clears this under the lock of
    /// the global queue counts that worker as searching.
    has_volunteer: CachePadded<AtomicBool>,
    /// How many workers it keeps active.
    pub(super) parallelism: usize,
    is_pinned: bool,
    pub(super) spin: Spin,
    start_thread: StartThread,
    /// What each of its threads does.
    work: fn(Arc<Self>),
    /// If it has one, it has no workers, and a simulator runs its tasks.
    #[cfg(feature = "simulation")]
    lane: Option<Lane>,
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
struct Effects {
    /// The address of the data of its task's waker.
    waker: usize,
    has_woken: bool,
    has_yielded: bool,
}

thread_local_const! {
    static EFFECTS: Cell<Effects> = Cell::new(Effects::of(usize::MAX));
}

impl Effects {
    const fn of(waker: usize) -> Self {
        Self { waker, has_woken: false, has_yielded: false }
    }
}

/// Forgets what the last run on this thread did. `waker` is the address of the next one's.
#[inline]
pub(super) fn clear_effects(waker: usize) {
    EFFECTS.with(|effects| effects.set(Effects::of(waker)));
}

/// Whether the run on this thread has called [`yield_now`].
#[inline]
pub(super) fn has_yielded() -> bool {
    EFFECTS.with(Cell::get).has_yielded
}

/// Has the future with this waker polled again, after the tasks that this run has woken.
#[inline]
pub(crate) fn yield_now(waker: &Waker) {
    let run = EFFECTS.with(Cell::get);
    if run.waker == waker.data().addr() {
        EFFECTS.with(|it| it.set(Effects { has_yielded: true, ..run }));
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
    /// The running task has woken others, which run as soon as it yields.
    JustWoken,
    Waiting,
    None,
    /// This thread is not a worker, so it belongs to somebody else's executor.
    Unknown,
}

#[inline]
pub(crate) fn neighbours() -> Neighbours {
    if EFFECTS.with(Cell::get).has_woken {
        return Neighbours::JustWoken;
    }
    let look = |context: &Context| {
        let is_alone = context.local.lock().is_empty() && !context.executor.has_tasks();
        if is_alone { Neighbours::None } else { Neighbours::Waiting }
    };
    with_context(look).unwrap_or(Neighbours::Unknown)
}

impl Executor {
    /// Starts its first worker. With no `parallelism` it is pinned.
    pub(super) fn start(
        parallelism: Option<usize>,
        spin: Spin,
        start_thread: StartThread,
        work: fn(Arc<Self>),
    ) -> io::Result<Arc<Self>> {
        let executor = Arc::new(Self::new(parallelism, spin, start_thread, work));
        executor.start_worker()?;
        Ok(executor)
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn simulated(lane: Lane, start_thread: StartThread) -> Arc<Self> {
        let parallelism = (!lane.is_pinned()).then_some(1);
        Arc::new(Self {
            lane: Some(lane),
            ..Self::new(parallelism, Spin::Never, start_thread, drop)
        })
    }

    fn new(
        parallelism: Option<usize>,
        spin: Spin,
        start_thread: StartThread,
        work: fn(Arc<Self>),
    ) -> Self {
        let global = GlobalQueue { active: 1, searching: 1, ..GlobalQueue::default() };
        Self {
            global: CachePadded::new(SpinLock::new(global)),
            has_tasks: CachePadded::new(AtomicBool::new(false)),
            has_volunteer: CachePadded::new(AtomicBool::new(false)),
            parallelism: parallelism.unwrap_or(1),
            is_pinned: parallelism.is_none(),
            spin,
            start_thread,
            work,
            #[cfg(feature = "simulation")]
            lane: None,
        }
    }

    /// Takes a new task.
    pub(crate) fn spawn(self: &Arc<Self>, task: Box<dyn Task>) {
        #[cfg(feature = "simulation")]
        if let Some(lane) = &self.lane {
            return lane.schedule(task);
        }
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
            if Arc::ptr_eq(&context.executor, self)
                && let Some(task) = task.take()
            {
                EFFECTS.with(|it| it.set(Effects { has_woken: true, ..it.get() }));
                self.push_local(&context.local, task);
            }
        });
        let Some(task) = task else { return };
        #[cfg(feature = "simulation")]
        if let Some(lane) = &self.lane {
            return lane.schedule(task);
        }
        self.push_global([task]);
    }

    #[cfg(feature = "simulation")]
    pub(super) fn lane(&self) -> Option<&Lane> {
        self.lane.as_ref()
    }

    /// The executor that this thread is a worker of.
    pub(super) fn of_this_worker() -> Arc<Self> {
        with_context(|context| context.executor.clone()).expect("only a worker runs tasks")
    }

    /// Makes this thread one of its workers, until [`leave`](Self::leave). Returns its local queue.
    pub(super) fn enter(self: &Arc<Self>) -> Arc<SpinLock<LocalQueue>> {
        let local = Arc::new(SpinLock::new(LocalQueue::default()));
        self.global().workers.push(local.clone());
        let context = Context { executor: self.clone(), local: local.clone() };
        CONTEXT.with(|slot| slot.replace(Some(context)));
        local
    }

    /// A thread-local's destructor may still send, and that must not go to the local queue.
    pub(super) fn leave(&self) {
        CONTEXT.with(RefCell::take);
    }

    /// Lets its threads end once its tasks have.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut global = self.global();
        global.closed = true;
        self.unlock(global);
    }

    /// Waits for the threads of a closed executor, all of whose tasks are finishing.
    pub(crate) fn join(&self) {
        #[cfg(feature = "simulation")]
        if let Some(lane) = &self.lane {
            lane.join();
        }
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
    pub(super) fn push_local(
        self: &Arc<Self>,
        local: &SpinLock<LocalQueue>,
        mut task: Box<dyn Task>,
    ) {
        let profile = task.profile();
        profile.stop_lingering();
        let queued = Queued { cost: profile.cost, task };
        let mut local = local.lock();
        local.push(queued);
        self.spill_excess(local);
    }

    #[inline]
    pub(super) fn spill_excess(self: &Arc<Self>, mut local: SpinGuard<'_, LocalQueue>) {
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

    /// Does `wait`, which must end once the global queue has a task. Meanwhile this worker stands in
    /// for one that would have to be woken, so afterwards it must see to any such task.
    pub(super) fn volunteer_during<T>(&self, wait: impl FnOnce() -> T) -> T {
        let is_volunteer = !self.has_volunteer.swap(true, AcqRel);
        let result = wait();
        if is_volunteer && !self.has_volunteer.swap(false, AcqRel) {
            self.global().searching -= 1;
        }
        result
    }

    /// Releases the global queue after a change, and wakes the workers that it needs.
    pub(super) fn unlock(self: &Arc<Self>, global: SpinGuard<'_, GlobalQueue>) {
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
        if global.lacks_searcher(workers) && self.has_volunteer.swap(false, AcqRel) {
            global.searching += 1;
        }
        let Recruits { parkers, new_threads } = global.recruit(workers);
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
        let started = (self.start_thread)(Box::new(move || (executor.work)(executor.clone())));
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
