//! An importer's connection: it sends each call once, and matches answers to those who wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_nats::{Client, Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use ek_core::BoxError;
use futures_util::FutureExt;
use futures_util::stream::{BoxStream, SelectAll, StreamExt};
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::leave::longest_hold;
use crate::Settings;
use crate::link::{Connection, Served, Work};
use crate::wire::{self, Answer, Fault, Kind, Leaving, Step, Version};
use ek_wire::methods::Asker;

/// How often calls that nobody waits for any more are forgotten.
const SWEEP: Duration = Duration::from_millis(50);

pub(super) struct Job {
    pub(super) subject: Subject,
    pub(super) body: Bytes,
    pub(super) waiter: Waiter,
}

pub(super) enum Waiter {
    Asker(Box<dyn Asker>, #[expect(dead_code, reason = "held for its place")] OwnedSemaphorePermit),
    /// It is dropped at the given time.
    Notice(oneshot::Sender<Result<(), Fault>>, Instant),
}

impl Waiter {
    fn is_waiting(&self) -> bool {
        match self {
            Self::Asker(asker, _) => asker.is_waiting(),
            Self::Notice(_, until) => Instant::now() < *until,
        }
    }

    fn answer(self, outcome: Result<&RawValue, Fault>) {
        match self {
            Self::Asker(asker, _) => asker.answer(outcome),
            Self::Notice(tell, _) => _ = tell.send(outcome.map(drop)),
        }
    }
}

pub(super) struct Caller {
    service: String,
    limit: usize,
    timeout: Duration,
    jobs: mpsc::UnboundedReceiver<Job>,
    sent: HashMap<u64, Waiter>,
    last_id: u64,
    /// It is the same on every connection, so that an answer finds it after a move.
    inbox: String,
    /// Where exporters say that they are leaving.
    leaving: String,
    /// The exporters for which it sends no calls, and until when at most.
    holds: HashMap<String, Instant>,
    /// What may still come over a connection that it has moved from.
    late: SelectAll<BoxStream<'static, Message>>,
}

pub(super) struct Open {
    answers: Subscriber,
    leaving: Subscriber,
}

impl Caller {
    pub(super) fn new(
        service: &str,
        settings: &Settings,
        jobs: mpsc::UnboundedReceiver<Job>,
    ) -> Result<Self, String> {
        Ok(Self {
            service: service.to_owned(),
            limit: settings.max_message_bytes,
            timeout: settings.timeout,
            jobs,
            sent: HashMap::new(),
            last_id: 0,
            inbox: String::new(),
            leaving: wire::leaving_subject(&wire::subject(settings, "call", service)?),
            holds: HashMap::new(),
            late: SelectAll::new(),
        })
    }

    async fn send(&mut self, client: &Client, job: Job) {
        if !job.waiter.is_waiting() {
            return;
        }
        self.last_id += 1;
        // Noted first, since this future may be dropped.
        self.sent.insert(self.last_id, job.waiter);
        let published = client.publish_with_reply(
            job.subject,
            wire::with_number(&self.inbox, self.last_id),
            job.body,
        );
        if let Err(error) = published.await
            && let Some(waiter) = self.sent.remove(&self.last_id)
        {
            waiter.answer(Err(Fault::new(Kind::Unavailable, error)));
        }
    }

