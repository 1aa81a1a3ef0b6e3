//! An engine's executors: one pool for the instances that can move, and pinned ones for the rest.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::cell::ActorCell;
use super::factory::Factory;
use crate::plugin::{OnPanic, PluginContext};
use crate::routing::{FEW_TARGETS, MANY_TARGETS, cache_handles};
use crate::runtime::{Current, Executor, Pool, Role, Spawner, Spin, StartThread, start_executor};
use crate::sync::InstanceId;
use crate::time::Clock;

/// How many more instances than the emptiest a shared worker may have, and still take a plugin for
/// the sake of its dependency.
const CROWDING: usize = 16;

/// Where an instance is to run.
#[derive(Clone, Copy)]
pub(crate) enum Home<'a> {
    Pool,
    OwnThread,
    /// The shared worker with this index.
    Worker(usize),
    /// The shared worker of this group.
    Group(&'a str),
    /// This shared worker unless it is crowded. Otherwise, or with `None`, the emptiest.
    Near(Option<usize>),
}

pub(crate) struct Scheduler {
    spin: Spin,
    spawner: Arc<Spawner>,
    /// If it is virtual, its simulator runs every task.
    clock: Arc<Clock>,
    /// It starts with its first instance, as each shared worker does.
    pub(crate) pool: Arc<Pool>,
    workers: Vec<SharedWorker>,
    groups: HashMap<String, usize>,
    /// The instances that have not been seen to exit.
    places: HashMap<InstanceId, Place>,
}

#[derive(Default)]
struct SharedWorker {
    executor: Option<Arc<Executor>>,
    instances: usize,
    /// The run that it was last found stuck in.
    stuck_in: Option<u64>,
}

enum Place {
    Pool,
    OwnThread(Arc<Executor>),
    Worker(usize),
}

impl Scheduler {
    /// `workers` is the number of shared workers, and of the pool's active ones.
    pub(crate) fn new(
        workers: usize,
        spin: Spin,
        spawner: Arc<Spawner>,
        clock: &Arc<Clock>,
    ) -> Self {
        let start = start_thread(&spawner, "ek-pool".to_owned(), MANY_TARGETS);
        let pool = Pool::new(workers, spin, start.clone());
        #[cfg(feature = "simulation")]
        let pool = clock.simulator().map_or(pool, |simulator| {
            Pool::of(Executor::simulated(simulator.lane(), start.clone()), start)
        });
        Self {
            spin,
            pool,
            clock: clock.clone(),
            spawner,
            workers: std::iter::repeat_with(SharedWorker::default).take(workers).collect(),
            groups: HashMap::new(),
            places: HashMap::new(),
        }
    }

    /// Starts an instance.
    pub(crate) fn launch(
        &mut self,
        factory: &Factory,
        context: PluginContext,
        on_panic: OnPanic,
        role: Role,
        home: Home<'_>,
    ) -> io::Result<()> {
        let mailbox = context.instance.mailbox.clone();
        let worker = self.choose_worker(home);
        let (executor, place) = match (home, worker) {
            (_, Some(index)) => (self.shared_worker(index)?, Place::Worker(index)),
            (Home::Pool, _) => (self.pool.executor()?.clone(), Place::Pool),
            _ => {
                let start = start_thread(&self.spawner, mailbox.name().to_owned(), FEW_TARGETS);
                let executor = self.start_pinned(start)?;
                (executor.clone(), Place::OwnThread(executor))
            }
        };
        let current = Current {
            role,
            worker: worker.and_then(|index| index.try_into().ok()),
            is_background: false,
            instance: Some(mailbox.id),
            member: None,
            plugin: Some(mailbox.config.plugin),
            engine: Some(mailbox.config.engine.id),
        };
        ActorCell::launch(factory, context, on_panic, current, &executor);
        match place {
            Place::Pool => {}
            Place::OwnThread(_) => executor.close(),
            Place::Worker(index) => self.workers[index].instances += 1,
        }
        self.places.insert(mailbox.id, place);
        Ok(())
    }

