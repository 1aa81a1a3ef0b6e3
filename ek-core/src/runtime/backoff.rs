//! A brief wait before parking, kept only while it pays.
//!
//! First the thread spins, which catches a partner that is running on another core. Then it yields,
//! which lets a partner on this core run, and outlasts the waking of one that had parked. A stage
//! that fails is skipped for a while, twice as long each time.

use std::time::{Duration, Instant};

const SPINS: u32 = 64;
const YIELD_FOR: Duration = Duration::from_micros(60);

/// The same, inside a poll by an executor that may have other tasks. To be woken by another thread
/// costs such a task about as much.
const YIELD_IN_POLL_FOR: Duration = Duration::from_micros(10);

/// A yield that comes back later than this gave the core to a thread that would not give it back.
/// A parked thread would have been woken ahead of that one.
const TOO_LONG_AWAY: Duration = Duration::from_micros(500);

/// How long a thread keeps away from memory that another is busy with.
const PAUSE: Duration = Duration::from_micros(5);

/// Whether a waiting thread may spin before it parks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spin {
    Never,
    Briefly,
}

/// What a thread has learned about one kind of wait.
#[derive(Clone, Copy)]
pub(super) struct Backoff {
    spinning: Tactic,
    yielding: Tactic,
    yield_for: Duration,
}

/// Whether one way of waiting is worth trying.
#[derive(Clone, Copy)]
pub(super) struct Tactic {
    /// How many more waits pass this stage over.
    skip: u16,
    /// How many do after its next failure.
    penalty: u16,
    largest_penalty: u16,
}

impl Tactic {
    pub(super) const fn new(largest_penalty: u16) -> Self {
        Self { skip: 0, penalty: 0, largest_penalty }
    }

    /// Calls `wait`, which says whether it paid, unless it is to be skipped.
    pub(super) fn attempt(&mut self, wait: impl FnOnce() -> bool) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let paid = wait();
        if paid {
            self.penalty -= self.penalty.div_ceil(4);
        } else {
            self.skip = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(self.largest_penalty);
        }
        paid
    }
}

impl Backoff {
    pub(super) const fn new() -> Self {
        Self { spinning: Tactic::new(255), yielding: Tactic::new(1023), yield_for: YIELD_FOR }
    }

    pub(super) const fn in_poll() -> Self {
        Self { yield_for: YIELD_IN_POLL_FOR, ..Self::new() }
    }

    /// Spins and then yields until `ready`, for as long as that has been worth it. Returns `ready`.
    pub(super) fn wait(&mut self, ready: impl Fn() -> bool) -> bool {
        let spin = || {
            (0..SPINS).any(|_| {
                std::hint::spin_loop();
                ready()
            })
        };
        let give_way = || yield_until(self.yield_for, &ready);
        self.spinning.attempt(spin) || self.yielding.attempt(give_way) || ready()
    }
}

/// Returns whether `ready` came true soon enough to have been worth it.
fn yield_until(limit: Duration, ready: &dyn Fn() -> bool) -> bool {
    let begun = Instant::now();
    loop {
        std::thread::yield_now();
        if ready() {
            return begun.elapsed() < TOO_LONG_AWAY;
        }
        if begun.elapsed() > limit {
            return false;
        }
    }
}

/// Spins for a few microseconds without touching shared memory. Returns `false` at once if it may not.
pub(crate) fn pause(spin: Spin) -> bool {
    if spin == Spin::Never {
        return false;
    }
    let until = Instant::now() + PAUSE;
    while Instant::now() < until {
        std::hint::spin_loop();
    }
    true
}
