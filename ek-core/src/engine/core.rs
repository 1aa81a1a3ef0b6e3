//! One engine: what its handle, its watchdog and its closing thread share.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use super::claims::Claims;
#[cfg(feature = "config")]
use super::configure::Catalog;
use super::registry::Registry;
use super::settings::Settings;
use crate::actor::Scheduler;
use crate::error::PluginError;
use crate::routing::Router;
use crate::runtime::{Current, Spawner, StopToken, Thread, spawn, try_spawn, unblock};
use crate::store::Saver;
use crate::sync::lock;
use crate::time::Deadline;

type Work = Box<dyn FnOnce() + Send>;

/// Its locks are never held while a plugin is waited for, so any thread may call in.
pub(super) struct Core {
    pub(super) this: Weak<Self>,
    pub(super) router: Arc<Router>,
    /// Empty unless the engine has a store.
    pub(super) saver: OnceLock<Arc<Saver>>,
    pub(super) spawner: Arc<Spawner>,
    pub(super) settings: Settings,
    registry: Mutex<Registry>,
    /// It is locked after the registry, if both are.
    scheduler: Mutex<Scheduler>,
    pub(super) claims: Claims,
    #[cfg(feature = "config")]
    pub(super) catalog: Mutex<Catalog>,
    #[cfg(feature = "config")]
    pub(super) reload_requests: Mutex<ReloadRequests>,
    pub(super) watchdog: Mutex<Option<Thread>>,
    pub(super) stop_watchdog: StopToken,
    pub(super) signals: OnceLock<Result<(), PluginError>>,
    pub(super) close_by: Deadline,
    pub(super) closed: OnceLock<Result<(), PluginError>>,
    /// A close that has no thread yet. The watchdog tries again.
    pub(super) postponed_close: Mutex<Option<Work>>,
    /// Why a simulation cannot go on, once that has been logged.
    #[cfg(feature = "simulation")]
    pub(super) failure: OnceLock<PluginError>,
}

/// The reloads that plugins and signals have asked for.
#[cfg(feature = "config")]
#[derive(Default)]
pub(super) struct ReloadRequests {
    pub(super) is_wanted: bool,
    /// The engine has started, and no thread is meeting requests.
    pub(super) is_free: bool,
}

impl Core {
    pub(super) fn new(settings: Settings, router: Arc<Router>, spawner: Arc<Spawner>) -> Arc<Self> {
        let spin = settings.limits.spin;
        let scheduler =
            Scheduler::new(settings.workers, spin, spawner.clone(), &router.engine.clock);
        let close_by = Deadline::after(Duration::MAX, router.engine.own_clock(), spin);
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            router,
            saver: OnceLock::new(),
            registry: Mutex::default(),
            scheduler: Mutex::new(scheduler),
            spawner,
            settings,
            claims: Claims::default(),
            #[cfg(feature = "config")]
            catalog: Mutex::default(),
            #[cfg(feature = "config")]
            reload_requests: Mutex::default(),
            watchdog: Mutex::default(),
            stop_watchdog: StopToken::new(),
            signals: OnceLock::new(),
            close_by,
            closed: OnceLock::new(),
            postponed_close: Mutex::default(),
            #[cfg(feature = "simulation")]
            failure: OnceLock::new(),
        })
    }

    pub(super) fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    pub(super) fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        lock(&self.scheduler)
    }

    pub(super) fn deadline(&self, wait: Duration) -> Deadline {
        Deadline::after(wait, self.router.engine.own_clock(), self.settings.limits.spin)
    }

    pub(super) fn is_simulation(&self) -> bool {
        self.router.engine.clock.is_simulation()
    }

    /// Starts a thread for the engine's own work. In a simulation it is a task, which takes its turn.
    pub(super) fn spawn(&self, name: &str, work: Work) -> io::Result<Thread> {
        #[cfg(feature = "simulation")]
        if self.is_simulation() {
            let executor = self.scheduler().pool.executor()?.clone();
            crate::runtime::Spawned::new().start(
                &executor,
                Current::OUTSIDE,
                Box::pin(async { work() }),
            );
            return Ok(Thread::modelled());
        }
        spawn(name, work)
    }

    /// Does blocking work for a caller that must not block. In a simulation any may.
    pub(super) async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if self.is_simulation() { work() } else { unblock(work).await }
    }

    /// The plugin or producer of this engine that is running on this thread.
    pub(super) fn insider(&self) -> Option<Current> {
        Some(Current::get()).filter(|current| current.engine == Some(self.router.engine.id))
    }

    /// Closes on another thread, for a caller that the close must wait for.
    pub(super) fn close_elsewhere(&self, close: Work) {
        if self.is_simulation() {
            // The driver closes, once this step is over.
            let _earlier = lock(&self.postponed_close).replace(close);
            self.router.close_wanted.stop();
        } else if let Err((_, close)) =
            try_spawn(|body| spawn("ek-close", body), close, |close| close())
        {
            let _earlier = lock(&self.postponed_close).replace(close);
            self.router.engine.note_activity();
        }
    }
}
