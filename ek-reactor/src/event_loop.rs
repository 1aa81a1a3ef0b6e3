//! The loop itself: adding, switching and removing sources. `dispatch` runs them.
//!
//! Invariant: a source is `armed` exactly while it is neither off nor throttled; `update` restores
//! that after every change. So a descriptor is out of the poll before its source can be dropped.
//! The exception is a descriptor whose source is being dispatched: see `descriptor`.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::time::Duration;

use polling::Poller;

use crate::descriptor::{Access, Descriptor};
use crate::signals::Signals;
use crate::source::CallbackResult;
use crate::sys::BorrowedFd;
use crate::table::{Entry, RateLimit, Table, Trigger};
use crate::timers::Timers;
use crate::{Clock, Failure, Interest, Mode, Poll, Ready, SourceId};

/// A descriptor, and what to do when it is ready.
pub trait Source: 'static {
    /// The descriptor. [`dispatch`](Self::dispatch) may replace it: the loop asks again after each
    /// call, and whenever the source is switched on. It does not ask a source that is off.
    fn fd(&self) -> BorrowedFd<'_>;

    /// What to wait for, until [`EventLoop::set_interest`] says otherwise.
    fn interest(&self) -> Interest {
        Interest::Read
    }

    /// Smaller runs first, until [`EventLoop::set_priority`] says otherwise.
    fn priority(&self) -> i32 {
        0
    }

    /// Called once in each iteration in which the descriptor is ready.
    ///
    /// # Errors
    /// An error switches this source off, as a panic does, and is [reported](EventLoop::on_failure).
    fn dispatch(&mut self, event_loop: &mut EventLoop, ready: Ready) -> CallbackResult;
}

/// What the loop runs when a source is ready.
pub(crate) enum Action {
    Source(Box<dyn Source>),
    Callback(Callback),
}

type Callback = Box<dyn FnMut(&mut EventLoop, Payload) -> CallbackResult>;

/// What a callback is told about its event.
pub(crate) enum Payload {
    Missed(u64),
    Paths(Vec<std::path::PathBuf>),
    None,
}

/// A source that is ready, and waits to be dispatched in this iteration.
#[derive(Clone, Copy)]
pub(crate) struct Pending {
    pub(crate) priority: i32,
    pub(crate) id: SourceId,
    pub(crate) ready: Ready,
}

/// The armed sources that are made ready by the loop itself, and not by the poll or a timer.
#[derive(Default)]
pub(crate) struct Lists {
    /// Deferred callbacks, and watched paths that have changes to report.
    pub(crate) defer: BTreeSet<SourceId>,
    pub(crate) post: BTreeSet<SourceId>,
    pub(crate) exit: BTreeSet<SourceId>,
}

/// Waits for its sources and dispatches them, on one thread.
///
/// Each iteration dispatches every ready source once, smaller priorities first. A callback is given
/// the loop, and may add, switch or remove any source, its own included.
pub struct EventLoop {
    pub(crate) poll: Poll,
    pub(crate) table: Table<Action>,
    pub(crate) timers: Timers,
    pub(crate) signals: Option<Signals>,
    pub(crate) paths: Option<crate::paths::Paths>,
    pub(crate) lists: Lists,
    pub(crate) pending: Vec<Pending>,
    pub(crate) current: Option<SourceId>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) exited: bool,
    pub(crate) report: Box<dyn FnMut(Failure)>,
}

#[derive(Debug)]
pub(crate) struct Shared {
    poller: std::sync::Weak<Poller>,
    pub(crate) woken: AtomicBool,
    pub(crate) exiting: AtomicBool,
}

/// Wakes or ends a loop from any thread.
#[derive(Clone, Debug)]
pub struct LoopHandle(Arc<Shared>);

impl LoopHandle {
    /// Makes the current or next [`EventLoop::run`] return without waiting.
    pub fn wake(&self) {
        self.0.woken.store(true, SeqCst);
        if let Some(poller) = self.0.poller.upgrade() {
            // It fails only if the loop's own descriptors have been closed behind its back.
            let _ = poller.notify();
        }
    }

    /// [`EventLoop::exit`], from any thread.
    pub fn exit(&self) {
        self.0.exiting.store(true, SeqCst);
        self.wake();
    }
}

