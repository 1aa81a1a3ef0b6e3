//! When a call that is asleep gives up, and when it wakes to look around before that.
//!
//! A call's own timeout is absolute. An ask that has none gives up once its target has made no
//! progress for the engine's timeout. Progress is sampled, so the ask may wait a fifth longer.

use std::time::{Duration, Instant};

use crate::time::after;

/// The first look comes after this fraction of the timeout, and none is further from the last than
/// the second fraction.
const FIRST_LOOK: u32 = 100;
const BETWEEN_LOOKS: u32 = 5;

/// How long a request stays where it is, before it begins to look for a better instance of its pool.
const FIRST_LOOK_IN_POOL: Duration = Duration::from_millis(1);

/// How long a call will wait.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    None,
    Absolute(Duration),
    WithoutProgress(Duration),
}

impl Limit {
    pub(super) fn duration(self) -> Option<Duration> {
        match self {
            Self::None => None,
            Self::Absolute(duration) | Self::WithoutProgress(duration) => Some(duration),
        }
    }
}

/// The times of a call that has gone to sleep.
pub(super) struct Timeout {
    /// When it first slept, or last saw progress.
    pub(super) since: Instant,
    last_look: Instant,
    looks: u8,
    /// What it saw at its last look.
    progress: Option<u64>,
}

impl Timeout {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, last_look: now, looks: 0, progress: None }
    }

    pub(super) fn deadline(&self, limit: Limit) -> Option<Instant> {
        Some(after(self.since, limit.duration()?))
    }

    /// When it must next wake.
    pub(super) fn wake_at(&self, limit: Limit, is_movable: bool) -> Option<Instant> {
        let (duration, deadline) = (limit.duration()?, self.deadline(limit)?);
        let first = duration / FIRST_LOOK;
        let pause = match limit {
            _ if is_movable && self.looks == 0 => first.min(FIRST_LOOK_IN_POOL),
            Limit::Absolute(_) if !is_movable => return Some(deadline),
            _ => first.saturating_mul(1 << (2 * self.looks).min(16)).min(duration / BETWEEN_LOOKS),
        };
        Some(after(self.last_look, pause.max(Duration::from_micros(1))).min(deadline))
    }

    /// Takes a look. Returns whether the time is up.
    pub(super) fn look(
        &mut self,
        now: Instant,
        limit: Limit,
        progress: impl FnOnce() -> u64,
    ) -> bool {
        if let Limit::WithoutProgress(_) = limit {
            let progress = progress();
            if self.progress.replace(progress).is_some_and(|earlier| earlier != progress) {
                self.since = now;
            }
        }
        self.last_look = now;
        self.looks = (self.looks + 1).min(8);
        self.deadline(limit).is_some_and(|deadline| now >= deadline)
    }
}
