//! An actor's round: take a message, and afterwards account for it and answer its asker.
//!
//! The order at the end is: log, quarantine, count, answer. So whoever has a reply, or has seen the
//! engine settle, also sees the counts and the state that go with it.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::time::Instant;

use ek_event::{EVENT_TIMER, EventData};
use ek_reactor::Tick;

use crate::error::{BoxError, Cause, Fault, PartlyFailed};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Activity, Hook, Outcome, Received, Receiver, Timed};
use crate::message::oneshot::Failure;
use crate::message::{Envelope, Event, HeldAnswer, Mail, Payload, RouteKind, Trace};
use crate::plugin::{Finished, OnPanic, PluginContext, Wiring};
use crate::routing::{Level, LogRecord};
use crate::runtime::{Current, Role};
use crate::sources::{Fired, Firings, Trigger};
use crate::sync::{catch_panic, drop_safely};

const PANICS_TO_QUARANTINE: u32 = 3;

/// What the actor is to do next.
pub(super) enum Next {
    /// Run the handler of the message in the envelope.
    Handler,
    /// The same, for a handler that can overlap with others.
    Concurrent,
    /// Run the callback of a task, timer or watch.
    Callback,
    /// Wait for a task to end or, before a pause, for a due timer's callback.
    Held,
    /// Nothing, since the message has expired.
    Skip,
    Idle,
    Paused,
    Closed,
}

/// Why an instance stops taking mail.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    Closed,
    Paused,
    /// It has mail for a key that has no instance.
    Create,
    Restart,
    Quarantine,
}

/// A message whose handler overlaps with others, and so cannot stay in the inbox.
pub(super) struct Call {
    pub(super) envelope: Envelope,
    pub(super) trace: Trace,
    /// What a persistent plugin's handler has sent through `Reply`s.
    pub(super) held: Vec<HeldAnswer>,
    begun: Option<Instant>,
    timed: Option<Timed>,
}

pub(super) struct Inbox {
    pub(super) envelope: Envelope,
    pub(super) receiver: Receiver,
    pub(super) context: PluginContext,
    /// How many messages the envelope holds.
    messages: u32,
    /// How many of those are in the background.
    background: u32,
    /// Panics since a handler last returned.
    pub(super) panics: u32,
    pub(super) on_panic: OnPanic,
    /// The store's group that the plugin's state is on disk with.
    pub(super) saved_in: u64,
    /// Those of the keyed plugins that have been replaced here. A clone of their `ctx` still reaches this slot.
    pub(super) other_wirings: Vec<Weak<Wiring>>,
    /// The last instance to be made here retired as it started.
    pub(super) retired_at_start: bool,
    /// Whether any route takes batches, is a leaf or is concurrent.
    has_special_routes: bool,
    /// The role to go back to, while a leaf handler runs.
    outer_role: Option<Role>,
    callback: Option<Box<(Arc<Trigger>, Firings)>>,
    /// The span of the handler, until its outcome has been logged.
    pub(super) trace: Trace,
    /// When the handler began, if the engine measures that.
    begun: Option<Instant>,
    /// `None` unless the mailbox's meter is timing the message.
    timed: Option<Timed>,
    _concurrent_handlers: Option<Box<Wait>>,
}

impl Inbox {
    pub(super) fn new(context: PluginContext, on_panic: OnPanic) -> Self {
        let routes = &context.wiring.address.routes;
        let has_concurrent = routes.iter().any(|it| it.concurrent.is_some());
        let owning = || Box::new(Wait::owning_concurrent_handlers(&context.instance.mailbox));
        #[cfg_attr(not(feature = "simulation"), expect(unused_mut))]
        let mut envelope = Envelope::empty(routes.clone());
        #[cfg(feature = "simulation")]
        {
            envelope.witness = context.instance.mailbox.witness();
        }
        Self {
            envelope,
            receiver: Receiver::new(context.instance.mailbox.clone()),
            messages: 1,
            background: 0,
            _concurrent_handlers: has_concurrent.then(owning),
            panics: 0,
            saved_in: 0,
            other_wirings: Vec::new(),
            retired_at_start: false,
            on_panic,
            has_special_routes: has_concurrent
                || routes.iter().any(|it| it.batch > 1 || it.inline.is_some()),
            outer_role: None,
            callback: None,
            trace: Trace::default(),
            begun: None,
            timed: None,
            context,
        }
    }

