//! How far each sender's events have been handled here, so that none is published twice.

use std::collections::{BTreeMap, HashMap};

/// Past this many, the half that has been silent longest is forgotten.
const MOST_ORIGINS: usize = 4096;
/// How many a bookmark has. So many fit the 4 KiB of a consumer's description.
const BOOKMARKED: usize = 32;

#[derive(Default)]
pub(super) struct Seen {
    origins: HashMap<String, Origin>,
    clock: u64,
}

#[derive(Default)]
struct Origin {
    /// The number of its next event.
    next: u64,
    heard: u64,
}

impl Seen {
    pub(super) fn next(&self, origin: &str) -> u64 {
        self.origins.get(origin).map_or(0, |it| it.next)
    }

    pub(super) fn set_next(&mut self, origin: &str, next: u64) {
        self.clock += 1;
        let now = Origin { next, heard: self.clock };
        if let Some(known) = self.origins.get_mut(origin) {
            return *known = now;
        }
        if self.origins.len() >= MOST_ORIGINS {
            let mut times: Vec<_> = self.origins.values().map(|it| it.heard).collect();
            let middle = *times.select_nth_unstable(MOST_ORIGINS / 2).1;
            self.origins.retain(|_, it| it.heard >= middle);
        }
        self.origins.insert(origin.to_owned(), now);
    }

    /// The next numbers of the origins that were heard last.
    pub(super) fn latest(&self) -> BTreeMap<String, u64> {
        let mut all: Vec<_> = self.origins.iter().collect();
        all.sort_unstable_by_key(|(_, it)| std::cmp::Reverse(it.heard));
        all.into_iter().take(BOOKMARKED).map(|(name, it)| (name.clone(), it.next)).collect()
    }

    /// Goes on from where an earlier run stopped.
    pub(super) fn resume(&mut self, latest: BTreeMap<String, u64>) {
        for (origin, next) in latest {
            self.set_next(&origin, next.max(self.next(&origin)));
        }
    }
}
