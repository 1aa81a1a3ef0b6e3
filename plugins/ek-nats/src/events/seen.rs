//! How far each sender's events have been published here, so that none is published twice.

use std::collections::HashMap;

/// Past this many, the half that has been silent longest is forgotten.
const MOST_ORIGINS: usize = 4096;

#[derive(Default)]
pub(super) struct Seen {
    origins: HashMap<String, Origin>,
    /// Those with events in this round.
    recent: Vec<String>,
    round: u64,
}

#[derive(Default)]
pub(super) struct Origin {
    /// The number of its next event.
    pub(super) next: u64,
    /// The same, as of the last round that was handled.
    handled: u64,
    round: u64,
}

impl Seen {
    pub(super) fn of(&mut self, origin: &str) -> &mut Origin {
        self.recent.push(origin.to_owned());
        self.origins.entry(origin.to_owned()).or_default()
    }

    /// If the round was not handled, its events are new again.
    pub(super) fn end_round(&mut self, handled: bool) {
        self.round += 1;
        for name in self.recent.drain(..) {
            let origin = self.origins.entry(name).or_default();
            let next = if handled { origin.next } else { origin.handled };
            *origin = Origin { next, handled: next, round: self.round };
        }
        if self.origins.len() > MOST_ORIGINS {
            let mut rounds: Vec<_> = self.origins.values().map(|it| it.round).collect();
            let middle = *rounds.select_nth_unstable(MOST_ORIGINS / 2).1;
            self.origins.retain(|_, it| it.round >= middle);
        }
    }
}
