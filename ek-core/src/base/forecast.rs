//! Guesses which future a shared worker will poll next but one, and fetches its memory meanwhile.
//!
//! A thousand instances do not fit in a core's cache, and each poll follows a chain of pointers, one
//! miss after another. Mail mostly takes the way it took before, so the guess is whoever came next
//! the last time. After a wrong guess it fetches the current one's, so that those misses at least overlap.

use super::cache::{self, LINE};

/// This many fit in the cache without help.
const FEW: usize = 64;

/// The addresses of what polling an instance touches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub(crate) desk: usize,
    pub(crate) mailbox: usize,
    /// Of these, only the beginning is fetched.
    pub(crate) small: [usize; 3],
}

impl Footprint {
    #[inline(always)]
    fn fetch(&self) {
        (0..7).for_each(|line| cache::fetch(self.desk + line * LINE));
        (0..3).for_each(|line| cache::fetch(self.mailbox + line * LINE));
        self.small.into_iter().for_each(fetch_small);
    }
}

#[inline(always)]
fn fetch_small(address: usize) {
    cache::fetch(address);
    cache::fetch(address + LINE - 16);
}

#[derive(Clone, Copy, Default)]
struct Habit {
    next: u32,
    footprint: Footprint,
}

pub(super) struct Forecast {
    /// By place.
    habits: Vec<Habit>,
    last: u32,
}

impl Forecast {
    pub(super) const EMPTY: Self = Self { habits: Vec::new(), last: 0 };

    pub(super) fn add_place(&mut self) {
        super::push_sparingly(&mut self.habits, Habit::default());
    }

    pub(super) fn describe(&mut self, place: u32, footprint: Footprint) {
        self.habits[place as usize].footprint = footprint;
    }

    /// The one at `place` in `futures` is about to be polled.
    #[inline(always)]
    pub(super) fn polling<T>(&mut self, place: u32, futures: &[T]) {
        if futures.len() > FEW {
            self.look_ahead(place, futures);
        }
    }

    #[inline(never)]
    fn look_ahead<T>(&mut self, place: u32, futures: &[T]) {
        let last = std::mem::replace(&mut self.last, place);
        if std::mem::replace(&mut self.habits[last as usize].next, place) == place {
            let after = |place: usize| self.habits[place].next as usize;
            // The next one's mailbox is written during this poll, so that is too late to fetch it.
            let due = after(after(place as usize));
            fetch_small(self.habits.as_ptr().wrapping_add(after(due)).addr());
            fetch_small(futures.as_ptr().wrapping_add(due).addr());
            self.habits[due].footprint.fetch();
        } else {
            self.habits[place as usize].footprint.fetch();
        }
    }
}
