//! Timers, in one queue for each clock. The monotonic queue sets the poll's timeout; each of the
//! others has one timerfd, made when first needed.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::{Poll, SourceId};

/// What a timer goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// Never jumps, and stands still while the machine is suspended.
    Monotonic,
    /// The time of day, which can be set.
    #[cfg(target_os = "linux")]
    Realtime,
    /// Never jumps, and runs on while the machine is suspended.
    #[cfg(target_os = "linux")]
    Boottime,
}

impl Clock {
    pub(super) fn now(self) -> Duration {
        let now = clock_gettime(match self {
            Self::Monotonic => ClockId::Monotonic,
            #[cfg(target_os = "linux")]
            Self::Realtime => ClockId::Realtime,
            #[cfg(target_os = "linux")]
            Self::Boottime => ClockId::Boottime,
        });
        now.try_into().unwrap_or_default()
    }
}

/// One firing of a timer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tick {
    /// How many earlier firings this one stands in for, because their turn came too late.
    pub missed: u64,
}

/// Makes a tick that stands in for `missed` earlier ones.
#[inline]
pub fn tick(missed: u64) -> Tick {
    Tick { missed }
}

/// When a timer fires. It counts from when it is added.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Timer {
    clock: Clock,
    first: Result<Duration, SystemTime>,
    period: Option<Duration>,
}

impl Timer {
    /// Once, after this long.
    pub fn after(delay: Duration) -> Self {
        Self { clock: Clock::Monotonic, first: Ok(delay), period: None }
    }

    /// At each multiple of the period, without drift.
    pub fn every(period: Duration) -> Self {
        Self::after(period).then_every(period)
    }

    /// Once, at this time of day, however the clock is set meanwhile.
    #[cfg(target_os = "linux")]
    pub fn at(time: SystemTime) -> Self {
        Self { clock: Clock::Realtime, first: Err(time), period: None }
    }

    /// And from then on at each multiple of the period, which must not be zero.
    pub fn then_every(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }

    /// By this clock, and not the monotonic one.
    pub fn on(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// The clock that it goes by.
    #[inline]
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// The time between firings, or `None` if it fires only once.
    #[inline]
    pub fn period(&self) -> Option<Duration> {
        self.period
    }

    /// The time from now until the first firing, were it added now. This is zero for a time of day
    /// that has passed.
    pub fn delay(&self) -> Duration {
        self.first.unwrap_or_else(|time| time.duration_since(SystemTime::now()).unwrap_or_default())
    }

    pub(super) fn schedule(self) -> io::Result<Schedule> {
        check(&self)?;
        let now = self.clock.now();
        let due = match self.first {
            Ok(delay) => now.saturating_add(delay),
            Err(time) => match time.duration_since(SystemTime::now()) {
                Ok(ahead) => now.saturating_add(ahead),
                Err(behind) => now.saturating_sub(behind.duration()),
            },
        };
        Ok(Schedule { clock: self.clock, due, period: self.period })
    }
}

/// Fails if the timer cannot be added to a loop, which is when its period is zero.
pub fn check(timer: &Timer) -> io::Result<()> {
    if timer.period == Some(Duration::ZERO) {
        let text = "a timer's period must not be zero";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) clock: Clock,
    pub(super) due: Duration,
    pub(super) period: Option<Duration>,
}

impl Schedule {
    /// Moves on to the first multiple of the period that is still to come. Returns how many it passed over.
    pub(super) fn advance(&mut self) -> u64 {
        let Some(period) = self.period else { return 0 };
        let late = self.clock.now().saturating_sub(self.due).as_nanos();
        let missed = late / period.as_nanos();
        self.due = self
            .due
            .saturating_add(Duration::from_nanos_u128(missed * period.as_nanos()))
            .saturating_add(period);
        missed as u64
    }
}

/// The poll's token for a timerfd, which only ends the wait.
pub(super) const WAKE_TOKEN: usize = usize::MAX - 1;
/// No wait is longer, so that none overflows a system call's argument.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Timers {
    monotonic: Queue,
    #[cfg(target_os = "linux")]
    others: [Option<Alarmed>; 2],
}

