//! Any `Send` future as a task for the scheduler.
//!
//! Such a task is not among those that keep a closed executor's threads alive. Whoever starts one
//! must see it dropped before closing the executor.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};

use super::current::Current;
use super::executor::Executor;
use super::task::{Profile, Status, Task};
use crate::sync::{AtomicBool, SpinLock, drop_safely};

/// A handle on a spawned future. It is also that future's waker.
pub(crate) struct Spawned {
    /// It is set under the lock, and the task is parked under it only if this is clear. So no wake-up
    /// is lost.
    is_woken: AtomicBool,
    is_cancelled: AtomicBool,
    parked: SpinLock<Parked>,
    #[cfg(feature = "simulation")]
    witness: std::sync::OnceLock<super::simulator::Witness>,
}

/// Only a task that parks needs its executor, whose count of references all workers share.
type Parked = Option<(Box<FutureTask>, Arc<Executor>)>;

struct FutureTask {
    /// `None` once it has finished or been cancelled.
    future: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    handle: Arc<Spawned>,
    waker: Waker,
    current: Current,
    profile: Profile,
    /// Its executor, if that has no workers to tell which it is.
    #[cfg(feature = "simulation")]
    simulated: Option<Arc<Executor>>,
}

impl Spawned {
    /// One for a future that has yet to start.
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            is_woken: AtomicBool::new(false),
            is_cancelled: AtomicBool::new(false),
            parked: SpinLock::new(None),
            #[cfg(feature = "simulation")]
            witness: Default::default(),
        })
    }

    /// Runs the future, which must not panic, as `current`.
    pub(crate) fn start(
        self: Arc<Self>,
        executor: &Arc<Executor>,
        current: Current,
        future: Pin<Box<dyn Future<Output = ()> + Send>>,
    ) {
        #[cfg(feature = "simulation")]
        if let Some((lane, plugin)) = executor.lane().zip(current.plugin) {
            self.witness.get_or_init(|| lane.witness(plugin));
        }
        let waker = Waker::from(self.clone());
        let profile = Profile::of_future(&waker);
        let task = FutureTask {
            future: Some(future),
            handle: self,
            waker,
            current,
            profile,
            #[cfg(feature = "simulation")]
            simulated: executor.lane().map(|_| executor.clone()),
        };
        executor.schedule(Box::new(task));
    }

    /// Has the future dropped instead of polled again.
    pub(crate) fn cancel(self: &Arc<Self>) {
        self.is_cancelled.store(true, Release);
        self.wake_by_ref();
    }
}

impl Wake for Spawned {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        #[cfg(feature = "simulation")]
        if let Some(witness) = self.witness.get() {
            witness.note_woken();
        }
        let mut place = self.parked.lock();
        self.is_woken.store(true, Release);
        let parked = place.take();
        drop(place);
        if let Some((task, executor)) = parked {
            executor.schedule(task);
        }
    }
}

impl Task for FutureTask {
    fn profile(&mut self) -> &mut Profile {
        &mut self.profile
    }

    fn run(&mut self, _: u32) -> Status {
        self.current.set();
        if self.handle.is_woken.load(Relaxed) {
            let _place = self.handle.parked.lock();
            self.handle.is_woken.store(false, Relaxed);
        }
        if let Some(future) = &mut self.future
            && !self.handle.is_cancelled.load(Acquire)
            && let Poll::Pending = future.as_mut().poll(&mut Context::from_waker(&self.waker))
        {
            return Status::Suspended;
        }
        drop_safely(self.future.take());
        Status::Idle
    }

    fn is_ready(&self) -> bool {
        self.future.is_some() && self.handle.is_woken.load(Acquire)
    }

    fn backlog(&self) -> u64 {
        0
    }

    fn has_just_answered(&self) -> bool {
        false
    }

    fn park(self: Box<Self>) -> Option<Box<dyn Task>> {
        let handle = self.handle.clone();
        let mut place = handle.parked.lock();
        if self.is_ready() {
            return Some(self);
        }
        if self.future.is_some() {
            let executor = self.executor();
            *place = Some((self, executor));
        }
        None
    }

    #[cfg(feature = "simulation")]
    fn plugin(&self) -> Option<crate::sync::PluginId> {
        self.current.plugin
    }
}

impl FutureTask {
    fn executor(&self) -> Arc<Executor> {
        #[cfg(feature = "simulation")]
        if let Some(executor) = &self.simulated {
            return executor.clone();
        }
        Executor::of_this_worker()
    }
}
