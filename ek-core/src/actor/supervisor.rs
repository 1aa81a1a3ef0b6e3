//! An instance's life outside its handlers: start, recover from panics, stop.
//!
//! Every `on_start` that returned `Ok` is followed by exactly one `on_stop`.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;

use super::inbox::Interruption;
use super::occupant::Occupant;
use super::shared::Shared;
use crate::error::{BoxError, Cause, Fault};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Activity, Hook, Mailbox, PluginState, Revival, Wants};
use crate::message::HeldAnswer;
use crate::plugin::{Instance, PluginContext};
use crate::routing::Keys;
use crate::runtime::{Status, StopToken};
use crate::sync::{Part, catch_panic, catch_panic_async, drop_safely, lock};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
const REBUILDS_TO_QUARANTINE: u32 = 3;

/// The longest that a restart or a quarantine waits for producers that are held up by full mailboxes,
/// and that a restart waits for the tasks of `on_stop`.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// How often it looks at their grace meanwhile, at most.
const SHORTEST_LOOK: Duration = Duration::from_millis(10);

/// How long it waits for the futures of cancelled tasks to be dropped.
const TASK_GRACE: Duration = Duration::from_secs(1);

/// How a stretch of supervision ends.
pub(super) enum Supervised {
    Up(Occupant),
    Exited,
}

/// What an instance that is not taking mail does next.
pub(super) enum Step {
    Serve,
    Pause,
    Quarantine,
    Exit,
}

/// Made for each start or recovery, so that an instance which is serving does not carry it.
pub(super) struct Supervisor {
    pub(super) shared: Rc<Shared>,
    pub(super) occupant: Occupant,
    pub(super) context: PluginContext,
    /// Its `on_start` has returned `Ok`, and its `on_stop` has yet to run.
    pub(super) is_started: bool,
    /// A persistent state before an `on_stop` that has succeeded, until it is known whether that changed it.
    before_stop: Option<Vec<u8>>,
    /// What a persistent plugin has answered on its way out, until that is saved.
    last_answers: Vec<HeldAnswer>,
    /// Why an `on_stop` or a `Drop` failed on the way out.
    pub(super) stop_failure: Option<Fault>,
}

impl Supervisor {
    pub(super) fn new(shared: &Rc<Shared>, occupant: Occupant) -> Self {
        let context = shared.inbox.borrow().context.clone();
        Self {
            shared: shared.clone(),
            occupant,
            context,
            is_started: false,
            before_stop: None,
            last_answers: Vec::new(),
            stop_failure: None,
        }
    }

    /// The first start.
    pub(super) async fn begin(mut self) -> Supervised {
        let started = if self.keys().is_some() { Ok(()) } else { self.start().await };
        let Err(reason) = started else {
            self.come_up(false);
            return Supervised::Up(self.occupant);
        };
        let queued = self.mailbox().abandon(Cause::NeverStarted);
        self.shared.inbox.borrow().dead_letter(queued, &Cause::NeverStarted);
        self.stop_failure = Some(reason);
        self.exit().await
    }

    /// Deals with whatever has made an instance cease to take mail.
    pub(super) async fn recover(mut self, interruption: Interruption) -> Supervised {
        self.is_started = self.occupant.host.is_built();
        let mut step = match interruption {
            Interruption::Create => self.create().await,
            Interruption::Paused => Step::Pause,
            Interruption::Closed => {
                if self.is_started {
                    self.count_retired();
                }
                self.stop().await;
                self.finish_last_tasks().await;
                Step::Exit
            }
            Interruption::Restart => {
                self.mailbox().call_off_erasing();
                self.stop().await;
                // The handler that panicked may have left the state half changed.
                self.give_up_saving();
                let clock = self.shared.engine.own_clock().clone();
                clock.timeout(LONGEST_WAIT, self.finish_last_tasks()).await;
                self.restart().await
            }
            Interruption::Quarantine => {
                self.mailbox().call_off_erasing();
                self.stop().await;
                self.give_up_saving();
                Step::Quarantine
            }
        };
        loop {
            step = match step {
                Step::Serve => return Supervised::Up(self.occupant),
                Step::Pause => match self.mailbox().begin_pause().map(Arc::downcast) {
                    Some(Ok(orders)) => Box::pin(self.take_orders(orders)).await,
                    Some(Err(_)) => self.retire().await,
                    None if self.mailbox().state() == PluginState::Quarantined => Step::Quarantine,
                    None => Step::Serve,
                },
                Step::Quarantine => self.await_revival().await,
                Step::Exit => return self.exit().await,
            };
        }
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.context.instance.mailbox
    }

