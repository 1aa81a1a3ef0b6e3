//! The signal that tells a producer thread to finish.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::sync::{catch_panic, lock};

/// How long a producer that never looks at its token may go on sending, and how long a restart waits
/// for any.
const GRACE: Duration = Duration::from_secs(1);

/// Tells a producer that its plugin is stopping. Clones share one signal.
///
/// A producer that has seen the signal may still send what it holds. One that goes on sending for a
/// second without looking has its sends refused, so a loop that only checks for errors ends too.
/// Time spent waiting for room does not count.
#[derive(Clone)]
pub struct StopToken(Arc<Inner>);

struct Inner {
    stopped_at: OnceLock<Instant>,
    heeded: AtomicBool,
    cut_off: AtomicBool,
    grace: Mutex<Grace>,
    /// `None` once stopped, which disconnects `receiver`.
    armed: Mutex<Option<Armed>>,
    receiver: Receiver<()>,
}

/// A clock that stands still while the producer waits for room.
#[derive(Default)]
struct Grace {
    used: Duration,
    /// When `used` was last brought up to date. `None` until the grace has begun.
    since: Option<Instant>,
    pauses: usize,
}

impl Grace {
    fn update(&mut self) {
        if let Some(since) = &mut self.since {
            let now = Instant::now();
            if self.pauses == 0 {
                self.used += now - *since;
            }
            *since = now;
        }
    }
}

/// A wait for room.
pub(crate) struct Pause(StopToken);

impl Drop for Pause {
    fn drop(&mut self) {
        let mut grace = lock(&self.0.0.grace);
        grace.update();
        grace.pauses -= 1;
    }
}

struct Armed {
    _sender: Sender<()>,
    callbacks: Vec<Box<dyn FnOnce() + Send>>,
}

impl StopToken {
    pub(crate) fn new() -> Self {
        let (_sender, receiver) = crossbeam_channel::bounded(0);
        Self(Arc::new(Inner {
            stopped_at: OnceLock::new(),
            heeded: AtomicBool::new(false),
            cut_off: AtomicBool::new(false),
            grace: Mutex::default(),
            armed: Mutex::new(Some(Armed { _sender, callbacks: Vec::new() })),
            receiver,
        }))
    }

    /// Whether the producer should finish.
    pub fn is_stopped(&self) -> bool {
        let stopped = self.0.stopped_at.get().is_some();
        if stopped {
            self.0.heeded.store(true, Relaxed);
        }
        stopped
    }

    /// Sleeps for `duration`, or until stopped. Returns `true` if the producer should carry on.
    #[must_use = "once stopped, `sleep` returns at once; leave the loop when it returns `false`"]
    pub fn sleep(&self, duration: Duration) -> bool {
        let _ = self.0.receiver.recv_timeout(duration);
        !self.is_stopped()
    }

    /// A channel that disconnects at the stop, for `crossbeam_channel::select!`.
    pub fn channel(&self) -> &Receiver<()> {
        &self.0.receiver
    }

    /// Calls `wake` at the stop, on the stopping thread, or now if that is past. Use it to end a
    /// blocking call: wake a poller, or shut a socket down. It must not block.
    pub fn on_stop(&self, wake: impl FnOnce() + Send + 'static) {
        if let Some(armed) = &mut *lock(&self.0.armed) {
            return armed.callbacks.push(Box::new(wake));
        }
        wake();
    }

    pub(crate) fn stop(&self) {
        self.0.stopped_at.get_or_init(Instant::now);
        let Some(Armed { _sender: sender, callbacks }) = lock(&self.0.armed).take() else { return };
        drop(sender);
        for wake in callbacks {
            let _ = catch_panic(wake);
        }
    }

    /// Refuses the producer's sends from now on.
    pub(crate) fn cut_off(&self) {
        self.0.cut_off.store(true, Relaxed);
    }

    /// [`cut_off`](Self::cut_off), unless it has seen the signal.
    pub(crate) fn cut_off_if_unheeded(&self) {
        if !self.0.heeded.load(Relaxed) {
            self.cut_off();
        }
    }

    /// For a send. The first one after the stop begins the grace.
    pub(crate) fn is_cut_off(&self) -> bool {
        let Inner { stopped_at, heeded, cut_off, .. } = &*self.0;
        stopped_at.get().is_some()
            && (cut_off.load(Relaxed) || (!heeded.load(Relaxed) && self.grace_left().is_zero()))
    }

    /// How much of its grace is left. The first call begins it.
    pub(crate) fn grace_left(&self) -> Duration {
        let mut grace = lock(&self.0.grace);
        grace.since.get_or_insert_with(Instant::now);
        grace.update();
        GRACE.saturating_sub(grace.used)
    }

    pub(super) fn pause_grace(&self) -> Pause {
        let mut grace = lock(&self.0.grace);
        grace.update();
        grace.pauses += 1;
        Pause(self.clone())
    }
}

impl fmt::Debug for StopToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StopToken").field("stopped_at", &self.0.stopped_at.get()).finish()
    }
}