type Queue = BTreeSet<(Duration, SourceId)>;

#[cfg(target_os = "linux")]
struct Alarmed {
    clock: Clock,
    queue: Queue,
    fd: super::Registered<std::os::fd::OwnedFd>,
    set_for: Option<Duration>,
}

impl Timers {
    pub(super) fn insert(
        &mut self,
        poll: &Poll,
        clock: Clock,
        due: Duration,
        id: SourceId,
    ) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(place @ None) = (clock as usize).checked_sub(1).map(|at| &mut self.others[at]) {
            *place = Some(Alarmed::new(poll, clock)?);
        }
        self.queue(clock).map(|queue| queue.insert((due, id)));
        Ok(())
    }

    pub(super) fn remove(&mut self, clock: Clock, due: Duration, id: SourceId) {
        self.queue(clock).map(|queue| queue.remove(&(due, id)));
    }

    fn queue(&mut self, clock: Clock) -> Option<&mut Queue> {
        match clock {
            Clock::Monotonic => Some(&mut self.monotonic),
            #[cfg(target_os = "linux")]
            other => self.others[other as usize - 1].as_mut().map(|it| &mut it.queue),
        }
    }

    /// Sets the timerfds, and returns how long the poll may wait for the monotonic queue's sake.
    #[inline]
    pub(super) fn prepare(&mut self) -> io::Result<Option<Duration>> {
        #[cfg(target_os = "linux")]
        self.others.iter_mut().flatten().try_for_each(Alarmed::set)?;
        Ok(self
            .monotonic
            .first()
            .map(|(due, _)| due.saturating_sub(Clock::Monotonic.now()).min(LONGEST_WAIT)))
    }

    /// Calls `found` for each that is due, earliest first. They stay in their queues.
    #[inline]
    pub(super) fn due(&mut self, mut found: impl FnMut(SourceId)) {
        let mut look = |clock: Clock, queue: &Queue| {
            if !queue.is_empty() {
                let now = clock.now();
                queue.iter().take_while(|(due, _)| *due <= now).for_each(|&(_, id)| found(id));
            }
        };
        look(Clock::Monotonic, &self.monotonic);
        #[cfg(target_os = "linux")]
        self.others.iter().flatten().for_each(|it| look(it.clock, &it.queue));
    }

    /// A timerfd has fired. Setting it again clears it, even if the clock has since been put back.
    pub(super) fn fired(&mut self) {
        #[cfg(target_os = "linux")]
        self.others.iter_mut().flatten().for_each(|it| it.set_for = Some(Duration::MAX));
    }
}

#[cfg(target_os = "linux")]
impl Alarmed {
    fn new(poll: &Poll, clock: Clock) -> io::Result<Self> {
        use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
        let id = if clock == Clock::Realtime {
            TimerfdClockId::Realtime
        } else {
            TimerfdClockId::Boottime
        };
        let fd = timerfd_create(id, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Self {
            clock,
            queue: Queue::new(),
            fd: poll.register(fd, WAKE_TOKEN, super::Interest::Read)?,
            set_for: None,
        })
    }

    fn set(&mut self) -> io::Result<()> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
        // Zero would disarm it, and the kernel counts in 63 bits of nanoseconds.
        let range = (Duration::from_nanos(1), Duration::from_nanos(i64::MAX as u64));
        let first = self.queue.first().map(|(due, _)| (*due).clamp(range.0, range.1));
        if first != self.set_for {
            let it_value = first.unwrap_or_default().try_into().map_err(io::Error::other)?;
            timerfd_settime(
                &*self.fd,
                TimerfdTimerFlags::ABSTIME,
                &Itimerspec { it_interval: Timespec::default(), it_value },
            )?;
            self.set_for = first;
        }
        Ok(())
    }
}
