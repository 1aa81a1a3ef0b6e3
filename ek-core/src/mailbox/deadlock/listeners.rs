//! Waiters that have something to do about a cycle through them, and so are woken when another's wait closes one.

use std::collections::BTreeSet;
use std::task::Waker;

use super::certainty::Requests;
use super::edge::Key;
use super::graph::{Cycle, Graph, WakeOn};
use crate::sync::InstanceId;

impl Graph {
    /// Takes the wakers of those whom a new wait may concern.
    pub(super) fn take_listeners(&mut self, new: Key) -> Vec<Waker> {
        if self.listeners.is_empty() || !self.waiters.contains_key(&new.waiter) {
            return Vec::new();
        }
        let reached = self.reachable_from(new.target);
        if !reached.contains(&new.waiter) {
            return Vec::new();
        }
        let needs_a_move = self.needs_a_move(new);
        let mut wakers = Vec::new();
        for waiter in reached {
            let is_concerned = |_: &Key, (wake_on, _): &mut (WakeOn, Waker)| {
                needs_a_move || *wake_on == WakeOn::AnyCycle
            };
            let concerned = self.listeners.extract_if(Key::all_of(waiter), is_concerned);
            wakers.extend(concerned.map(|(_, (_, waker))| waker));
        }
        wakers
    }

    /// Whether a wait can end only if some request moves to another instance of its pool.
    pub(super) fn needs_a_move(&mut self, wait: Key) -> bool {
        self.find(wait, Cycle::Certain).is_some() && self.is_stuck(wait, Requests::Stay)
    }

    /// A waiter, and all that it is waiting for, directly or through others.
    pub(super) fn reachable_from(&mut self, first: InstanceId) -> BTreeSet<InstanceId> {
        let mut reached = BTreeSet::from([first]);
        let mut open = vec![first];
        while let Some(waiter) = open.pop() {
            let mut from = Key::first_of(waiter, InstanceId::MIN);
            while let Some(key) = self.next_live(from) {
                if reached.insert(key.target) {
                    open.push(key.target);
                }
                from = key.after_group();
            }
        }
        reached
    }
}
