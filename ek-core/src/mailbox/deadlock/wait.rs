//! Recording a wait, and breaking the cycle that it closes.

use std::sync::Arc;
use std::task::Waker;

use super::certainty::Requests;
use super::edge::{Awaited, Edge, Key, Kind, Request};
use super::graph::{Cycle, GRAPH, Graph, WakeOn};
use super::in_place::record_in_place;
use crate::mailbox::Front;
use crate::mailbox::permit::Permit;
use crate::mailbox::shared::Mailbox;
use crate::message::Payload;
use crate::message::oneshot::{self, Failure};
use crate::runtime::Current;
use crate::sync::{InstanceId, Part, lock, wake_safely};

/// A recorded wait. Dropping it takes it out of the graph.
pub(crate) struct Wait(Key);

/// What to do if a new wait can never end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfStuck {
    /// It cannot be stuck, or has a time limit.
    Ignore,
    Refuse,
    /// It cannot fail itself, so an ask on its cycle must.
    FailAnAsk,
}

impl Wait {
    pub(crate) fn for_room(waiter: InstanceId, permit: &Permit) -> Self {
        let room = Awaited::Room(permit.mailbox.clone(), permit.id);
        Self::add(waiter, permit.mailbox.id, room, IfStuck::Ignore)
    }

    /// For the gate of a keyed plugin, one of whose keys is waiting for room.
    pub(in crate::mailbox) fn behind_key(
        gate: InstanceId,
        through: InstanceId,
        at: &Arc<Mailbox>,
    ) -> Self {
        Self::add(gate, through, Awaited::RoomForKey(at.clone()), IfStuck::Ignore)
    }

    /// Fails with the cycle, from the asker round to the asker, if the reply can never come.
    pub(crate) fn for_reply(
        asker: InstanceId,
        from: &Arc<Mailbox>,
        request: Request,
    ) -> Result<Self, Vec<String>> {
        Self::try_add(asker, from.id, Awaited::Reply(from.clone(), request), IfStuck::Refuse)
    }

    /// For the one who starts an instance.
    pub(crate) fn for_start(starter: InstanceId, of: &Arc<Mailbox>) -> Self {
        Self::add(starter, of.id, Awaited::Change(of.clone()), IfStuck::Ignore)
    }

    /// For an instance that has yet to be started, or a plugin that adds another.
    pub(crate) fn for_starter(waiter: InstanceId, starter: InstanceId) -> Self {
        Self::add(waiter, starter, Awaited::Starter, IfStuck::Ignore)
    }

    /// For a plugin that stops or revives another, or waits for a bus. `None` if that other is
    /// waiting for it.
    pub(crate) fn for_change(waiter: InstanceId, of: &Arc<Mailbox>) -> Option<Self> {
        Self::try_add(waiter, of.id, Awaited::Change(of.clone()), IfStuck::Refuse).ok()
    }

    /// For a plugin that removes another, and so waits for all of this part of it. `None` if any of
    /// that is waiting for it.
    pub(crate) fn for_part(waiter: InstanceId, of: &Mailbox, part: Part) -> Option<Self> {
        Self::try_add(waiter, of.id.part(part), Awaited::Members(1), IfStuck::Refuse).ok()
    }

    /// For an instance that is at its limit of tasks.
    pub(crate) fn for_fewer_tasks(of: &Mailbox) -> Self {
        let awaited = Awaited::FewerTasks(of.config.task_limit());
        Self::add(of.id, of.id.part(Part::Tasks), awaited, IfStuck::FailAnAsk)
    }

    /// For an instance that cannot take its `next` message, or else any, while this many of its
    /// concurrent handlers go on.
    pub(crate) fn for_concurrent_handlers(
        of: &Arc<Mailbox>,
        count: usize,
        next: Option<Front>,
    ) -> Self {
        let awaited = match next {
            Some(next) => Awaited::Handlers(count, of.clone(), next),
            None => Awaited::Members(count),
        };
        Self::add(of.id, of.id.part(Part::ConcurrentHandlers), awaited, IfStuck::FailAnAsk)
    }

