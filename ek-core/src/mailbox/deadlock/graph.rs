//! The graph of waits, and the search for a cycle in it. This is plain data, behind one lock.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;
use std::task::Waker;

use super::edge::{Edge, Key, Kind};
use crate::sync::{InstanceId, next_serial};

pub(super) static GRAPH: Mutex<Graph> = Mutex::new(Graph {
    edges: BTreeMap::new(),
    waiters: BTreeMap::new(),
    listeners: BTreeMap::new(),
});

pub(super) struct Graph {
    pub(super) edges: BTreeMap<Key, Edge>,
    /// How many edges lead to each node.
    pub(super) waiters: BTreeMap<InstanceId, usize>,
    /// The waits whose waiters are to hear of the next cycle through them.
    pub(super) listeners: BTreeMap<Key, (WakeOn, Waker)>,
}

/// Which cycles a waiter wants to hear of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WakeOn {
    AnyCycle,
    /// One that is stuck until some request moves to another instance of its pool.
    NeedForAMove,
}

/// Which cycles a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cycle {
    /// Those made wholly of certain waits.
    Certain,
    /// Those with a wait for room.
    ThroughRoom,
}

/// One edge of the path that a search is on.
struct Step {
    edge: Key,
    /// Whether the path up to here has a wait for room.
    has_room: bool,
    /// Where to go on looking among the edges from its target.
    next: Key,
}

impl Graph {
    pub(super) fn insert(&mut self, waiter: InstanceId, target: InstanceId, edge: Edge) -> Key {
        let key = Key { waiter, target, kind: edge.awaited.kind(), serial: next_serial() };
        self.edges.insert(key, edge);
        *self.waiters.entry(target).or_default() += 1;
        key
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Edge> {
        let edge = self.edges.remove(&key)?;
        let count = self.waiters.get_mut(&key.target)?;
        *count -= 1;
        if *count == 0 {
            self.waiters.remove(&key.target);
        }
        Some(edge)
    }

    /// The first live edge of the same waiter at or after `from`. On the way it takes out satisfied
    /// waits, and moves those whose `Reply` has been handed on.
    pub(super) fn next_live(&mut self, from: Key) -> Option<Key> {
        loop {
            let (&key, edge) = self.edges.range(from..).next()?;
            if key.waiter != from.waiter {
                return None;
            }
            if !edge.awaited.is_live() {
                self.remove(key);
            } else if edge.awaited.kind() != key.kind {
                let edge = self.edges.remove(&key)?;
                self.edges.insert(key.uncertain(), edge);
            } else {
                return Some(key);
            }
        }
    }

    /// A cycle that begins with the edge `first`, found depth first.
    pub(super) fn find(&mut self, first: Key, wanted: Cycle) -> Option<Vec<Key>> {
        let home = first.waiter;
        let follows = |edge: Key| wanted == Cycle::ThroughRoom || edge.kind == Kind::Certain;
        let closes = |has_room: bool| wanted == Cycle::Certain || has_room;
        let is_possible = self.waiters.contains_key(&home)
            && self.next_live(Key::first_of(first.target, InstanceId::MIN)).is_some()
            && self.next_live(first) == Some(first)
            && follows(first);
        if !is_possible {
            return None;
        }
        if first.target == home {
            return closes(first.kind == Kind::Room).then(|| vec![first]);
        }

        let mut path: Vec<Step> = Vec::new();
        let mut seen = HashSet::new();
        let mut candidate = Some(first);
        loop {
            if let Some(edge) = candidate.filter(|&edge| follows(edge) && edge.target != home) {
                let has_room = path.last().is_some_and(|it| it.has_room) || edge.kind == Kind::Room;
                if seen.insert((edge.target, has_room)) {
                    path.push(Step {
                        edge,
                        has_room,
                        next: Key::first_of(edge.target, InstanceId::MIN),
                    });
                    // The way home is tried first, since this node may wait for thousands.
                    let mut from = Key::first_of(edge.target, home);
                    while let Some(last) = self.next_live(from).filter(|it| it.target == home) {
                        if follows(last) && closes(has_room || last.kind == Kind::Room) {
                            return Some(path.iter().map(|it| it.edge).chain([last]).collect());
                        }
                        from = last.after_group();
                    }
                }
            }
            let step = path.last_mut()?;
            candidate = self.next_live(step.next);
            match candidate {
                Some(edge) => step.next = edge.after_group(),
                None => _ = path.pop(),
            }
        }
    }

    /// The edges from one waiter that are live.
    pub(super) fn waits_of(&self, waiter: InstanceId) -> impl Iterator<Item = (Key, &Edge)> {
        let own = self.edges.range(Key::all_of(waiter));
        own.filter(|(_, edge)| edge.awaited.is_live()).map(|(&key, edge)| (key, edge))
    }

    /// The plugins on a cycle, from its first waiter round to the same.
    pub(super) fn names(&self, cycle: &[Key]) -> Vec<String> {
        let mailboxes = cycle.iter().filter_map(|key| self.edges.get(key)?.awaited.mailbox());
        let names: Vec<_> = mailboxes.map(|mailbox| mailbox.label()).collect();
        names.last().cloned().into_iter().chain(names).collect()
    }
}
