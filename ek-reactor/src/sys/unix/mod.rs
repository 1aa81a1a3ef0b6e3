//! What every Unix shares.

mod bell;
mod duplicate;
mod exit;
mod fd;
mod signal;

pub use std::os::fd::{AsFd, BorrowedFd};

pub(crate) use bell::{Bell, Ringer};
pub use duplicate::Duplicate;
pub use exit::Exit;
pub(crate) use fd::{RawFd, explain, raw};
pub(crate) use signal::Listener;
pub use signal::{Signal, end_process};