    /// Takes the next message from the mailbox.
    #[inline]
    pub(super) fn next(&mut self) -> Next {
        match self.receiver.recv(&mut self.envelope.mail) {
            Received::Mail => self.open(),
            Received::Nothing => Next::Idle,
            Received::Held => Next::Held,
            Received::Paused => self.next_before_pause(),
            Received::Closed => Next::Closed,
            Received::Shrink => {
                self.envelope.shrink();
                Next::Idle
            }
        }
    }

    /// Counts the queued mail of timers and watches as expired, for a plugin that has stopped.
    pub(super) fn expire_fired(&mut self) {
        while let Some(mail) = self.receiver.recv_first(is_fired) {
            self.background = mail.is_background().into();
            self.envelope.mail = mail;
            self.expire();
        }
    }

    /// Counts the first mail as expired while that is for all live instances, for a key that has none.
    pub(super) fn expire_events_for_all(&mut self) {
        let routes = self.context.wiring.address.routes.clone();
        if !routes.iter().any(|route| route.all) {
            return;
        }
        let is_leading = Cell::new(true);
        let fits = |mail: &Mail| {
            is_leading.set(is_leading.get() && routes[mail.route() as usize].all);
            is_leading.get()
        };
        while let Some(mail) = self.receiver.recv_first(fits) {
            self.background = mail.is_background().into();
            self.envelope.mail = mail;
            self.expire();
        }
    }

    /// Takes a task's output, and no other mail. Returns whether there was one.
    pub(super) fn open_output(&mut self) -> bool {
        self.receiver.recv_output(&mut self.envelope.mail) && matches!(self.open(), Next::Callback)
    }

    /// Makes the message in the envelope ready for its handler.
    #[inline]
    pub(super) fn open(&mut self) -> Next {
        let mail = &self.envelope.mail;
        self.background = mail.is_background().into();
        let mut next = if mail.has_expired() {
            Next::Skip
        } else if is_fired(mail) {
            self.open_fired()
        } else if mail.payload.as_ref().is_some_and(Payload::is::<Finished>) {
            Next::Callback
        } else {
            Next::Handler
        };
        if let Next::Skip = next {
            self.expire();
            return next;
        }
        self.receiver.mailbox.set_activity(Activity::Handler(self.envelope.mail.route()));
        if self.background > 0 {
            Current { is_background: true, ..Current::get() }.set();
        }
        if let Some(timed) = Timed::begin(&self.envelope.mail) {
            self.timed = Some(timed);
        }
        if self.has_special_routes {
            self.open_special();
            if self.envelope.current().concurrent.is_some() {
                next = Next::Concurrent;
            }
        }
        if cfg!(feature = "tracing") {
            let parent = std::mem::take(&mut self.envelope.mail.trace);
            self.trace = parent.child(self.context.name(), self.envelope.current());
        }
        if cfg!(feature = "latency") {
            self.begun = self.context.wiring.timings.begin();
        }
        next
    }

    fn open_special(&mut self) {
        let route = self.envelope.current();
        let limit = route.batch;
        if route.inline.is_some_and(|inline| inline.is_leaf) {
            let current = Current::get();
            self.outer_role = Some(current.role);
            Current { role: Role::Leaf, ..current }.set();
        }
        self.messages = 1;
        while (self.messages as usize) < limit
            && let Some(mail) = self.receiver.recv_if(|next| fits_batch(&self.envelope, next))
        {
            self.background += u32::from(mail.is_background());
            self.timed = self.timed.or_else(|| Timed::begin(&mail));
            self.envelope.append(mail);
            self.messages += 1;
        }
    }

    /// Turns the message of a trigger into what its handler takes.
    #[inline(never)]
    fn open_fired(&mut self) -> Next {
        let fired = Payload::take(&mut self.envelope.mail.payload);
        let Some((trigger, firings)) = fired.and_then(Fired::open) else { return Next::Skip };
        let route = self.envelope.current();
        self.envelope.mail.payload = match route.kind {
            RouteKind::Callback => {
                self.callback = Some(Box::new((trigger, firings)));
                return Next::Callback;
            }
            RouteKind::Signals(_) => firings.signal.map(Payload::new),
            RouteKind::Timer(_) => Some(Payload::new(firings.tick())),
            _ => {
                let takes_tick = route.payload.id == TypeId::of::<Tick>();
                let data: EventData =
                    if takes_tick { Arc::new(firings.tick()) } else { Arc::new(()) };
                Some(Payload::new(Event { data, topic: Some(EVENT_TIMER.into()) }))
            }
        };
        Next::Handler
    }

