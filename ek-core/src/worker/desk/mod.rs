//! The worker's round: take a message, and afterwards account for it and answer its asker.
//!
//! The order within `finish` is: log, quarantine, count, answer. So whoever has a reply, or has
//! seen the engine settle, also sees the counts and the state that go with it.

mod intake;

use std::any::Any;
use std::sync::Arc;

use super::PluginState;
use super::pace::Pace;
use crate::address::{Level, LogRecord};
use crate::base::caller::{Caller, Role};
use crate::base::guard::{discard, guarded};
use crate::envelope::{Envelope, Happened, Mail, Pulse};
use crate::error::{BoxError, Cause, describe};
use crate::mailbox::{Activity, Hook, Inbox, Outcome, Phase, Site};
use crate::plugin::{OnPanic, PluginContext};

const PANICS_TO_QUARANTINE: u32 = 3;
/// How many messages an instance takes before its neighbours on a shared worker get a turn.
const TURN: u32 = 32;

/// Why an instance stopped taking mail.
pub(super) enum Break {
    Drained,
    Restart,
    Quarantined,
}

/// Whether the instance has its thread to itself.
enum Seat {
    Alone(Pace),
    /// The mailbox knows its site too, but two cache misses away.
    Shared(Arc<Site>),
}

pub(super) struct Desk {
    pub(super) context: PluginContext,
    pub(super) inbox: Inbox,
    pub(super) envelope: Envelope,
    /// What the message is, if it is for the callback of a watch.
    pub(super) callback: Option<Box<(Arc<Pulse>, Happened)>>,
    /// How many messages the envelope holds.
    messages: u32,
    /// Panics since a handler last returned.
    pub(super) panics: u32,
    on_panic: OnPanic,
    takes_batches: bool,
    /// Messages taken in this turn on a shared worker, or else since the last look at the mailbox.
    taken: u32,
    seat: Seat,
    /// The span of the handler, until its outcome has been logged.
    #[cfg(feature = "tracing")]
    pub(super) trace: crate::envelope::Trace,
}

impl Desk {
    pub(super) fn new(context: PluginContext, on_panic: OnPanic) -> Self {
        let (address, shared) =
            (&context.wiring.address, matches!(Caller::current().role, Role::Shared(_)));
        Self {
            inbox: Inbox::new(context.instance.mailbox.clone(), shared),
            envelope: Envelope::empty(address.routes.clone()),
            takes_batches: address.routes.iter().any(|route| route.batch > 1),
            callback: None,
            messages: 1,
            panics: 0,
            on_panic,
            taken: 0,
            seat: match shared {
                true => Seat::Shared(address.owner.site.clone()),
                false => Seat::Alone(Pace::new(&address.owner)),
            },
            context,
            #[cfg(feature = "tracing")]
            trace: Default::default(),
        }
    }

