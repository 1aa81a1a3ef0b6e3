//! The tasks that any worker of an executor may run, and the count of its threads. This is plain
//! data, behind one lock.
//!
//! Invariant: whenever the lock is released, each queued task has a worker searching for it, or as
//! many workers are active as the executor wants. A worker stops being active only under the lock,
//! having found the queue empty or enough others active. So no task is left without a worker.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::local_queue::LocalQueue;
use super::park::Parker;
use super::task::Task;
use super::threads::Thread;
use crate::sync::SpinLock;

/// Room for more tasks than this is given back after the burst that needed it.
const KEPT_CAPACITY: usize = 1024;

#[derive(Default)]
pub(super) struct GlobalQueue {
    pub(super) tasks: VecDeque<Box<dyn Task>>,
    /// Workers that are neither asleep nor blocked. One that is being woken or started counts.
    pub(super) active: usize,
    /// Those of them that will look at `tasks` before they do anything else.
    pub(super) searching: usize,
    /// The latest to fall asleep is woken first, so that spare threads stay asleep and end.
    pub(super) sleeping: Vec<Arc<Parker>>,
    /// The queue of each worker.
    pub(super) workers: Vec<Arc<SpinLock<LocalQueue>>>,
    pub(super) threads: Vec<Thread>,
    /// The monitor, while it sleeps for want of anything to watch.
    pub(super) idle_monitor: Option<Arc<Parker>>,
    /// Tasks that have not finished, wherever they are.
    pub(super) unfinished: usize,
    /// The threads are to end with the last task.
    pub(super) closed: bool,
    pub(super) spawn_error: Option<std::io::Error>,
}

/// Whom to wake once the lock is released.
#[derive(Default)]
pub(super) struct Recruits {
    pub(super) parkers: SmallVec<[Arc<Parker>; 2]>,
    pub(super) new_threads: usize,
}

impl GlobalQueue {
    pub(super) fn is_over(&self) -> bool {
        self.closed && self.unfinished == 0
    }

    /// Whether the invariant is broken, for an executor that wants this many active workers.
    pub(super) fn lacks_searcher(&self, wanted: usize) -> bool {
        self.tasks.len() > self.searching && self.active < wanted
    }

    /// Restores the invariant, for an executor that wants this many active workers.
    pub(super) fn recruit(&mut self, wanted: usize) -> Recruits {
        let mut recruits = Recruits::default();
        while self.lacks_searcher(wanted) {
            self.add_searcher(&mut recruits);
        }
        while self.is_over() && !self.sleeping.is_empty() {
            self.add_searcher(&mut recruits);
        }
        if self.active > 0 || self.is_over() {
            recruits.parkers.extend(self.idle_monitor.take());
        }
        recruits
    }

    fn add_searcher(&mut self, recruits: &mut Recruits) {
        self.active += 1;
        self.searching += 1;
        match self.sleeping.pop() {
            Some(parker) => recruits.parkers.push(parker),
            None => recruits.new_threads += 1,
        }
    }

    pub(super) fn fall_asleep(&mut self, parker: &Arc<Parker>) {
        self.active -= 1;
        self.sleeping.push(parker.clone());
        if self.tasks.is_empty() && self.tasks.capacity() > KEPT_CAPACITY {
            self.tasks = VecDeque::new();
        }
    }

    pub(super) fn remove_worker(&mut self, local: &Arc<SpinLock<LocalQueue>>) {
        self.workers.retain(|other| !Arc::ptr_eq(other, local));
    }
}
