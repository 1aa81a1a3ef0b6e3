//! An exporter's connection: it takes calls from NATS to a provider, and their replies back.

use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_nats::{Client, Message, Subject, Subscriber};
use ek_core::{BoxError, Level, PluginContext};
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::answers::Answers;
use super::leave::{ANSWER_MARK, Departure};
use super::{IN_FLIGHT, Remote};
use crate::Settings;
use crate::link::{Connection, Flag, Served, Work, fence};
use crate::wire::{self, Call, Fault, Kind};
use ek_wire::methods::{Outcome, Running, Table};

const QUEUE_GROUP: &str = "ek";
/// How many waiting calls go to the provider together.
const BURST: usize = 64;
/// For a call that states none.
const DEFAULT_TIMEOUT_MS: u64 = 5000;

pub(super) struct Server<S: ?Sized + Remote> {
    ctx: PluginContext,
    /// That of its calls, without a method.
    subject: String,
    /// Each method's, with its place in the table.
    subjects: HashMap<String, usize>,
    table: Table<S>,
    stub: S::Ref,
    limit: usize,
    timeout: Duration,
    stop: Flag,
    /// Whether the provider takes mail.
    present: watch::Receiver<bool>,
    /// Calls that it has begun. Like those of `departures`, they outlast a move to another server. They
    /// are first polled in the order they were added, so they reach the provider in order.
    running: FuturesUnordered<Begun>,
    /// Every one of those has been sent or polled, so that a new one cannot pass it.
    may_start: bool,
    /// Subscriptions that are ending, and the calls that they still get.
    departures: JoinSet<Result<(), BoxError>>,
    stragglers: (mpsc::UnboundedSender<Message>, mpsc::UnboundedReceiver<Message>),
    unanswerable: u64,
}

/// A call, and where to answer it.
struct Begun {
    call: Box<dyn Running>,
    to: Option<Subject>,
}

impl Future for Begun {
    type Output = (Subject, Outcome);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.call.poll(cx));
        Poll::Ready((self.to.take().expect("it ends only once"), outcome))
    }
}

impl<S: ?Sized + Remote> Work for Server<S> {
    /// It is in the queue group only while its provider is there.
    type Open = Option<Subscriber>;

    async fn open(&mut self, client: &Client) -> Result<Self::Open, BoxError> {
        if !*self.present.borrow() || self.stop.is_set() {
            return Ok(None);
        }
        let calls =
            client.queue_subscribe(format!("{}.*", self.subject), QUEUE_GROUP.into()).await?;
        fence(client).await?;
        Ok(Some(calls))
    }

    async fn serve(
        &mut self,
        connection: &Connection,
        mut calls: Self::Open,
    ) -> Result<Served, BoxError> {
        let Connection { client, replaced, stranded, .. } = connection;
        let (stop, mut present) = (self.stop.clone(), self.present.clone());
        while !stop.is_set() && !replaced.is_set() {
            let (is_present, is_stranded) = (*present.borrow_and_update(), stranded.is_set());
            if !is_present || is_stranded {
                self.leave(client, calls.take());
            } else if calls.is_none() {
                calls = self.open(client).await?;
            }
            let changed = async {
                tokio::select! {
                    () = stop.wait() => {}
                    () = replaced.wait() => {}
                    () = stranded.wait(), if !is_stranded => {}
                    Ok(()) = present.changed() => {}
                }
            };
            self.serve_until(client, &mut calls, changed).await?;
        }
        self.leave(client, calls);
        if !stop.is_set() {
            return Ok(Served::Moved);
        }
        self.finish(client).await?;
        Ok(Served::Finished)
    }

    async fn wait(&mut self, _: &str) {
        self.running.clear();
        self.departures.detach_all();
        self.stragglers = mpsc::unbounded_channel();
        self.stop.wait().await;
    }
}

impl<S: ?Sized + Remote> Server<S> {
    pub(super) fn new(
        ctx: &PluginContext,
        settings: &Settings,
        name: &str,
        stub: S::Ref,
        stop: Flag,
        present: watch::Receiver<bool>,
    ) -> Result<Self, String> {
        let (subject, table) = (wire::subject(settings, "call", name)?, Table::<S>::default());
        Ok(Self {
            ctx: ctx.clone(),
            subjects: wire::method_subjects(&table, &subject)?.into_iter().zip(0..).collect(),
            subject,
            table,
            stub,
            limit: settings.max_message_bytes,
            timeout: settings.timeout,
            stop,
            present,
            running: FuturesUnordered::new(),
            may_start: true,
            departures: JoinSet::new(),
            stragglers: mpsc::unbounded_channel(),
            unanswerable: 0,
        })
    }

    fn leave(&mut self, client: &Client, calls: Option<Subscriber>) {
        let Some(calls) = calls else { return };
        let departure = Departure {
            client: client.clone(),
            service: self.subject.clone(),
            timeout: self.timeout,
            can_serve: *self.present.borrow(),
        };
        self.departures.spawn(departure.run(calls, self.stragglers.0.clone()));
    }

