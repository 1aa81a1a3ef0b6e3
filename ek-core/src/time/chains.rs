//! A limit on following timers that set further timers which are due at once. Such a chain may have no end.

use std::time::{Duration, Instant};

use super::clock::Clock;

/// For how long `settle` and a replacement follow them.
pub(crate) const CHAINS_FOR: Duration = Duration::from_millis(50);

/// What one link is taken to last in a simulation, where it takes no time.
const SIMULATED_LINK: Duration = Duration::from_micros(50);

pub(crate) struct Chains {
    limit: Duration,
    links: u32,
    first_link: Option<Instant>,
}

impl Chains {
    pub(crate) fn for_at_most(limit: Duration) -> Self {
        Self { limit, links: 0, first_link: None }
    }

    pub(crate) fn count_link(&mut self) {
        self.links = self.links.saturating_add(1);
        self.first_link.get_or_insert_with(Instant::now);
    }

    pub(crate) fn may_go_on(&self, clock: &Clock) -> bool {
        let so_far = match self.first_link {
            Some(first) if !clock.is_simulation() => first.elapsed(),
            _ => SIMULATED_LINK * self.links,
        };
        so_far < self.limit
    }
}
