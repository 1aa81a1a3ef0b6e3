//! What the loop watches, and how it is spoken of.

use std::fmt;
use std::os::fd::BorrowedFd;

use super::{EventLoop, Interest, Outcome, Ready};

/// A descriptor, and what to do when it is ready.
pub trait Source: 'static {
    /// The descriptor. It must be the same one for as long as the source is in a loop.
    fn fd(&self) -> BorrowedFd<'_>;

    /// What to wait for, until [`EventLoop::set_interest`] says otherwise.
    fn interest(&self) -> Interest {
        Interest::Read
    }

    /// Smaller runs first, until [`EventLoop::set_priority`] says otherwise.
    fn priority(&self) -> i32 {
        0
    }

    /// Called once in each turn in which the descriptor is ready. An error or a panic switches this
    /// source off, and is [reported](EventLoop::on_failure).
    fn dispatch(&mut self, event_loop: &mut EventLoop, ready: Ready) -> Outcome;
}

/// Names one source in one loop. Once the source is removed it names nothing, ever again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId {
    pub(super) serial: u64,
    pub(super) place: u32,
}

/// Whether a source is dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Whenever it is ready.
    On,
    /// Not until it is switched on again.
    Off,
    /// Once, and then it is off.
    OneShot,
}

/// A callback that returned an error or panicked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Its source, which is now off.
    pub source_id: SourceId,
    /// The error, or the panic's message.
    pub reason: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an event source was switched off: {:?}", self.reason)
    }
}

impl std::error::Error for Failure {}
