//! The order of stopping, in which a plugin's last words find their subscribers still running.
//!
//! A plugin stops before its dependencies. Where they allow, it stops before the subscribers to the
//! types that it publishes, and to the topics that it has put on. Beyond that nobody has said who
//! writes to whom, so those that listen stop late, and those that may speak as they stop go early.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::Arc;

use ek_event::EVENT_TIMER;

use super::entry::Entry;
use super::needs::Needs;
use super::order::{self, Node, Subject};
use super::plan;
use crate::message::LOG_TOPIC;
use crate::plugin::StopHook;
use crate::routing::{DeadLetter, Router};
use crate::sync::PluginId;

/// What a plugin hears that any other may send. The first stops last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hears {
    /// It is the built-in log.
    Everything,
    /// It is any other observer.
    OtherPlugins,
    LogOrDeadLetters,
    Topics,
    Nothing,
}

/// The least stops last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    hears: Hears,
    /// Of two that hear and speak alike, the one that was added later stops first. This is `None` if it
    /// hears nothing, when the order of starting decides.
    tie: Option<(StopHook, PluginId)>,
}

/// Takes plugins in the order they started, and returns them in the order to stop them.
pub(super) fn stop_order(
    router: &Router,
    entries: &[Arc<Entry>],
    needs: &[Needs],
) -> Vec<Arc<Entry>> {
    let mut nodes = plan::nodes(entries, needs);
    let mut ranks = Vec::new();
    for (entry, node) in entries.iter().zip(&mut nodes) {
        let taken = router.directory.topics_of(entry.address.id());
        node.subscribes
            .extend(taken.into_iter().filter(|it| **it != *EVENT_TIMER).map(Subject::Topic));
        let written = entry.all_instances().into_iter().flat_map(|it| it.topics.all());
        node.publishes.extend(written.map(Subject::Topic));
        ranks.push(rank(entry, node));
    }
    let inherited = inherit(&nodes, &ranks);

    // The sort leaves ties in the order that it is given.
    let mut by_rank: Vec<_> = (0..entries.len()).collect();
    by_rank.sort_by_key(|&at| {
        // One that is kept late by a listener may speak itself, and so still goes before its equals.
        let Rank { hears, tie } = inherited[at];
        (hears, tie.map(|(hook, id)| (hook, entries[at].factory.stop_hook, id)), ranks[at])
    });
    let mut places = vec![0; entries.len()];
    for (place, &at) in by_rank.iter().enumerate() {
        places[at] = place;
    }
    let renumbered = |&at: &usize| {
        let node = std::mem::take(&mut nodes[at]);
        Node { deps: node.deps.iter().map(|&dep| places[dep]).collect(), ..node }
    };
    // Plugins added one by one can form a cycle, which is no reason not to stop them.
    let (order, _) = order::sort(&by_rank.iter().map(renumbered).collect::<Vec<_>>());
    order.into_iter().rev().map(|place| entries[by_rank[place]].clone()).collect()
}

fn rank(entry: &Entry, node: &Node) -> Rank {
    let hears = |subject: &Subject| match subject {
        Subject::Topic(topic) if **topic == *LOG_TOPIC => Hears::LogOrDeadLetters,
        Subject::Type(id) if *id == TypeId::of::<DeadLetter>() => Hears::LogOrDeadLetters,
        Subject::Topic(_) => Hears::Topics,
        Subject::Type(_) | Subject::Input(..) => Hears::Nothing,
    };
    let observed = if entry.is_log() { Hears::Everything } else { Hears::OtherPlugins };
    let own = entry.is_observer().then_some(observed);
    let hears = own.or(node.subscribes.iter().map(hears).min()).unwrap_or(Hears::Nothing);
    let tie = (hears != Hears::Nothing).then_some((entry.factory.stop_hook, entry.address.id()));
    Rank { hears, tie }
}

/// Whatever must stop after a plugin is ranked at least as late as that plugin.
fn inherit(nodes: &[Node], ranks: &[Rank]) -> Vec<Rank> {
    let mut inherited = ranks.to_vec();
    let mut by_subject: HashMap<&Subject, Rank> = HashMap::new();
    for at in order::sort(nodes).0.into_iter().rev() {
        let heard = nodes[at].subscribes.iter().filter_map(|subject| by_subject.get(subject));
        let rank = heard.copied().fold(inherited[at], Rank::min);
        inherited[at] = rank;
        for &dep in &nodes[at].deps {
            inherited[dep] = inherited[dep].min(rank);
        }
        for subject in &nodes[at].publishes {
            let least = by_subject.entry(subject).or_insert(rank);
            *least = rank.min(*least);
        }
    }
    inherited
}
