//! Whether a cycle of waits is really a deadlock.
//!
//! It need not be. A plugin at its limit goes on as soon as any one of its tasks ends, and a request
//! that is queued in a pool can move to another instance. So this begins by taking every wait to be
//! stuck, and strikes out those that something can end, until none is left to strike out.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU64;

use super::edge::{Awaited, Edge, Key, Kind};
use super::graph::Graph;
use crate::mailbox::owner;
use crate::sync::{InstanceId, Part};

/// What must be stuck, for a wait to be.
enum Condition {
    /// Each of these instances.
    Instances {
        ids: Vec<InstanceId>,
        has_priority: bool,
    },
    Member(InstanceId, NonZeroU64),
    Members(InstanceId, usize),
}

/// Whether a request that is queued in a pool counts as able to move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Requests {
    MayMove,
    Stay,
}

struct Candidate {
    key: Key,
    member: Option<NonZeroU64>,
    lets_priority_pass: bool,
    condition: Condition,
}

/// The stuck waits of one waiter.
#[derive(Default)]
struct Stuck {
    members: BTreeSet<Option<NonZeroU64>>,
    takes_only_priority: bool,
}

impl Graph {
    /// Whether nothing can ever end this wait.
    pub(super) fn is_stuck(&self, wait: Key, requests: Requests) -> bool {
        let mut candidates = self.candidates_from(wait.waiter, requests);
        loop {
            let mut stuck: HashMap<InstanceId, Stuck> = HashMap::new();
            for candidate in &candidates {
                let waiter = stuck.entry(candidate.key.waiter).or_default();
                if candidate.lets_priority_pass {
                    waiter.takes_only_priority = true;
                } else {
                    waiter.members.insert(candidate.member);
                }
            }
            let before = candidates.len();
            candidates.retain(|candidate| candidate.condition.holds(&stuck));
            let is_left = candidates.iter().any(|candidate| candidate.key == wait);
            if !is_left || candidates.len() == before {
                return is_left;
            }
        }
    }

    /// The certain waits of this waiter, and of all that it waits for.
    fn candidates_from(&self, first: InstanceId, requests: Requests) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        let mut seen = BTreeSet::from([first]);
        let mut open = vec![first];
        while let Some(waiter) = open.pop() {
            for (key, edge) in self.waits_of(waiter) {
                let Some(condition) = Condition::of(key, edge, requests) else { continue };
                open.extend(condition.targets().iter().filter(|&&target| seen.insert(target)));
                let lets_priority_pass = edge.awaited.lets_priority_pass();
                candidates.push(Candidate {
                    key,
                    member: edge.member,
                    lets_priority_pass,
                    condition,
                });
            }
        }
        candidates
    }
}

impl Condition {
    /// `None` if the wait is never stuck.
    fn of(key: Key, edge: &Edge, requests: Requests) -> Option<Self> {
        if edge.awaited.kind() != Kind::Certain {
            return None;
        }
        Some(match &edge.awaited {
            Awaited::Owned | Awaited::RoomForKey(_) => return None,
            Awaited::Members(count) | Awaited::Handlers(count, ..) | Awaited::FewerTasks(count) => {
                Self::Members(key.target, *count)
            }
            Awaited::Reply(_, request) if request.asker.is_overlapping() => {
                Self::Member(key.target.part(Part::ConcurrentHandlers), request.asker.id())
            }
            Awaited::Reply(mailbox, request) => {
                let can_move = requests == Requests::MayMove
                    && request.is_movable
                    && mailbox.can_withdraw(request.asker);
                let is_up = |&id: &InstanceId| {
                    id == key.target || owner::find(id).is_some_and(|it| it.takes_own_mail())
                };
                let pool = mailbox.config.instances.iter().filter(is_up);
                let ids = if can_move { pool.collect() } else { vec![key.target] };
                Self::Instances { ids, has_priority: request.has_priority }
            }
            _ => Self::Instances { ids: vec![key.target], has_priority: false },
        })
    }

    fn targets(&self) -> &[InstanceId] {
        match self {
            Self::Instances { ids, .. } => ids,
            Self::Member(part, _) | Self::Members(part, _) => std::slice::from_ref(part),
        }
    }

    fn holds(&self, stuck: &HashMap<InstanceId, Stuck>) -> bool {
        self.targets().iter().all(|target| {
            stuck.get(target).is_some_and(|Stuck { members, takes_only_priority }| match self {
                Self::Instances { has_priority, .. } => {
                    !members.is_empty() || (*takes_only_priority && !has_priority)
                }
                Self::Member(_, member) => members.contains(&Some(*member)),
                Self::Members(_, count) => members.len() >= *count,
            })
        })
    }
}
