//! Who is waiting for whom, across every engine in the process, and what to do about a cycle.
//!
//! A wait is recorded only when the waiter is about to park. Invariants:
//!
//! 1. Waits are added under one lock, and each addition breaks the cycles that it closes. So any
//!    cycle runs through the newest wait.
//! 2. A wait that has been satisfied stays in the graph until its waiter runs again. It is never
//!    followed, or a reply followed at once by a question back would look like a deadlock.
//! 3. Breaking a wait for room costs one message of overdraft, so it is done on suspicion. Failing
//!    an ask is not, so an ask whose `Reply` may be in any thread's hands is never blamed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::{Mailbox, Turn};
use crate::base::fresh_id;
use crate::base::sync::locked;
use crate::envelope::slot::Replier;

/// The waiter's id, then a number for the wait.
type Key = (u64, u64);
type Graph = BTreeMap<Key, Edge>;

static GRAPH: Mutex<Graph> = Mutex::new(BTreeMap::new());

enum Edge {
    Room(Arc<Mailbox>, u64),
    Reply(Arc<Mailbox>, Replier),
    /// For an instance to start or stop.
    Life(Arc<Mailbox>),
    /// For the starter with this id to finish.
    Starter(u64),
}

/// A recorded wait. Dropping it takes it out of the graph.
pub(crate) struct Wait(Key);

/// One hop of a path through the graph.
#[derive(Clone, Copy)]
struct Hop<'a> {
    from: u64,
    /// `None` for the unrecorded wait of an unstarted instance for its starter.
    edge: Option<&'a Edge>,
}

impl Edge {
    fn mailbox(&self) -> Option<&Mailbox> {
        match self {
            Self::Room(mailbox, _) | Self::Reply(mailbox, _) | Self::Life(mailbox) => Some(mailbox),
            Self::Starter(_) => None,
        }
    }

    fn target(&self) -> u64 {
        match self {
            Self::Room(mailbox, _) | Self::Reply(mailbox, _) | Self::Life(mailbox) => mailbox.id,
            Self::Starter(id) => *id,
        }
    }

    fn is_live(&self) -> bool {
        match self {
            Self::Room(mailbox, turn) => mailbox.is_waiting(*turn),
            Self::Reply(_, replier) => replier.is_wanted(),
            Self::Life(_) | Self::Starter(_) => true,
        }
    }

    /// Whether only the target can end this wait, and overdraft cannot.
    fn is_certain(&self) -> bool {
        match self {
            Self::Room(..) => false,
            Self::Reply(_, replier) => !replier.is_deferred(),
            Self::Life(_) | Self::Starter(_) => true,
        }
    }
}

impl Wait {
    pub(crate) fn for_room(waiter: u64, turn: &Turn) -> Self {
        Self::record(waiter, Edge::Room(turn.mailbox.clone(), turn.id))
    }

    /// Fails with the cycle, from the asker round to the asker, if the reply can never come.
    pub(crate) fn for_reply(
        asker: u64,
        to: &Arc<Mailbox>,
        ask: Replier,
    ) -> Result<Self, Vec<String>> {
        Self::record_unless_endless(asker, Edge::Reply(to.clone(), ask))
    }

    /// For the one who starts an instance.
    pub(crate) fn for_start(starter: u64, of: &Arc<Mailbox>) -> Self {
        Self::record(starter, Edge::Life(of.clone()))
    }

    /// For a plugin that stops or revives another. `None` if that other is waiting for it.
    pub(crate) fn for_change(waiter: u64, of: &Arc<Mailbox>) -> Option<Self> {
        Self::record_unless_endless(waiter, Edge::Life(of.clone())).ok()
    }

