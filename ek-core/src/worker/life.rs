//! The life of one instance: start, serve, recover from panics, stop.
//!
//! Every `on_start` that returned `Ok` is followed by exactly one `on_stop`.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::PluginState;
use super::blueprint::{Host, Source};
use super::desk::{Break, Desk};
use crate::base::cache::address;
use crate::base::executor::{LocalFuture, declare};
use crate::base::forecast::Footprint;
use crate::base::guard::{guarded, guarded_future};
use crate::error::{Cause, describe};
use crate::mailbox::{Activity, Hook};
use crate::plugin::{OnPanic, PluginContext};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
const REBUILDS_TO_QUARANTINE: u32 = 3;
/// How long a restart or a quarantine waits for the instance's producers to end.
const PRODUCER_GRACE: Duration = Duration::from_secs(1);

struct Life {
    host: Box<dyn Host>,
    desk: Desk,
    /// The plugin was handed over as a value, which a quarantine must keep for its revival.
    irreplaceable: bool,
    /// Why the last `on_stop` or `Drop` failed.
    stop_failure: Option<Box<str>>,
}

pub(super) fn live(
    source: Arc<dyn Source>,
    context: PluginContext,
    on_panic: OnPanic,
    irreplaceable: bool,
) -> LocalFuture<'static, ()> {
    let (host, desk) = (source.host(context.clone()), Desk::new(context, on_panic));
    let mut life = Life { host, desk, irreplaceable, stop_failure: None };
    Box::pin(async move {
        life.desk.inbox.attach().await;
        // Boxed, so that an idle instance does not carry the state of what it is not doing.
        if Box::pin(life.begin()).await {
            loop {
                let served = guarded_future(life.serve().as_mut()).await;
                let Some(interruption) = served
                    .map_or_else(|panic| life.desk.panicked(panic), |()| Some(Break::Drained))
                else {
                    continue;
                };
                if !Box::pin(life.after(interruption)).await {
                    break;
                }
            }
        }
    })
}

