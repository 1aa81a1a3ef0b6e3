//! The loop itself: adding, switching and removing sources. `turn` runs them.
//!
//! Invariant: a source is `armed` exactly while it is neither off nor resting; `update` restores
//! that after every change. So a descriptor is out of the poll before its source can be dropped.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::time::Duration;
use std::{fmt, io};

use polling::Poller;

use super::table::{Action, Entry, RateLimit, Table, Trigger};
use super::timers::Timers;
use super::turn::Pending;
use super::{Clock, Failure, Interest, Mode, Poll, Source, SourceId};

/// Waits for its sources and dispatches them, on one thread.
///
/// Each turn dispatches every ready source once, smaller priorities first. A callback is given the
/// loop, and may add, switch or remove any source, its own included.
pub struct EventLoop {
    pub(super) poll: Poll,
    pub(super) table: Table,
    pub(super) timers: Timers,
    #[cfg(target_os = "linux")]
    pub(super) paths: Option<super::paths::Paths>,
    /// The armed sources that a turn itself makes ready: defer, post and exit, in that order.
    pub(super) lists: [BTreeSet<SourceId>; 3],
    pub(super) pending: Vec<Pending>,
    pub(super) current: Option<SourceId>,
    pub(super) shared: Arc<Shared>,
    pub(super) exited: bool,
    pub(super) report: Box<dyn FnMut(Failure)>,
}

#[derive(Debug)]
pub(super) struct Shared {
    poller: std::sync::Weak<Poller>,
    pub(super) woken: AtomicBool,
    pub(super) exiting: AtomicBool,
}

/// Wakes or ends a loop from any thread.
#[derive(Clone, Debug)]
pub struct LoopHandle(Arc<Shared>);

impl LoopHandle {
    /// Makes the current or next [`EventLoop::run`] return without waiting.
    pub fn wake(&self) {
        self.0.woken.store(true, SeqCst);
        // It fails only if the loop's own descriptors have been closed behind its back.
        self.0.poller.upgrade().map(|poller| poller.notify());
    }

    /// [`EventLoop::exit`], from any thread.
    pub fn exit(&self) {
        self.0.exiting.store(true, SeqCst);
        self.wake();
    }
}

impl EventLoop {
    /// A loop with no sources.
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let shared = Shared {
            poller: Arc::downgrade(&poll.poller),
            woken: false.into(),
            exiting: false.into(),
        };
        Ok(Self {
            poll,
            table: Table::default(),
            timers: Timers::default(),
            #[cfg(target_os = "linux")]
            paths: None,
            lists: Default::default(),
            pending: Vec::new(),
            current: None,
            shared: Arc::new(shared),
            exited: false,
            report: Box::new(|failure| {
                drop(io::Write::write_all(&mut io::stderr(), format!("{failure}\n").as_bytes()))
            }),
        })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> LoopHandle {
        LoopHandle(self.shared.clone())
    }

    /// Calls `report` for each callback that fails or panics. By default that goes to standard error.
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
    pub fn add_source(&mut self, source: impl Source) -> io::Result<SourceId> {
        let (trigger, priority) =
            (Trigger::Descriptor(source.fd().as_raw_fd(), source.interest()), source.priority());
        let id = self.add(trigger, Action::Source(Box::new(source)), Mode::On)?;
        self.set_priority(id, priority).map(|()| id)
    }

