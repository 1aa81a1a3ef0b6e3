//! Single system calls.

#![expect(unsafe_code, reason = "`kevent` and `dup2` onto a shared descriptor have no safe form")]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use polling::{Event, Events};
use rustix::event::kqueue::{self, EventFilter, EventFlags, ProcessEvents};
use rustix::io::{Errno, FdFlags};
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};

use crate::Clock;

/// kqueue reports reading and writing as two events.
pub(crate) fn each_once(events: &Events) -> impl Iterator<Item = Event> {
    let mut merged = BTreeMap::new();
    for event in events.iter() {
        let both = merged.entry(event.key).or_insert(event);
        both.readable |= event.readable;
        both.writable |= event.writable;
    }
    merged.into_values()
}

pub(crate) fn now(clock: Clock) -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    match clock {
        Clock::Monotonic => START.elapsed(),
        Clock::Realtime => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        // On macOS this one runs on during sleep, and that of `Instant` does not.
        Clock::Boottime => clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default(),
    }
}

/// A kqueue is readable while it has an event. `None` if the child has only just exited.
pub(crate) fn exit_descriptor(child: &Child) -> io::Result<Option<OwnedFd>> {
    let queue = kqueue::kqueue()?;
    let exit = EventFilter::Proc { pid: Pid::from_child(child), flags: ProcessEvents::EXIT };
    let change = kqueue::Event::new(exit, EventFlags::ADD, std::ptr::null_mut());
    let none: &mut [kqueue::Event] = &mut [];
    // SAFETY: the event names no descriptor that would have to stay open.
    match unsafe { kqueue::kevent(&queue, &[change], none, Some(Duration::ZERO)) } {
        Ok(_) => Ok(Some(queue)),
        Err(Errno::SRCH) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn duplicate_onto(from: BorrowedFd<'_>, to: &OwnedFd) -> io::Result<()> {
    // SAFETY: both numbers are open, and `to` is ours. The call is atomic, so `to` stays open.
    match unsafe { libc::dup2(from.as_raw_fd(), to.as_raw_fd()) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(rustix::io::fcntl_setfd(to, FdFlags::CLOEXEC)?),
    }
}
