//! The worker's round: take a message, and afterwards account for it and answer its asker.
//!
//! The order within `finish` is: log, quarantine, count, answer. So whoever has a reply, or has
//! seen the engine settle, also sees the counts and the state that go with it.

use std::task::{Context, Poll, ready};

use super::PluginState;
use crate::address::{Level, LogRecord};
use crate::base::caller::{Caller, Role};
use crate::base::guard::{discard, guarded};
use crate::base::spin::Spin;
use crate::envelope::{Envelope, Mail};
use crate::error::{BoxError, Cause, describe};
use crate::mailbox::{Activity, Hook, Inbox, Next, Outcome};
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

enum Pace {
    /// On its own thread, it spins before it sleeps.
    Alone(Spin),
    /// On a shared worker, it has taken this many messages in this turn.
    Shared(u32),
}

pub(super) struct Desk {
    pub(super) context: PluginContext,
    pub(super) inbox: Inbox,
    pub(super) envelope: Envelope,
    /// How many messages the envelope holds.
    messages: u32,
    /// Panics since a handler last returned.
    pub(super) panics: u32,
    on_panic: OnPanic,
    pace: Pace,
}

impl Desk {
    pub(super) fn new(context: PluginContext, on_panic: OnPanic) -> Self {
        Self {
            inbox: Inbox::new(context.instance.mailbox.clone()),
            envelope: Envelope::empty(context.wiring.address.routes.clone()),
            context,
            messages: 0,
            panics: 0,
            on_panic,
            pace: match Caller::current().role {
                Role::Shared(_) => Pace::Shared(0),
                _ => Pace::Alone(Spin::new()),
            },
        }
    }

    /// Loads the next message into the envelope. `false` when there will be no more.
    #[inline]
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        loop {
            let next = match &mut self.pace {
                Pace::Alone(spin) => {
                    if !self.inbox.is_ready() {
                        spin.until(self.inbox.mailbox.owner.site.limits.linger, || {
                            self.inbox.is_ready()
                        });
                    }
                    self.inbox.poll()
                }
                Pace::Shared(taken @ TURN) => {
                    *taken = 0;
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                Pace::Shared(taken) => {
                    let next = self.inbox.poll();
                    *taken = if next.is_ready() { *taken + 1 } else { 0 };
                    next
                }
            };
            match ready!(next) {
                Next::Mail(mail) if mail.replier.is_some_and(|it| !it.is_wanted()) => {
                    self.expire(mail)
                }
                Next::Mail(mail) => {
                    self.load(mail);
                    return Poll::Ready(true);
                }
                Next::Trim => self.envelope.trim(),
                Next::Over => return Poll::Ready(false),
            }
        }
    }

    #[inline]
    fn load(&mut self, mail: Mail) {
        self.inbox.mailbox.set_activity(Activity::Handler(mail.route));
        self.envelope.load(mail);
        self.messages = 1;
        while (self.messages as usize) < self.envelope.current().batch
            && let Some(mail) = self.inbox.next_if(|next| self.envelope.batches_with(next))
        {
            self.envelope.append(mail);
            self.messages += 1;
        }
    }

    #[cold]
    fn expire(&self, mail: Mail) {
        discard(mail);
        self.inbox.mailbox.count(Outcome::Expired, 1);
    }

    /// Settles the message in the envelope, given what its handler returned or panicked with.
    #[inline]
    pub(super) fn finish(
        &mut self,
        outcome: Result<Result<(), BoxError>, String>,
    ) -> Option<Break> {
        match outcome {
            Ok(Ok(())) => self.close_round(Outcome::Handled, None),
            Ok(Err(error)) => self.failed(error),
            Err(panic) => return self.panicked(panic),
        }
        self.panics = 0;
        None
    }

    #[inline]
    fn close_round(&mut self, outcome: Outcome, trouble: Option<Cause>) {
        self.clear_envelope();
        self.inbox.mailbox.set_activity(Activity::Idle);
        self.inbox.mailbox.count(outcome, self.messages.into());
        self.envelope.send_answer(trouble);
    }

    #[inline]
    fn clear_envelope(&mut self) {
        if let Some(panic) = self.envelope.clear() {
            self.log_failure("had a payload whose `Drop` panicked", &panic);
        }
    }

    #[cold]
    fn failed(&mut self, error: BoxError) {
        let error = guarded(move || describe(&*error)).unwrap_or_else(|panic| panic);
        self.log_failure("failed", &error);
        self.close_round(Outcome::Failed, Some(Cause::Failed(error)));
    }

    #[cold]
    fn panicked(&mut self, panic: String) -> Option<Break> {
        self.log_failure("panicked", &panic);
        self.panics = self.panics.saturating_add(1);
        let next = match self.on_panic {
            OnPanic::Continue if self.panics < PANICS_TO_QUARANTINE => {
                self.close_round(Outcome::Failed, Some(Cause::Panicked(panic)));
                return None;
            }
            OnPanic::Restart => Break::Restart,
            OnPanic::Continue | OnPanic::Quarantine => {
                self.quarantine(format!("`{}` panicked: {panic}", self.envelope.route()));
                Break::Quarantined
            }
        };
        self.clear_envelope();
        self.inbox.mailbox.set_activity(Activity::Hook(Hook::Recovery));
        self.inbox.mailbox.count(Outcome::Failed, self.messages.into());
        self.envelope.send_answer(Some(Cause::Panicked(panic)));
        Some(next)
    }

    #[cold]
    fn log_failure(&self, what: &str, why: &str) {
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
        self.context.log(Level::Error, format_args!("{which}is quarantined: {reason}"));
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