    /// A source added as one-shot is removed once it has run.
    pub(super) fn add(
        &mut self,
        trigger: Trigger,
        action: Action,
        mode: Mode,
    ) -> io::Result<SourceId> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (serial, transient) = (SERIAL.fetch_add(1, Relaxed), mode == Mode::OneShot);
        let action = Some(action);
        let entry = Entry {
            serial,
            trigger,
            action,
            priority: 0,
            mode,
            armed: false,
            resting: false,
            transient,
            limit: None,
        };
        let id = self.table.insert(entry);
        self.update(id).inspect_err(|_| drop(self.table.remove(id))).map(|()| id)
    }

    /// Removes a source, and returns whether it was there. It is not dispatched again, even if it
    /// is ready in this turn.
    pub fn remove(&mut self, id: SourceId) -> bool {
        // Taking an open descriptor out of the poll cannot fail.
        let _ = self.set_mode(id, Mode::Off);
        self.end_rest(id);
        let Some(_entry) = self.table.remove(id) else { return false };
        #[cfg(target_os = "linux")]
        if let (Trigger::Path(changes), Some(paths)) = (&_entry.trigger, &mut self.paths) {
            paths.forget(id, changes);
        }
        true
    }

    /// Whether a source is on, off or one-shot. `None` if it has been removed.
    pub fn mode(&self, id: SourceId) -> Option<Mode> {
        self.table.get(id).map(|entry| entry.mode)
    }

    /// Switches a source on, off or to one-shot.
    pub fn set_mode(&mut self, id: SourceId, mode: Mode) -> io::Result<()> {
        self.entry(id)?.mode = mode;
        self.update(id)
    }

    /// Sets a source's priority, from the next turn on. Smaller runs first; the default is 0.
    pub fn set_priority(&mut self, id: SourceId, priority: i32) -> io::Result<()> {
        self.entry(id).map(|entry| entry.priority = priority)
    }

    /// Sets what a descriptor is watched for.
    pub fn set_interest(&mut self, id: SourceId, interest: Interest) -> io::Result<()> {
        let entry = self.entry(id)?;
        let Trigger::Descriptor(fd, current) = &mut entry.trigger else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "the source has no descriptor",
            ));
        };
        *current = interest;
        let (fd, armed) = (*fd, entry.armed);
        if armed { self.poll.modify(borrow(&fd), id.place as usize, interest) } else { Ok(()) }
    }

    /// Lets a source be dispatched `burst` times in each `interval`. It then rests until the
    /// interval is over, and what happens meanwhile waits for it; only a post callback skips those
    /// turns. A burst of zero lifts the limit.
    pub fn set_rate_limit(
        &mut self,
        id: SourceId,
        burst: u32,
        interval: Duration,
    ) -> io::Result<()> {
        self.end_rest(id);
        let limit = RateLimit { burst, interval, window_ends: Duration::ZERO, used: 0 };
        self.entry(id)?.limit = (burst > 0).then(|| limit.into());
        self.update(id)
    }

    fn entry(&mut self, id: SourceId) -> io::Result<&mut Entry> {
        self.table
            .get_mut(id)
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the source has been removed"))
    }

    pub(super) fn end_rest(&mut self, id: SourceId) {
        if let Some(Entry { resting: resting @ true, limit: Some(limit), .. }) =
            self.table.get_mut(id)
        {
            *resting = false;
            self.timers.remove(Clock::Monotonic, limit.window_ends, id);
        }
    }

    /// Arms or disarms a source to agree with its mode. One that cannot be armed is switched off.
    pub(super) fn update(&mut self, id: SourceId) -> io::Result<()> {
        let Some(entry) = self.table.get_mut(id) else { return Ok(()) };
        let arm = entry.mode != Mode::Off && !entry.resting;
        if std::mem::replace(&mut entry.armed, arm) == arm {
            return Ok(());
        }
        let mut list = |at: usize| {
            _ = if arm { self.lists[at].insert(id) } else { self.lists[at].remove(&id) };
            Ok(())
        };
        let outcome = match (&entry.trigger, arm) {
            (Trigger::Descriptor(fd, interest), true) => {
                self.poll.add(borrow(fd), id.place as usize, *interest)
            }
            (Trigger::Descriptor(fd, _), false) => self.poll.delete(borrow(fd)),
            (Trigger::Timer(it), true) => self.timers.insert(&self.poll, it.clock, it.due, id),
            (Trigger::Timer(it), false) => {
                self.timers.remove(it.clock, it.due, id);
                Ok(())
            }
            #[cfg(target_os = "linux")]
            (Trigger::Path(changes), _) if arm && changes.is_empty() => Ok(()),
            #[cfg(target_os = "linux")]
            (Trigger::Path(_), _) => list(0),
            (Trigger::Defer, _) => list(0),
            (Trigger::Post, _) => list(1),
            (Trigger::Exit, _) => list(2),
        };
        outcome.inspect_err(|_| (entry.mode, entry.armed) = (Mode::Off, false))
    }
}

/// The descriptor of a source in the table. The source itself may be out, being dispatched.
fn borrow(fd: &RawFd) -> BorrowedFd<'_> {
    #[expect(unsafe_code, reason = "the source cannot be asked while it is borrowed")]
    // SAFETY: a source keeps one descriptor open while it is in a loop, and outlives its entry.
    unsafe {
        BorrowedFd::borrow_raw(*fd)
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.table.ids().into_iter().for_each(|id| drop(self.set_mode(id, Mode::Off)));
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventLoop").field("sources", &self.table.len()).finish_non_exhaustive()
    }
}
