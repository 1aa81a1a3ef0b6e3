//! Deadlines, and the engine's own rare waits. These poll, so that the mail paths need signal nothing.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::sync::locked;

/// How soon a wait notices that its deadline has been brought forward.
const SLICE: Duration = Duration::from_millis(100);

/// Longer waits are cut to this, so that none overflows.
pub(super) const LONGEST: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// The moment `wait` from now.
pub(crate) fn deadline(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST)
}

/// A deadline that another thread can bring forward.
pub(crate) struct Deadline {
    at: Arc<Mutex<Instant>>,
    floor: Option<Instant>,
}

impl Deadline {
    pub(crate) fn after(wait: Duration) -> Self {
        Self { at: Arc::new(Mutex::new(deadline(wait))), floor: None }
    }

    pub(crate) fn bring_within(&self, wait: Duration) {
        let mut at = locked(&self.at);
        *at = deadline(wait).min(*at);
    }

    /// The same deadline, but no sooner than `grace` from now.
    pub(crate) fn or_after(&self, grace: Duration) -> Self {
        Self { at: self.at.clone(), floor: Some(deadline(grace)) }
    }

    fn at(&self) -> Instant {
        let at = *locked(&self.at);
        self.floor.map_or(at, |floor| floor.max(at))
    }

    pub(crate) fn has_passed(&self) -> bool {
        Instant::now() >= self.at()
    }

    /// Calls `attempt`, which may block until the moment it is given, until it has a result or the
    /// deadline passes.
    pub(crate) fn wait<T>(&self, mut attempt: impl FnMut(Instant) -> Option<T>) -> Option<T> {
        loop {
            match attempt(self.at().min(deadline(SLICE))) {
                None if !self.has_passed() => {}
                result => return result,
            }
        }
    }

    /// Asks `done` with growing pauses, until it holds or the deadline passes.
    pub(crate) fn poll(&self, mut done: impl FnMut() -> bool) -> bool {
        let mut pause = Duration::from_micros(20);
        while !done() {
            if self.has_passed() {
                return false;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(2));
        }
        true
    }
}
