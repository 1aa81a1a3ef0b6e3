//! The clocks, and a timerfd that ends a wait by one of them.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

use crate::{Clock, Interest, Poll, Registered};

#[inline]
pub(crate) fn now(clock: Clock) -> Duration {
    let now = clock_gettime(match clock {
        Clock::Monotonic => ClockId::Monotonic,
        Clock::Realtime => ClockId::Realtime,
        Clock::Boottime => ClockId::Boottime,
    });
    now.try_into().unwrap_or_default()
}

pub(crate) struct Alarm {
    fd: Registered<OwnedFd>,
    set_for: Option<Duration>,
}

impl Alarm {
    pub(crate) fn new(poll: &Poll, clock: Clock, token: usize) -> io::Result<Self> {
        let id = match clock {
            Clock::Monotonic => TimerfdClockId::Monotonic,
            Clock::Realtime => TimerfdClockId::Realtime,
            Clock::Boottime => TimerfdClockId::Boottime,
        };
        let fd = timerfd_create(id, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Self { fd: poll.register(fd, token, Interest::Read)?, set_for: None })
    }

    /// Returns how long the poll may wait for its sake. Here there is no limit.
    pub(crate) fn set(&mut self, due: Option<Duration>) -> io::Result<Option<Duration>> {
        // Zero would disarm it, and the kernel counts in 63 bits of nanoseconds.
        let earliest = Duration::from_nanos(1);
        let latest = Duration::from_nanos(i64::MAX as u64);
        let due = due.map(|due| due.clamp(earliest, latest));
        if due != self.set_for {
            let it_value = due.unwrap_or_default().try_into().map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&*self.fd, TimerfdTimerFlags::ABSTIME, &once)?;
            self.set_for = due;
        }
        Ok(None)
    }

    /// Setting it again clears it, even if the clock has since been put back.
    pub(crate) fn fired(&mut self) {
        self.set_for = Some(Duration::MAX);
    }
}
