//! A brief wait for another thread, kept only while it pays. It saves a connection's thread a sleep
//! and a wake-up when a provider answers at once, or an asker asks again at once.

use std::time::{Duration, Instant};

const YIELD_FOR: Duration = Duration::from_micros(60);
/// A yield that takes longer has found the core busy with something else.
const TOO_LONG_AWAY: Duration = Duration::from_micros(500);
const LONGEST_SKIP: u16 = 1023;

/// After each try that does not pay, it skips twice as many.
#[derive(Default)]
pub(super) struct Linger {
    skip: u16,
    penalty: u16,
}

impl Linger {
    pub(super) fn until<T>(&mut self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return None;
        }
        let (begun, mut found) = (Instant::now(), look());
        while found.is_none() && begun.elapsed() < YIELD_FOR {
            std::thread::yield_now();
            found = look();
        }
        if found.is_some() && begun.elapsed() < TOO_LONG_AWAY {
            self.penalty /= 2;
        } else {
            (self.skip, self.penalty) = (self.penalty, (2 * self.penalty + 1).min(LONGEST_SKIP));
        }
        found
    }
}
