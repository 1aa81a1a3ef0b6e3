//! The thread that finds a pool's workers that have blocked without saying so, as in `sleep` or on a
//! user's lock. It sleeps without a timer while the pool is idle.
//!
//! A run that is seen in two looks in a row has its worker's queue taken away, and another worker
//! takes its place. So a task waits behind it for [`LOOK_EVERY`] and [`LOOK_AGAIN`] at most.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Spin;
use super::executor::Executor;
use super::local_queue::LocalQueue;
use super::park::Parker;
use super::threads::{StartThread, spawn_precise};
use super::worker::start_executor;
use crate::sync::SpinLock;

const LOOK_EVERY: Duration = Duration::from_micros(500);

/// How soon it looks again, when tasks are waiting behind a run.
const LOOK_AGAIN: Duration = Duration::from_micros(150);

/// How long a task that has promised not to block may run before it is replaced. It is most likely
/// computing, and more threads would only share the same cores. So this doubles each time that
/// such runs have added a thread for every core, up to the second limit.
const BUSY_RUN: Duration = Duration::from_millis(10);
const LONGEST_BUSY_RUN: Duration = Duration::from_secs(2);

/// How many looks must find the pool idle before the monitor sleeps. Waking it costs a sender more
/// than a few looks cost.
const IDLE_LOOKS: u32 = 4;

/// Starts a pool that keeps this many workers active.
pub(super) fn start_pool(
    parallelism: usize,
    spin: Spin,
    start_thread: StartThread,
) -> io::Result<Arc<Executor>> {
    let pool = start_executor(Some(parallelism), spin, start_thread)?;
    let watched = pool.clone();
    match spawn_precise("ek-monitor", move || watch(&watched)) {
        Ok(monitor) => pool.global().threads.push(monitor),
        Err(error) => {
            pool.close();
            return Err(error);
        }
    }
    Ok(pool)
}

fn watch(pool: &Arc<Executor>) {
    let parker = Parker::new();
    let mut idle_looks = 0;
    let mut pause = LOOK_EVERY;
    loop {
        let mut global = pool.global();
        if global.is_over() {
            return;
        }
        let is_idle = global.active == 0 && global.tasks.is_empty();
        idle_looks = if is_idle { idle_looks + 1 } else { 0 };
        if idle_looks > IDLE_LOOKS {
            global.idle_monitor = Some(parker.clone());
            drop(global);
            parker.park(None);
            idle_looks = 0;
        } else {
            drop(global);
            parker.park(Some(Instant::now() + pause));
        }
        let found = look(pool, Instant::now());
        let is_urgent = found.replaced > 0 || (found.suspects && pause == LOOK_EVERY);
        pause = if is_urgent { LOOK_AGAIN } else { LOOK_EVERY };
    }
}

/// What one look found.
#[derive(Default)]
pub(crate) struct Findings {
    /// How many workers were blocked with tasks waiting.
    replaced: usize,
    /// Whether tasks are waiting for a run that may turn out to be blocked.
    suspects: bool,
}

pub(crate) fn look(pool: &Arc<Executor>, now: Instant) -> Findings {
    let mut found = Findings::default();
    let overruns = workers(pool).filter(|local| local.lock().has_overrun()).count();
    let doublings = (overruns / pool.parallelism).min(8);
    let busy_run = (BUSY_RUN * (1 << doublings)).min(LONGEST_BUSY_RUN);
    for local in workers(pool) {
        let mut local = local.lock();
        let Some(run) = local.sight(now) else { continue };
        let is_awaited = !local.is_empty() || pool.has_tasks();
        if run.age < LOOK_AGAIN {
            found.suspects |= is_awaited;
        } else if run.may_block || run.age > busy_run {
            found.replaced += usize::from(run.may_block && is_awaited);
            pool.replace_blocked(local);
        } else {
            let spilled = local.spill_all();
            drop(local);
            pool.push_global(spilled);
        }
    }
    // Where many tasks block, each look doubles the threads. Those not needed soon sleep again.
    pool.unlock_wanting(pool.global(), pool.parallelism.max(2 * found.replaced));
    found
}

/// The workers' queues. One that ends meanwhile makes this pass over another, until the next look.
fn workers(pool: &Executor) -> impl Iterator<Item = Arc<SpinLock<LocalQueue>>> {
    (0..).map_while(|index| pool.global().workers.get(index).cloned())
}
