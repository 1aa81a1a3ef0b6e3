//! Two plugins that never send and never fail, so that what they see can be checked exactly.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ek_core::DeadLetter;
use ek_core::prelude::*;

use super::ledger::{Ledger, Letter};

/// Hears every broadcast and every dead letter.
#[plugin(manual, mailbox = 1 << 20)]
pub(super) struct Auditor(pub(super) Arc<Ledger>);

#[handlers]
impl Auditor {
    #[on_event]
    fn event(&self, _: &Letter) {
        self.0.broadcasts_audited.fetch_add(1, Relaxed);
    }

    #[on_event("eLetter")]
    fn topic(&self, _: &Letter) {
        self.0.broadcasts_audited.fetch_add(1, Relaxed);
    }

    #[on_notice]
    fn done(&self) {
        self.0.side_work_done.fetch_add(1, Relaxed);
    }

    #[on_event("eLastWords")]
    fn last_words(&self) {
        self.done();
    }

    #[on_event]
    fn dead(&self, letter: &DeadLetter) {
        if ["ask", "tell", "urgent", "peek", "relay", "overlap"].contains(&letter.route) {
            self.0.direct_dead.fetch_add(1, Relaxed);
        }
    }
}

/// Is in no cycle of waits, so must never be overdrawn.
#[plugin(manual)]
pub(super) struct Sink;

#[handlers]
impl Sink {
    #[on_notice]
    fn take(&self, _: Letter) {}
}