impl EventLoop {
    /// A loop with no sources.
    ///
    /// # Errors
    /// If the system has no descriptors to give.
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let shared = Shared {
            poller: Arc::downgrade(&poll.poller),
            woken: AtomicBool::new(false),
            exiting: AtomicBool::new(false),
        };
        Ok(Self {
            poll,
            table: Table::new(),
            timers: Timers::default(),
            signals: None,
            paths: None,
            lists: Lists::default(),
            pending: Vec::new(),
            current: None,
            shared: Arc::new(shared),
            exited: false,
            report: Box::new(|failure| {
                let _ = io::stderr().write_all(format!("{failure}\n").as_bytes());
            }),
        })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> LoopHandle {
        LoopHandle(self.shared.clone())
    }

    /// Calls `report` for each callback that fails or panics. By default that goes to standard
    /// error.
    pub fn on_failure(&mut self, report: impl FnMut(Failure) + 'static) {
        self.report = Box::new(report);
    }

    /// Ends the loop: nothing more is dispatched, but for the [exit callbacks](Self::add_exit).
    pub fn exit(&mut self) {
        self.shared.exiting.store(true, SeqCst);
    }

    /// Whether the loop has ended.
    pub fn has_exited(&self) -> bool {
        self.exited
    }

    /// The source whose callback is running.
    pub fn current(&self) -> Option<SourceId> {
        self.current
    }

    /// Adds a source, switched on. Two sources cannot have one descriptor; give one a duplicate.
    ///
    /// The source may replace its descriptor, as a callback of [`add_io`](Self::add_io) may, and at
    /// the same cost.
    ///
    /// # Errors
    /// If its descriptor cannot be waited for, or another source has it.
    pub fn add_source(&mut self, source: impl Source) -> io::Result<SourceId> {
        self.add_descriptor(source, Access::Exclusive)
    }

    pub(crate) fn add_descriptor(
        &mut self,
        source: impl Source,
        access: Access,
    ) -> io::Result<SourceId> {
        let trigger = Trigger::Descriptor(Descriptor::new(access, source.interest()));
        let priority = source.priority();
        let id = self.add(trigger, Action::Source(Box::new(source)), Mode::On)?;
        self.set_priority(id, priority)?;
        Ok(id)
    }

