//! Who is waiting for whom, across every engine in the process, and what to do about a cycle.
//!
//! A wait is recorded only when the waiter is about to sleep. The waiter is an instance, or a *part* of
//! one: its tasks, its concurrent handlers, its producers or its helper threads. Invariants:
//!
//! 1. Waits are added under one lock, and each addition breaks the cycles that it closes. So any
//!    cycle runs through the newest wait.
//! 2. A wait that has been satisfied is never followed, or a reply followed at once by a question
//!    back would look like a deadlock. A search that meets one takes it out of the graph.
//! 3. Breaking a wait for room costs one message of overdraft, so it is done on suspicion. Failing
//!    an ask is not, so that is done only where nothing could ever end the wait.
//!    A request that is queued in a pool is its asker's to move, who is woken for that.
//! 4. Waits with the same waiter, target and kind are next to each other, and a search follows only
//!    one of them. So its cost does not grow with the number of asks in flight.

mod certainty;
mod edge;
mod graph;
mod in_place;
mod inspect;
mod listeners;
mod wait;

pub(crate) use edge::Request;
pub(crate) use graph::WakeOn;
pub(crate) use in_place::InPlace;
#[cfg(feature = "inspect")]
pub(crate) use inspect::waits_for_replies;
pub(crate) use inspect::{describe, is_awaited, is_awaited_by_tasks, progress};
pub(crate) use wait::Wait;
