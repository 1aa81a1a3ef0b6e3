//! Single system calls.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::process::Child;

use polling::{Event, Events};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// epoll has one event for each descriptor.
#[inline]
pub(crate) fn each_once(events: &Events) -> impl Iterator<Item = Event> {
    events.iter()
}

pub(crate) fn exit_descriptor(child: &Child) -> io::Result<Option<OwnedFd>> {
    Ok(Some(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?))
}

#[expect(unsafe_code, reason = "the safe `dup3` needs a descriptor that is not shared")]
pub(crate) fn duplicate_onto(from: BorrowedFd<'_>, to: &OwnedFd) -> io::Result<()> {
    // SAFETY: both numbers are open, and `to` is ours. The call is atomic, so `to` stays open.
    match unsafe { libc::dup3(from.as_raw_fd(), to.as_raw_fd(), libc::O_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Has this thread's timeouts be on time. Linux would add 50 µs to each.
pub fn make_timeouts_precise() {
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
}
