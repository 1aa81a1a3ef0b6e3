//! A mailbox's counts by route, and how long senders have waited for it.
//!
//! Accepted and handled mail is entered in its column only when the route changes. Until then its
//! route has what the others leave of the total. So a streak on one route costs a comparison a
//! message, and a mailbox with one kind of mail needs no table. Each table is made by its first
//! writer, which also tends to keep the senders' off the worker's cache lines.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::{Counts, Mailbox};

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

/// The route of a column's latest messages.
#[derive(Default)]
pub(super) struct Streak(AtomicU32);

/// A count for each route, and then their sum.
type Cells = OnceLock<Box<[AtomicU64]>>;

#[derive(Default)]
pub(super) struct Tally {
    usual: [Cells; 2],
    rare: OnceLock<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    columns: [Cells; 4],
    waited_nanos: AtomicU64,
}

fn add(cell: &AtomicU64, messages: u64) {
    cell.store(cell.load(Relaxed) + messages, Relaxed);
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
        if total > 0
            && let [cells @ .., sum] = self.cells(column)
        {
            add(&cells[streak.0.load(Relaxed) as usize], total - sum.load(Relaxed));
            sum.store(total, Relaxed);
        }
        streak.0.store(route, Release);
    }

    /// For the columns that have no streaks.
    #[cold]
    pub(super) fn tally(&self, column: Column, route: u32, messages: u64) {
        add(&self.cells(column)[route as usize], messages);
    }

    #[inline(always)]
    fn cells(&self, column: Column) -> &[AtomicU64] {
        let rare = || &self.tally.rare.get_or_init(Box::default).columns[column as usize - 2];
        let cells = self.tally.usual.get(column as usize).unwrap_or_else(rare);
        cells.get_or_init(|| (0..=self.owner.routes).map(|_| 0.into()).collect())
    }

    /// Adds each route's six counts, in the order of [`Column`], to `sums`, and returns their totals.
    /// What the worker counts may lag while it works; the rest is exact.
    pub(crate) fn add_by_route(&self, sums: &mut [[u64; 6]]) -> Counts {
        let (totals, _no_senders) = self.counts_and_lock();
        let Counts { accepted, handled, failed, expired, dropped, dead, .. } = totals;
        let streaks = [&self.front.accepting, &self.progress.handling].map(|it| it.0.load(Acquire));
        let rare = self.tally.rare.get().into_iter().flat_map(|it| &it.columns);
        let mut columns = self.tally.usual.iter().chain(rare);
        for (column, mut left) in
            [accepted, handled, failed, expired, dropped, dead].into_iter().enumerate()
        {
            let cells = columns.next().and_then(OnceLock::get).into_iter().flatten();
            for (sum, cell) in sums.iter_mut().zip(cells) {
                let count = cell.load(Relaxed).min(left);
                left -= count;
                sum[column] += count;
            }
            if let Some(&route) = streaks.get(column) {
                sums[route as usize][column] += left;
            }
        }
        totals
    }

    pub(super) fn add_wait(&self, wait: Duration) {
        let waited = &self.tally.rare.get_or_init(Box::default).waited_nanos;
        waited.fetch_add(wait.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn waited(&self) -> Duration {
        Duration::from_nanos(self.tally.rare.get().map_or(0, |it| it.waited_nanos.load(Relaxed)))
    }
}