    fn receive(&mut self, message: &Message) {
        let Some((_, id)) = wire::numbered(&message.subject) else { return };
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            let why = format!("no engine exports {:?}", self.service);
            return self.answer(id, Err(Fault::new(Kind::Unavailable, why)));
        }
        match wire::read::<Answer<'_>>(&message.payload, self.limit) {
            Ok(answer) if answer.replies.is_empty() => self.answer(id, answer.outcome()),
            Ok(shared) => shared.replies.into_iter().for_each(|(id, it)| self.answer(id, Ok(it))),
            Err(why) => {
                let why = format!("the answer cannot be read: {why}");
                self.answer(id, Err(Fault::new(Kind::Failed, why)));
            }
        }
    }

    fn answer(&mut self, id: u64, outcome: Result<&RawValue, Fault>) {
        let Some(waiter) = self.sent.remove(&id) else { return };
        match outcome {
            // The asker is about to find that out, as it would with a local provider.
            Err(Fault { kind: Kind::Timeout, .. }) => _ = self.sent.insert(id, waiter),
            outcome => waiter.answer(outcome),
        }
    }

    /// Takes part in an exporter's [departure](super::leave).
    async fn hear_leaving(&mut self, client: &Client, message: Message) -> Result<(), BoxError> {
        let (Ok(Leaving { step, .. }), Some(exporter)) =
            (serde_json::from_slice(&message.payload), message.reply)
        else {
            return Ok(());
        };
        match step {
            Step::Count => {}
            Step::Hold => {
                let until = Instant::now() + longest_hold(self.timeout);
                self.holds.insert(exporter.to_string(), until);
            }
            Step::Left => {
                self.holds.remove(exporter.as_str());
                return Ok(());
            }
        }
        let answer = Leaving { v: Version, step, from: Some(self.inbox.clone()) };
        Ok(client.publish(exporter, wire::write(&answer)).await?)
    }

    /// An exporter on the old node may count before it knows of the new subscription. Its other steps
    /// must come the way that calls now go.
    async fn receive_late(&mut self, client: &Client, message: Message) -> Result<(), BoxError> {
        if message.subject.as_str() != self.leaving {
            self.receive(&message);
        } else if let Ok(Leaving { step: Step::Count, .. }) =
            serde_json::from_slice(&message.payload)
        {
            self.hear_leaving(client, message).await?;
        }
        Ok(())
    }

    fn sweep(&mut self) {
        self.sent.retain(|_, waiter| waiter.is_waiting());
        self.holds.retain(|_, until| Instant::now() < *until);
    }

    fn give_up(&mut self, why: &str) {
        self.sent.drain().for_each(|(_, waiter)| waiter.answer(Err(Fault::new(Kind::Failed, why))));
    }
}

impl Work for Caller {
    type Open = Open;

    async fn open(&mut self, client: &Client) -> Result<Open, BoxError> {
        if self.inbox.is_empty() {
            self.inbox = client.new_inbox();
        }
        let answers = client.subscribe(format!("{}.*", self.inbox)).await?;
        Ok(Open { answers, leaving: client.subscribe(self.leaving.clone()).await? })
    }

    async fn serve(&mut self, connection: &Connection, mut open: Open) -> Result<Served, BoxError> {
        let client = &connection.client;
        let mut replaced = std::pin::pin!(connection.replaced.wait());
        let (mut sweeps, mut closed) = (tokio::time::interval(SWEEP), None::<Instant>);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while closed.is_none_or(|at| !self.sent.is_empty() && at.elapsed() < self.timeout) {
            tokio::select! {
                biased;
                () = &mut replaced => {
                    let old = futures_util::stream::select(open.answers, open.leaving);
                    self.late.push(old.take_until(tokio::time::sleep(self.timeout)).boxed());
                    return Ok(Served::Moved);
                }
                _ = sweeps.tick(), if !self.sent.is_empty() || !self.holds.is_empty() => self.sweep(),
                Some(leaving) = open.leaving.next() => self.hear_leaving(client, leaving).await?,
                Some(late) = self.late.next() => self.receive_late(client, late).await?,
                answer = open.answers.next() => {
                    self.receive(&answer.ok_or("the subscription ended")?);
                    while let Some(Some(answer)) = open.answers.next().now_or_never() {
                        self.receive(&answer);
                    }
                }
                job = self.jobs.recv(), if closed.is_none() && self.holds.is_empty() => match job {
                    Some(job) => {
                        self.send(client, job).await;
                        while let Ok(job) = self.jobs.try_recv() {
                            self.send(client, job).await;
                        }
                    }
                    None => closed = Some(Instant::now()),
                },
            }
        }
        self.give_up("its engine closed before the answer came");
        Ok(Served::Finished)
    }

    async fn wait(&mut self, why: &str) {
        self.give_up(why);
        self.late.clear();
        while let Some(job) = self.jobs.recv().await {
            job.waiter.answer(Err(Fault::new(Kind::Unavailable, why)));
        }
    }
}
