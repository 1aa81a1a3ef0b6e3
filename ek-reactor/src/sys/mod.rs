//! All that differs between systems. Each system's module gives the same names, so no other file of the
//! crate has a `cfg`.
//!
//! | Name | What it is | Linux | macOS and the BSDs | Windows |
//! |---|---|---|---|---|
//! | `AsFd`, `BorrowedFd`, `RawFd` | What can be polled | A descriptor | A descriptor | A socket |
//! | `Bell`, `Ringer` | Gives the poll a token, from any thread | A socket pair | A socket pair | A completion packet |
//! | `Signal`, `Listener` | Signals | `sigaction` | `sigaction` | Console events |
//! | `Exit` | A child's exit | A pidfd | A kqueue | A process handle |
//! | `Directories` | Changes to files | inotify | `notify`, which polls on the BSDs | `notify` |
//! | `Alarm`, `now` | Clocks that may jump | A timerfd | Short waits | Short waits |
//! | `Duplicate` | Another thread's stream | `dup3` | `dup2` | A duplicated socket |

#[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
mod bsd;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod linux;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod portable;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
pub use bsd::*;
#[cfg(any(target_os = "linux", target_os = "android"))]
pub use linux::*;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;