impl Life {
    fn serve(&mut self) -> LocalFuture<'_, ()> {
        let (desk, mailbox) = (address(self), address(&*self.desk.inbox.mailbox));
        let (plugin, stubs_target) =
            (address(&*self.host), address(&*self.desk.context.wiring.address));
        let serving = self.host.serve(&mut self.desk);
        declare(Footprint { desk, mailbox, small: [plugin, stubs_target, address(&*serving)] });
        serving
    }

    async fn begin(&mut self) -> bool {
        let started = self.start().await;
        match &started {
            Ok(()) => self.up(),
            Err(reason) => {
                let queued = self.desk.inbox.mailbox.abandon(Cause::NeverStarted);
                self.desk.dead_letter(queued, &Cause::NeverStarted);
                self.exit().await;
                self.desk.context.instance.enter(PluginState::Exited, Some(reason.clone()));
            }
        }
        started.is_ok()
    }

    /// Deals with a break in serving. Returns whether the instance is up again.
    async fn after(&mut self, interruption: Break) -> bool {
        self.stop().await;
        let up = match interruption {
            Break::Drained => false,
            Break::Restart => self.restart().await || self.await_revival().await,
            Break::Quarantined => self.await_revival().await,
        };
        if up {
            self.desk.inbox.mailbox.count_restart();
            self.up();
        } else {
            self.exit().await;
            self.desk
                .context
                .instance
                .enter(PluginState::Exited, self.stop_failure.take().map(Into::into));
        }
        up
    }

    async fn start(&mut self) -> Result<(), String> {
        if !self.host.is_built() {
            self.run(Hook::Constructor).await?;
            self.run(Hook::Init).await?;
        }
        self.run(Hook::Start).await?;
        let Err(error) = self.desk.context.watch_routes() else { return Ok(()) };
        let reason = format!("its timers or signals could not be set up: {error}");
        self.desk.context.hook_failed(&reason);
        self.stop().await;
        Err(reason)
    }

    fn up(&mut self) {
        self.desk.inbox.started();
        self.desk.context.instance.producers.resume();
        self.desk.inbox.mailbox.set_activity(Activity::Idle);
        self.desk.context.instance.came_up();
    }

    async fn stop(&mut self) {
        let PluginContext { wiring, instance } = self.desk.context.clone();
        instance.producers.interrupt();
        self.desk.context.cancel_watches();
        // After a close or a removal, whoever shut the door has already waited for them.
        let grace = if self.desk.inbox.is_leaving() { Duration::ZERO } else { PRODUCER_GRACE };
        let until = Instant::now() + grace;
        while !instance.producers.reap() && Instant::now() < until {
            wiring.hub.site.clock.sleep(Duration::from_millis(1)).await;
        }
        instance.producers.cut_off();
        let stopped = self.run(Hook::Stop).await;
        self.note_stop(stopped);
    }

    /// Drops the plugin, unless nothing could replace it.
    async fn discard(&mut self) {
        self.desk.context.instance.producers.interrupt();
        self.desk.context.cancel_watches();
        if !self.irreplaceable {
            let dropped = self.run(Hook::Drop).await;
            self.note_stop(dropped);
        }
    }

    /// A failure on the way out is for `close` to return. An earlier one has only been logged.
    fn note_stop(&mut self, outcome: Result<(), String>) {
        if self.desk.inbox.is_leaving() {
            self.stop_failure = self.stop_failure.take().or(outcome.err().map(Into::into));
        }
    }

    /// Builds the plugin again. Quarantines it if that keeps failing.
    async fn restart(&mut self) -> bool {
        let mut reason = String::new();
        for failures in 0..REBUILDS_TO_QUARANTINE {
            self.discard().await;
            if self.desk.inbox.is_abandoned() {
                return false;
            }
            self.back_off(self.desk.panics.saturating_add(failures)).await;
            match self.start().await {
                Ok(()) => return true,
                Err(failure) => reason = failure,
            }
        }
        self.desk.quarantine(format!("it could not be restarted: {reason}"));
        false
    }

    /// No pause before the first restart in a row, then a doubling one. None while the plugin is
    /// leaving, when all that matters is its mail.
    async fn back_off(&self, in_a_row: u32) {
        if let (Some(doublings), false) = (in_a_row.checked_sub(2), self.desk.inbox.is_leaving()) {
            self.desk.inbox.mailbox.set_activity(Activity::Hook(Hook::Recovery));
            let pause = FIRST_BACKOFF.saturating_mul(1 << doublings.min(16)).min(LONGEST_BACKOFF);
            self.desk.context.wiring.hub.site.clock.sleep(pause).await;
        }
    }

    /// Sits out a quarantine. Returns whether it ended in a revival.
    async fn await_revival(&mut self) -> bool {
        loop {
            self.discard().await;
            self.desk.inbox.mailbox.set_activity(Activity::Idle);
            if !poll_fn(|_| self.desk.inbox.poll_revival()).await {
                return false;
            }
            self.desk.panics = 0;
            match self.start().await {
                Ok(()) => return true,
                Err(reason) => self.desk.quarantine(reason),
            }
        }
    }

    async fn exit(&mut self) {
        let unhandled = self.desk.inbox.leftovers();
        self.desk.dead_letter(unhandled, &Cause::OutOfTime);
        self.desk.context.instance.producers.close();
        self.irreplaceable = false;
        self.discard().await;
        self.desk.inbox.retire();
        self.desk.inbox.mailbox.set_activity(Activity::Idle);
    }

    /// Runs one hook. A failure is logged, counted and described.
    async fn run(&mut self, hook: Hook) -> Result<(), String> {
        self.desk.inbox.mailbox.set_activity(Activity::Hook(hook));
        self.desk.context.wiring.hub.site.note_activity();
        let outcome = guarded_future(self.host.run(hook).as_mut()).await;
        let reason = match outcome.and_then(|it| guarded(|| it.map_err(|error| describe(&*error))))
        {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => format!("{hook} failed: {error}"),
            Err(panic) => format!("{hook} panicked: {panic}"),
        };
        self.desk.context.hook_failed(&reason);
        Err(reason)
    }
}
