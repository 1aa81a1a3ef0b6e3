//! When each message in a simulated mailbox was sent, so that the oldest in the whole engine can go first.
//!
//! The stamps go by place. So mail that passes other mail, or is dropped, takes the stamp of the oldest.

use std::collections::VecDeque;

use crate::runtime::Witness;

pub(super) struct Stamps {
    pub(super) witness: Witness,
    /// Oldest first. Those at the front may be for mail that has left.
    sent_at: VecDeque<u64>,
}

impl Stamps {
    pub(super) fn new(witness: Witness) -> Box<Self> {
        Box::new(Self { witness, sent_at: VecDeque::new() })
    }

    #[inline(never)]
    pub(super) fn add(&mut self, was_empty: bool) {
        if was_empty {
            self.sent_at.clear();
        }
        self.sent_at.push_back(self.witness.stamp_mail());
    }

    /// That of the first of `depth` messages. Those that came before it was launched are older than any.
    #[inline]
    pub(super) fn oldest(&mut self, depth: usize) -> Option<u64> {
        while self.sent_at.len() > depth {
            self.sent_at.pop_front();
        }
        if self.sent_at.len() < depth { Some(0) } else { self.sent_at.front().copied() }
    }
}
