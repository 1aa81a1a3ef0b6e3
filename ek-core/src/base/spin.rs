//! A brief wait before parking, kept only while it pays.
//!
//! First the thread spins, which catches a partner that is running on another core. Then it yields,
//! which lets a partner on this core run, and outlasts the waking of one that had parked. A stage
//! that fails is skipped for a while, twice as long each time.
//!
//! Two threads that yield to each other are both always runnable, and Linux takes tens of
//! milliseconds to move either to an idle core. A thread that it wakes goes there at once. So one
//! that keeps finding its partner after a single yield parks now and then, ever more rarely.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SPINS: u32 = 64;
const YIELD_FOR: Duration = Duration::from_micros(60);
/// A yield that comes back later than this gave the core to a thread that would not give it back,
/// where a parked thread would have been woken ahead of it.
const TOO_LONG_AWAY: Duration = Duration::from_micros(500);

/// After how many single yields it parks: at each power of two in this range, and then at
/// each multiple of the last.
const PARK_AFTER: std::ops::RangeInclusive<u16> = 16..=1024;

/// Whether one stage is worth trying.
#[derive(Clone, Copy)]
struct Habit {
    skip: u16,
    penalty: u16,
}

impl Habit {
    const NEW: Self = Self { skip: 0, penalty: 0 };

    #[inline]
    fn attempt(&mut self, longest_skip: u16, stage: impl FnOnce() -> bool) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let paid = stage();
        if paid {
            self.penalty -= self.penalty.div_ceil(4);
        } else {
            self.skip = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(longest_skip);
        }
        paid
    }
}

/// How far a wait may go before it parks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linger {
    Never,
    /// For a thread that has other futures to poll.
    Spin,
    SpinAndYield,
}

/// What a thread has learned about one kind of wait.
#[derive(Clone, Copy)]
pub(crate) struct Spin {
    spinning: Habit,
    yielding: Habit,
    /// Waits that a single yield ended, since spinning last paid steadily.
    handovers: u16,
}

impl Spin {
    pub(crate) const fn new() -> Self {
        Self { spinning: Habit::NEW, yielding: Habit::NEW, handovers: 0 }
    }

    /// Waits until `ready`, or for as long as that has been worth it. Tells which.
    #[inline]
    pub(crate) fn until(&mut self, linger: Linger, ready: impl Fn() -> bool) -> bool {
        let spin = || {
            (0..SPINS).any(|_| {
                std::hint::spin_loop();
                ready()
            })
        };
        if linger >= Linger::Spin && self.spinning.attempt(255, spin) {
            if self.spinning.penalty == 0 {
                self.handovers = 0;
            }
            return true;
        }
        linger >= Linger::SpinAndYield && self.yield_until(&ready) || ready()
    }

    #[inline(never)]
    fn yield_until(&mut self, ready: &dyn Fn() -> bool) -> bool {
        let (before, (least, most)) = (self.handovers, PARK_AFTER.into_inner());
        if before >= least && before.is_power_of_two() {
            self.handovers = if before > most { most } else { before } + 1;
            self.spinning.skip = 0;
            return false;
        }
        self.yielding.attempt(1023, || {
            let (begun, mut at_once) = (Instant::now(), true);
            loop {
                std::thread::yield_now();
                let (ready, waited) = (ready(), begun.elapsed());
                if ready || waited > YIELD_FOR {
                    self.handovers += u16::from(at_once);
                    return ready && waited < TOO_LONG_AWAY;
                }
                at_once = false;
            }
        })
    }
}

/// [`Spin::until`] for a caller that has nowhere to keep what it learns.
#[inline]
pub(crate) fn spin_until(linger: Linger, ready: impl Fn() -> bool) -> bool {
    thread_local!(static SPIN: Cell<Spin> = const { Cell::new(Spin::new()) });
    let mut spin = SPIN.get();
    let ready = spin.until(linger, ready);
    SPIN.set(spin);
    ready
}
