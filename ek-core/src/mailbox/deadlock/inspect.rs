//! What the graph of waits can tell about an instance.

use std::collections::HashSet;
use std::num::NonZeroU64;

use super::edge::{Awaited, Key, Kind};
use super::graph::GRAPH;
use crate::mailbox::shared::Mailbox;
use crate::message::oneshot;
use crate::sync::{InstanceId, Part, lock, next_serial};

/// Whom an instance, or else one of its concurrent handlers or tasks, is waiting for, in words.
pub(crate) fn describe(instance: InstanceId) -> Option<String> {
    let graph = lock(&GRAPH);
    let waiters = [instance, instance.part(Part::ConcurrentHandlers), instance.part(Part::Tasks)];
    let count = if instance == instance.whole() { waiters.len() } else { 1 };
    let mut waits = waiters.into_iter().take(count).flat_map(|waiter| graph.waits_of(waiter));
    waits.find_map(|(_, edge)| match &edge.awaited {
        Awaited::Room(mailbox, _) | Awaited::RoomForKey(mailbox) => {
            Some(format!("room in `{}`", mailbox.label()))
        }
        Awaited::Reply(mailbox, _) | Awaited::InPlace(mailbox) => {
            Some(format!("a reply from `{}`", mailbox.label()))
        }
        Awaited::Change(mailbox) => Some(format!("`{}` to start or stop", mailbox.label())),
        _ => None,
    })
}

/// Each instance, or part of one, that is asleep until a reply comes, with the plugin that it has asked
/// and how many times it has. That count stops at 1,024.
#[cfg(feature = "inspect")]
pub(crate) fn waits_for_replies() -> Vec<(InstanceId, crate::sync::PluginId, usize)> {
    let graph = lock(&GRAPH);
    let mut waits = Vec::new();
    let mut from = Key::first_of(InstanceId::MIN, InstanceId::MIN);
    while let Some((&first, _)) = graph.edges.range(from..).next() {
        from = first.after_group();
        // The latest of a group is the likeliest to be live.
        if let Some((_, edge)) = graph.edges.range(first..from).next_back()
            && let Awaited::Reply(mailbox, _) | Awaited::InPlace(mailbox) = &edge.awaited
            && edge.awaited.is_live()
        {
            waits.push((
                first.waiter,
                mailbox.config.plugin,
                graph.edges.range(first..from).take(1024).count(),
            ));
        }
    }
    waits
}

/// Whether any plugin is waiting for this instance.
pub(crate) fn is_awaited(instance: InstanceId) -> bool {
    lock(&GRAPH).waiters.contains_key(&instance)
}

/// Whether one of an instance's own tasks is waiting for it, directly or through others.
pub(crate) fn is_awaited_by_tasks(instance: InstanceId) -> bool {
    lock(&GRAPH).reachable_from(instance.part(Part::Tasks)).contains(&instance)
}

/// A number that changes whenever an ask gets nearer to its answer: when the instance finishes other
/// mail while the request has yet to begin, or when those that it waits for do. A pause for a change counts too.
pub(crate) fn progress(of: &Mailbox, asker: Option<oneshot::Sender>) -> u64 {
    if asker.is_some_and(oneshot::Sender::is_deferred) {
        return u64::MAX;
    }
    let mut walk = Walk::default();
    walk.enter(of, asker);
    let mut graph = lock(&GRAPH);
    while let Some((waiter, member)) = walk.open.pop() {
        let mut from = Key::first_of(waiter, InstanceId::MIN);
        while let Some(key) = graph.next_live(from) {
            let edge = &graph.edges[&key];
            let is_its_own = member.is_none() || edge.member == member;
            from =
                if is_its_own { key.after_group() } else { Key { serial: key.serial + 1, ..key } };
            match &edge.awaited {
                _ if !is_its_own || key.kind == Kind::Uncertain => {}
                Awaited::Reply(mailbox, request) => walk.enter(mailbox, Some(request.asker)),
                Awaited::Room(mailbox, _)
                | Awaited::RoomForKey(mailbox)
                | Awaited::InPlace(mailbox)
                | Awaited::Change(mailbox) => {
                    walk.enter(mailbox, None);
                }
                Awaited::Members(_) | Awaited::Handlers(..) | Awaited::FewerTasks(_) => {
                    _ = walk.visit(key.target, None)
                }
                Awaited::Starter | Awaited::Owned | Awaited::Suspected(..) => {}
            }
        }
    }
    walk.sum
}

/// A walk over waiters, or over single members of them.
#[derive(Default)]
struct Walk {
    open: Vec<(InstanceId, Option<NonZeroU64>)>,
    seen: HashSet<(InstanceId, Option<NonZeroU64>)>,
    sum: u64,
}

impl Walk {
    fn enter(&mut self, mailbox: &Mailbox, asker: Option<oneshot::Sender>) {
        if let Some(asker) = asker.filter(|asker| asker.is_overlapping()) {
            self.visit(mailbox.id.part(Part::ConcurrentHandlers), Some(asker.id()));
        } else if self.visit(mailbox.id, None) {
            self.sum += if mailbox.is_in_a_change() { next_serial() } else { mailbox.progress() };
        }
    }

    /// Returns whether it is new.
    fn visit(&mut self, waiter: InstanceId, member: Option<NonZeroU64>) -> bool {
        let is_new = self.seen.insert((waiter, member));
        if is_new {
            self.open.push((waiter, member));
        }
        is_new
    }
}
