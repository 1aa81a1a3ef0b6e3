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
    /// The instances whose `Reply`s are being held, each with those so far. Handlers that block in a simulation
    /// share a thread, and end in any order.
    static HOLDING: RefCell<Vec<(InstanceId, Vec<HeldAnswer>)>> = const { RefCell::new(Vec::new()) };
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
            let is_own = |(instance, _): &&mut (_, _)| Current::get().handler() == Some(*instance);
            if let Some((_, held)) = holding.borrow_mut().iter_mut().rfind(is_own) {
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
    struct Collect<'a>(InstanceId, &'a mut Vec<HeldAnswer>);

    impl Drop for Collect<'_> {
        fn drop(&mut self) {
            HOLDING.with_borrow_mut(|holding| {
                if let Some(at) = holding.iter().rposition(|(instance, _)| *instance == self.0) {
                    self.1.append(&mut holding.remove(at).1);
                }
            });
        }
    }

    HOLDING.with_borrow_mut(|holding| holding.push((instance, Vec::new())));
    let _collect = Collect(instance, held);
    step()
}
