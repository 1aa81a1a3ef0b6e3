//! Opening the engine's store, and waiting for what has been saved in it.

use std::sync::Arc;

use super::core::Core;
use crate::error::{BoxError, Fault, PluginError, Undone};
use crate::routing::Level;
use crate::store::{Saver, Store};
use crate::time::Deadline;

pub(super) type OpenStore = Box<dyn FnOnce() -> Result<Box<dyn Store>, BoxError> + Send + Sync>;

impl Core {
    pub(super) fn open_store(&self, open: OpenStore) -> Result<(), PluginError> {
        let failed = |error: BoxError| PluginError::start_failed("the store", Fault::of(error));
        let router = Arc::downgrade(&self.router);
        let alarm = move |fault: Option<&Fault>| match (router.upgrade(), fault) {
            (Some(router), Some(fault)) => router.log(
                Level::Error,
                "the store",
                format!("cannot commit, and will go on trying: {}", fault.text),
            ),
            (Some(router), None) => router.log(Level::Info, "the store", "commits again".into()),
            (None, _) => {}
        };
        let timing = (self.router.engine.own_clock().clone(), self.settings.limits.spin);
        let saver =
            Saver::start(open().map_err(failed)?, alarm, timing, |it| self.spawn("ek-store", it));
        let saver = saver.map_err(|error| failed(error.into()))?;
        self.saver.get_or_init(|| saver);
        Ok(())
    }

    /// Waits until all that has been saved so far is on disk.
    pub(super) fn flush_store(&self, until: &Deadline) -> Result<(), Undone> {
        let Some(saver) = self.saver.get() else { return Ok(()) };
        until.wait(saver.flush()).unwrap_or_else(|| Err(saver.overdue()))
    }

    /// Flushes the store, and lets go of it.
    pub(super) fn close_store(&self, until: &Deadline) -> Option<Undone> {
        let saver = self.saver.get()?;
        let flushed = self.flush_store(until);
        saver.close(flushed.is_ok() || !until.has_passed());
        flushed
            .inspect_err(|unsaved| self.router.log(Level::Error, "the store", unsaved.to_string()))
            .err()
    }
}