    fn choose_worker(&mut self, home: Home<'_>) -> Option<usize> {
        let load = |index: &usize| self.workers[*index].instances;
        let emptiest = (0..self.workers.len()).min_by_key(load)?;
        match home {
            Home::Pool | Home::OwnThread => None,
            Home::Worker(index) => Some(index % self.workers.len()),
            Home::Group(group) => Some(*self.groups.entry(group.to_owned()).or_insert(emptiest)),
            Home::Near(near) => {
                Some(near.filter(|it| load(it) < load(&emptiest) + CROWDING).unwrap_or(emptiest))
            }
        }
    }

    fn shared_worker(&mut self, index: usize) -> io::Result<Arc<Executor>> {
        if let Some(executor) = &self.workers[index].executor {
            return Ok(executor.clone());
        }
        let start = start_thread(&self.spawner, format!("ek-worker-{index}"), MANY_TARGETS);
        // A simulation's pool has only one thread.
        let executor = if self.clock.is_simulation() {
            self.pool.executor()?.clone()
        } else {
            self.start_pinned(start)?
        };
        Ok(self.workers[index].executor.insert(executor).clone())
    }

    fn start_pinned(&self, start: StartThread) -> io::Result<Arc<Executor>> {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.clock.simulator() {
            return Ok(Executor::simulated(simulator.pinned_lane(&start)?, start));
        }
        start_executor(None, self.spin, start)
    }

    /// Why the pool could not start a thread, if that has happened since the last call.
    pub(crate) fn take_spawn_error(&self) -> Option<io::Error> {
        self.pool.if_started()?.take_spawn_error()
    }

    /// The shared worker that an instance is pinned to.
    pub(crate) fn worker_of(&self, instance: InstanceId) -> Option<usize> {
        match self.places.get(&instance)? {
            Place::Worker(index) => Some(*index),
            Place::Pool | Place::OwnThread(_) => None,
        }
    }

    /// Notes that an instance has exited. Returns its own executor, for the caller to join.
    pub(crate) fn vacate(&mut self, instance: InstanceId) -> Option<Arc<Executor>> {
        match self.places.remove(&instance)? {
            Place::OwnThread(executor) => return Some(executor),
            Place::Worker(index) => self.workers[index].instances -= 1,
            Place::Pool => {}
        }
        None
    }

    /// Notes that an instance did not stop in its time.
    pub(crate) fn mark_stuck(&mut self, instance: InstanceId) {
        if let Some(index) = self.worker_of(instance) {
            self.workers[index].stuck_in = self.workers[index].current_run();
        }
    }

    /// Whether its shared worker is still in the run that it was found stuck in. The instance cannot
    /// run then, so there is no use in giving it time.
    pub(crate) fn is_behind_stuck(&self, instance: InstanceId) -> bool {
        let Some(worker) = self.worker_of(instance).map(|index| &self.workers[index]) else {
            return false;
        };
        worker.stuck_in.is_some() && worker.stuck_in == worker.current_run()
    }

    /// Lets each executor end once its instances have. Returns those that have none left, to join.
    pub(crate) fn close(&mut self) -> Vec<Arc<Executor>> {
        // Any instance that is left may have a task there.
        let pool_is_empty = self.places.is_empty();
        let workers = self.workers.iter().map(|it| (it.executor.as_ref(), it.instances == 0));
        let mut finished = Vec::new();
        for (executor, is_empty) in workers.chain([(self.pool.if_started(), pool_is_empty)]) {
            if let Some(executor) = executor {
                executor.close();
                finished.extend(is_empty.then(|| executor.clone()));
            }
        }
        finished
    }
}

fn start_thread(spawner: &Arc<Spawner>, name: String, targets: usize) -> StartThread {
    // A stub keeps its executor alive, and must not keep the user's runtime or subscriber too.
    let spawner = Arc::downgrade(spawner);
    Arc::new(move |body| {
        let spawner = spawner.upgrade().ok_or_else(|| io::Error::other("the engine has gone"))?;
        let work = move || {
            cache_handles(targets);
            body();
        };
        spawner.spawn(&name, Box::new(work))
    })
}

impl SharedWorker {
    fn current_run(&self) -> Option<u64> {
        self.executor.as_ref()?.current_run()
    }
}
