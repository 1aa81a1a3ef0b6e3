//! An event loop for descriptors, timers and signals, run by priority. It needs no engine.
//!
//! ```
//! use std::io::{Read, Write};
//! use std::time::Duration;
//!
//! use ek_reactor::{EventLoop, Interest, Timer};
//!
//! let (reader, mut writer) = std::io::pipe()?;
//! let mut event_loop = EventLoop::new()?;
//! event_loop.add_timer(Timer::after(Duration::from_millis(1)), move |_, _| Ok(writer.write_all(b"!")?))?;
//! event_loop.add_io(reader, Interest::Read, |event_loop, reader, _| {
//!     reader.read_exact(&mut [0])?;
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
mod descriptor;
mod dispatch;
mod duplicate;
mod event_loop;
mod panic;
#[cfg(target_os = "linux")]
mod path_source;
#[cfg(target_os = "linux")]
mod paths;
mod poll;
mod signal;
mod signal_source;
mod source;
mod table;
mod timers;

pub use event_loop::{EventLoop, LoopHandle, Source};
pub use poll::{Interest, Poll, Ready, Registered};
pub use signal::Signal;
pub use source::{Failure, Mode, SourceId};
pub use timers::{Clock, Tick, Timer};

/// What ek-core needs in order to deliver events as mail. This is not a stable interface.
#[doc(hidden)]
pub mod __host {
    #[cfg(target_os = "linux")]
    pub use crate::builtin::exit_descriptor;
    pub use crate::duplicate::Duplicate;
    pub use crate::panic::catch_panic;
    #[cfg(target_os = "linux")]
    pub use crate::paths::note_change;
    pub use crate::signal::end_process;
    pub use crate::timers::{check, tick};
}
