//! Threads, locks, time and panics. Nothing here knows about mail or plugins.

pub(crate) mod caller;
pub(crate) mod clock;
pub(crate) mod executor;
pub(crate) mod guard;
pub(crate) mod park;
pub(crate) mod spin;
pub(crate) mod stop;
pub(crate) mod sync;
pub(crate) mod threads;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A number that nothing else in this process has. Never zero.
pub(crate) fn fresh_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// The moment `wait` from now. Waits over 30 years are cut to that, so that none overflows.
pub(crate) fn deadline(wait: Duration) -> Instant {
    Instant::now() + wait.min(Duration::from_secs(30 * 365 * 24 * 3600))
}

/// Asks `done` with growing pauses until it holds, or `until` passes. For the engine's own rare
/// waits, so that the mail paths need not signal anything.
pub(crate) fn poll_until(until: Instant, mut done: impl FnMut() -> bool) -> bool {
    let mut pause = Duration::from_micros(20);
    while !done() {
        if Instant::now() >= until {
            return false;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(2));
    }
    true
}

/// How many cores this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}
