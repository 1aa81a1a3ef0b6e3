//! A brief spin before parking, kept only while it pays.

use std::cell::Cell;
use std::sync::LazyLock;

const LONGEST: u32 = 256;

/// What a thread has learned about one kind of wait.
#[derive(Clone, Copy)]
pub(crate) struct Spin {
    rounds: u32,
}

impl Spin {
    pub(crate) const fn new() -> Self {
        Self { rounds: LONGEST }
    }

    /// Spins until `ready`, or for as long as spinning has been worth it. Tells which.
    #[inline]
    pub(crate) fn until(&mut self, ready: impl Fn() -> bool) -> bool {
        static PARALLEL: LazyLock<bool> = LazyLock::new(|| !cfg!(test) && super::cores() > 1);
        if *PARALLEL {
            for _ in 0..self.rounds {
                if ready() {
                    self.rounds = LONGEST;
                    return true;
                }
                std::hint::spin_loop();
            }
            self.rounds = (self.rounds / 2).max(16);
        }
        ready()
    }
}

/// [`Spin::until`] for a caller that has nowhere to keep what it learns.
#[inline]
pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
    thread_local!(static SPIN: Cell<Spin> = const { Cell::new(Spin::new()) });
    let mut spin = SPIN.get();
    let ready = spin.until(ready);
    SPIN.set(spin);
    ready
}
