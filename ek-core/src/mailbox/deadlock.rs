//! Who is waiting for whom, across every engine in the process, and what to do about a cycle.
//!
//! A wait is recorded only when the waiter is about to sleep. Invariants:
//!
//! 1. Waits are added under one lock, and each addition breaks the cycles that it closes. So any
//!    cycle runs through the newest wait.
//! 2. A wait that has been satisfied is never followed, or a reply followed at once by a question
//!    back would look like a deadlock. A search that meets one takes it out of the graph.
//! 3. Breaking a wait for room costs one message of overdraft, so it is done on suspicion. Failing
//!    an ask is not, so an ask whose `Reply` may be in any thread's hands is never blamed.
//! 4. Waits with the same waiter, target and kind are next to each other, and a search follows only
//!    one of them. So its cost does not grow with the number of asks in flight.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use super::permit::Permit;
use super::shared::Mailbox;
use super::waiters::WaiterId;
use crate::message::oneshot;
use crate::sync::{Handle, InstanceId, lock, next_serial};

/// How many requests may run in place, one inside another, and how much of the asker's stack they
/// may have used, before the next is queued.
const DEEPEST_IN_PLACE: usize = 32;
const STACK_IN_PLACE: usize = 128 << 10;

static GRAPH: Mutex<Graph> = Mutex::new(Graph { edges: BTreeMap::new(), waiters: BTreeMap::new() });

struct Graph {
    edges: BTreeMap<Key, Edge>,
    /// How many edges lead to each node.
    waiters: BTreeMap<InstanceId, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    waiter: InstanceId,
    target: InstanceId,
    kind: Kind,
    serial: u64,
}

/// What can end a wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// The target, or an overdraft.
    Room,
    /// Only the target.
    Certain,
    /// Whoever has been given the `Reply`.
    Deferred,
}

enum Edge {
    Room(Arc<Mailbox>, WaiterId),
    Reply(Arc<Mailbox>, oneshot::Sender),
    /// For a handler that the waiter is running in place.
    InPlace(Arc<Mailbox>),
    /// For an instance to start or stop, or for a bus to drain.
    Change(Arc<Mailbox>),
    /// For whoever is starting plugins.
    Starter,
}

/// Which cycles a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cycle {
    /// Those that nothing can end.
    Certain,
    /// Those with a wait for room.
    ThroughRoom,
}

/// A recorded wait. Dropping it takes it out of the graph.
pub(crate) struct Wait(Key);

impl Wait {
    pub(crate) fn for_room(waiter: InstanceId, permit: &Permit) -> Self {
        Self::add(waiter, permit.mailbox.id, Edge::Room(permit.mailbox.clone(), permit.id))
    }

    /// Fails with the cycle, from the asker round to the asker, if the reply can never come.
    pub(crate) fn for_reply(
        asker: InstanceId,
        from: &Arc<Mailbox>,
        reply: oneshot::Sender,
    ) -> Result<Self, Vec<String>> {
        Self::try_add(asker, from.id, Edge::Reply(from.clone(), reply), true)
    }

    /// For the one who starts an instance.
    pub(crate) fn for_start(starter: InstanceId, of: &Arc<Mailbox>) -> Self {
        Self::add(starter, of.id, Edge::Change(of.clone()))
    }

    /// For an instance that has yet to be started, or a plugin that adds another.
    pub(crate) fn for_starter(waiter: InstanceId, starter: InstanceId) -> Self {
        Self::add(waiter, starter, Edge::Starter)
    }

    /// For a plugin that stops or revives another, or waits for a bus. `None` if that other is
    /// waiting for it.
    pub(crate) fn for_change(waiter: InstanceId, of: &Arc<Mailbox>) -> Option<Self> {
        Self::try_add(waiter, of.id, Edge::Change(of.clone()), true).ok()
    }

    fn add(waiter: InstanceId, target: InstanceId, edge: Edge) -> Self {
        Self::try_add(waiter, target, edge, false).expect("it was told not to fail")
    }

    fn try_add(
        waiter: InstanceId,
        target: InstanceId,
        edge: Edge,
        may_fail: bool,
    ) -> Result<Self, Vec<String>> {
        let mut graph = lock(&GRAPH);
        record_in_place(&mut graph);
        let key = graph.insert(waiter, target, edge);
        if may_fail && let Some(cycle) = graph.find(key, Cycle::Certain) {
            let names = graph.names(&cycle);
            graph.remove(key);
            return Err(names);
        }
        let mut broken = Vec::new();
        while let Some(cycle) = graph.find(key, Cycle::ThroughRoom) {
            let room = cycle.into_iter().find(|key| key.kind == Kind::Room);
            broken.extend(room.and_then(|room| graph.remove(room)));
        }
        drop(graph);
        for edge in broken {
            if let Edge::Room(mailbox, waiter) = edge {
                mailbox.release_waiter(waiter);
            }
        }
        Ok(Self(key))
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut graph = lock(&GRAPH);
        let edge = graph.remove(self.0).or_else(|| graph.remove(self.0.deferred()));
        drop(graph);
        drop(edge);
    }
}