    pub(super) async fn start(&mut self) -> Result<(), Fault> {
        let mut is_unsaved = false;
        if !self.occupant.host.is_built() {
            is_unsaved = self.build().await?;
            self.run(Hook::Init).await?;
        }
        let before = if is_unsaved { None } else { self.snapshot() };
        self.run(Hook::Start).await?;
        self.is_started = true;
        // A successor's state is saved once it is known to stay.
        let saved = if self.occupant.previous.is_none() {
            self.save_unless(before.as_deref())
        } else {
            Ok(())
        };
        let outcome = saved.and_then(|()| self.watch_routes());
        if outcome.is_err() {
            self.stop().await;
            self.give_up_saving();
        }
        outcome
    }

    fn watch_routes(&self) -> Result<(), Fault> {
        self.context.watch_routes().map_err(|error| {
            let reason = format!("its timers or signals could not be set up: {error}");
            self.context.wiring.hook_failed(self.mailbox(), reason.clone());
            reason.into()
        })
    }

    pub(super) fn keys(&self) -> Option<&Keys> {
        self.context.wiring.address.keys.as_deref()
    }

    pub(super) fn come_up(&self, again: bool) {
        self.mailbox().set_activity(Activity::Idle);
        self.context.instance.producers.resume();
        self.mailbox().started(again);
    }

    pub(super) async fn stop(&mut self) {
        self.wind_up().await;
        // In a close, a removal or a replacement, the engine has already waited for them.
        if !self.context.instance.producers.tokens().is_empty() && !self.mailbox().is_leaving() {
            let clock = self.shared.engine.own_clock();
            clock.timeout(LONGEST_WAIT, self.producers_ended()).await;
            self.context.instance.producers.cut_off();
        }
        self.is_started = false;
        let before = self.snapshot();
        let mut held = Vec::new();
        let stopped = {
            let mut hook = pin!(self.run(Hook::Stop));
            poll_fn(|cx| self.holding_replies(&mut held, || hook.as_mut().poll(cx))).await
        };
        self.last_answers.append(&mut held);
        self.before_stop = before.filter(|_| stopped.is_ok());
        self.note_stop(stopped);
    }

    /// Ends its producers, watches and tasks.
    pub(super) async fn wind_up(&self) {
        self.context.instance.producers.interrupt();
        self.context.cancel_watches();
        self.cancel_tasks().await;
    }

    /// Waits until the producers have ended, or have used up their grace.
    pub(super) async fn producers_ended(&self) {
        let Instance { producers, mailbox, .. } = &*self.context.instance;
        let _wait = Wait::suspected(mailbox, Part::Producers);
        let grace_left = || producers.tokens().iter().map(StopToken::grace_left).max();
        while let Some(left) = grace_left().filter(|left| !left.is_zero()) {
            self.shared
                .engine
                .own_clock()
                .timeout(left.max(SHORTEST_LOOK), producers.all_ended())
                .await;
        }
    }

    /// Cancels the tasks, and gives their futures a moment to be dropped.
    async fn cancel_tasks(&self) {
        let mailbox = self.mailbox();
        if mailbox.tasks() > 0 {
            let cause = mailbox.why_down().unwrap_or(Cause::Restarted);
            self.context.wiring.router.cancel_tasks(mailbox, &cause);
        }
        if mailbox.has_leftovers() && !mailbox.is_leaving() {
            self.shared.engine.own_clock().timeout(TASK_GRACE, mailbox.leftovers_ended()).await;
        }
    }

    /// Runs the callbacks of the tasks that `on_stop` has started, as they end. Then it saves what
    /// they and `on_stop` have changed.
    pub(super) async fn finish_last_tasks(&mut self) {
        let (shared, mailbox) = (self.shared.clone(), self.context.instance.mailbox.clone());
        mailbox.set_activity(Activity::Idle);
        // It takes no mail meanwhile, so a task that sends to it may have to overdraw.
        let _wait = (mailbox.tasks() > 0).then(|| Wait::suspected(&mailbox, Part::Tasks));
        while mailbox.tasks() > 0 && !mailbox.is_down() {
            poll_fn(|cx| shared.inbox.borrow().receiver.poll_mail(cx.waker(), Wants::Output)).await;
            if shared.inbox.borrow_mut().open_output() {
                let mut held = Vec::new();
                let outcome = self.holding_replies(&mut held, || self.finish_last_task());
                self.last_answers.append(&mut held);
                self.before_stop.take_if(|_| outcome.is_err());
                self.note_stop(outcome);
            }
        }
        if let Some(before) = self.before_stop.take() {
            let saved = self.save_unless(Some(&before));
            if saved.is_ok() {
                shared.inbox.borrow().answer_once_saved(self.last_answers.drain(..));
            }
            self.note_stop(saved);
        }
        if !self.is_started {
            self.give_up_saving();
        }
    }

    /// What `on_stop` has changed is not saved, so what it has answered fails.
    fn give_up_saving(&mut self) {
        self.before_stop = None;
        self.last_answers.clear();
    }

