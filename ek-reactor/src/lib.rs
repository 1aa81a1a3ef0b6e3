//! An event loop for descriptors, timers and signals, run by priority. It needs no engine.
//!
//! ```
//! use std::net::UdpSocket;
//! use std::time::Duration;
//!
//! use ek_reactor::{EventLoop, Interest, Timer};
//!
//! let (ours, theirs) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
//! theirs.connect(ours.local_addr()?)?;
//! let mut event_loop = EventLoop::new()?;
//! event_loop.add_timer(Timer::after(Duration::from_millis(1)), move |_, _| Ok(theirs.send(b"!").map(drop)?))?;
//! event_loop.add_io(ours, Interest::Read, |event_loop, socket, _| {
//!     socket.recv(&mut [0])?;
//!     event_loop.exit();
//!     Ok(())
//! })?;
//! event_loop.rloop()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! ek-core re-exports this crate as `ek_core::reactor`. Its plugins get the same events as mail: see
//! `Ctx::every` and its neighbours.

mod builtin;
mod change;
mod clock;
mod descriptor;
mod dispatch;
mod event_loop;
mod panic;
mod path_source;
mod paths;
mod poll;
mod signal_source;
mod signals;
mod source;
mod sys;
mod table;
mod timers;

pub use clock::Clock;
pub use event_loop::{EventLoop, LoopHandle, Source};
pub use poll::{Interest, Poll, Ready, Registered};
pub use source::{Failure, Mode, SourceId};
pub use sys::{AsFd, BorrowedFd, Signal};
pub use timers::{Tick, Timer};

/// What ek-core needs in order to deliver events as mail. This is not a stable interface.
#[doc(hidden)]
pub mod __host {
    pub use crate::builtin::add_exit_of;
    pub use crate::panic::catch_panic;
    pub use crate::paths::note_change;
    pub use crate::poll::is_readable;
    pub use crate::sys::{Duplicate, Exit, end_process, make_timeouts_precise};
    pub use crate::timers::{check, tick, time_of_day};
}
