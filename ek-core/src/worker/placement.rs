//! Chooses a thread for each instance, and starts its life there.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::Recipe;
use super::life::live;
use crate::address::Spares;
use crate::base::caller::{Caller, Role};
use crate::base::executor::Executor;
use crate::base::park::block_on;
use crate::plugin::{OnPanic, PluginContext};

/// How many more instances than the emptiest worker one may have, and still take a plugin for the
/// sake of its dependency.
const CROWDING: usize = 16;

/// Where an instance is to run.
#[derive(Clone, Copy)]
pub(crate) enum Spot<'a> {
    Thread,
    Worker(usize),
    Group(&'a str),
    /// On this worker unless it is crowded; otherwise, or with `None`, on the emptiest.
    Near(Option<usize>),
}

/// An engine's shared workers. Each starts with its first instance.
pub(crate) struct Workers {
    workers: Vec<Worker>,
    groups: HashMap<String, usize>,
}

#[derive(Default)]
struct Worker {
    running: Option<(Arc<Executor>, JoinHandle<()>)>,
    instances: usize,
    /// The poll that it was last found stuck in.
    stuck_in: Option<u64>,
}

impl Workers {
    pub(crate) fn new(count: usize) -> Self {
        Self {
            workers: std::iter::repeat_with(Worker::default).take(count).collect(),
            groups: HashMap::new(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.workers.len()
    }

    /// Starts an instance.
    pub(crate) fn launch(
        &mut self,
        recipe: &Recipe,
        context: PluginContext,
        on_panic: OnPanic,
        spot: Spot<'_>,
    ) -> io::Result<()> {
        let PluginContext { wiring, instance } = context.clone();
        let Recipe { source, built } = recipe.clone();
        let life = move || live(source, context, on_panic, built);
        let owner = &wiring.address.owner;
        let caller = |role| Caller {
            role,
            instance: instance.mailbox.id,
            plugin: owner.plugin,
            engine: owner.site.id,
        };
        let Some(index) = self.choose(spot) else {
            let caller = caller(Role::Thread);
            instance.own_thread(wiring.threads.spawn(owner.name.to_string(), move || {
                caller.enter();
                let _spares = Spares::keep(16);
                block_on(life());
            })?);
            return Ok(());
        };
        let worker = &mut self.workers[index];
        let (executor, _) = match &mut worker.running {
            Some(running) => running,
            unstarted => {
                let executor = Executor::new();
                let run = {
                    let (executor, site) = (executor.clone(), owner.site.clone());
                    move || {
                        let _spares = Spares::keep(2048);
                        executor.run(site.limits.linger, || site.note_activity());
                    }
                };
                unstarted
                    .insert((executor, wiring.threads.spawn(format!("ek-worker-{index}"), run)?))
            }
        };
        executor.spawn(caller(Role::Shared(index as u32)), Box::new(life));
        worker.instances += 1;
        instance.share_worker(index);
        Ok(())
    }

    fn choose(&mut self, spot: Spot<'_>) -> Option<usize> {
        let load = |index: &usize| self.workers[*index].instances;
        let emptiest = (0..self.count()).min_by_key(load)?;
        match spot {
            Spot::Thread => None,
            Spot::Worker(index) => Some(index),
            Spot::Near(near) => {
                near.filter(|it| load(it) < load(&emptiest) + CROWDING).or(Some(emptiest))
            }
            Spot::Group(group) => Some(*self.groups.entry(group.to_owned()).or_insert(emptiest)),
        }
    }

    /// An instance on this worker has exited.
    pub(crate) fn vacate(&mut self, index: usize) {
        self.workers[index].instances -= 1;
    }

    /// Notes that an instance on this worker did not stop in its time.
    pub(crate) fn mark_stuck(&mut self, index: usize) {
        self.workers[index].stuck_in = self.current_poll(index);
    }

    /// Whether this worker is still inside the call that it was found stuck in. Its other
    /// instances cannot run, so there is no use in giving each of them time.
    pub(crate) fn is_stuck(&self, index: usize) -> bool {
        self.workers[index].stuck_in.is_some_and(|poll| self.current_poll(index) == Some(poll))
    }

    fn current_poll(&self, index: usize) -> Option<u64> {
        self.workers[index].running.as_ref()?.0.current_poll()
    }

    /// Ends each worker once its instances have. Returns the threads that have none left.
    pub(crate) fn retire(&mut self) -> Vec<JoinHandle<()>> {
        let retire = |worker: &mut Worker| {
            let (executor, thread) = worker.running.take()?;
            executor.retire();
            (worker.instances == 0).then_some(thread)
        };
        self.workers.iter_mut().filter_map(retire).collect()
    }
}