/// Whom an instance is waiting for, in words.
pub(crate) fn describe(waiter: InstanceId) -> Option<String> {
    let graph = lock(&GRAPH);
    let edges = graph.edges.range(Key::first_of(waiter, InstanceId::MIN)..);
    let mut edges = edges.take_while(|(key, _)| key.waiter == waiter).map(|(_, edge)| edge);
    match edges.find(|edge| edge.is_live() && edge.mailbox().is_some())? {
        Edge::Room(mailbox, _) => Some(format!("room in `{}`", mailbox.name())),
        Edge::Reply(mailbox, _) | Edge::InPlace(mailbox) => {
            Some(format!("a reply from `{}`", mailbox.name()))
        }
        Edge::Change(mailbox) => Some(format!("`{}` to start or stop", mailbox.name())),
        Edge::Starter => None,
    }
}

impl Key {
    fn first_of(waiter: InstanceId, target: InstanceId) -> Self {
        Self { waiter, target, kind: Kind::Room, serial: 0 }
    }

    /// The key that follows all with the same waiter, target and kind.
    fn after_group(self) -> Self {
        Self { serial: u64::MAX, ..self }
    }

    fn deferred(self) -> Self {
        Self { kind: Kind::Deferred, ..self }
    }
}

impl Edge {
    fn mailbox(&self) -> Option<&Mailbox> {
        match self {
            Self::Room(mailbox, _)
            | Self::Reply(mailbox, _)
            | Self::InPlace(mailbox)
            | Self::Change(mailbox) => Some(mailbox),
            Self::Starter => None,
        }
    }

    fn is_live(&self) -> bool {
        match self {
            Self::Room(mailbox, waiter) => mailbox.is_waiting(*waiter),
            Self::Reply(_, reply) => reply.is_wanted(),
            Self::InPlace(_) | Self::Change(_) | Self::Starter => true,
        }
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Room(..) => Kind::Room,
            Self::Reply(_, reply) if reply.is_deferred() => Kind::Deferred,
            _ => Kind::Certain,
        }
    }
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
    fn insert(&mut self, waiter: InstanceId, target: InstanceId, edge: Edge) -> Key {
        let key = Key { waiter, target, kind: edge.kind(), serial: next_serial() };
        self.edges.insert(key, edge);
        *self.waiters.entry(target).or_default() += 1;
        key
    }

    fn remove(&mut self, key: Key) -> Option<Edge> {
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
    fn next_live(&mut self, from: Key) -> Option<Key> {
        loop {
            let (&key, edge) = self.edges.range(from..).next()?;
            if key.waiter != from.waiter {
                return None;
            }
            if !edge.is_live() {
                self.remove(key);
            } else if edge.kind() != key.kind {
                let edge = self.edges.remove(&key)?;
                self.edges.insert(key.deferred(), edge);
            } else {
                return Some(key);
            }
        }
    }

    /// A cycle that begins with the edge `first`, found depth first.
    fn find(&mut self, first: Key, wanted: Cycle) -> Option<Vec<Key>> {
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

    /// The plugins on a cycle, from its first waiter round to the same.
    fn names(&self, cycle: &[Key]) -> Vec<String> {
        let keys = cycle.last().into_iter().chain(cycle);
        let mailboxes = keys.filter_map(|key| self.edges.get(key)?.mailbox());
        mailboxes.map(|mailbox| mailbox.name().to_owned()).collect()
    }
}

/// A request that this thread is running in place.
struct Frame {
    asker: Option<InstanceId>,
    target: Handle<Mailbox>,
    /// Where the thread's stack had got to.
    stack: usize,
    /// The asker's wait, once the handler has had to wait for another.
    wait: Option<Box<Wait>>,
}

thread_local!(static IN_PLACE: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) });

/// While this lives, any wait on this thread is also one of `asker` for `target`.
pub(crate) struct InPlace(());

impl InPlace {
    /// `None` if requests are nested too deeply on this thread.
    #[inline]
    pub(crate) fn enter(asker: Option<InstanceId>, target: &Arc<Mailbox>) -> Option<Self> {
        let local = 0u8;
        let stack = (&raw const local).addr();
        let push = |frames: &RefCell<Vec<Frame>>| {
            let mut frames = frames.borrow_mut();
            let used = frames.first().map_or(0, |outermost| outermost.stack.abs_diff(stack));
            if frames.len() == DEEPEST_IN_PLACE || used > STACK_IN_PLACE {
                return None;
            }
            frames.push(Frame { asker, target: Handle::new(target), stack, wait: None });
            Some(Self(()))
        };
        IN_PLACE.try_with(push).ok()?
    }
}

impl Drop for InPlace {
    #[inline]
    fn drop(&mut self) {
        drop(IN_PLACE.try_with(|frames| frames.borrow_mut().pop()));
    }
}

fn record_in_place(graph: &mut Graph) {
    // A thread that is ending runs nothing in place.
    let _ = IN_PLACE.try_with(|frames| {
        for frame in frames.borrow_mut().iter_mut().filter(|frame| frame.wait.is_none()) {
            if let Some(asker) = frame.asker {
                let edge = Edge::InPlace(Arc::clone(&frame.target));
                frame.wait = Some(Box::new(Wait(graph.insert(asker, frame.target.id, edge))));
            }
        }
    });
}
