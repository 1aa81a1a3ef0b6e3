//! Puts a thread to sleep until it is woken. A wake-up that comes first is not lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::Wake;
use std::time::Instant;

use crate::sync::{AtomicBool, Sleeper};

/// Parks the thread that made it.
///
/// A thread may have several, one inside another's wait. Any of them may swallow the thread's
/// unpark token, so each keeps its own flag and trusts only that.
pub(crate) struct Parker {
    woken: AtomicBool,
    thread: Sleeper,
}

impl Parker {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { woken: AtomicBool::new(false), thread: Sleeper::new() })
    }

    /// The parker that blocking calls on this thread share, or a new one once that is destroyed.
    pub(crate) fn current() -> Arc<Self> {
        thread_local!(static CURRENT: Arc<Parker> = Parker::new());
        CURRENT.try_with(Arc::clone).unwrap_or_else(|_| Self::new())
    }

    /// Returns whether it was woken before the deadline.
    pub(super) fn park(&self, deadline: Option<Instant>) -> bool {
        while !self.woken.swap(false, AcqRel) {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return false;
            }
            self.thread.sleep(left);
        }
        true
    }

    /// Whether `park` would return at once. It is cheap enough to spin on.
    pub(super) fn is_woken(&self) -> bool {
        self.woken.load(Acquire)
    }

    pub(super) fn unpark(&self) {
        if !self.woken.swap(true, AcqRel) {
            self.thread.wake();
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.unpark();
    }
}
