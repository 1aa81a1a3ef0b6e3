//! A shared worker: one thread that takes turns at many futures, none of which ever leaves it.
//! The tasks and wakers are async-task's; this is the run queue.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::caller::Caller;
use super::park::Parker;
use super::spin::{Linger, Spin};
use super::sync::{Aligned, AtomicBool, AtomicU64, Lock};

pub(crate) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Makes a future on the thread that will run it.
pub(crate) type Launch = Box<dyn FnOnce() -> LocalFuture<'static, ()> + Send>;

type Runnable = async_task::Runnable<(Arc<Executor>, Caller)>;

enum Job {
    Spawn(Caller, Launch),
    Run(Runnable),
    /// End the thread once its tasks have ended.
    Retire,
}

/// A queue from any thread to one, which sleeps while it is empty.
pub(crate) struct Injector<T> {
    ready: AtomicBool,
    queue: Lock<(Vec<T>, Option<Arc<Parker>>)>,
}

impl<T> Injector<T> {
    pub(crate) fn new() -> Self {
        Self { ready: AtomicBool::new(false), queue: Lock::new((Vec::new(), None)) }
    }

    pub(crate) fn push(&self, item: T) {
        let mut queue = self.queue.lock();
        queue.0.push(item);
        self.ready.store(true, Release);
        let sleeper = queue.1.take();
        drop(queue);
        if let Some(sleeper) = sleeper {
            sleeper.unpark();
        }
    }

    #[inline]
    fn is_ready(&self) -> bool {
        self.ready.load(Acquire)
    }

    /// Swaps the queue with the empty `into`, waiting until there is something in it.
    pub(crate) fn take(&self, into: &mut Vec<T>, parker: &Arc<Parker>) {
        loop {
            let mut queue = self.queue.lock();
            if !queue.0.is_empty() {
                self.ready.store(false, Release);
                return std::mem::swap(&mut queue.0, into);
            }
            queue.1 = Some(parker.clone());
            drop(queue);
            parker.park();
        }
    }
}

pub(crate) struct Executor {
    remote: Aligned<Injector<Job>>,
    /// Goes up by one before each poll and after it.
    steps: Aligned<AtomicU64>,
}

struct Local {
    executor: OnceCell<Arc<Executor>>,
    queue: RefCell<VecDeque<Runnable>>,
    tasks: Cell<usize>,
}

thread_local! {
    static LOCAL: Local = const {
        Local { executor: OnceCell::new(), queue: RefCell::new(VecDeque::new()), tasks: Cell::new(0) }
    };
}

impl Executor {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { remote: Aligned(Injector::new()), steps: Aligned(AtomicU64::new(0)) })
    }

    pub(crate) fn spawn(&self, caller: Caller, launch: Launch) {
        self.remote.push(Job::Spawn(caller, launch));
    }

    pub(crate) fn retire(&self) {
        self.remote.push(Job::Retire);
    }

    /// A number for the poll that the thread is in, if it is in one.
    pub(crate) fn current_poll(&self) -> Option<u64> {
        Some(self.steps.load(Relaxed)).filter(|steps| steps % 2 == 1)
    }

    /// Makes this thread the worker, until it is retired.
    pub(crate) fn run(self: &Arc<Self>, linger: Linger) {
        LOCAL.with(|local| {
            local.executor.get_or_init(|| self.clone());
            let (parker, mut spin, mut jobs) = (Parker::new(), Spin::new(), Vec::new());
            let (mut retired, mut steps) = (false, 0);
            while !retired || local.tasks.get() > 0 {
                let idle = local.queue.borrow().is_empty();
                if idle {
                    spin.until(linger, || self.remote.is_ready());
                }
                if idle || self.remote.is_ready() {
                    self.remote.take(&mut jobs, &parker);
                    for job in jobs.drain(..) {
                        match job {
                            Job::Spawn(caller, launch) => self.start(local, caller, launch),
                            Job::Run(task) => local.queue.borrow_mut().push_back(task),
                            Job::Retire => retired = true,
                        }
                    }
                }
                let next = local.queue.borrow_mut().pop_front();
                if let Some(task) = next {
                    task.metadata().1.enter();
                    self.steps.store(steps + 1, Relaxed);
                    task.run();
                    steps += 2;
                    self.steps.store(steps, Relaxed);
                }
            }
        });
    }

    fn start(self: &Arc<Self>, local: &Local, caller: Caller, launch: Launch) {
        caller.enter();
        let future = launch();
        local.tasks.set(local.tasks.get() + 1);
        let counted = |_: &_| async {
            future.await;
            LOCAL.with(|local| local.tasks.set(local.tasks.get() - 1));
        };
        let builder = async_task::Builder::new().metadata((self.clone(), caller));
        let (task, handle) = builder.spawn_local(counted, schedule);
        handle.detach();
        local.queue.borrow_mut().push_back(task);
    }
}

/// A function and not a closure: async-task guards a closure's captures with two more atomics.
fn schedule(task: Runnable) {
    let home = &task.metadata().0;
    let is_home = |local: &Local| local.executor.get().is_some_and(|here| Arc::ptr_eq(here, home));
    if LOCAL.try_with(is_home).unwrap_or(false) {
        LOCAL.with(|local| local.queue.borrow_mut().push_back(task));
    } else {
        home.clone().remote.push(Job::Run(task));
    }
}

/// Whether other tasks are waiting for this shared worker.
#[inline]
pub(crate) fn others_are_ready() -> bool {
    LOCAL.with(|local| {
        !local.queue.borrow().is_empty()
            || local.executor.get().is_some_and(|it| it.remote.is_ready())
    })
}
