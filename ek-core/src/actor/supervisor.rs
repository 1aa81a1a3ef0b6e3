//! An instance's life outside its handlers: start, recover from panics, stop.
//!
//! Every `on_start` that returned `Ok` is followed by exactly one `on_stop`.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use super::host::{Host, Shared};
use super::inbox::Interruption;
use crate::error::{Cause, describe};
use crate::mailbox::{Activity, Hook, Mailbox};
use crate::plugin::PluginContext;
use crate::runtime::Status;
use crate::sync::{catch_panic, catch_panic_async};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
const REBUILDS_TO_QUARANTINE: u32 = 3;

/// How long a restart or a quarantine waits for the instance's producers to end.
const PRODUCER_GRACE: Duration = Duration::from_secs(1);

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
    stop_failure: Option<String>,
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

    async fn start(&mut self) -> Result<(), String> {
        if !self.host.is_built() {
            self.run(Hook::Constructor).await?;
            self.run(Hook::Init).await?;
        }
        self.run(Hook::Start).await?;
        let Err(error) = self.context.watch_routes() else { return Ok(()) };
        let reason = format!("its timers or signals could not be set up: {error}");
        self.context.wiring.hook_failed(self.mailbox(), reason.clone());
        self.stop().await;
        Err(reason)
    }

    fn come_up(&self, again: bool) -> Supervised {
        self.mailbox().set_activity(Activity::Idle);
        self.context.instance.producers.resume();
        self.mailbox().started(again);
        Supervised::Up
    }

    async fn stop(&mut self) {
        let producers = &self.context.instance.producers;
        producers.interrupt();
        self.context.cancel_watches();
        // In a close or a removal, the engine has already waited for them.
        if !self.mailbox().is_leaving() {
            self.shared.engine.real_clock.timeout(PRODUCER_GRACE, producers.ended()).await;
        }
        producers.cut_off();
        let stopped = self.run(Hook::Stop).await;
        self.note_stop(stopped);
    }

    /// Drops the plugin, unless nothing could replace it.
    async fn discard(&mut self) {
        self.context.instance.producers.interrupt();
        self.context.cancel_watches();
        if !self.keeps_value {
            let dropped = self.run(Hook::Drop).await;
            self.note_stop(dropped);
        }
    }

    /// A failure on the way out is for `close` to return. An earlier one has only been logged.
    fn note_stop(&mut self, outcome: Result<(), String>) {
        if self.stop_failure.is_none() && self.mailbox().is_leaving() {
            self.stop_failure = outcome.err();
        }
    }

    /// Builds the plugin again. Quarantines it if that keeps failing.
    async fn restart(&mut self) -> bool {
        let mut reason = String::new();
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
        self.shared.inbox.borrow_mut().quarantine(format!("it could not be restarted: {reason}"));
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
        self.context.instance.producers.close();
        self.keeps_value = false;
        self.discard().await;
        self.mailbox().set_activity(Activity::Idle);
        let failure = self.stop_failure.take();
        self.mailbox().exit(failure.map(Into::into));
        Supervised::Exited
    }

    /// Runs one hook. A failure is logged, counted and described.
    async fn run(&self, hook: Hook) -> Result<(), String> {
        self.mailbox().set_activity(Activity::Hook(hook));
        let outcome = catch_panic_async(self.host.run_hook(hook).as_mut()).await;
        let described =
            outcome.and_then(|it| catch_panic(|| it.map_err(|error| describe(&*error))));
        let reason = match described {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => format!("{hook} failed: {error}"),
            Err(panic) => format!("{hook} panicked: {panic}"),
        };
        self.context.wiring.hook_failed(self.mailbox(), reason.clone());
        Err(reason)
    }
}
