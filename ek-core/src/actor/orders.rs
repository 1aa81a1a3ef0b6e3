//! What the engine tells a paused instance to do, and what the instance reports.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::factory::{Factory, SafelyDropped};
use crate::error::{BoxError, Fault};
use crate::plugin::{OnPanic, PluginContext};
use crate::sync::{InstanceId, lock};

/// Each is answered by one report.
pub(crate) enum Order {
    /// Run `on_stop`, and keep the value.
    Stop,
    /// Build and start this plugin. The stopped one is kept, in case that is to be undone.
    Replace(Box<Successor>),
    /// Drop the replaced plugin, and resume.
    Confirm,
    /// The same, unless its successor has failed to start.
    ConfirmIfStarted,
    /// Drop the successor, if there is one, and put the replaced plugin back. Both must be stopped.
    Undo,
    /// Nothing. Its report says that the pause has begun.
    #[cfg(feature = "config")]
    Wait,
    /// Run `on_config`.
    #[cfg(feature = "config")]
    Configure,
    /// Start the plugin if it is stopped, and end the pause.
    Resume,
}

impl Order {
    /// Whether it gives the plugin a successor, or new settings.
    pub(crate) fn is_change(&self) -> bool {
        match self {
            Self::Replace(_) => true,
            #[cfg(feature = "config")]
            Self::Configure => true,
            _ => false,
        }
    }
}

pub(crate) struct Successor {
    pub(crate) factory: Factory,
    pub(crate) context: PluginContext,
    pub(crate) on_panic: OnPanic,
    pub(crate) value: Value,
}

/// Where a successor's value comes from.
pub(crate) enum Value {
    /// Its constructor.
    #[cfg(feature = "config")]
    Built,
    /// It is the stopped plugin's own.
    #[cfg(feature = "config")]
    Same,
    Made(Make),
}

/// A function that is lent the stopped plugin, unless a quarantine has dropped that.
pub(crate) struct Make(pub(super) SafelyDropped<Box<MakeFn>>);

type MakeFn = dyn FnOnce(Option<&mut dyn Any>) -> Result<Box<dyn Any>, BoxError> + Send;

impl Make {
    pub(crate) fn new(
        make: impl FnOnce(Option<&mut dyn Any>) -> Result<Box<dyn Any>, BoxError> + Send + 'static,
    ) -> Self {
        Self(SafelyDropped(Some(Box::new(make))))
    }
}

pub(crate) type Report = Result<(), Fault>;

/// Both directions, for one pause of one instance.
pub(crate) struct Orders {
    /// Who gives them, in the graph of waits.
    pub(super) giver: InstanceId,
    pub(crate) orders: Line<Order>,
    pub(crate) reports: Line<Report>,
}

impl Orders {
    pub(crate) fn new(giver: InstanceId) -> Arc<Self> {
        Arc::new(Self { giver, orders: Line::default(), reports: Line::default() })
    }
}

/// A queue with one reader.
pub(crate) struct Line<T>(Mutex<(VecDeque<T>, Option<Waker>)>);

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Line<T> {
    pub(crate) fn push(&self, item: T) {
        let mut line = lock(&self.0);
        line.0.push_back(item);
        let reader = line.1.take();
        drop(line);
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    pub(crate) fn poll_next(&self, waker: &Waker) -> Poll<T> {
        let (items, reader) = &mut *lock(&self.0);
        let next = items.pop_front();
        *reader = next.is_none().then(|| waker.clone());
        next.map_or(Poll::Pending, Poll::Ready)
    }

    /// Takes back all that has not been read.
    pub(crate) fn take_unread(&self) -> VecDeque<T> {
        std::mem::take(&mut lock(&self.0).0)
    }
}