    #[cold]
    fn expire(&mut self) {
        drop_safely(self.envelope.mail.take());
        self.messages = 1;
        self.count(Outcome::Expired);
    }

    /// Takes the open message out, to make way for the next.
    pub(super) fn detach(&mut self) -> Call {
        if let Some(asker) = self.envelope.mail.reply_to {
            asker.begin_overlapping();
        }
        Current { is_background: false, ..Current::get() }.set();
        let envelope = self.envelope.detach();
        Call {
            held: Vec::new(),
            envelope,
            trace: std::mem::take(&mut self.trace),
            begun: self.begun,
            timed: self.timed.take(),
        }
    }

    /// Settles a message that was taken out, given its handler's outcome or panic.
    pub(super) fn finish_detached(
        &mut self,
        call: Call,
        outcome: Result<Result<(), BoxError>, String>,
    ) -> Option<Interruption> {
        self.envelope = call.envelope;
        self.trace = call.trace;
        self.begun = call.begun;
        self.timed = call.timed;
        self.messages = 1;
        self.background = self.envelope.mail.is_background().into();
        match outcome {
            Ok(outcome) if self.context.wiring.store.is_some() => {
                // It has only read the state, so that is not needed.
                self.finish_saving(&self.context.clone(), &(), outcome, call.held)
            }
            Ok(outcome) => self.finish(outcome),
            Err(panic) => return self.panicked(panic),
        }
        None
    }

