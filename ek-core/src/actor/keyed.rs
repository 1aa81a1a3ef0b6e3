//! Making and ending the instances that a slot of a keyed plugin serves.

use std::sync::atomic::Ordering::Relaxed;

use super::supervisor::{Step, Supervisor};
use crate::error::Cause;
use crate::mailbox::{Activity, Hook};
use crate::sync::lock;

impl Supervisor {
    /// Makes the instance for the slot's key. If that fails, so does the mail that has come so far.
    pub(super) async fn create(&mut self) -> Step {
        self.shared.inbox.borrow_mut().panics = 0;
        match self.start().await {
            Ok(()) => _ = self.keys().map(|keys| keys.created.fetch_add(1, Relaxed)),
            Err(fault) => {
                self.discard().await;
                let mut inbox = self.shared.inbox.borrow_mut();
                let queued = inbox.receiver.give_up_all();
                inbox.dead_letter(queued, &Cause::StartFailed(fault.text));
            }
        }
        self.serve_on()
    }

    /// Ends the instance, if there is one. The slot keeps its key while it has mail.
    pub(super) async fn retire(&mut self) -> Step {
        if self.mailbox().is_down() {
            self.mailbox().retired();
            return Step::Quarantine;
        }
        if self.is_started {
            self.stop().await;
            self.finish_last_tasks().await;
            self.wind_up().await;
            let dropped = self.run(Hook::Drop).await;
            self.note_stop(dropped);
            self.count_retired();
        }
        if let Some((fault, keys)) = self.stop_failure.take().zip(self.keys()) {
            lock(&keys.stop_failure).get_or_insert(fault.within(self.mailbox().label()));
        }
        self.mailbox().retired();
        self.context.wiring.router.watches.gate.retry();
        self.serve_on()
    }

    pub(super) fn count_retired(&self) {
        if let Some(keys) = self.keys() {
            keys.retired.fetch_add(1, Relaxed);
        }
    }

    fn serve_on(&self) -> Step {
        self.context.instance.producers.resume();
        self.mailbox().set_activity(Activity::Idle);
        Step::Serve
    }
}
