//! What the rows have in common, whichever library runs them.

use std::time::{Duration, Instant};

/// Where a rival's actors run.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Layout {
    OneThread,
    /// A work-stealing runtime with two threads.
    TwoWorkers,
    /// A thread for each actor.
    Apart,
}

impl Layout {
    pub fn name(self) -> &'static str {
        match self {
            Self::OneThread => "one thread",
            Self::TwoWorkers => "two workers",
            Self::Apart => "own threads",
        }
    }
}

pub const BY_HAND: &str = "tokio by hand";
pub const MAILBOX: usize = 1024;
pub const PACE: Duration = Duration::from_millis(1);

/// The sum of the numbers below `count`, which is what an actor that was sent them has added up.
pub fn sum_below(count: u64) -> u64 {
    count * (count - 1) / 2
}

/// Nanoseconds for each of `count` operations since `begun`.
pub fn each(begun: Instant, count: u64) -> f64 {
    begun.elapsed().as_secs_f64() * 1e9 / count as f64
}

pub fn nanoseconds_since(begun: Instant) -> f64 {
    each(begun, 1)
}

pub fn percentile(mut times: Vec<Duration>, percentile: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() - 1) * percentile / 100].as_secs_f64() * 1e9
}

/// Goes round a ring, and adds up the places that it visits.
#[derive(Clone, Copy)]
pub struct Token {
    hops_left: u64,
    pub trail: u64,
}

impl Token {
    pub fn new(hops: u64) -> Self {
        Self { hops_left: hops, trail: 0 }
    }

    pub fn visit(&mut self, place: usize) {
        self.hops_left -= 1;
        self.trail += place as u64;
    }

    pub fn is_spent(self) -> bool {
        self.hops_left == 0
    }

    /// The trail of a spent token that began at place 0.
    pub fn expected_trail(hops: u64, size: usize) -> u64 {
        (0..hops).map(|hop| hop % size as u64).sum()
    }
}
