//! Answers that are kept from their askers until the state behind them is on disk.

use std::cell::RefCell;

use super::oneshot::{Failure, Sender};
use super::payload::Payload;
use crate::error::Cause;
use crate::runtime::Current;
use crate::sync::{InstanceId, drop_safely};

/// If this is dropped, the change that it answers for has been undone, and its asker hears that.
pub(crate) struct HeldAnswer {
    asker: Sender,
    answer: Option<Payload>,
}

thread_local! {
    /// The instance whose `Reply`s are being held, and those so far.
    static HOLDING: RefCell<Option<(InstanceId, Vec<HeldAnswer>)>> = const { RefCell::new(None) };
}

impl HeldAnswer {
    pub(crate) fn new(asker: Sender, answer: Payload) -> Self {
        Self { asker, answer: Some(answer) }
    }

    pub(crate) fn asker(&self) -> Sender {
        self.asker
    }

    pub(crate) fn send(mut self) {
        if let Some(answer) = self.answer.take() {
            self.asker.send(answer);
        }
    }

    pub(crate) fn fail(mut self, failure: Failure) {
        drop_safely(self.answer.replace(Payload::new(failure)));
        self.send();
    }

    /// Sends an answer, unless this thread is running a handler that [holds](hold_replies) it.
    pub(super) fn send_or_hold(self) {
        let mut answer = Some(self);
        let _ = HOLDING.try_with(|holding| {
            if let Some((instance, held)) = &mut *holding.borrow_mut()
                && Current::get().handler() == Some(*instance)
            {
                held.extend(answer.take());
            }
        });
        if let Some(answer) = answer {
            answer.send();
        }
    }
}

impl Drop for HeldAnswer {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take() {
            drop_safely(answer);
            self.asker.fail(Cause::Restarted);
        }
    }
}

/// Runs a step of one of `instance`'s handlers. What that sends through a `Reply` is added to `held`.
pub(crate) fn hold_replies<T>(
    instance: InstanceId,
    held: &mut Vec<HeldAnswer>,
    step: impl FnOnce() -> T,
) -> T {
    struct Restore<'a>(Option<(InstanceId, Vec<HeldAnswer>)>, &'a mut Vec<HeldAnswer>);

    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.1.extend(HOLDING.replace(self.0.take()).into_iter().flat_map(|(_, held)| held));
        }
    }

    let _outer = Restore(HOLDING.replace(Some((instance, Vec::new()))), held);
    step()
}