    /// For as long as an instance may have concurrent handlers.
    pub(crate) fn owning_concurrent_handlers(of: &Mailbox) -> Self {
        Self::add(of.id, of.id.part(Part::ConcurrentHandlers), Awaited::Owned, IfStuck::Ignore)
    }

    /// For an instance that may be waiting for a part of itself, until it next finishes a message.
    pub(crate) fn suspected(of: &Arc<Mailbox>, part: Part) -> Self {
        let awaited = Awaited::Suspected(of.clone(), of.progress());
        Self::add(of.id, of.id.part(part), awaited, IfStuck::Ignore)
    }

    /// Whether it can end only if some request moves to another instance of its pool.
    pub(crate) fn needs_a_move(&self) -> bool {
        lock(&GRAPH).needs_a_move(self.0)
    }

    /// Has `waker` fire once, if a later wait closes a cycle through its waiter.
    pub(crate) fn listen(&self, wake_on: WakeOn, waker: &Waker) {
        let waker = waker.clone();
        let _earlier = lock(&GRAPH).listeners.insert(self.0, (wake_on, waker));
    }

    fn add(waiter: InstanceId, target: InstanceId, awaited: Awaited, if_stuck: IfStuck) -> Self {
        Self::try_add(waiter, target, awaited, if_stuck).expect("it was told not to refuse")
    }

    fn try_add(
        waiter: InstanceId,
        target: InstanceId,
        awaited: Awaited,
        if_stuck: IfStuck,
    ) -> Result<Self, Vec<String>> {
        let current = Current::get();
        let member = current.member.filter(|_| current.instance == Some(waiter));
        let mut graph = lock(&GRAPH);
        record_in_place(&mut graph);
        let key = graph.insert(waiter, target, Edge { member, awaited });
        let mut victim = None;
        if if_stuck != IfStuck::Ignore
            && let Some(cycle) = graph.find(key, Cycle::Certain)
            && graph.is_stuck(key, Requests::MayMove)
        {
            if if_stuck == IfStuck::Refuse {
                let names = graph.names(&cycle);
                graph.remove(key);
                return Err(names);
            }
            victim = choose_victim(&graph, cycle);
        }
        let mut broken = Vec::new();
        while let Some(cycle) = graph.find(key, Cycle::ThroughRoom) {
            let room = cycle.into_iter().find(|key| key.kind == Kind::Room);
            broken.extend(room.and_then(|room| graph.remove(room)));
        }
        let listeners = graph.take_listeners(key);
        drop(graph);

        listeners.into_iter().for_each(wake_safely);
        if let Some((asker, cycle)) = victim {
            asker.send(Payload::new(Failure::Deadlock(cycle)));
        }
        for edge in broken {
            if let Awaited::Room(mailbox, waiter) = edge.awaited {
                mailbox.release_waiter(waiter);
            }
        }
        Ok(Self(key))
    }
}

/// An ask on the cycle that is stuck, and the names from its asker round to the same.
fn choose_victim(graph: &Graph, mut cycle: Vec<Key>) -> Option<(oneshot::Sender, Vec<String>)> {
    let stuck_ask = |(key, edge): (Key, &Edge)| match edge.awaited {
        Awaited::Reply(_, request) if graph.is_stuck(key, Requests::MayMove) => Some(request.asker),
        _ => None,
    };
    // The search has seen only one of the waits that have the same waiter and target.
    let (at, asker) = cycle.iter().enumerate().find_map(|(at, on_cycle)| {
        let alike =
            graph.waits_of(on_cycle.waiter).filter(|(key, _)| key.target == on_cycle.target);
        Some((at, alike.filter_map(stuck_ask).next()?))
    })?;
    cycle.rotate_left(at);
    Some((asker, graph.names(&cycle)))
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut graph = lock(&GRAPH);
        let edge = graph.remove(self.0).or_else(|| graph.remove(self.0.uncertain()));
        let listener = graph.listeners.remove(&self.0);
        drop(graph);
        drop((edge, listener));
    }
}
