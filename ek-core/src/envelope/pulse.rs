//! Something that keeps happening, such as a timer firing, and of which a mailbox holds one notice
//! at most. What happens before that notice is handled is added to it.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::base::guard::discard;
use crate::base::sync::locked;
use crate::error::BoxError;
use crate::reactor::{Ready, Signal};

/// What has happened since a pulse was last handled.
#[derive(Default)]
pub(crate) struct Happened {
    pub(crate) times: u64,
    pub(crate) ready: Ready,
    pub(crate) signal: Option<Signal>,
    pub(crate) paths: BTreeSet<PathBuf>,
}

/// Given the plugin and its `Ctx`.
pub(crate) type Callback =
    Box<dyn FnMut(&mut dyn Any, &dyn Any, Happened) -> Result<(), BoxError> + Send>;

#[derive(Default)]
pub(crate) struct Pulse(Mutex<State>);

#[derive(Default)]
struct State {
    happened: Happened,
    /// Its notice is in the mailbox, or is about to be.
    queued: bool,
    cancelled: bool,
    /// `None` while it runs, and for a pulse that has a handler of its own.
    callback: Option<Callback>,
}

/// The notice. Dropping it unhandled lets the pulse send another.
pub(crate) struct Due(Option<Arc<Pulse>>);

impl Pulse {
    pub(crate) fn new(callback: Option<Callback>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { callback, ..State::default() })))
    }

    /// Records what happened. Returns the notice to send, unless one is on its way.
    pub(crate) fn beat(self: &Arc<Self>, record: impl FnOnce(&mut Happened)) -> Option<Due> {
        let mut state = locked(&self.0);
        record(&mut state.happened);
        (!state.cancelled && !std::mem::replace(&mut state.queued, true))
            .then(|| Due(Some(self.clone())))
    }

    pub(crate) fn cancel(&self) {
        let mut state = locked(&self.0);
        state.cancelled = true;
        let callback = state.callback.take();
        drop(state);
        discard(callback);
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_cancelled(&self) -> bool {
        locked(&self.0).cancelled
    }

    pub(crate) fn take_callback(&self) -> Option<Callback> {
        locked(&self.0).callback.take()
    }

    /// Keeps the callback for the next time, or gives it back if the pulse was cancelled meanwhile.
    pub(crate) fn return_callback(&self, callback: Callback) -> Option<Callback> {
        let mut state = locked(&self.0);
        if state.cancelled { Some(callback) } else { state.callback.replace(callback) }
    }
}

impl Due {
    /// What has happened, unless the pulse has been cancelled.
    pub(crate) fn open(mut self) -> Option<(Arc<Pulse>, Happened)> {
        let pulse = self.0.take()?;
        let mut state = locked(&pulse.0);
        state.queued = false;
        let happened = Some(std::mem::take(&mut state.happened)).filter(|_| !state.cancelled);
        drop(state);
        Some((pulse, happened?))
    }
}

impl Drop for Due {
    fn drop(&mut self) {
        if let Some(pulse) = &self.0 {
            locked(&pulse.0).queued = false;
        }
    }
}
