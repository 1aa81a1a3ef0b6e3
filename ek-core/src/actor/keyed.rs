//! Making and ending the instances that a slot of a keyed plugin serves.

use std::sync::atomic::Ordering::Relaxed;

use super::inbox::Inbox;
use super::supervisor::{Step, Supervisor};
use crate::error::Cause;
use crate::mailbox::{Activity, Hook, Received};
use crate::sync::lock;

impl Inbox {
    /// Gets ready for a new instance. Returns whether there is mail that calls for one.
    fn is_worth_an_instance(&mut self) -> bool {
        self.panics = 0;
        self.expire_events_for_all();
        matches!(self.receiver.peek(), Received::Mail)
    }

    fn fail_queued(&mut self, why: String) {
        self.retired_at_start = false;
        let queued = self.receiver.give_up_all();
        self.dead_letter(queued, &Cause::StartFailed(why));
    }
}

impl Supervisor {
    /// Makes the instance for the slot's key. If that fails, so does the mail that has come so far.
    pub(super) async fn create(&mut self) -> Step {
        if !self.shared.inbox.borrow_mut().is_worth_an_instance() {
            return Step::Serve;
        }
        match self.start().await {
            Ok(()) => {
                self.keys().inspect(|keys| _ = keys.created.fetch_add(1, Relaxed));
                // One that retires as it starts may leave its mail to a second. More would never end.
                let retires = self.mailbox().is_retiring();
                let mut inbox = self.shared.inbox.borrow_mut();
                let is_second = std::mem::take(&mut inbox.retired_at_start);
                if retires && is_second {
                    inbox.fail_queued("it retires as it starts".into());
                } else {
                    inbox.retired_at_start = retires;
                }
            }
            Err(fault) => {
                self.mailbox().call_off_erasing();
                self.discard().await;
                self.shared.inbox.borrow_mut().fail_queued(fault.text);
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
