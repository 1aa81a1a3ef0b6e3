//! A limit on one of the engine's own waits, such as for a plugin to stop.

use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::clock::{Clock, after};
use crate::runtime::Spin;
use crate::sync::lock;

/// A deadline that another thread can bring forward.
#[derive(Clone)]
pub(crate) struct Deadline {
    shared: Arc<Mutex<Shared>>,
    /// It is no sooner than this.
    floor: Option<Instant>,
    /// It is no later than this.
    ceiling: Option<Instant>,
    clock: Arc<Clock>,
    spin: Spin,
}

struct Shared {
    at: Instant,
    /// The thread that is waiting. Only one does.
    waiter: Waker,
}

impl Deadline {
    pub(crate) fn after(wait: Duration, clock: &Arc<Clock>, spin: Spin) -> Self {
        let shared = Shared { at: after(clock.now(), wait), waiter: Waker::noop().clone() };
        Self {
            shared: Arc::new(Mutex::new(shared)),
            floor: None,
            ceiling: None,
            clock: clock.clone(),
            spin,
        }
    }

    pub(crate) fn bring_within(&self, wait: Duration) {
        let mut shared = lock(&self.shared);
        shared.at = shared.at.min(after(self.clock.now(), wait));
        let waiter = shared.waiter.clone();
        drop(shared);
        waiter.wake();
    }

    /// The same deadline, but no sooner than `grace` from now.
    pub(crate) fn or_after(&self, grace: Duration) -> Self {
        let floor = after(self.clock.now(), grace);
        let ceiling = self.ceiling.map(|ceiling| ceiling.max(floor));
        Self { floor: Some(floor), ceiling, ..self.clone() }
    }

    /// The same deadline, but no later than `wait` from now.
    pub(crate) fn within(&self, wait: Duration) -> Self {
        Self { ceiling: Some(after(self.clock.now(), wait)), ..self.clone() }
    }

    /// Half of the time that is left.
    pub(crate) fn half_left(&self) -> Duration {
        self.at(&lock(&self.shared)).saturating_duration_since(self.clock.now()) / 2
    }

    /// [`wait`](Self::wait), for no longer than `limit`.
    pub(crate) fn wait_at_most<T>(
        &self,
        limit: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let latest = after(self.clock.now(), limit);
        self.clock.block_until(self.spin, future, |waker| {
            let mut shared = lock(&self.shared);
            shared.waiter.clone_from(waker);
            Some(self.at(&shared).min(latest))
        })
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.clock.now() >= self.at(&lock(&self.shared))
    }

    /// Blocks until the future is done, or `None` at the deadline.
    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.wait_at_most(Duration::MAX, future)
    }

    fn at(&self, shared: &Shared) -> Instant {
        let at = self.floor.map_or(shared.at, |floor| floor.max(shared.at));
        self.ceiling.map_or(at, |ceiling| ceiling.min(at))
    }
}
