//! Sockets in the place of descriptors, and the clocks.

use std::io;
use std::os::windows::io::{AsRawSocket, AsSocket, BorrowedSocket, RawSocket};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use polling::{Event, Events};

use crate::Clock;

/// What a loop can wait for. On Windows that is a socket, and on Unix this is std's trait.
pub trait AsFd {
    /// Borrows it.
    fn as_fd(&self) -> BorrowedFd<'_>;
}

impl<T: AsSocket> AsFd for T {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.as_socket()
    }
}

/// A borrowed socket. On Unix this is std's borrowed descriptor.
pub type BorrowedFd<'a> = BorrowedSocket<'a>;

pub(crate) type RawFd = RawSocket;

pub(crate) fn raw(fd: BorrowedFd<'_>) -> RawFd {
    fd.as_raw_socket()
}

/// Only sockets get as far as the poll, and it refuses none for its kind.
pub(crate) fn explain(error: io::Error) -> io::Error {
    error
}

/// A wait has one event for each socket.
pub(crate) fn each_once(events: &Events) -> impl Iterator<Item = Event> {
    events.iter()
}

pub(crate) fn now(clock: Clock) -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    match clock {
        Clock::Monotonic | Clock::Boottime => START.elapsed(),
        Clock::Realtime => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}