    /// Runs the callback of a task, timer or watch, in place of a handler.
    pub(super) fn call_back(
        &mut self,
        plugin: &mut dyn Any,
        ctx: &dyn Any,
    ) -> Result<(), BoxError> {
        let _inside = self.trace.enter();
        if let Some(Finished(then)) = Payload::take(&mut self.envelope.mail.payload) {
            return then(plugin, ctx);
        }
        let Some((trigger, firings)) = self.callback.take().map(|it| *it) else { return Ok(()) };
        let Some(mut callback) = trigger.take_callback() else { return Ok(()) };
        let outcome = catch_panic(|| callback(plugin, ctx, firings));
        trigger.return_callback(callback);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(Box::new(panic)))
    }

    /// Settles the message in the envelope, given what its handler returned.
    #[inline]
    pub(super) fn finish(&mut self, outcome: Result<(), BoxError>) {
        self.panics = 0;
        match outcome {
            Ok(()) => self.settle(Outcome::Handled, Activity::Idle),
            Err(error) => self.failed_with(error),
        }
    }

    #[cold]
    fn failed_with(&mut self, error: BoxError) {
        if let Some(part) = error.downcast_ref::<PartlyFailed>() {
            let handled = self.messages.saturating_sub(part.count().max(1));
            self.messages -= handled;
            let route = self.envelope.mail.route();
            let background = self.background.min(handled);
            self.background -= background;
            self.receiver.mailbox.count_background(
                Outcome::Handled,
                route,
                handled.into(),
                background.into(),
            );
            Current { is_background: false, ..Current::get() }.set();
        }
        self.failed(Fault::of(error));
    }

    /// [`finish`](Self::finish), for a task's callback after `on_stop`.
    pub(super) fn finish_with(&mut self, fault: Option<Fault>) {
        match fault {
            None => self.settle(Outcome::Handled, Activity::Idle),
            Some(fault) => self.failed(fault),
        }
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome, next: Activity) {
        let route = self.envelope.mail.route();
        if cfg!(feature = "latency") {
            self.context.wiring.timings.end(route, self.begun);
        }
        if cfg!(feature = "inspect")
            && let Some(timed) = self.timed
        {
            self.timed = None;
            self.receiver.mailbox.count_time(timed);
        }
        if !self.envelope.is_clear()
            && let Some(panic) = self.envelope.clear()
        {
            self.log_failure("had a payload whose `Drop` panicked", &panic);
        }
        if let Some(role) = self.outer_role.take() {
            Current { role, ..Current::get() }.set();
        }
        self.trace = Trace::default();
        self.receiver.mailbox.set_activity(next);
        if self.envelope.is_deferred()
            && let Some(asker) = self.envelope.mail.reply_to
        {
            self.receiver.mailbox.owe_reply(asker);
        }
        self.count(outcome);
        self.envelope.send_answer();
    }

    #[inline]
    fn count(&mut self, outcome: Outcome) {
        let (mailbox, route) = (&self.receiver.mailbox, self.envelope.mail.route());
        if self.background == 0 {
            return mailbox.count(outcome, route, self.messages.into());
        }
        mailbox.count_background(outcome, route, self.messages.into(), self.background.into());
        Current { is_background: false, ..Current::get() }.set();
    }

    #[cold]
    fn failed(&mut self, fault: Fault) {
        self.log_failure("failed", &fault.text);
        self.envelope.fail(Failure::Failed(fault.into()));
        self.settle(Outcome::Failed, Activity::Idle);
    }

    /// Settles the message whose handler panicked. Says whether the instance stops taking mail.
    #[cold]
    pub(super) fn panicked(&mut self, panic: String) -> Option<Interruption> {
        self.log_failure("panicked", &panic);
        self.panics = self.panics.saturating_add(1);
        let interruption = match self.on_panic {
            OnPanic::Continue if self.panics < PANICS_TO_QUARANTINE => None,
            OnPanic::Restart | OnPanic::RestartInPlace => Some(Interruption::Restart),
            OnPanic::Continue | OnPanic::Quarantine => {
                self.quarantine(format!("`{}` panicked: {panic}", self.envelope.route()).into());
                Some(Interruption::Quarantine)
            }
        };
        self.envelope.fail(Failure::Gone(Cause::Panicked(panic)));
        let next =
            if interruption.is_some() { Activity::Hook(Hook::Recovery) } else { Activity::Idle };
        self.settle(Outcome::Failed, next);
        interruption
    }

    #[cold]
    fn log_failure(&self, what: &str, why: &str) {
        let _inside = self.trace.enter();
        self.context.wiring.router.engine.check_failure(self.context.wiring.address.id(), why);
        let handled = self.envelope.event::<LogRecord>().ok();
        if !handled.is_some_and(|record| record.is_echo) {
            let text = format!("`{}` {what}: {why}", self.envelope.route());
            self.receiver.mailbox.config.note_failure(&text);
            let mut record = LogRecord::new(Level::Error, &self.receiver.mailbox.label(), text);
            record.is_echo = handled.is_some();
            self.context.wiring.router.log_record(record);
        }
    }

    pub(super) fn quarantine(&mut self, fault: Fault) {
        // Concurrent handlers may panic one after another.
        if self.receiver.mailbox.is_down() {
            return;
        }
        let queued = self.receiver.quarantine(&fault);
        let reason = fault.text;
        let PluginContext { wiring, instance, .. } = &self.context;
        let which = match wiring.address.mailboxes.len() {
            1 => String::new(),
            _ => format!("instance {} ", instance.index),
        };
        let name = self.context.name();
        wiring.router.log(
            Level::Error,
            &instance.mailbox.label(),
            format!("{which}is quarantined until `revive` is called: {reason}"),
        );
        let cause = Cause::Quarantined(reason);
        if wiring.address.is_down() {
            wiring.router.announce("ePlugQDown", name, Some(cause.clone()));
        }
        self.dead_letter(queued, &cause);
        wiring.router.cancel_tasks(&instance.mailbox, &cause);
    }

    pub(super) fn dead_letter(&self, mails: Vec<Mail>, cause: &Cause) {
        self.context.wiring.router.dead_letter(&self.receiver.mailbox, mails, cause);
    }
}

#[inline]
fn is_fired(mail: &Mail) -> bool {
    mail.payload.as_ref().is_some_and(Payload::is::<Fired>)
}

/// Whether `next` can join the batch in the envelope. Topic events may carry anything, and one of the
/// wrong type must fail alone.
fn fits_batch(envelope: &Envelope, next: &Mail) -> bool {
    let declared = envelope.current().payload.id;
    let is_declared = |mail: &Mail| mail.event().is_none_or(|it| (*it.data).type_id() == declared);
    next.route() == envelope.mail.route()
        && !is_fired(next)
        && is_declared(&envelope.mail)
        && is_declared(next)
}
