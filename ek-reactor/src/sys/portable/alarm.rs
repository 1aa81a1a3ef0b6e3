//! Waits for a clock that may jump, by looking at it again and again.

use std::io;
use std::time::Duration;

use crate::sys::now;
use crate::{Clock, Poll};

/// How late a timer may be after its clock has been set, or the machine has been suspended.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub(crate) struct Alarm(Clock);

impl Alarm {
    pub(crate) fn new(_: &Poll, clock: Clock, _token: usize) -> io::Result<Self> {
        Ok(Self(clock))
    }

    /// Returns how long the poll may wait for its sake.
    pub(crate) fn set(&mut self, due: Option<Duration>) -> io::Result<Option<Duration>> {
        Ok(due.map(|due| due.saturating_sub(now(self.0)).min(BETWEEN_LOOKS)))
    }

    pub(crate) fn fired(&mut self) {}
}
