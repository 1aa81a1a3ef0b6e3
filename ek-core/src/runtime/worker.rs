//! The loop of one of an executor's threads: run a task, put it away, and choose the next.
//!
//! The newest task in the local queue runs first. After each time slice the worker turns to the
//! oldest, and to the global queue, so that none starves.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::{Backoff, Spin, Tactic, pause};
use super::executor::{Executor, clear_effects, has_yielded};
use super::local_queue::{LocalQueue, Queued};
use super::park::Parker;
use super::task::{Profile, Status, Task};
use super::threads::{StartThread, Thread};
use crate::sync::{SpinLock, drop_safely};

/// How long a spare thread sleeps before it ends. The last one stays.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// How long a worker runs its newest tasks, in nanoseconds, before it turns to older ones.
const TIME_SLICE: u32 = 20_000;

/// The most messages in one run on a pinned executor, where no other thread can help the tasks that
/// wait behind it.
const PINNED_BUDGET: u32 = 32;

/// Starts an executor that keeps this many workers active. With `None` it is pinned.
pub(crate) fn start_executor(
    parallelism: Option<usize>,
    spin: Spin,
    start_thread: StartThread,
) -> io::Result<Arc<Executor>> {
    Executor::start(parallelism, spin, start_thread, |executor| Worker::new(executor).run())
}

struct Worker {
    executor: Arc<Executor>,
    local: Arc<SpinLock<LocalQueue>>,
    parker: Arc<Parker>,
    /// How well it has paid to wait for one task's mail.
    lingering: Backoff,
    /// How well it has paid to wait for any task.
    searching: Backoff,
    /// How well it has paid to let a stream of mail build up.
    batching: Tactic,
    largest_budget: u32,
    /// The costs of the runs since it last turned to older tasks.
    slice_used: u32,
}

/// How a run ended.
#[derive(Clone, Copy)]
struct Ended {
    status: Status,
    was_blocked: bool,
}

/// How a worker comes to the global queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    /// It is counted as searching, so it must take a task if there is one.
    Recruited,
    /// It has run out of work, and may spin for more.
    Idle,
    /// It has just spun in vain.
    Spun,
}

impl Worker {
    fn new(executor: Arc<Executor>) -> Self {
        Self {
            local: executor.enter(),
            parker: Parker::new(),
            lingering: Backoff::new(),
            searching: Backoff::new(),
            batching: Tactic::new(1023),
            largest_budget: if executor.is_pinned() { PINNED_BUDGET } else { u32::MAX },
            slice_used: 0,
            executor,
        }
    }

    fn run(mut self) {
        let mut next = self.search(Search::Recruited);
        while let Some(task) = next {
            next = self.run_task(task);
        }
        self.executor.leave();
    }

    /// Runs a task whose run has begun. Returns the next such task, or `None` if the thread is to end.
    #[inline]
    fn run_task(&mut self, mut task: Box<dyn Task>) -> Option<Box<dyn Task>> {
        let profile = task.profile();
        let Profile { budget, cost, .. } = *profile;
        clear_effects(profile.waker);
        let sample = profile.begin_sample();
        let mut status = task.run(budget.min(self.largest_budget));
        if let Some(begun) = sample {
            task.profile().end_sample(begun, status);
        }
        self.slice_used += cost;
        match status {
            Status::Finished => return self.finish(task),
            Status::Preempted => task.profile().sample_next_run(),
            Status::Suspended if has_yielded() => status = Status::Yielded,
            _ => {}
        }

        // Usually the newest task runs next.
        let mut local = self.local.lock();
        if !local.is_blocked() && self.slice_used <= TIME_SLICE {
            if status == Status::Yielded {
                // It goes behind the tasks that it has woken, and ahead of older ones.
                local.push(Queued { task, cost });
                let mut next = local.pop_first().expect("one has just been pushed");
                local.begin_run(&mut *next);
                self.executor.spill_excess(local);
                return Some(next);
            }
            if status != Status::Preempted
                && let Some(mut next) = local.pop_first()
            {
                local.begin_run(&mut *next);
                drop(local);
                if let Some(task) = task.park() {
                    self.executor.push_local(&self.local, task);
                }
                return Some(next);
            }
        }
        let run = Ended { status, was_blocked: local.end_run() };
        let is_alone = local.is_empty();
        drop(local);
        self.put_away(task, run, is_alone)
    }

    /// Drops a finished task. That runs users' code, so it is done before the run ends.
    #[cold]
    fn finish(&mut self, task: Box<dyn Task>) -> Option<Box<dyn Task>> {
        drop_safely(task);
        let was_blocked = self.local.lock().end_run();
        self.choose_next(None, Ended { status: Status::Finished, was_blocked }, Search::Idle)
    }

    /// Parks a task if it has nothing to do, and chooses the next.
    #[inline(never)]
    fn put_away(
        &mut self,
        mut task: Box<dyn Task>,
        run: Ended,
        is_alone: bool,
    ) -> Option<Box<dyn Task>> {
        if run.was_blocked {
            task.profile().note_blocked();
        }
        if !matches!(run.status, Status::Idle | Status::Suspended) {
            return self.choose_next(Some(task), run, Search::Idle);
        }
        let may_linger = is_alone && self.executor.spin == Spin::Briefly;
        let search = if may_linger { self.linger(&mut *task, run) } else { Search::Idle };
        let ready = if task.is_ready() { Some(task) } else { task.park() };
        self.choose_next(ready, run, search)
    }

