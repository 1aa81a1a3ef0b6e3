//! Sends the engine's own reports. They neither wait nor fail, since they may be about a wait or a
//! failure.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ek_event::EventData;

use super::attempt::Attempt;
use super::reports::{DeadLetter, Level, LogRecord, PluginEvent};
use super::router::Router;
use super::subscribers::{Missed, Snapshot};
use crate::error::Cause;
use crate::mailbox::{Mailbox, Refusal};
use crate::message::{Event, LOG_TOPIC, Mail, Payload, RouteKind, TypeTag, Undelivered};
use crate::sources::Fired;
use crate::sync::drop_safely;

impl Router {
    pub(crate) fn log(&self, level: Level, plugin: &str, text: String) {
        self.log_record(LogRecord::new(level, plugin, text));
    }

    /// A line that comes after all who log have stopped goes to standard error.
    pub(crate) fn log_record(&self, record: LogRecord) {
        let record = Arc::new(record);
        let mut stopped = 0;
        let subscribers =
            self.report_on_topic(LOG_TOPIC, record.clone(), |missed| match missed.refusal {
                Refusal::Overdrawn => self.count_dropped_line(missed.mailbox),
                Refusal::Gone(Cause::Closing) => stopped += 1,
                _ => {}
            });
        if subscribers > 0 && stopped >= subscribers {
            print(&record);
        }
    }

    /// The log cannot be told at once, since it is the one that is full.
    fn count_dropped_line(&self, log: &Mailbox) {
        if self.dropped_lines.fetch_add(1, Relaxed) == 0 {
            let text = "is overdrawn to its limit, so log lines are being dropped".to_owned();
            print(&LogRecord::new(Level::Error, log.name(), text));
        }
    }

    /// Logs how many lines have been dropped, once there is room for that.
    pub(crate) fn announce_dropped_lines(&self) {
        let count = self.dropped_lines.load(Relaxed);
        if count == 0 {
            return;
        }
        let has_room = |it: Snapshot| {
            it.choose(&Attempt::AT_ONCE).find_room(None, &Attempt::AT_ONCE, false).is_ok()
        };
        if self.directory.subscribers(LOG_TOPIC).is_none_or(has_room) {
            let count = self.dropped_lines.swap(0, Relaxed);
            self.log(Level::Error, "the engine", format!("dropped {count} log lines"));
        }
    }

    /// Broadcasts on `topic` and on `topic.<name>`.
    pub(crate) fn announce(&self, topic: &str, name: &str, cause: Option<Cause>) {
        let event = PluginEvent { name: name.to_owned(), cause };
        self.report_on_topic(topic, Arc::new(event.clone()), |_| ());
        self.report_on_topic(&format!("{topic}.{name}"), Arc::new(event), |_| ());
    }

    /// Returns how many plugins subscribe.
    fn report_on_topic(
        &self,
        topic: &str,
        data: EventData,
        missed: impl FnMut(Missed<'_>),
    ) -> usize {
        if let Some(bus) = &self.bus {
            bus.mirror(topic.to_owned(), data.clone());
        }
        let Some(subscribers) = self.directory.subscribers(topic) else { return 0 };
        self.report(&subscribers, Event { data, topic: Some(topic.into()) }, missed);
        subscribers.0.len()
    }

    fn report(&self, subscribers: &Snapshot, event: Event, mut missed: impl FnMut(Missed<'_>)) {
        subscribers.choose(&Attempt::AT_ONCE).deliver(event, Some(self.engine.id), |it| {
            if let Refusal::Overdrawn = it.refusal {
                it.count_loss();
            }
            missed(it);
        });
    }

    /// Disposes of accepted mail that will not be handled: askers hear, and so do subscribers to
    /// [`DeadLetter`].
    pub(crate) fn dead_letter(&self, mailbox: &Mailbox, mails: Vec<Mail>, cause: &Cause) {
        self.dispose(mailbox, mails, cause, "messages became dead letters");
    }

    /// Cancels an instance's tasks. Each is a dead letter.
    pub(crate) fn cancel_tasks(&self, mailbox: &Mailbox, cause: &Cause) {
        self.dead_tasks(mailbox, mailbox.cancel_tasks(), cause);
    }

    pub(crate) fn dead_tasks(&self, mailbox: &Mailbox, tasks: Vec<Mail>, cause: &Cause) {
        self.dispose(mailbox, tasks, cause, "task(s) were cancelled");
    }

    fn dispose(&self, mailbox: &Mailbox, mails: Vec<Mail>, cause: &Cause, what: &str) {
        if mails.is_empty() {
            return;
        }
        self.log(Level::Error, &mailbox.label(), format!("{} {what}: {cause}", mails.len()));
        let letters = TypeTag::of::<DeadLetter>();
        let subscribers = self.channels.of_type(letters).subscribers();
        for mut mail in mails {
            let route = &mailbox.config.routes[mail.route() as usize];
            let is_fired = mail.payload.as_ref().is_some_and(Payload::is::<Fired>);
            if is_fired || route.kind == RouteKind::Callback {
                drop_safely(mail.payload.take());
            }
            let payload = Undelivered::new(mail.payload.take());
            // A dead letter about a dead letter could go round for ever.
            if route.payload.id == letters.id {
                drop(payload);
            } else {
                let target = mailbox.name().to_owned();
                let key = mailbox.key();
                let letter =
                    DeadLetter { target, route: route.name, reason: cause.clone(), payload, key };
                self.report(&subscribers, Event { data: Arc::new(letter), topic: None }, |_| ());
            }
            let is_tick = is_fired && mail.is_background();
            if matches!(cause, Cause::Quarantined(_)) && !is_tick {
                mailbox.count_lost_to_quarantine(1);
            }
            mailbox.count_dead(&mail);
            if let Some(asker) = mail.reply_to {
                asker.fail(cause.clone());
            }
        }
    }
}

fn print(record: &LogRecord) {
    if record.claim() {
        let _ = std::io::stderr().write_all(format!("{record}\n").as_bytes());
    }
}
