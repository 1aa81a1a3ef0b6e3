//! A mailbox's counts by route, and how long senders have waited for it.
//!
//! The route of its first message is not counted here: it has what the others leave of the totals.
//! So a mailbox with one kind of mail needs no table. Each table is made by its first writer, which
//! also tends to keep the senders' off the worker's cache lines.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Counts, Mailbox};

pub(super) const NO_ROUTE: u32 = u32::MAX;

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

/// A count for each route but the first one used.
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

impl Mailbox {
    #[inline(always)]
    pub(super) fn tally(&self, column: Column, route: u32, messages: u64) {
        let first = self.first_route.load(Relaxed);
        if route != first {
            let cells = self.tally.usual.get(column as usize).and_then(OnceLock::get);
            if let Some((first, cells)) =
                cells.map(|it| (first, &**it)).or_else(|| self.cells(column, route))
            {
                let cell = &cells[(route - u32::from(route > first)) as usize];
                cell.store(cell.load(Relaxed) + messages, Relaxed);
            }
        }
    }

    /// The first route, and the column's cells. `None` if `route` is the first.
    #[cold]
    fn cells(&self, column: Column, route: u32) -> Option<(u32, &[AtomicU64])> {
        let first = self
            .first_route
            .compare_exchange(NO_ROUTE, route, Relaxed, Relaxed)
            .err()
            .filter(|&it| it != route)?;
        let rare = || &self.tally.rare.get_or_init(Box::default).columns[column as usize - 2];
        let cells = self.tally.usual.get(column as usize).unwrap_or_else(rare);
        Some((first, cells.get_or_init(|| (1..self.owner.routes).map(|_| 0.into()).collect())))
    }

    /// Adds each route's six counts, in the order of [`Column`], to `sums`.
    pub(crate) fn add_by_route(&self, totals: &Counts, sums: &mut [[u64; 6]]) {
        let Counts { accepted, handled, failed, expired, dropped, dead, .. } = *totals;
        let first = self.first_route.load(Relaxed) as usize;
        let rare = self.tally.rare.get().into_iter().flat_map(|it| &it.columns);
        let mut columns = self.tally.usual.iter().chain(rare);
        for (column, mut left) in
            [accepted, handled, failed, expired, dropped, dead].into_iter().enumerate()
        {
            for (at, cell) in
                columns.next().and_then(OnceLock::get).into_iter().flatten().enumerate()
            {
                let count = cell.load(Relaxed).min(left);
                left -= count;
                sums[at + usize::from(at >= first)][column] += count;
            }
            if let Some(first) = sums.get_mut(first) {
                first[column] += left;
            }
        }
    }

    pub(super) fn add_wait(&self, wait: Duration) {
        let waited = &self.tally.rare.get_or_init(Box::default).waited_nanos;
        waited.fetch_add(wait.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn waited(&self) -> Duration {
        Duration::from_nanos(self.tally.rare.get().map_or(0, |it| it.waited_nanos.load(Relaxed)))
    }
}
