//! An instance's life outside its handlers: start, recover from panics, stop.
//!
//! Every `on_start` that returned `Ok` is followed by exactly one `on_stop`.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;

use super::host::Host;
use super::inbox::Interruption;
use super::shared::Shared;
use crate::error::{Cause, Fault};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Activity, Hook, Mailbox, Wants};
use crate::plugin::{Instance, PluginContext};
use crate::runtime::{Status, StopToken};
use crate::sync::{Part, catch_panic, catch_panic_async};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
const REBUILDS_TO_QUARANTINE: u32 = 3;

/// The longest that a restart or a quarantine waits for producers that are held up by full mailboxes,
/// and that a restart waits for the tasks of `on_stop`.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// How often it looks at their grace meanwhile, at most.
const SHORTEST_LOOK: Duration = Duration::from_millis(10);

/// How long it waits for the futures of cancelled tasks to be dropped.
const TASK_GRACE: Duration = Duration::from_secs(1);

/// How a stretch of supervision ends.
pub(super) enum Supervised {
    Up,
    Exited,
}

/// Made for each start or recovery, so that an instance which is serving does not carry it.
pub(super) struct Supervisor {
    shared: Rc<Shared>,
    host: Rc<dyn Host>,
    context: PluginContext,
    /// The plugin was handed over as a value, which a quarantine must keep for its revival.
    keeps_value: bool,
    /// Why an `on_stop` or a `Drop` failed on the way out.
    stop_failure: Option<Fault>,
}

impl Supervisor {
    pub(super) fn new(shared: &Rc<Shared>, host: &Rc<dyn Host>, keeps_value: bool) -> Self {
        let context = shared.inbox.borrow().context.clone();
        Self {
            shared: shared.clone(),
            host: host.clone(),
            context,
            keeps_value,
            stop_failure: None,
        }
    }

    /// The first start.
    pub(super) async fn begin(mut self) -> Supervised {
        let Err(reason) = self.start().await else { return self.come_up(false) };
        let queued = self.mailbox().abandon(Cause::NeverStarted);
        self.shared.inbox.borrow().dead_letter(queued, &Cause::NeverStarted);
        self.stop_failure = Some(reason);
        self.exit().await
    }

    /// Stops an instance that has ceased to take mail, and starts it again if that is due.
    pub(super) async fn recover(mut self, interruption: Interruption) -> Supervised {
        self.stop().await;
        match interruption {
            Interruption::Closed => self.finish_last_tasks().await,
            Interruption::Restart => {
                let clock = self.shared.engine.real_clock.clone();
                clock.timeout(LONGEST_WAIT, self.finish_last_tasks()).await;
            }
            Interruption::Quarantine => {}
        }
        let is_up = match interruption {
            Interruption::Closed => false,
            Interruption::Restart => self.restart().await || self.await_revival().await,
            Interruption::Quarantine => self.await_revival().await,
        };
        if is_up { self.come_up(true) } else { self.exit().await }
    }

    fn mailbox(&self) -> &Mailbox {
        &self.context.instance.mailbox
    }

    async fn start(&mut self) -> Result<(), Fault> {
        if !self.host.is_built() {
            self.run(Hook::Constructor).await?;
            self.run(Hook::Init).await?;
        }
        self.run(Hook::Start).await?;
        let Err(error) = self.context.watch_routes() else { return Ok(()) };
        let reason = format!("its timers or signals could not be set up: {error}");
        self.context.wiring.hook_failed(self.mailbox(), reason.clone());
        self.stop().await;
        Err(reason.into())
    }

    fn come_up(&self, again: bool) -> Supervised {
        self.mailbox().set_activity(Activity::Idle);
        self.context.instance.producers.resume();
        self.mailbox().started(again);
        Supervised::Up
    }

    async fn stop(&mut self) {
        self.context.instance.producers.interrupt();
        self.context.cancel_watches();
        self.cancel_tasks().await;
        // In a close or a removal, the engine has already waited for them.
        if !self.mailbox().is_leaving() {
            let clock = &self.shared.engine.real_clock;
            clock.timeout(LONGEST_WAIT, self.producers_ended()).await;
            self.context.instance.producers.cut_off();
        }
        let stopped = self.run(Hook::Stop).await;
        self.note_stop(stopped);
    }

    /// Waits until the producers have ended, or have used up their grace.
    async fn producers_ended(&self) {
        let Instance { producers, mailbox, .. } = &*self.context.instance;
        let _wait = Wait::suspected(mailbox, Part::Producers);
        let grace_left = || producers.tokens().iter().map(StopToken::grace_left).max();
        while let Some(left) = grace_left().filter(|left| !left.is_zero()) {
            self.shared.engine.real_clock.timeout(left.max(SHORTEST_LOOK), producers.ended()).await;
        }
    }

    /// Cancels the tasks, and gives their futures a moment to be dropped.
    async fn cancel_tasks(&self) {
        let mailbox = self.mailbox();
        if mailbox.tasks() > 0 {
            let cause = mailbox.why_down().unwrap_or(Cause::Restarted);
            self.context.wiring.router.cancel_tasks(mailbox, &cause);
        }
        if !mailbox.is_leaving() {
            self.shared.engine.real_clock.timeout(TASK_GRACE, mailbox.leftovers_ended()).await;
        }
    }

