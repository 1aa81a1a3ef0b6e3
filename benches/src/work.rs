//! What is measured, in terms that every library can follow. Each run checks its result.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// This many askers each ask an actor of their own, one ask after another.
    Ask { pairs: usize },
    /// Senders share the count between them, all to one actor.
    Notices { senders: usize },
    /// One publisher, and this many subscribers that each get everything.
    Broadcast { subscribers: usize },
    /// One token goes round this many actors.
    Ring { size: usize },
    /// One ask a millisecond. The result is this percentile of their times.
    Paced { percentile: usize },
}

/// Where the actors run.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Layout {
    OneThread,
    /// A work-stealing runtime with two threads.
    TwoWorkers,
    /// A thread for each actor.
    Apart,
}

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

pub fn percentile(mut times: Vec<Duration>, percentile: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() - 1) * percentile / 100].as_secs_f64() * 1e9
}
