//! Closing on SIGINT or SIGTERM, for an engine that has been asked to.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ek_reactor::Signal;

use super::core::Core;
use crate::error::{Fault, PluginError};
use crate::sources::{Lifetime, WatchKey};

impl Core {
    /// From now until the engine has closed, the first signal asks for a close, and the second ends
    /// the process.
    pub(super) fn handle_signals(&self) -> Result<(), PluginError> {
        let outcome = self.signals.get_or_init(|| match self.listen_for_signals() {
            // A closed engine has no use for them.
            Err(error) if !self.registry().closing => Err(cannot_listen(error)),
            _ => Ok(()),
        });
        outcome.clone()
    }

    fn listen_for_signals(&self) -> io::Result<()> {
        let seen_one = Arc::new(AtomicBool::new(false));
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let seen_one = seen_one.clone();
            let close_wanted = self.router.close_wanted.clone();
            self.listen_for(signal, move |signal| {
                if seen_one.swap(true, Relaxed) {
                    ek_reactor::__host::end_process(signal);
                }
                close_wanted.stop();
            })?;
        }
        Ok(())
    }

    /// Calls back on the event loop's thread, until the engine has closed. A simulation leaves signals alone.
    pub(super) fn listen_for(
        &self,
        signal: Signal,
        callback: impl Fn(Signal) + Send + 'static,
    ) -> io::Result<()> {
        if self.is_simulation() {
            return Ok(());
        }
        let key = WatchKey { lifetime: Lifetime::Engine, number: signal as u64 };
        self.router.watches.add_source(key, None, move |event_loop| {
            event_loop.add_signal(signal, move |_, signal| {
                callback(signal);
                Ok(())
            })
        })
    }
}

pub(super) fn cannot_listen(error: io::Error) -> PluginError {
    PluginError::start_failed("the engine", Fault::of(error).within("it cannot handle signals"))
}
