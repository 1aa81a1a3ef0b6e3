//! What stands in for Linux's timerfd and inotify on the other systems.

mod alarm;
mod directories;

pub(crate) use alarm::Alarm;
pub(crate) use directories::{Directories, WATCHES_ALL_THE_WAY, name_key};

/// Has this thread's timeouts be on time. This system has no setting for that.
pub fn make_timeouts_precise() {}
