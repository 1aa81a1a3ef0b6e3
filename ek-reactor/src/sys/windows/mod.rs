//! Windows.

mod bell;
mod calls;
mod duplicate;
mod exit;
mod signal;

pub use super::portable::make_timeouts_precise;
pub(crate) use super::portable::{Alarm, Directories, WATCHES_ALL_THE_WAY, name_key};
pub(crate) use bell::{Bell, Ringer};
pub use calls::{AsFd, BorrowedFd};
pub(crate) use calls::{RawFd, each_once, explain, now, raw};
pub use duplicate::Duplicate;
pub use exit::Exit;
pub(crate) use signal::Listener;
pub use signal::{Signal, end_process};
