//! An importer's connection: it sends each call once, and matches answers to those who wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_nats::{Client, Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use ek_core::BoxError;
use futures_util::StreamExt;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::methods::Asker;
use crate::Settings;
use crate::link::Work;
use crate::wire::{self, Answer, Fault, Kind};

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
}

impl Caller {
    pub(super) fn new(
        service: &str,
        settings: &Settings,
        jobs: mpsc::UnboundedReceiver<Job>,
    ) -> Self {
        let (limit, timeout) = (settings.max_message_bytes, settings.timeout);
        Self { service: service.to_owned(), limit, timeout, jobs, sent: HashMap::new(), last_id: 0 }
    }

    async fn send(&mut self, client: &Client, inbox: &str, job: Job) {
        if !job.waiter.is_waiting() {
            return;
        }
        self.last_id += 1;
        // Noted first, since this future may be dropped.
        self.sent.insert(self.last_id, job.waiter);
        let published =
            client.publish_with_reply(job.subject, format!("{inbox}.{}", self.last_id), job.body);
        if let Err(error) = published.await
            && let Some(waiter) = self.sent.remove(&self.last_id)
        {
            waiter.answer(Err(Fault::new(Kind::Unavailable, error)));
        }
    }

    fn receive(&mut self, message: &Message) {
        let id = message.subject.rsplit('.').next().and_then(|id| id.parse().ok());
        let Some((id, waiter)) = id.and_then(|id| self.sent.remove_entry(&id)) else { return };
        let outcome = match message.status {
            Some(StatusCode::NO_RESPONDERS) => {
                Err(Fault::new(Kind::Unavailable, format!("no engine exports {:?}", self.service)))
            }
            _ => wire::read(&message.payload, self.limit)
                .map_err(|why| {
                    Fault::new(Kind::Failed, format!("the answer cannot be read: {why}"))
                })
                .and_then(Answer::outcome),
        };
        match outcome {
            // The asker is about to find that out, as it would with a local provider.
            Err(Fault { kind: Kind::Timeout, .. }) => _ = self.sent.insert(id, waiter),
            outcome => waiter.answer(outcome),
        }
    }

    fn give_up(&mut self, why: &str) {
        self.sent.drain().for_each(|(_, waiter)| waiter.answer(Err(Fault::new(Kind::Failed, why))));
    }
}

impl Work for Caller {
    type Open = (String, Subscriber);

    async fn open(&mut self, client: &Client) -> Result<Self::Open, BoxError> {
        let inbox = client.new_inbox();
        let answers = client.subscribe(format!("{inbox}.*")).await?;
        Ok((inbox, answers))
    }

    async fn serve(
        &mut self,
        client: &Client,
        (inbox, mut answers): Self::Open,
    ) -> Result<(), BoxError> {
        let (mut sweeps, mut closed) = (tokio::time::interval(SWEEP), None::<Instant>);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while closed.is_none_or(|at| !self.sent.is_empty() && at.elapsed() < self.timeout) {
            tokio::select! {
                biased;
                _ = sweeps.tick(), if !self.sent.is_empty() => self.sent.retain(|_, it| it.is_waiting()),
                answer = answers.next() => self.receive(&answer.ok_or("the subscription ended")?),
                job = self.jobs.recv(), if closed.is_none() => match job {
                    Some(job) => self.send(client, &inbox, job).await,
                    None => closed = Some(Instant::now()),
                },
            }
        }
        self.give_up("its engine closed before the answer came");
        Ok(())
    }

    async fn wait(&mut self, why: &str) {
        self.give_up(why);
        while let Some(job) = self.jobs.recv().await {
            job.waiter.answer(Err(Fault::new(Kind::Unavailable, why)));
        }
    }
}
