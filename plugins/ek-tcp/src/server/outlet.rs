//! The way out of a server, which counts what passes and may hold the server up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ek_core::BoxError;

use crate::decoder::Decoder;
use crate::flow::{Flow, Output};
use crate::listener::Listener;
use crate::{Monitor, Rejected};

type Deliver<T> = Box<dyn FnMut(Result<T, Rejected>) -> Result<(), BoxError>>;

pub(super) struct Outlet<D: Decoder> {
    deliver: Deliver<D::Item>,
    flow: Arc<Flow>,
    monitor: Monitor,
    /// When the server began, moved on by all the time that it has been held up here.
    epoch: Instant,
    failure: Option<BoxError>,
}

impl<D: Decoder> Outlet<D> {
    pub(super) fn new(listener: &Listener, deliver: Deliver<D::Item>) -> Self {
        let (flow, monitor) = (listener.control.flow.clone(), listener.monitor.clone());
        Self { deliver, flow, monitor, epoch: Instant::now(), failure: None }
    }

    /// For how long the server has been free to read.
    pub(super) fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub(super) fn send(&mut self, mut output: Result<D::Item, Rejected>) {
        let begun = Instant::now();
        let waited = match &mut output {
            Ok(item) => self.flow.admit(item),
            Err(rejected) => self.flow.admit(rejected),
        };
        self.monitor.count(|counters| {
            counters.pauses += u64::from(waited);
            match &output {
                Ok(item) => counters.frames = counters.frames.saturating_add(item.count() as u64),
                Err(rejected) => {
                    *counters.rejected.entry(rejected.reason).or_default() +=
                        rejected.count() as u64
                }
            }
        });
        if let Err(error) = (self.deliver)(output) {
            self.failure.get_or_insert(error);
        }
        self.epoch += begun.elapsed();
    }

    /// Fails if an output could not be delivered.
    pub(super) fn check(&mut self) -> Result<(), BoxError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}