    /// Runs the callback of a watch, in place of a handler.
    #[inline(never)]
    pub(super) fn call_back(
        &mut self,
        plugin: &mut dyn Any,
        ctx: &dyn Any,
    ) -> Result<(), BoxError> {
        let Some((pulse, happened)) = self.callback.take().map(|it| *it) else { return Ok(()) };
        let Some(mut callback) = pulse.take_callback() else { return Ok(()) };
        let outcome = guarded(|| callback(plugin, ctx, happened));
        discard(pulse.return_callback(callback));
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(Box::new(panic)))
    }

    /// Settles the message in the envelope, given what its handler returned.
    #[inline(always)]
    pub(super) fn finish(&mut self, outcome: Result<(), BoxError>) {
        match outcome {
            Ok(()) => self.close_round(Outcome::Handled, Activity::Idle),
            Err(error) => self.failed(error),
        }
        self.panics = 0;
    }

    /// Settles an event that was handled, and moves to the next of its run, if nothing is in the way.
    #[inline(always)]
    pub(super) fn run_on(&mut self) -> bool {
        let Some(stretch) = self.envelope.mail.stretch_mut().filter(|it| it.next + 1 < it.end)
        else {
            return false;
        };
        if matches!(&self.seat, Seat::Shared(site) if is_turn_over(self.taken, site))
            || !self.inbox.take_from_run()
        {
            return false;
        }
        stretch.next += 1;
        (self.taken, self.panics) = (self.taken + 1, 0);
        self.inbox.mailbox.count(Outcome::Handled, self.envelope.mail.route, 1);
        true
    }

    #[inline(always)]
    fn close_round(&mut self, outcome: Outcome, next: Activity) {
        if !self.envelope.is_clear() && !self.envelope.mail.advance() {
            self.clear_envelope();
        }
        #[cfg(feature = "tracing")]
        std::mem::take(&mut self.trace);
        self.inbox.mailbox.set_activity(next);
        self.inbox.mailbox.count(outcome, self.envelope.mail.route, self.messages.into());
        self.envelope.send_answer();
    }

    #[inline(never)]
    fn clear_envelope(&mut self) {
        if let Some(panic) = self.envelope.clear() {
            self.log_failure("had a payload whose `Drop` panicked", &panic);
        }
    }

    #[cold]
    fn failed(&mut self, error: BoxError) {
        let error = guarded(move || describe(&*error)).unwrap_or_else(|panic| panic);
        self.log_failure("failed", &error);
        self.envelope.fail(Cause::Failed(error));
        self.close_round(Outcome::Failed, Activity::Idle);
    }

    /// Settles the message whose handler panicked. Says whether that ends the serving.
    pub(super) fn panicked(&mut self, panic: String) -> Option<Break> {
        self.log_failure("panicked", &panic);
        if let Some(rest) = self.envelope.mail.split_off_rest() {
            self.inbox.put_back(rest);
        }
        self.panics = self.panics.saturating_add(1);
        let next = match self.on_panic {
            OnPanic::Continue if self.panics < PANICS_TO_QUARANTINE => None,
            OnPanic::Restart => Some(Break::Restart),
            OnPanic::Continue | OnPanic::Quarantine => {
                self.quarantine(format!("`{}` panicked: {panic}", self.envelope.route()));
                Some(Break::Quarantined)
            }
        };
        self.envelope.fail(Cause::Panicked(panic));
        let activity = if next.is_some() { Activity::Hook(Hook::Recovery) } else { Activity::Idle };
        self.close_round(Outcome::Failed, activity);
        next
    }

    #[cold]
    fn log_failure(&self, what: &str, why: &str) {
        #[cfg(feature = "tracing")]
        let _inside = self.trace.enter();
        let handled = self.envelope.event::<LogRecord>().ok();
        if !handled.is_some_and(|record| record.is_echo) {
            let text = format!("`{}` {what}: {why}", self.envelope.route());
            let mut record = LogRecord::new(Level::Error, self.context.name(), text);
            record.is_echo = handled.is_some();
            self.context.wiring.hub.log_record(record);
        }
    }

    pub(super) fn quarantine(&mut self, reason: String) {
        let PluginContext { wiring, instance } = &self.context;
        let queued = instance.enter_with(PluginState::Quarantined, Some(reason.clone()), || {
            self.inbox.quarantine(&reason)
        });
        let which = match wiring.address.instances.len() {
            1 => String::new(),
            _ => format!("instance {} ", instance.index),
        };
        wiring.hub.log(
            Level::Error,
            self.context.name(),
            format!("{which}is quarantined: {reason}"),
        );
        let cause = Cause::Quarantined(reason);
        if wiring.address.is_down() {
            wiring.hub.announce("ePlugQDown", self.context.name(), Some(cause.clone()));
        }
        self.dead_letter(queued, &cause);
    }

    pub(super) fn dead_letter(&self, mails: Vec<Mail>, cause: &Cause) {
        let wiring = &self.context.wiring;
        wiring.hub.dead_letter(&wiring.address, &self.inbox.mailbox, mails, cause);
    }
}

/// A close gives each plugin little time, so then none may keep its neighbours waiting.
#[inline(always)]
fn is_turn_over(taken: u32, site: &Site) -> bool {
    taken >= TURN || taken > 0 && site.has_reached(Phase::Closing)
}