    fn finish_last_task(&self) -> Result<(), Fault> {
        let outcome = catch_panic(|| self.occupant.host.call_back());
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
    pub(super) async fn discard(&mut self) {
        self.wind_up().await;
        if !self.occupant.keeps_value {
            let dropped = self.run(Hook::Drop).await;
            self.note_stop(dropped);
        }
    }

    /// A failure on the way out is for `close` to return. An earlier one has only been logged.
    pub(super) fn note_stop(&mut self, outcome: Result<(), Fault>) {
        if outcome.is_err() && self.stop_failure.is_none() && self.context.is_closing() {
            self.stop_failure = outcome.err();
        }
    }

    /// Builds the plugin again. Quarantines it if that keeps failing.
    async fn restart(&mut self) -> Step {
        let mut reason = Fault::default();
        for failures in 0..REBUILDS_TO_QUARANTINE {
            self.discard().await;
            if self.mailbox().is_abandoned() {
                return Step::Exit;
            }
            let panics = self.shared.inbox.borrow().panics;
            self.back_off(panics.saturating_add(failures)).await;
            match self.start().await {
                Ok(()) => {
                    self.come_up(true);
                    return Step::Serve;
                }
                Err(failure) => reason = failure,
            }
        }
        self.shared.inbox.borrow_mut().quarantine(reason.within("it could not be restarted"));
        Step::Quarantine
    }

    /// There is no pause before the first restart in a row, and then a doubling one. There is none
    /// while the plugin is leaving, when all that matters is its mail, or in a test, where time stands still.
    async fn back_off(&self, in_a_row: u32) {
        if let Some(doublings) = in_a_row.checked_sub(2)
            && !self.mailbox().is_leaving()
            && !self.shared.engine.is_under_test()
        {
            self.mailbox().set_activity(Activity::Hook(Hook::Recovery));
            let pause = FIRST_BACKOFF.saturating_mul(1 << doublings.min(16)).min(LONGEST_BACKOFF);
            self.shared.engine.own_clock().sleep(pause).await;
        }
    }

    /// Sits out a quarantine, until something may end it.
    async fn await_revival(&mut self) -> Step {
        self.discard().await;
        self.mailbox().set_activity(Activity::Idle);
        let revival = poll_fn(|_| {
            let revival = self.shared.inbox.borrow().receiver.poll_revival();
            if revival.is_pending() {
                self.shared.status.set(Status::Idle);
            }
            revival
        });
        match revival.await {
            Revival::Now => self.shared.inbox.borrow_mut().panics = 0,
            Revival::AfterPause => return Step::Pause,
            Revival::Never => return Step::Exit,
        }
        if let Err(reason) = self.start().await {
            self.shared.inbox.borrow_mut().quarantine(reason);
            return Step::Quarantine;
        }
        self.come_up(true);
        Step::Serve
    }

    async fn exit(mut self) -> Supervised {
        let unhandled = self.shared.inbox.borrow_mut().receiver.give_up_batch();
        self.shared.inbox.borrow().dead_letter(unhandled, &Cause::OutOfTime);
        self.occupant.keeps_value = false;
        self.discard().await;
        self.drop_previous().await;
        self.context.instance.producers.close();
        // It may hold a clone of `ctx`.
        let on_abandon = lock(&self.context.instance.on_abandon).take();
        drop_safely(on_abandon);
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
        // A slot is abandoned as soon as it is no longer needed.
        let is_given_up =
            |it: &Mailbox| it.is_abandoned() && (self.keys().is_none() || it.key().is_some());
        let abandoned = mailbox.until(|it| is_given_up(it).then_some(()));
        select(pin!(mailbox.replies_given()), pin!(abandoned)).await;
        if mailbox.owed_reply().is_some() {
            self.stop_failure.get_or_insert("a request was still unanswered".to_owned().into());
        }
    }

    /// Runs one hook. A failure is logged, counted and described.
    pub(super) async fn run(&self, hook: Hook) -> Result<(), Fault> {
        self.mailbox().set_activity(Activity::Hook(hook));
        let outcome = catch_panic_async(self.occupant.host.run_hook(hook).as_mut()).await;
        self.judge(hook, outcome)
    }

    /// Takes what a hook returned, or the message of its panic.
    pub(super) fn judge<T>(
        &self,
        hook: Hook,
        outcome: Result<Result<T, BoxError>, String>,
    ) -> Result<T, Fault> {
        let fault = match outcome {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => Fault::of(error).within(format_args!("{hook} failed")),
            Err(panic) => format!("{hook} panicked: {panic}").into(),
        };
        self.context.wiring.hook_failed(self.mailbox(), fault.text.clone());
        Err(fault)
    }
}
