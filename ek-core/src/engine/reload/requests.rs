//! Reloads that a plugin or a signal asks for. They run on a thread of their own, and their outcome is logged.

use std::sync::Arc;

use crate::engine::configure::Catalog;
use crate::engine::core::Core;
use crate::error::PluginError;
use crate::routing::Level;
use crate::sync::lock;

impl Core {
    /// Requests are only noted, until [`allow_reloads`](Self::allow_reloads).
    pub(in crate::engine) fn prepare_reloads(self: &Arc<Self>, catalog: Catalog) {
        *lock(&self.catalog) = catalog;
        let core = Arc::downgrade(self);
        let request = move || {
            if let Some(core) = core.upgrade() {
                lock(&core.reload_requests).is_wanted = true;
                core.meet_requests();
            }
        };
        self.router.request_reload.get_or_init(|| Box::new(request));
    }

    /// The engine has started, or the last reload is over.
    pub(in crate::engine) fn allow_reloads(self: &Arc<Self>) {
        lock(&self.reload_requests).is_free = true;
        self.meet_requests();
    }

    #[cfg(unix)]
    pub(in crate::engine) fn reload_on_sighup(&self) -> Result<(), PluginError> {
        let router = Arc::downgrade(&self.router);
        let listening = self.listen_for(ek_reactor::Signal::SIGHUP, move |_| {
            if let Some(request) = router.upgrade().as_ref().and_then(|it| it.request_reload.get())
            {
                request();
            }
        });
        listening.map_err(crate::engine::signals::cannot_listen)
    }

    fn meet_requests(self: &Arc<Self>) {
        let mut requests = lock(&self.reload_requests);
        if !requests.is_wanted || !requests.is_free {
            return;
        }
        requests.is_wanted = false;
        requests.is_free = false;
        drop(requests);
        let core = self.clone();
        let started = self.spawn(
            "ek-reload",
            Box::new(move || {
                core.log_reload();
                core.allow_reloads();
            }),
        );
        if let Err(error) = started {
            lock(&self.reload_requests).is_free = true;
            self.router.log(
                Level::Error,
                "the engine",
                format!("has no thread to reload on: {error}"),
            );
        }
    }

    fn log_reload(&self) {
        let (level, text) = match self.reload() {
            Ok(reloaded) => (Level::Info, format!("reloaded: {reloaded}")),
            Err(PluginError::Stopped) => return,
            Err(error @ PluginError::Unfinished(_)) => {
                (Level::Error, format!("reloaded, but {error}"))
            }
            Err(error) => (
                Level::Error,
                format!(
                    "did not reload, and runs as before: {}",
                    error.to_string().replace('\n', "; ")
                ),
            ),
        };
        self.router.log(level, "the engine", text);
    }
}