    /// Keeps a task that another thread is feeding, and waits a moment for more of its mail. That
    /// sender then need not go through the scheduler. Returns how to search if none comes.
    fn linger(&mut self, task: &mut dyn Task, run: Ended) -> Search {
        let is_idle = run.status == Status::Idle;
        if !task.profile().take_linger(is_idle) {
            return Search::Idle;
        }
        // To follow a stream closely would take the mailbox from its sender's core at each message.
        let let_mail_build_up = || pause(Spin::Briefly) && task.backlog() > 1;
        if is_idle && !task.has_just_answered() && self.batching.attempt(let_mail_build_up) {
            task.profile().allow_lingering();
            return Search::Idle;
        }
        let Self { executor, lingering, .. } = self;
        let has_work = || task.is_ready() || executor.has_tasks();
        let found = if run.was_blocked {
            // While it counts as blocked, another worker sees to the global queue.
            task.is_ready() || lingering.wait(|| task.is_ready())
        } else {
            has_work() || executor.volunteer_during(|| lingering.wait(has_work))
        };
        if found { Search::Idle } else { Search::Spun }
    }

    /// Begins the next run. `ready` is the task that has just run, if it has more to do.
    fn choose_next(
        &mut self,
        mut ready: Option<Box<dyn Task>>,
        run: Ended,
        search: Search,
    ) -> Option<Box<dyn Task>> {
        // Parking a task can wake others, so this is read after that.
        let is_alone = self.local.lock().is_empty();
        let is_slice_over = self.slice_used > TIME_SLICE;
        let changes_counts = run.was_blocked || run.status == Status::Finished;
        if is_alone && !changes_counts && !is_slice_over {
            match ready {
                None => return self.search(search),
                Some(task) if !self.executor.has_tasks() => return Some(self.begin(task)),
                Some(_) => {}
            }
        }
        if run.status == Status::Yielded
            && !is_alone
            && let Some(task) = ready.take()
        {
            self.executor.push_local(&self.local, task);
        }

        let mut global = self.executor.global();
        global.unfinished -= usize::from(run.status == Status::Finished);
        global.active += usize::from(run.was_blocked);
        // A thread that is not needed goes on with its own task, but takes no other.
        let is_spare = global.active > self.executor.parallelism;
        let mut next = None;
        if !is_spare && (is_alone || is_slice_over) {
            next = global.tasks.pop_front();
        }
        match &mut next {
            Some(older) => older.profile().allow_lingering(),
            None if is_alone && (run.was_blocked || !is_spare) => next = ready.take(),
            None => {}
        }
        global.tasks.extend(ready);
        self.executor.unlock(global);

        let mut local = self.local.lock();
        if is_spare && !is_alone {
            let spilled = local.spill_all();
            drop(local);
            self.executor.push_global(spilled);
            return self.search(search);
        }
        if is_slice_over {
            self.slice_used = 0;
            local.promote_oldest();
        }
        let next = next.or_else(|| local.pop_first());
        drop(local);
        match next {
            Some(next) => Some(self.begin(next)),
            None => self.search(search),
        }
    }

    fn begin(&self, mut task: Box<dyn Task>) -> Box<dyn Task> {
        let mut local = self.local.lock();
        local.begin_run(&mut *task);
        self.executor.spill_excess(local);
        task
    }

    /// Waits for a task from the global queue, and begins its run. `None` if the thread is to end.
    fn search(&mut self, how: Search) -> Option<Box<dyn Task>> {
        debug_assert!(self.local.lock().is_empty(), "the executor's first invariant");
        let mut is_counted = how == Search::Recruited;
        let mut may_spin = how == Search::Idle && self.executor.spin == Spin::Briefly;
        loop {
            let mut global = self.executor.global();
            global.searching -= usize::from(is_counted);
            let may_work = is_counted || global.active <= self.executor.parallelism;
            if may_work && let Some(mut task) = global.tasks.pop_front() {
                self.executor.unlock(global);
                task.profile().allow_lingering();
                self.slice_used = 0;
                return Some(self.begin(task));
            }
            if global.is_over() {
                global.active -= 1;
                global.remove_worker(&self.local);
                return None;
            }
            if may_work && may_spin {
                global.searching += 1;
                drop(global);
                may_spin = self.searching.wait(|| self.executor.has_tasks());
            } else {
                global.fall_asleep(&self.parker);
                drop(global);
                if !self.sleep() {
                    return None;
                }
            }
            is_counted = true;
        }
    }

    /// Returns `true` once recruited, or `false` if the thread is no longer needed.
    fn sleep(&self) -> bool {
        let keep_until = (!self.executor.is_pinned()).then(|| Instant::now() + KEEP_ALIVE);
        if self.parker.park(keep_until) {
            return true;
        }
        let mut global = self.executor.global();
        let place = global.sleeping.iter().position(|other| Arc::ptr_eq(other, &self.parker));
        let Some(place) = place.filter(|_| global.workers.len() > 1) else {
            drop(global);
            return self.parker.park(None);
        };
        global.sleeping.remove(place);
        global.remove_worker(&self.local);
        let own = global.threads.iter().position(Thread::is_current);
        let detached = own.map(|own| global.threads.swap_remove(own));
        drop(global);
        drop(detached);
        false
    }
}
