//! The order of starting: dependencies first; where they allow, subscribers before their
//! publishers; otherwise the order given.

use std::any::TypeId;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// One plugin. Others are referred to by their place in the list.
#[derive(Default)]
pub(super) struct Node {
    pub(super) deps: Vec<usize>,
    pub(super) publishes: Vec<Subject>,
    pub(super) subscribes: Vec<Subject>,
}

/// What a broadcast goes by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Type(TypeId),
    /// A type, from the publisher with this name alone.
    Input(Arc<str>, TypeId),
    Topic(Arc<str>),
}

#[derive(Default)]
struct Event {
    publishers: Vec<usize>,
    /// Those not yet placed.
    subscribers: BTreeSet<usize>,
}

struct Sort<'a> {
    nodes: &'a [Node],
    /// For each node, its dependencies that are not yet placed.
    unmet: Vec<BTreeSet<usize>>,
    events: HashMap<Subject, Event>,
}

/// The order; and each cycle of dependencies that had to be cut to make one, from its first
/// node round to the same.
pub(super) fn sort(nodes: &[Node]) -> (Vec<usize>, Vec<Vec<usize>>) {
    let unmet = nodes.iter().map(|node| node.deps.iter().copied().collect()).collect();
    let mut sort = Sort { nodes, unmet, events: HashMap::new() };
    let mut dependents = vec![Vec::new(); nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        node.deps.iter().for_each(|&dep| dependents[dep].push(at));
        node.publishes
            .iter()
            .for_each(|it| sort.events.entry(it.clone()).or_default().publishers.push(at));
        for event in &node.subscribes {
            sort.events.entry(event.clone()).or_default().subscribers.insert(at);
        }
    }
    let mut unplaced: BTreeSet<_> = (0..nodes.len()).collect();
    let mut free: BTreeSet<_> =
        (0..nodes.len()).filter(|&at| sort.waits_for(at).is_none()).collect();
    let (mut order, mut cut) = (Vec::with_capacity(nodes.len()), Vec::new());
    while let Some(&first) = unplaced.first() {
        let next = free.pop_first().unwrap_or_else(|| {
            sort.break_cycle(first).unwrap_or_else(|cycle| {
                let next = cycle[0];
                cut.push(cycle);
                next
            })
        });
        unplaced.remove(&next);
        order.push(next);
        let mut helped = std::mem::take(&mut dependents[next]);
        for &dependent in &helped {
            sort.unmet[dependent].remove(&next);
        }
        for event in &nodes[next].subscribes {
            let Event { publishers, subscribers } = sort.events.entry(event.clone()).or_default();
            // With one left, that one may be a publisher that was waiting for all but itself.
            if subscribers.remove(&next) && subscribers.len() <= 1 {
                helped.extend(&*publishers);
            }
        }
        free.extend(
            helped.into_iter().filter(|at| unplaced.contains(at) && sort.waits_for(*at).is_none()),
        );
    }
    (order, cut)
}

impl Sort<'_> {
    /// A node that should come before this one: a dependency if there is any.
    fn waits_for(&self, at: usize) -> Option<usize> {
        let subscribers =
            self.nodes[at].publishes.iter().flat_map(|it| &self.events[it].subscribers);
        self.unmet[at].iter().chain(subscribers.filter(|&&other| other != at)).next().copied()
    }

    /// When every node waits for another, following the waits leads into a cycle. The first node
    /// on it that waits only for subscribers goes ahead of them.
    fn break_cycle(&self, from: usize) -> Result<usize, Vec<usize>> {
        let (mut path, mut places) = (Vec::new(), HashMap::new());
        let mut at = from;
        while !places.contains_key(&at) {
            places.insert(at, path.len());
            path.push(at);
            at = self.waits_for(at).expect("no node is free");
        }
        let cycle = &path[places[&at]..];
        let yielding = cycle.iter().copied().filter(|&node| self.unmet[node].is_empty()).min();
        yielding.ok_or_else(|| cycle.iter().copied().chain([at]).collect())
    }
}
