//! How a program ends: its actors report numbers, whose sum is known beforehand.

use std::sync::mpsc;
use std::time::Instant;

use ek_core::MainEngine;

use crate::engines::LONG;
use crate::work::nanoseconds_since;

pub struct Expected {
    pub reports: usize,
    pub sum: u64,
}

/// Where a plugin reports.
pub type Reporter = mpsc::Sender<u64>;

impl Expected {
    /// Times ek-core from `open` to the last report, checks the sum, and closes the engine.
    pub fn time(
        self,
        engine: MainEngine,
        reports: mpsc::Receiver<u64>,
        open: impl FnOnce(),
    ) -> f64 {
        let begun = Instant::now();
        open();
        let sum: u64 = (0..self.reports).map(|_| reports.recv_timeout(LONG).unwrap()).sum();
        let time = nanoseconds_since(begun);
        assert_eq!(sum, self.sum, "ek-core's result is wrong");
        engine.close().unwrap();
        time
    }
}

/// Adds up a known number of numbers, for a report.
pub struct Tally {
    left: u64,
    sum: u64,
}

impl Tally {
    pub fn new(numbers: u64) -> Self {
        Self { left: numbers, sum: 0 }
    }

    /// Returns the sum if this number is the last.
    pub fn add(&mut self, number: u64) -> Option<u64> {
        self.left -= 1;
        self.sum += number;
        (self.left == 0).then_some(self.sum)
    }
}
