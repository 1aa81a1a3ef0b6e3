//! Puts a thread to sleep until a [`Waker`] fires. A wake that comes first is not lost.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use super::sync::{AtomicBool, Sleeper};

/// Parks the thread that made it.
///
/// A handler that blocks parks its thread on a second `Parker`, inside the worker's. Either may
/// swallow the thread's unpark token, so each keeps its own flag and trusts only that.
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

    pub(crate) fn park(&self) {
        while !self.woken.swap(false, AcqRel) {
            self.thread.wait();
        }
    }

    pub(crate) fn park_until(&self, until: Instant) {
        while !self.woken.swap(false, AcqRel) {
            match until.checked_duration_since(Instant::now()) {
                Some(left) => std::thread::park_timeout(left),
                None => return,
            }
        }
    }

    pub(crate) fn unpark(&self) {
        if !self.woken.swap(true, AcqRel) {
            self.thread.notify();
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

/// Runs a future on this thread.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let parker = Parker::new();
    let waker = Waker::from(parker.clone());
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            std::task::Poll::Ready(output) => return output,
            std::task::Poll::Pending => parker.park(),
        }
    }
}
