//! The input that an instance's watched descriptors hold when it is told to leave.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;
use crate::time::after;

#[derive(Default)]
pub(crate) struct LastInput(Mutex<State>);

#[derive(Default)]
struct State {
    read_until: Option<Instant>,
    /// How many descriptors were let go before their backlogs had been read.
    unread: u64,
}

impl LastInput {
    /// Sets how long it may go on reading.
    pub(crate) fn allow(&self, time: Duration) {
        lock(&self.0).read_until = Some(after(Instant::now(), time));
    }

    pub(super) fn has_time(&self) -> bool {
        lock(&self.0).read_until.is_none_or(|until| Instant::now() < until)
    }

    pub(super) fn count_unread(&self, descriptors: u64) {
        lock(&self.0).unread += descriptors;
    }

    pub(crate) fn take_unread(&self) -> u64 {
        std::mem::take(&mut lock(&self.0).unread)
    }
}