    /// A source added as one-shot is removed once it has run.
    pub(crate) fn add(
        &mut self,
        trigger: Trigger,
        action: Action,
        mode: Mode,
    ) -> io::Result<SourceId> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let entry = Entry {
            serial: SERIAL.fetch_add(1, Relaxed),
            trigger,
            action: Some(action),
            priority: 0,
            mode,
            armed: false,
            throttled: false,
            transient: mode == Mode::OneShot,
            limit: None,
        };
        let id = self.table.insert(entry);
        if let Err(error) = self.update(id) {
            self.table.remove(id);
            return Err(error);
        }
        Ok(id)
    }

    /// Removes a source, and returns whether it was there. It is not dispatched again, even if it
    /// is ready in this iteration.
    pub fn remove(&mut self, id: SourceId) -> bool {
        // Taking an open descriptor out of the poll cannot fail.
        let _ = self.set_mode(id, Mode::Off);
        self.end_throttle(id);
        let Some(entry) = self.table.remove(id) else { return false };
        if let Trigger::Signal(cursor) = &entry.trigger {
            self.forget_signal(id, cursor.signal);
        }
        if let (Trigger::Path(changes), Some(paths)) = (&entry.trigger, &mut self.paths) {
            paths.forget(id, changes);
        }
        true
    }

    /// Whether a source is on, off or one-shot. `None` if it has been removed.
    pub fn mode(&self, id: SourceId) -> Option<Mode> {
        self.table.get(id).map(|entry| entry.mode)
    }

    /// Switches a source on, off or to one-shot.
    ///
    /// If a descriptor's own callback switches it on, it is watched once that callback returns. An
    /// error in doing so goes to [`on_failure`](Self::on_failure).
    ///
    /// # Errors
    /// If there is no such source, or its descriptor cannot be watched.
    pub fn set_mode(&mut self, id: SourceId, mode: Mode) -> io::Result<()> {
        self.entry(id)?.mode = mode;
        self.update(id)
    }

    /// Sets a source's priority, from the next iteration on. Smaller runs first; the default is 0.
    ///
    /// # Errors
    /// If there is no such source.
    pub fn set_priority(&mut self, id: SourceId, priority: i32) -> io::Result<()> {
        self.entry(id)?.priority = priority;
        Ok(())
    }

    /// Sets what a descriptor is watched for.
    ///
    /// # Errors
    /// If there is no such source, or it has no descriptor.
    pub fn set_interest(&mut self, id: SourceId, interest: Interest) -> io::Result<()> {
        let entry = self.table.get_mut(id).ok_or_else(removed)?;
        let Trigger::Descriptor(descriptor) = &mut entry.trigger else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "the source has no descriptor",
            ));
        };
        descriptor.set_interest(&self.poll, id.key(), interest)
    }

    /// Lets a source be dispatched `burst` times in each `interval`. It is then throttled until the
    /// interval is over, and what happens meanwhile waits for it; only a post callback skips those
    /// iterations. A burst of zero lifts the limit.
    ///
    /// # Errors
    /// If there is no such source.
    pub fn set_rate_limit(
        &mut self,
        id: SourceId,
        burst: u32,
        interval: Duration,
    ) -> io::Result<()> {
        self.end_throttle(id);
        let limit = RateLimit { burst, interval, window_ends: Duration::ZERO, used: 0 };
        self.entry(id)?.limit = (burst > 0).then(|| Box::new(limit));
        self.update(id)
    }

    fn entry(&mut self, id: SourceId) -> io::Result<&mut Entry<Action>> {
        self.table.get_mut(id).ok_or_else(removed)
    }

    pub(crate) fn end_throttle(&mut self, id: SourceId) {
        if let Some(entry) = self.table.get_mut(id)
            && entry.throttled
            && let Some(limit) = &entry.limit
        {
            entry.throttled = false;
            self.timers.remove(Clock::Monotonic, limit.window_ends, id);
        }
    }

    /// Arms or disarms a source to agree with its mode. One that cannot be armed is switched off.
    pub(crate) fn update(&mut self, id: SourceId) -> io::Result<()> {
        let Some(entry) = self.table.get_mut(id) else { return Ok(()) };
        let arm = entry.mode != Mode::Off && !entry.throttled;
        if entry.armed == arm {
            return Ok(());
        }
        entry.armed = arm;
        let update_list = |list: &mut BTreeSet<SourceId>| {
            if arm {
                list.insert(id);
            } else {
                list.remove(&id);
            }
            Ok(())
        };
        let outcome = match (&mut entry.trigger, arm) {
            (Trigger::Descriptor(descriptor), true) => match &entry.action {
                Some(Action::Source(source)) => {
                    descriptor.insert(&self.poll, id.key(), || source.fd())
                }
                // It is being dispatched, and will be armed when that is over.
                _ => {
                    entry.armed = false;
                    Ok(())
                }
            },
            (Trigger::Descriptor(descriptor), false) => descriptor.withdraw(&self.poll),
            (Trigger::Child(exit), true) => exit.arm(&self.poll, id.key()),
            (Trigger::Child(exit), false) => exit.disarm(&self.poll),
            (Trigger::Timer(it), true) => self.timers.insert(&self.poll, it.clock, it.due, id),
            (Trigger::Timer(it), false) => {
                self.timers.remove(it.clock, it.due, id);
                Ok(())
            }
            (Trigger::Path(changes), _) if arm && changes.is_empty() => Ok(()),
            (Trigger::Path(_), _) => update_list(&mut self.lists.defer),
            (Trigger::Signal(cursor), true) if !cursor.is_behind() => Ok(()),
            (Trigger::Signal(_) | Trigger::Defer, _) => update_list(&mut self.lists.defer),
            (Trigger::Post, _) => update_list(&mut self.lists.post),
            (Trigger::Exit, _) => update_list(&mut self.lists.exit),
        };
        if outcome.is_err() {
            entry.mode = Mode::Off;
            entry.armed = false;
        }
        outcome
    }

    /// Switches a source off, and reports why.
    #[cold]
    pub(crate) fn fail(&mut self, id: SourceId, reason: String) {
        let _ = self.set_mode(id, Mode::Off);
        (self.report)(Failure { source_id: id, reason });
    }
}

fn removed() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the source has been removed")
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        for id in self.table.ids() {
            let _ = self.set_mode(id, Mode::Off);
        }
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventLoop").field("sources", &self.table.len()).finish_non_exhaustive()
    }
}