    /// Runs the callbacks of the tasks that `on_stop` has started, as they end.
    async fn finish_last_tasks(&mut self) {
        let (shared, mailbox) = (self.shared.clone(), self.context.instance.mailbox.clone());
        mailbox.set_activity(Activity::Idle);
        // It takes no mail meanwhile, so a task that sends to it may have to overdraw.
        let _wait = (mailbox.tasks() > 0).then(|| Wait::suspected(&mailbox, Part::Tasks));
        while mailbox.tasks() > 0 && !mailbox.is_down() {
            poll_fn(|cx| shared.inbox.borrow().receiver.poll_mail(cx.waker(), Wants::Output)).await;
            if shared.inbox.borrow_mut().open_output() {
                let outcome = self.finish_last_task();
                self.note_stop(outcome);
            }
        }
    }

    fn finish_last_task(&self) -> Result<(), Fault> {
        let outcome = catch_panic(|| self.host.call_back());
        let mut inbox = self.shared.inbox.borrow_mut();
        let fault = match outcome {
            Ok(outcome) => outcome.err().map(Fault::of),
            Err(panic) => Some(format!("it panicked: {panic}").into()),
        };
        // The count of panics in a row is left as it is, since the back-off goes by it.
        inbox.finish_with(fault.clone());
        fault.map_or(Ok(()), |fault| Err(fault.within("a task of `on_stop` failed")))
    }

    /// Drops the plugin, unless nothing could replace it.
    async fn discard(&mut self) {
        self.context.instance.producers.interrupt();
        self.context.cancel_watches();
        self.cancel_tasks().await;
        if !self.keeps_value {
            let dropped = self.run(Hook::Drop).await;
            self.note_stop(dropped);
        }
    }

    /// A failure on the way out is for `close` to return. An earlier one has only been logged.
    fn note_stop(&mut self, outcome: Result<(), Fault>) {
        if self.stop_failure.is_none() && self.mailbox().is_leaving() {
            self.stop_failure = outcome.err();
        }
    }

    /// Builds the plugin again. Quarantines it if that keeps failing.
    async fn restart(&mut self) -> bool {
        let mut reason = Fault::default();
        for failures in 0..REBUILDS_TO_QUARANTINE {
            self.discard().await;
            if self.mailbox().is_abandoned() {
                return false;
            }
            let panics = self.shared.inbox.borrow().panics;
            self.back_off(panics.saturating_add(failures)).await;
            match self.start().await {
                Ok(()) => return true,
                Err(failure) => reason = failure,
            }
        }
        self.shared.inbox.borrow_mut().quarantine(reason.within("it could not be restarted"));
        false
    }

    /// There is no pause before the first restart in a row, and then a doubling one. There is none
    /// while the plugin is leaving, when all that matters is its mail.
    async fn back_off(&self, in_a_row: u32) {
        if let Some(doublings) = in_a_row.checked_sub(2)
            && !self.mailbox().is_leaving()
        {
            self.mailbox().set_activity(Activity::Hook(Hook::Recovery));
            let pause = FIRST_BACKOFF.saturating_mul(1 << doublings.min(16)).min(LONGEST_BACKOFF);
            self.shared.engine.real_clock.sleep(pause).await;
        }
    }

    /// Sits out a quarantine. Returns whether it ended in a revival.
    async fn await_revival(&mut self) -> bool {
        loop {
            self.discard().await;
            self.mailbox().set_activity(Activity::Idle);
            let revived = poll_fn(|_| {
                let revived = self.shared.inbox.borrow().receiver.poll_revival();
                if revived.is_pending() {
                    self.shared.status.set(Status::Idle);
                }
                revived
            });
            if !revived.await {
                return false;
            }
            self.shared.inbox.borrow_mut().panics = 0;
            match self.start().await {
                Ok(()) => return true,
                Err(reason) => self.shared.inbox.borrow_mut().quarantine(reason),
            }
        }
    }

    async fn exit(mut self) -> Supervised {
        let unhandled = self.shared.inbox.borrow_mut().receiver.give_up_batch();
        self.shared.inbox.borrow().dead_letter(unhandled, &Cause::OutOfTime);
        self.keeps_value = false;
        self.discard().await;
        self.context.instance.producers.close();
        self.mailbox().set_activity(Activity::Hook(Hook::Exit));
        self.mailbox().leftovers_ended().await;
        self.give_last_replies().await;
        // Its `Drop`, or another thread, may have started one.
        self.cancel_tasks().await;
        self.mailbox().leftovers_ended().await;
        self.mailbox().set_activity(Activity::Idle);
        let failure = self.stop_failure.take();
        self.mailbox().exit(failure.map(Into::into));
        Supervised::Exited
    }

    /// Waits for each `Reply` that has outlived the plugin, as one in another thread's hands does.
    async fn give_last_replies(&mut self) {
        let mailbox = &self.context.instance.mailbox;
        if mailbox.owed_reply().is_none() {
            return;
        }
        let abandoned = mailbox.until(|it| it.is_abandoned().then_some(()));
        select(pin!(mailbox.replies_given()), pin!(abandoned)).await;
        if mailbox.owed_reply().is_some() {
            self.stop_failure.get_or_insert("a request was still unanswered".to_owned().into());
        }
    }

    /// Runs one hook. A failure is logged, counted and described.
    async fn run(&self, hook: Hook) -> Result<(), Fault> {
        self.mailbox().set_activity(Activity::Hook(hook));
        let fault = match catch_panic_async(self.host.run_hook(hook).as_mut()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => Fault::of(error).within(format_args!("{hook} failed")),
            Err(panic) => format!("{hook} panicked: {panic}").into(),
        };
        self.context.wiring.hook_failed(self.mailbox(), fault.text.clone());
        Err(fault)
    }
}
