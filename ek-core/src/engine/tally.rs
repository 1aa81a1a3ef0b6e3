//! The sums over the mailboxes of one plugin.

use std::time::Duration;

use crate::mailbox::{Counts, Mailbox};

#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    pub(super) by_route: Vec<Counts>,
    pub(super) tasks: u64,
    pub(super) peak: u64,
    pub(super) waited: Duration,
}

impl Tally {
    /// Returns the mailbox's own counts.
    pub(super) fn add(&mut self, mailbox: &Mailbox) -> Counts {
        self.by_route.resize(mailbox.config.routes.len(), Counts::default());
        let counts = mailbox.counts_by_route(|route, counts| {
            self.by_route[route] = [self.by_route[route], counts].into_iter().sum();
        });
        self.counts = [self.counts, counts].into_iter().sum();
        let (peak, waited) = mailbox.peak_and_waited();
        self.peak = self.peak.max(peak);
        self.waited += waited;
        self.tasks += u64::from(mailbox.tasks());
        counts
    }
}
