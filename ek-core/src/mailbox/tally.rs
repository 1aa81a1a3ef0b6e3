//! A mailbox's counts by route, and how long senders have waited for it.
//!
//! For accepted and handled mail, the route of the latest message is *open*: its cell holds what the
//! other routes have of the total. So a streak on one route costs a comparison a message, a reader
//! never waits for the worker, and a mailbox with one kind of mail needs no table. Each table is
//! made by its first writer, which also tends to keep the senders' off the worker's cache lines.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::{Counts, Mailbox, Outcome};
use crate::base::sync::AtomicU64;

/// Each has one writer at a time: the worker, or whoever holds the mailbox's lock.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Accepted,
    Handled,
    Failed,
    Expired,
    Dropped,
    Dead,
}

/// A column's open route.
#[derive(Default)]
pub(super) struct Streak(AtomicU32);

/// Marks the cell of an open route.
const OPEN: u64 = 1 << 63;

/// One for each route.
type Cells = OnceLock<Box<[AtomicU64]>>;

#[derive(Default)]
pub(super) struct Tally {
    usual: [Cells; 2],
    rare: OnceLock<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    columns: [Cells; 4],
    waited_nanos: std::sync::atomic::AtomicU64,
}

/// A route's count as it was at some moment during the call, so that it never seems to fall.
fn read(cell: &AtomicU64, total: impl Fn() -> u64) -> u64 {
    loop {
        let value = cell.load(Acquire);
        if value & OPEN == 0 {
            return value;
        }
        // The cell is closed before another route's mail is added to the total.
        let total = total();
        if cell.load(Acquire) == value {
            return total - (value ^ OPEN);
        }
    }
}

impl Mailbox {
    /// To be called under the lock, before `total` grows.
    #[inline(always)]
    pub(super) fn note_accepting(&self, route: u32, total: u64) {
        if self.front.accepting.0.load(Relaxed) != route {
            self.begin_streak(Column::Accepted, &self.front.accepting, route, total);
        }
    }

    /// To be called by the worker, before `total` grows.
    #[inline(always)]
    pub(super) fn note_handling(&self, route: u32, total: u64) {
        if self.progress.handling.0.load(Relaxed) != route {
            self.begin_streak(Column::Handled, &self.progress.handling, route, total);
        }
    }

    #[inline(never)]
    fn begin_streak(&self, column: Column, streak: &Streak, route: u32, total: u64) {
        if total > 0 {
            let last = streak.0.load(Relaxed);
            let first_value = |it| AtomicU64::new(if it == last { OPEN } else { 0 });
            let cells = self.tally.usual[column as usize]
                .get_or_init(|| (0..self.owner.routes).map(first_value).collect());
            // The same sum closes the one and opens the other.
            for cell in [last, route].map(|it| &cells[it as usize]) {
                let value = cell.load(Relaxed);
                cell.store((total - (value & !OPEN)) | (!value & OPEN), Release);
            }
        }
        streak.0.store(route, Release);
    }

    /// For the columns that have no open route.
    #[cold]
    pub(super) fn tally(&self, column: Column, route: u32, messages: u64) {
        let cells = &self.tally.rare.get_or_init(Box::default).columns[column as usize - 2];
        let cells =
            cells.get_or_init(|| (0..self.owner.routes).map(|_| AtomicU64::new(0)).collect());
        cells[route as usize].fetch_add(messages, Release);
    }

    /// Adds each route's six counts, in the order of [`Column`], to `sums`, and returns their totals.
    pub(crate) fn add_by_route(&self, sums: &mut [[u64; 6]]) -> Counts {
        let (queue, mut totals) = (self.lock(), [0; 6]);
        let mut add = |route: usize, column: usize, count| {
            sums[route][column] += count;
            totals[column] += count;
        };
        let usual: [(&Streak, &dyn Fn() -> u64); 2] = [
            (&self.front.accepting, &|| queue.accepted),
            (&self.progress.handling, &|| self.progress.outcome(Outcome::Handled)),
        ];
        for (column, (streak, total)) in usual.into_iter().enumerate() {
            // In this order, since the table is made before a second route opens.
            let (so_far, open) = (total(), streak.0.load(Acquire));
            match self.tally.usual[column].get() {
                Some(cells) => {
                    (0..).zip(cells).for_each(|(at, it)| add(at, column, read(it, total)))
                }
                None => add(open as usize, column, so_far),
            }
        }
        for (column, cells) in (2..).zip(self.tally.rare.get().iter().flat_map(|it| &it.columns)) {
            let cells = cells.get().into_iter().flatten();
            (0..).zip(cells).for_each(|(at, it)| add(at, column, it.load(Acquire)));
        }
        let [_, handled, failed, expired, ..] = totals;
        self.counts_given(&queue, [handled, failed, expired])
    }

    pub(super) fn add_wait(&self, wait: Duration) {
        let waited = &self.tally.rare.get_or_init(Box::default).waited_nanos;
        waited.fetch_add(wait.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn waited(&self) -> Duration {
        Duration::from_nanos(self.tally.rare.get().map_or(0, |it| it.waited_nanos.load(Relaxed)))
    }
}