    async fn serve_until(
        &mut self,
        client: &Client,
        calls: &mut Option<Subscriber>,
        until: impl Future<Output = ()>,
    ) -> Result<(), BoxError> {
        let mut until = std::pin::pin!(until);
        let mut answers = Answers::new(client);
        loop {
            self.may_start |= self.running.is_empty();
            tokio::select! {
                biased;
                () = &mut until => return Ok(()),
                Some((to, outcome)) = self.running.next() => {
                    answers.add(to, outcome).await?;
                    while let Some(Some((to, outcome))) = self.running.next().now_or_never() {
                        answers.add(to, outcome).await?;
                    }
                    answers.flush().await?;
                }
                Some(call) = self.stragglers.1.recv() => self.take(client, vec![call]).await?,
                // If its connection is lost, so is the work; and if that was an old one, it is no loss.
                Some(_) = self.departures.join_next() => {}
                Some(call) = async { Some(calls.as_mut()?.next().await) } => {
                    let mut burst = vec![call.ok_or("the subscription ended")?];
                    let waiting = std::iter::from_fn(|| calls.as_mut()?.next().now_or_never()?);
                    burst.extend(waiting.take(BURST));
                    self.take(client, burst).await?;
                }
            }
        }
    }

    /// Answers all that it has been sent.
    async fn finish(&mut self, client: &Client) -> Result<(), BoxError> {
        let mut departures = std::mem::take(&mut self.departures);
        let mut departed = Ok(());
        let until_departed = async {
            while let Some(outcome) = departures.join_next().await {
                if departed.is_ok() {
                    departed = outcome.unwrap_or_else(|panic| Err(panic.into()));
                }
            }
        };
        self.serve_until(client, &mut None, until_departed).await?;
        let last = std::iter::from_fn(|| self.stragglers.1.try_recv().ok()).collect();
        self.take(client, last).await?;
        let mut answers = Answers::new(client);
        let mut deadline = std::pin::pin!(tokio::time::sleep(self.timeout));
        while let Some((to, outcome)) = self.running.by_ref().take_until(&mut deadline).next().await
        {
            answers.add(to, outcome).await?;
            answers.flush().await?;
        }
        for to in std::mem::take(&mut self.running).into_iter().filter_map(|it| it.to) {
            let fault = Fault::new(Kind::Failed, "the exporter closed before it had an answer");
            answers.add(to, Err(fault)).await?;
        }
        fence(client).await.and(departed)
    }

    /// It reads all before it starts any, so that the provider is woken once for them.
    async fn take(&mut self, client: &Client, messages: Vec<Message>) -> Result<(), BoxError> {
        let limit = self.limit.min(client.max_payload());
        let mut read = Vec::with_capacity(messages.len());
        for mut message in messages {
            let Some(to) = message.reply.take() else {
                self.ignore(&message);
                continue;
            };
            let call = match self.running.len() + read.len() {
                IN_FLIGHT.. => Err(Fault::new(
                    Kind::Busy,
                    format!("the exporter has {IN_FLIGHT} calls under way"),
                )),
                _ => self.read(&message, limit),
            };
            match call {
                Ok(call) => read.push(Begun { call, to: Some(to) }),
                Err(fault) => Answers::new(client).add(to, Err(fault)).await?,
            }
        }
        self.may_start = self.may_start && read.iter_mut().all(|it| it.call.start());
        self.running.extend(read);
        Ok(())
    }

    /// For a message that has no reply subject.
    fn ignore(&mut self, message: &Message) {
        if message.subject.rsplit('.').next().is_some_and(|it| it.starts_with(ANSWER_MARK)) {
            return;
        }
        self.unanswerable += 1;
        if self.unanswerable.is_power_of_two() {
            let count = self.unanswerable;
            let text = format!("ignored a call that has no reply subject ({count} so far)");
            self.ctx.log(Level::Warn, text);
        }
    }

    fn read(&self, message: &Message, limit: usize) -> Result<Box<dyn Running>, Fault> {
        let method = self.subjects.get(message.subject.as_str()).map(|&at| self.table.at(at));
        let method = method.ok_or_else(|| {
            let names: Vec<_> = self.table.all().map(|it| it.name()).collect();
            Fault::invalid(
                &format!("the methods {}", names.join(", ")),
                "the exporter has no such method",
            )
        })?;
        let invalid = |why: String| Fault::invalid(&method.signature(), why);
        let call: Call<'_> = wire::read(&message.payload, limit).map_err(invalid)?;
        if call.notice == method.is_request() {
            return Err(invalid("one is a request and the other a notice".into()));
        }
        match call.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS) {
            0 if !call.notice => Err(Fault::new(Kind::Timeout, "it had no time left")),
            ms => method
                .call(&self.stub, call.args, Some(Duration::from_millis(ms)), limit)
                .map_err(invalid),
        }
    }
}
