//! Timers, in one queue for each clock. The monotonic queue sets the poll's timeout; each of the
//! others has one alarm, made when first needed.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, SystemTime};

use crate::sys::{Alarm, now};
use crate::{Clock, Poll, SourceId};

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
            Start::At(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        }
    }

    pub(crate) fn schedule(self) -> io::Result<Schedule> {
        check(&self)?;
        let now = now(self.clock);
        let due = match self.first {
            Start::After(delay) => now.saturating_add(delay),
            Start::At(time) => match time.duration_since(SystemTime::now()) {
                Ok(ahead) => now.saturating_add(ahead),
                Err(behind) => now.saturating_sub(behind.duration()),
            },
        };
        Ok(Schedule { clock: self.clock, due, period: self.period })
    }
}

/// When the timer first fires, if that was given as a time of day.
pub fn time_of_day(timer: &Timer) -> Option<SystemTime> {
    match timer.first {
        Start::After(_) => None,
        Start::At(time) => Some(time),
    }
}

/// Checks that the timer can be added to a loop.
///
/// # Errors
/// If its period is zero.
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
        let late = now(self.clock).saturating_sub(self.due).as_nanos();
        let missed = late / period.as_nanos();
        self.due = self
            .due
            .saturating_add(Duration::from_nanos_u128(missed * period.as_nanos()))
            .saturating_add(period);
        missed as u64
    }
}

/// The poll's token for an alarm, which only ends the wait.
pub(crate) const WAKE_TOKEN: usize = usize::MAX - 1;
/// No wait is longer, so that none overflows a system call's argument.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(crate) struct Timers {
    monotonic: Queue,
    realtime: Option<AlarmQueue>,
    boottime: Option<AlarmQueue>,
}

type Queue = BTreeSet<(Duration, SourceId)>;

/// The queue of a clock other than the monotonic one, with the alarm that ends the wait for it.
struct AlarmQueue {
    clock: Clock,
    queue: Queue,
    alarm: Alarm,
}

impl Timers {
    pub(crate) fn insert(
        &mut self,
        poll: &Poll,
        clock: Clock,
        due: Duration,
        id: SourceId,
    ) -> io::Result<()> {
        match clock {
            Clock::Realtime if self.realtime.is_none() => {
                self.realtime = Some(AlarmQueue::new(poll, clock)?)
            }
            Clock::Boottime if self.boottime.is_none() => {
                self.boottime = Some(AlarmQueue::new(poll, clock)?)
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
            Clock::Realtime => self.realtime.as_mut().map(|it| &mut it.queue),
            Clock::Boottime => self.boottime.as_mut().map(|it| &mut it.queue),
        }
    }

    #[inline]
    fn alarms(&mut self) -> impl Iterator<Item = &mut AlarmQueue> {
        self.realtime.iter_mut().chain(&mut self.boottime)
    }

    /// Sets the alarms, and returns how long the poll may wait.
    #[inline]
    pub(crate) fn prepare(&mut self) -> io::Result<Option<Duration>> {
        let until = |(due, _): &(Duration, _)| due.saturating_sub(now(Clock::Monotonic));
        let mut wait = self.monotonic.first().map(|it| until(it).min(LONGEST_WAIT));
        for it in self.alarms() {
            let limit = it.alarm.set(it.queue.first().map(|(due, _)| *due))?;
            wait = wait.into_iter().chain(limit).min();
        }
        Ok(wait)
    }

    /// Calls `found` for each that is due, earliest first. They stay in their queues.
    #[inline]
    pub(crate) fn due(&mut self, mut found: impl FnMut(SourceId)) {
        let mut look = |clock: Clock, queue: &Queue| {
            if !queue.is_empty() {
                let now = now(clock);
                for &(_, id) in queue.iter().take_while(|(due, _)| *due <= now) {
                    found(id);
                }
            }
        };
        look(Clock::Monotonic, &self.monotonic);
        for it in self.alarms() {
            look(it.clock, &it.queue);
        }
    }

    /// An alarm has fired.
    pub(crate) fn fired(&mut self) {
        for it in self.alarms() {
            it.alarm.fired();
        }
    }
}

impl AlarmQueue {
    fn new(poll: &Poll, clock: Clock) -> io::Result<Self> {
        Ok(Self { clock, queue: Queue::new(), alarm: Alarm::new(poll, clock, WAKE_TOKEN)? })
    }
}
