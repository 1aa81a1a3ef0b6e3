//! A shared worker: one thread that takes turns at many futures, none of which ever leaves it.
//!
//! Each future has an async-task task, whose waker is the one it is polled with, and through which
//! any thread can wake it. Waking a task and running it costs four atomic operations, so mail that
//! stays on this thread takes a short cut: it queues the future's [`Home`] and wakes nothing.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Waker};

use async_task::{Runnable, Task};

use super::caller::Caller;
use super::forecast::Footprint;
use super::park::Parker;
use super::ready::Ready;
use super::spin::{Linger, Spin};
use super::sync::{Aligned, AtomicBool, AtomicU64, Lock};

pub(crate) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Makes a future on the thread that will run it.
pub(crate) type Launch = Box<dyn FnOnce() -> LocalFuture<'static, ()> + Send>;

/// Room for more than this many is given back after the burst that needed it.
const KEPT_JOBS: usize = 1024;

enum Job {
    Spawn(Caller, Launch),
    Run(Runnable),
    /// End the thread once its futures have ended.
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

/// A future's worker and its place there. Waking one that has ended only polls its successor.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    /// Zero for no worker.
    worker: u32,
    place: u32,
}

pub(crate) struct Executor {
    remote: Aligned<Injector<Job>>,
    /// Goes up by one before each poll and after it.
    steps: Aligned<AtomicU64>,
}

struct Resident {
    future: LocalFuture<'static, ()>,
    waker: Waker,
    caller: Caller,
    /// Dropping it cancels the task.
    _task: Task<()>,
}

/// What the futures on a worker may touch while they are polled.
struct Local {
    executor: RefCell<Option<Arc<Executor>>>,
    /// The future being polled.
    current: Cell<Home>,
    /// The data pointer of its waker.
    current_waker: Cell<*const ()>,
    ready: RefCell<Ready>,
}

thread_local! {
    /// `run` empties it. Having no destructor, it needs no check on each use.
    static LOCAL: ManuallyDrop<Local> = const {
        ManuallyDrop::new(Local {
            executor: RefCell::new(None),
            current: Cell::new(Home::NOWHERE),
            current_waker: Cell::new(std::ptr::null()),
            ready: RefCell::new(Ready::EMPTY),
        })
    };
}

/// `LocalKey::with` is not always inlined, and `try_with` is.
#[inline(always)]
fn local<T>(work: impl FnOnce(&Local) -> T) -> T {
    LOCAL
        .try_with(
            #[inline(always)]
            |local| work(local),
        )
        .expect("it has no destructor")
}

impl Home {
    pub(crate) const NOWHERE: Self = Self { worker: 0, place: 0 };

    /// Where the running future lives.
    #[inline(always)]
    pub(crate) fn current() -> Self {
        local(|local| local.current.get())
    }

    /// Queues the future, if this thread is its worker. Tells whether it is.
    #[inline(always)]
    pub(crate) fn wake_if_here(self) -> bool {
        local(
            #[inline(always)]
            |local| {
                let here = self.worker != 0 && local.current.get().worker == self.worker;
                if here {
                    local.ready.borrow_mut().push(self.place);
                }
                here
            },
        )
    }
}

/// Wakes a waker that was handed to the running future, by the short cut if it is that future's own.
#[inline(always)]
pub(crate) fn wake_again(waker: &Waker) {
    local(|local| match waker.data() == local.current_waker.get() && !waker.data().is_null() {
        true => local.ready.borrow_mut().push(local.current.get().place),
        false => waker.wake_by_ref(),
    });
}

/// Tells the shared worker, if this is one, what polling the running future touches.
pub(crate) fn declare(footprint: Footprint) {
    if let Home { worker: 1.., place } = Home::current() {
        local(|local| local.ready.borrow_mut().forecast.describe(place, footprint));
    }
}

/// Whether other futures are waiting for this shared worker.
#[inline(always)]
pub(crate) fn others_are_ready() -> bool {
    local(|local| {
        !local.ready.borrow().is_empty()
            || local.executor.borrow().as_ref().is_some_and(|it| it.remote.is_ready())
    })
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

    /// Makes this thread the worker, until it is retired. It calls `on_news` each time another
    /// thread has given it work.
    pub(crate) fn run(self: &Arc<Self>, linger: Linger, on_news: impl Fn()) {
        LOCAL.with(|local| {
            local.executor.replace(Some(self.clone()));
            static WORKERS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
            let worker = WORKERS.fetch_add(1, Relaxed) % u32::MAX + 1;
            let (mut residents, mut vacant) = (Vec::<Option<Resident>>::new(), Vec::new());
            let (parker, mut spin, mut jobs) = (Parker::new(), Spin::new(), Vec::new());
            let (mut retired, mut steps) = (false, 0);
            loop {
                let next = local.ready.borrow_mut().pop(&residents);
                if let Some(place) = next
                    && let Some(resident) = &mut residents[place as usize]
                {
                    resident.caller.enter();
                    local.current.set(Home { worker, place });
                    local.current_waker.set(resident.waker.data());
                    self.steps.store(steps + 1, Relaxed);
                    if resident
                        .future
                        .as_mut()
                        .poll(&mut Context::from_waker(&resident.waker))
                        .is_ready()
                    {
                        residents[place as usize] = None;
                        vacant.push(place);
                    }
                    steps += 2;
                    self.steps.store(steps, Relaxed);
                }
                if !self.remote.is_ready() {
                    if next.is_some() {
                        continue;
                    } else if retired && vacant.len() == residents.len() {
                        break;
                    }
                    spin.until(linger, || self.remote.is_ready());
                }
                self.remote.take(&mut jobs, &parker);
                on_news();
                for job in jobs.drain(..) {
                    match job {
                        Job::Spawn(caller, launch) => {
                            let place = vacant.pop().unwrap_or_else(|| {
                                super::push_sparingly(&mut residents, None);
                                local.ready.borrow_mut().add_place();
                                residents.len() as u32 - 1
                            });
                            residents[place as usize] = Some(self.admit(place, caller, launch));
                        }
                        Job::Run(task) => _ = task.run(),
                        Job::Retire => retired = true,
                    }
                }
                jobs.shrink_to(KEPT_JOBS);
            }
            local.current.set(Home::NOWHERE);
            local.ready.replace(Ready::EMPTY);
            local.executor.take();
        });
    }

    fn admit(self: &Arc<Self>, place: u32, caller: Caller, launch: Launch) -> Resident {
        let queue = poll_fn(move |_| {
            LOCAL.with(|local| local.ready.borrow_mut().push(place));
            Poll::Pending
        });
        let executor = Arc::downgrade(self);
        let schedule = move |task| {
            if let Some(executor) = executor.upgrade() {
                executor.remote.push(Job::Run(task));
            }
        };
        let (task, handle) = async_task::spawn(queue, schedule);
        let waker = task.waker();
        task.run();
        caller.enter();
        Resident { future: launch(), waker, caller, _task: handle }
    }
}
