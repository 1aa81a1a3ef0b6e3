//! Timers, in one queue for each clock. The monotonic queue sets the poll's timeout; each of the
//! others has one timerfd, made when first needed.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;
#[cfg(target_os = "linux")]
use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};

use crate::{Poll, SourceId};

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
    pub(crate) fn now(self) -> Duration {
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
    /// How many earlier firings this one stands in for, because their iteration came too late.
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
    first: Start,
    period: Option<Duration>,
}

/// When a timer first fires.
#[derive(Clone, Copy, Debug)]
enum Start {
    After(Duration),
    #[cfg(target_os = "linux")]
    At(SystemTime),
}

impl Timer {
    /// Once, after this long.
    pub fn after(delay: Duration) -> Self {
        Self { clock: Clock::Monotonic, first: Start::After(delay), period: None }
    }

    /// At each multiple of the period, without drift.
    pub fn every(period: Duration) -> Self {
        Self::after(period).then_every(period)
    }

    /// Once, at this time of day, however the clock is set meanwhile.
    #[cfg(target_os = "linux")]
    pub fn at(time: SystemTime) -> Self {
        Self { clock: Clock::Realtime, first: Start::At(time), period: None }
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
        match self.first {
            Start::After(delay) => delay,
            #[cfg(target_os = "linux")]
            Start::At(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        }
    }

    pub(crate) fn schedule(self) -> io::Result<Schedule> {
        check(&self)?;
        let now = self.clock.now();
        let due = match self.first {
            Start::After(delay) => now.saturating_add(delay),
            #[cfg(target_os = "linux")]
            Start::At(time) => match time.duration_since(SystemTime::now()) {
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
pub(crate) struct Schedule {
    pub(crate) clock: Clock,
    pub(crate) due: Duration,
    pub(crate) period: Option<Duration>,
}

impl Schedule {
    /// Moves on to the first multiple of the period that is still to come. Returns how many it
    /// passed over.
    pub(crate) fn advance(&mut self) -> u64 {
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
pub(crate) const WAKE_TOKEN: usize = usize::MAX - 1;
/// No wait is longer, so that none overflows a system call's argument.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(crate) struct Timers {
    monotonic: Queue,
    #[cfg(target_os = "linux")]
    realtime: Option<TimerfdQueue>,
    #[cfg(target_os = "linux")]
    boottime: Option<TimerfdQueue>,
}

type Queue = BTreeSet<(Duration, SourceId)>;

/// The queue of a clock other than the monotonic one, with the timerfd that ends the wait for it.
#[cfg(target_os = "linux")]
struct TimerfdQueue {
    clock: Clock,
    queue: Queue,
    fd: crate::Registered<std::os::fd::OwnedFd>,
    set_for: Option<Duration>,
}

impl Timers {
    pub(crate) fn insert(
        &mut self,
        poll: &Poll,
        clock: Clock,
        due: Duration,
        id: SourceId,
    ) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        match clock {
            Clock::Realtime if self.realtime.is_none() => {
                self.realtime = Some(TimerfdQueue::new(poll, clock)?)
            }
            Clock::Boottime if self.boottime.is_none() => {
                self.boottime = Some(TimerfdQueue::new(poll, clock)?)
            }
            _ => {}
        }
        if let Some(queue) = self.queue(clock) {
            queue.insert((due, id));
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, clock: Clock, due: Duration, id: SourceId) {
        if let Some(queue) = self.queue(clock) {
            queue.remove(&(due, id));
        }
    }

    fn queue(&mut self, clock: Clock) -> Option<&mut Queue> {
        match clock {
            Clock::Monotonic => Some(&mut self.monotonic),
            #[cfg(target_os = "linux")]
            Clock::Realtime => self.realtime.as_mut().map(|it| &mut it.queue),
            #[cfg(target_os = "linux")]
            Clock::Boottime => self.boottime.as_mut().map(|it| &mut it.queue),
        }
    }

    #[cfg(target_os = "linux")]
    #[inline]
    fn timerfds(&mut self) -> impl Iterator<Item = &mut TimerfdQueue> {
        self.realtime.iter_mut().chain(&mut self.boottime)
    }

    /// Sets the timerfds, and returns how long the poll may wait for the monotonic queue's sake.
    #[inline]
    pub(crate) fn prepare(&mut self) -> io::Result<Option<Duration>> {
        #[cfg(target_os = "linux")]
        for timerfd in self.timerfds() {
            timerfd.set()?;
        }
        Ok(self
            .monotonic
            .first()
            .map(|(due, _)| due.saturating_sub(Clock::Monotonic.now()).min(LONGEST_WAIT)))
    }

    /// Calls `found` for each that is due, earliest first. They stay in their queues.
    #[inline]
    pub(crate) fn due(&mut self, mut found: impl FnMut(SourceId)) {
        let mut look = |clock: Clock, queue: &Queue| {
            if !queue.is_empty() {
                let now = clock.now();
                for &(_, id) in queue.iter().take_while(|(due, _)| *due <= now) {
                    found(id);
                }
            }
        };
        look(Clock::Monotonic, &self.monotonic);
        #[cfg(target_os = "linux")]
        for timerfd in self.timerfds() {
            look(timerfd.clock, &timerfd.queue);
        }
    }

    /// A timerfd has fired. Setting it again clears it, even if the clock has since been put back.
    pub(crate) fn fired(&mut self) {
        #[cfg(target_os = "linux")]
        for timerfd in self.timerfds() {
            timerfd.set_for = Some(Duration::MAX);
        }
    }
}

#[cfg(target_os = "linux")]
impl TimerfdQueue {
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
            fd: poll.register(fd, WAKE_TOKEN, crate::Interest::Read)?,
            set_for: None,
        })
    }

    fn set(&mut self) -> io::Result<()> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
        // Zero would disarm it, and the kernel counts in 63 bits of nanoseconds.
        let earliest = Duration::from_nanos(1);
        let latest = Duration::from_nanos(i64::MAX as u64);
        let first = self.queue.first().map(|(due, _)| (*due).clamp(earliest, latest));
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