    fn record_unless_endless(waiter: u64, edge: Edge) -> Result<Self, Vec<String>> {
        let mut graph = locked(&GRAPH);
        let Some(hops) = cycle(&graph, waiter, &edge, true) else {
            return Ok(Self::insert(&mut graph, waiter, edge));
        };
        let waited_for = hops.iter().filter_map(|hop| hop.edge?.mailbox());
        let mut names: Vec<_> = waited_for.map(|it| it.name().to_owned()).collect();
        names.extend(names.first().cloned());
        Err(names)
    }

    pub(crate) fn for_starter(waiter: u64, starter: u64) -> Self {
        Self::record(waiter, Edge::Starter(starter))
    }

    fn record(waiter: u64, edge: Edge) -> Self {
        Self::insert(&mut locked(&GRAPH), waiter, edge)
    }

    fn insert(graph: &mut Graph, waiter: u64, edge: Edge) -> Self {
        while let Some(hops) = cycle(graph, waiter, &edge, false) {
            let mut edges = hops.iter().filter_map(|hop| hop.edge);
            let Some(Edge::Room(mailbox, turn)) = edges.find(|it| matches!(it, Edge::Room(..)))
            else {
                break;
            };
            mailbox.call_now(*turn);
        }
        let key = (waiter, fresh_id());
        graph.insert(key, edge);
        Self(key)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let edge = locked(&GRAPH).remove(&self.0);
        drop(edge);
    }
}

/// Whom an instance is waiting for, in words.
pub(crate) fn describe(waiter: u64) -> Option<String> {
    edges_from(&locked(&GRAPH), waiter).find_map(|edge| match edge {
        Edge::Room(mailbox, _) => Some(format!("room in `{}`", mailbox.name())),
        Edge::Reply(mailbox, _) => Some(format!("a reply from `{}`", mailbox.name())),
        Edge::Life(mailbox) => Some(format!("`{}` to start or stop", mailbox.name())),
        Edge::Starter(_) => None,
    })
}

fn edges_from(graph: &Graph, waiter: u64) -> impl Iterator<Item = &Edge> {
    graph.range((waiter, 0)..=(waiter, u64::MAX)).map(|(_, edge)| edge).filter(|it| it.is_live())
}

/// The cycle that `first` would close, from the hop into `waiter`: one of `certain` waits, or else
/// one that contains a wait for room.
fn cycle<'a>(
    graph: &'a Graph,
    waiter: u64,
    first: &'a Edge,
    certain: bool,
) -> Option<Vec<Hop<'a>>> {
    let target = first.target();
    let onward = edges_from(graph, target).next().is_some() || starter_of(Some(first)).is_some();
    if !(onward || target == waiter) || !first.is_live() {
        return None;
    }
    // A search over pairs: a node, and whether the way to it has passed a wait for room.
    let mut reached: HashMap<(u64, bool), (Hop<'a>, bool)> = HashMap::new();
    let mut open = vec![(target, Hop { from: waiter, edge: Some(first) }, false)];
    while let Some((node, hop, room_before)) = open.pop() {
        if certain && hop.edge.is_some_and(|edge| !edge.is_certain()) {
            continue;
        }
        let room = room_before || matches!(hop.edge, Some(Edge::Room(..)));
        if reached.contains_key(&(node, room)) {
            continue;
        }
        reached.insert((node, room), (hop, room_before));
        if node != waiter {
            let onward =
                |edge: &'a Edge| (edge.target(), Hop { from: node, edge: Some(edge) }, room);
            open.extend(edges_from(graph, node).map(onward));
            open.extend(starter_of(hop.edge).map(|id| (id, Hop { from: node, edge: None }, room)));
        } else if certain || room {
            let back = |&(hop, room): &(Hop<'a>, bool)| {
                (hop.from != waiter).then(|| reached[&(hop.from, room)])
            };
            let hops = std::iter::successors(Some((hop, room_before)), back);
            let mut hops: Vec<_> = hops.map(|(hop, _)| hop).collect();
            hops[1..].reverse();
            return Some(hops);
        }
    }
    None
}

fn starter_of(edge: Option<&Edge>) -> Option<u64> {
    edge?.mailbox()?.starter()
}
