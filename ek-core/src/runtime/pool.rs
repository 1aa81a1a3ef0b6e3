//! An engine's thread pool, which starts when it is first needed.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use super::backoff::Spin;
use super::executor::Executor;
use super::monitor::start_pool;
use super::threads::StartThread;
use crate::sync::lock;

pub(crate) struct Pool {
    parallelism: usize,
    spin: Spin,
    start_thread: StartThread,
    executor: OnceLock<Arc<Executor>>,
    /// Held by the one thread that is starting it.
    starting: Mutex<()>,
}

impl Pool {
    pub(crate) fn new(parallelism: usize, spin: Spin, start_thread: StartThread) -> Arc<Self> {
        let (executor, starting) = Default::default();
        Arc::new(Self { parallelism, spin, start_thread, executor, starting })
    }

    /// One that has this executor from the first.
    #[cfg(feature = "simulation")]
    pub(crate) fn of(executor: Arc<Executor>, start_thread: StartThread) -> Arc<Self> {
        let pool = Self::new(1, Spin::Never, start_thread);
        pool.executor.get_or_init(|| executor);
        pool
    }

    pub(crate) fn if_started(&self) -> Option<&Arc<Executor>> {
        self.executor.get()
    }

    pub(crate) fn executor(&self) -> io::Result<&Arc<Executor>> {
        if let Some(executor) = self.if_started() {
            return Ok(executor);
        }
        let _starting = lock(&self.starting);
        if let Some(executor) = self.if_started() {
            return Ok(executor);
        }
        let executor = start_pool(self.parallelism, self.spin, self.start_thread.clone())?;
        Ok(self.executor.get_or_init(|| executor))
    }
}
