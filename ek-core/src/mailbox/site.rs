//! What the mailboxes of one engine share.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::Mailbox;
use crate::base::caller::Caller;
use crate::base::clock::Clock;
use crate::base::fresh_id;
use crate::base::spin::Linger;
use crate::base::sync::locked;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) overdraft: usize,
    pub(crate) ask_timeout: Duration,
    pub(crate) linger: Linger,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            overdraft: 1 << 20,
            ask_timeout: Duration::from_secs(5),
            linger: Linger::SpinAndYield,
        }
    }
}

/// How far an engine has gone in closing. Broadcasts read it under the lock of their subscriber
/// list, which the closing engine takes once after each change.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Open,
    /// Only the engine's own plugins and producers may send.
    Closing,
    /// Nor does it hear what others put on its bus.
    Deaf,
    Closed,
}

type Held = Box<dyn FnOnce() + Send>;

pub(crate) struct Site {
    /// The engine's id.
    pub(crate) id: u64,
    pub(crate) limits: Limits,
    pub(crate) clock: Arc<Clock>,
    /// The time that plugins' timers and calls go by, in a test.
    #[cfg(feature = "testing")]
    pub(crate) time: std::sync::OnceLock<Arc<crate::base::virtual_time::VirtualTime>>,
    phase: AtomicU8,
    /// The watchdog sleeps while nothing happens, and this says that it wants to hear when
    /// something does.
    unwatched: AtomicBool,
    bell: (Sender<()>, Receiver<()>),
    /// Mailboxes that took mail through a narrowed door. A closing engine waits for these alone,
    /// so that it need not scan them all after each `on_stop`.
    listed: Mutex<Vec<Weak<Mailbox>>>,
    /// How many threads are settling, and what is held back until one of them is done.
    settling: Mutex<(usize, Vec<Held>)>,
}

impl Site {
    pub(crate) fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            id: fresh_id(),
            limits,
            clock: Arc::default(),
            #[cfg(feature = "testing")]
            time: Default::default(),
            phase: AtomicU8::new(Phase::Open as u8),
            unwatched: AtomicBool::new(false),
            bell: crossbeam_channel::bounded(1),
            listed: Mutex::default(),
            settling: Mutex::default(),
        })
    }

    /// The time, which in a test is virtual.
    pub(crate) fn now(&self) -> Instant {
        #[cfg(feature = "testing")]
        if let Some(time) = self.time.get() {
            return time.now();
        }
        Instant::now()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
    }

    #[inline]
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) >= phase as u8
    }

    /// Whether this thread may broadcast through this engine.
    #[inline]
    pub(crate) fn admits_caller(&self) -> bool {
        !self.has_reached(Phase::Closing)
            || (!self.has_reached(Phase::Closed) && Caller::current().engine == self.id)
    }

    #[inline]
    pub(crate) fn note_activity(&self) {
        if self.unwatched.load(Relaxed) {
            self.unwatched.store(false, Relaxed);
            let _ = self.bell.0.try_send(());
        }
    }

    /// A channel that gets a message at the next activity.
    pub(crate) fn next_activity(&self) -> &Receiver<()> {
        self.unwatched.store(true, Relaxed);
        &self.bell.1
    }

    /// Does `work` now, or when the engine has settled.
    pub(crate) fn unless_settling(&self, work: impl FnOnce() + Send + 'static) {
        let mut settling = locked(&self.settling);
        match settling.0 {
            // Under the lock, so that once `settle` has begun none is still on its way.
            0 => work(),
            _ => settling.1.push(Box::new(work)),
        }
    }

    pub(crate) fn while_settling<T>(&self, settle: impl FnOnce() -> T) -> T {
        locked(&self.settling).0 += 1;
        let settled = settle();
        let mut settling = locked(&self.settling);
        settling.0 -= 1;
        settling.1.drain(..).for_each(|work| work());
        settled
    }

    pub(crate) fn list(&self, mailbox: &Arc<Mailbox>) {
        locked(&self.listed).push(Arc::downgrade(mailbox));
    }

    pub(crate) fn take_listed(&self) -> Vec<Arc<Mailbox>> {
        let listed = std::mem::take(&mut *locked(&self.listed));
        listed.iter().filter_map(Weak::upgrade).collect()
    }
}
