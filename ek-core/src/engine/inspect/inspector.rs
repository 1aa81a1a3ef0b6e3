//! The public handle for looking at an engine.

use std::sync::Arc;
use std::{fmt, io};

use super::sampler::Sampler;
use super::snapshot::{Snapshot, Status};
use crate::engine::core::Core;
use crate::engine::handle::MainEngine;
use crate::error::PluginError;
use crate::plugin::PluginContext;
use crate::routing::Router;
use crate::sync::lock;

/// What an operator's tool needs of an engine: it looks, revives and reloads, from any thread. It does not keep the engine open.
/// Get one from [`MainEngine::inspector`] or
/// [`PluginContext::inspector`].
///
/// ```
/// use ek_core::prelude::*;
///
/// #[plugin]
/// #[derive(Default)]
/// struct Sink;
///
/// #[handlers]
/// impl Sink {
///     #[on_notice]
///     fn take(&self) {}
/// }
///
/// # fn main() -> Result<(), BoxError> {
/// let engine = MainEngine::builder().with::<Sink>().start()?;
/// let inspector = engine.inspector();
/// let _measuring = inspector.measure()?;
/// engine.get::<Sink>()?.take().send()?;
///
/// let snapshot = inspector.snapshot().ok_or("the engine has gone")?;
/// assert_eq!(snapshot["sink"].accepted, 1);
/// assert_eq!(snapshot.edge(None, "sink").map(|edge| edge.messages), Some(1));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Inspector(Arc<Sampler>);

/// The engine is measured for as long as one of these lives.
#[must_use = "dropping it ends the measuring"]
pub struct Measuring(Arc<Sampler>);

impl Inspector {
    /// The engine as it is now. This waits for no plugin, so it works while one is stuck, and during the start
    /// and the close. `None` once the engine has been dropped.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let core = self.0.core.upgrade()?;
        self.0.sample(&core);
        let totals = lock(&self.0.totals).clone();
        Some(core.snapshot(&totals))
    }

    /// What a health check needs, for much less than a snapshot costs. `None` once the engine has been dropped.
    pub fn status(&self) -> Option<Status> {
        Some(self.0.core.upgrade()?.status())
    }

    /// Has the engine count the mail on each edge, time some messages, and note who is busy and who is waiting about
    /// 100 times a second. Snapshots show the totals.
    ///
    /// # Errors
    /// If the thread that samples cannot be started.
    pub fn measure(&self) -> io::Result<Measuring> {
        self.0.add_user().map(|()| Measuring(self.0.clone()))
    }

    /// Does what [`MainEngine::revive`] does.
    ///
    /// # Errors
    /// As for that, and [`PluginError::Stopped`] once the engine has been dropped.
    pub fn revive(&self, name: &str) -> Result<(), PluginError> {
        self.core()?.revive(name)
    }

    /// Does what [`MainEngine::reload`] does.
    ///
    /// *Needs the `config` feature.*
    ///
    /// # Errors
    /// As for that, and [`PluginError::Stopped`] once the engine has been dropped.
    #[cfg(feature = "config")]
    pub fn reload(&self) -> Result<crate::engine::reload::Reloaded, PluginError> {
        self.core()?.reload()
    }

    fn core(&self) -> Result<Arc<Core>, PluginError> {
        self.0.core.upgrade().ok_or(PluginError::Stopped)
    }

    fn of(router: &Router) -> Self {
        let inspector = router.inspector.get().and_then(|it| it.downcast_ref::<Self>());
        inspector.expect("an engine has one from its start").clone()
    }
}

impl Drop for Measuring {
    fn drop(&mut self) {
        self.0.remove_user();
    }
}

impl Core {
    pub(in crate::engine) fn allow_inspection(&self) {
        self.router.inspector.get_or_init(|| Box::new(Inspector(Sampler::new(self.this.clone()))));
    }
}

impl MainEngine {
    /// A handle that takes snapshots of this engine.
    ///
    /// *Needs the `inspect` feature.*
    pub fn inspector(&self) -> Inspector {
        Inspector::of(&self.core().router)
    }
}

impl PluginContext {
    /// A handle that takes snapshots of this plugin's engine.
    ///
    /// *Needs the `inspect` feature.*
    pub fn inspector(&self) -> Inspector {
        Inspector::of(&self.wiring.router)
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}

impl fmt::Debug for Measuring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Measuring").finish_non_exhaustive()
    }
}
