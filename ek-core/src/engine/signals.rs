//! Closing on SIGINT or SIGTERM, for an engine that has been asked to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Core;
use crate::envelope::Pulse;
use crate::error::PluginError;
use crate::reactor::Signal;

impl Core {
    /// From now until the engine has closed, the first signal asks for a close, and the second ends
    /// the process.
    pub(super) fn handle_signals(&self) -> Result<(), PluginError> {
        let listen = || {
            let seen_one = Arc::new(AtomicBool::new(false));
            [Signal::SIGINT, Signal::SIGTERM].into_iter().try_for_each(|signal| {
                let (seen_one, close_wanted) = (seen_one.clone(), self.hub.close_wanted.clone());
                let added = self.hub.events.watch(
                    (0, signal as u64),
                    Pulse::new(None),
                    move |event_loop| {
                        event_loop.add_signal(signal, move |_, signal| {
                            if seen_one.swap(true, Relaxed) {
                                crate::reactor::__host::end_process(signal);
                            }
                            close_wanted.stop();
                            Ok(())
                        })
                    },
                );
                added?.wait()
            })
        };
        let failed = |error| PluginError::StartFailed {
            plugin: "the engine".into(),
            reason: format!("it cannot handle signals: {error}"),
        };
        // A closed engine has no use for them.
        self.signals
            .get_or_init(|| {
                listen().or_else(
                    |error| if self.registry().closing { Ok(()) } else { Err(failed(error)) },
                )
            })
            .clone()
    }
}
