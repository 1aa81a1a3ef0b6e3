//! The plugin that takes calls from NATS to a provider, and their replies back.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::time::Duration;

use async_nats::{Client, Message, Subject, Subscriber};
use ek_core::prelude::*;
use ek_core::{Level, PluginContext};
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;

use super::methods::{Json, Table};
use super::{IN_FLIGHT, Remote};
use crate::Nats;
use crate::link::{Flag, Link, Work, fence};
use crate::naming::plugin_name;
use crate::wire::{self, Answer, Call, Fault, Kind};

const QUEUE_GROUP: &str = "ek";
/// How many waiting calls go to the provider together.
const BURST: usize = 64;
/// For a call that states none.
const DEFAULT_TIMEOUT_MS: u64 = 5000;

#[plugin(manual, deps = ["nats", S])]
pub(crate) struct Export<S: ?Sized + Remote> {
    name: String,
    /// Whether the provider takes mail.
    present: watch::Sender<bool>,
    service: PhantomData<fn(&S)>,
}

#[handlers]
impl<S: ?Sized + Remote> Export<S> {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), present: watch::Sender::new(true), service: PhantomData }
    }

    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let (settings, table, stop) =
            (Nats::settings_for(ctx)?, Table::<S>::new(), Flag::default());
        let provider = ctx.dep::<S>().plugin_name().to_owned();
        if provider == plugin_name("import", &self.name) {
            return Err(
                "its provider is the import of the same name, so calls would go round for ever"
                    .into(),
            );
        }
        for change in ["Up", "Down", "QDown"] {
            ctx.subscribe(&format!("ePlug{change}.{provider}"))?;
        }
        let subject = wire::subject(&settings, "call", &self.name)?;
        let server = Server {
            ctx: PluginContext::clone(ctx),
            subjects: table.subjects(&subject)?.into_iter().zip(0..).collect(),
            subject: subject + ".*",
            table,
            stub: ctx.dep::<S>(),
            limit: settings.max_message_bytes,
            timeout: settings.timeout,
            stop: stop.clone(),
            present: self.present.subscribe(),
            unanswerable: 0,
        };
        Link::open(ctx, &settings, server)?.produce(ctx, stop);
        Ok(())
    }

    #[on_event("ePlug")]
    fn provider_changed(&self, topic: &str, _: &ek_core::PluginEvent) {
        self.present.send_replace(topic.starts_with("ePlugUp."));
    }
}

struct Server<S: ?Sized + Remote> {
    ctx: PluginContext,
    subject: String,
    /// Each method's, with its place in the table.
    subjects: HashMap<String, usize>,
    table: Table<S>,
    stub: S::Ref,
    limit: usize,
    timeout: Duration,
    stop: Flag,
    present: watch::Receiver<bool>,
    unanswerable: u64,
}

type Outcome = Result<Json, Fault>;
/// These are first polled in the order they were added, so calls reach the provider in order.
type Running = FuturesUnordered<BoxFuture<'static, (Subject, Outcome)>>;

impl<S: ?Sized + Remote> Work for Server<S> {
    type Open = Option<Subscriber>;

    async fn open(&mut self, client: &Client) -> Result<Self::Open, BoxError> {
        if !*self.present.borrow() {
            return Ok(None);
        }
        let calls = client.queue_subscribe(self.subject.clone(), QUEUE_GROUP.into()).await?;
        fence(client).await?;
        Ok(Some(calls))
    }

    /// It is in the queue group only while its provider is there.
    async fn serve(&mut self, client: &Client, mut open: Self::Open) -> Result<(), BoxError> {
        loop {
            if let Some(calls) = open {
                self.serve_calls(client, calls).await?;
            }
            tokio::select! {
                biased;
                () = self.stop.wait() => return Ok(()),
                present = self.present.wait_for(|&it| it) => drop(present?),
            }
            open = self.open(client).await?;
        }
    }

    async fn wait(&mut self, _: &str) {
        self.stop.wait().await;
    }
}

impl<S: ?Sized + Remote> Server<S> {
    async fn serve_calls(
        &mut self,
        client: &Client,
        mut calls: Subscriber,
    ) -> Result<(), BoxError> {
        let (mut running, stop, closing) = (Running::new(), self.stop.clone(), Flag::default());
        let mut present = self.present.clone();
        let mut stopped = std::pin::pin!(async {
            tokio::select! { () = stop.wait() => {}, _ = present.wait_for(|&it| !it) => {} }
        });
        loop {
            tokio::select! {
                biased;
                () = &mut stopped => break,
                Some((to, outcome)) = running.next() => answer(client, to, outcome).await?,
                call = calls.next() => {
                    let call = call.ok_or("the subscription ended")?;
                    self.take(client, call, &mut running, &closing).await?;
                    for _ in 0..BURST {
                        let Some(Some(call)) = calls.next().now_or_never() else { break };
                        self.take(client, call, &mut running, &closing).await?;
                    }
                }
            }
        }
        // `unsubscribe` and `drain` both drop the calls that are on their way. The server reads a
        // count of over nine digits as none and unsubscribes now, while the client listens on.
        calls.unsubscribe_after(u64::MAX).await?;
        fence(client).await?;
        while let Some(Some(call)) = tokio::task::unconstrained(calls.next()).now_or_never() {
            self.take(client, call, &mut running, &closing).await?;
        }
        let finishing = async {
            while let Some((to, outcome)) = running.next().await {
                answer(client, to, outcome).await?;
            }
            fence(client).await
        };
        let out_of_time = async {
            tokio::time::sleep(self.timeout).await;
            closing.set();
            std::future::pending().await
        };
        tokio::select! { finished = finishing => finished, never = out_of_time => never }
    }

    async fn take(
        &mut self,
        client: &Client,
        call: Message,
        running: &mut Running,
        closing: &Flag,
    ) -> Result<(), BoxError> {
        let Some(to) = call.reply.clone() else {
            self.unanswerable += 1;
            if self.unanswerable.is_power_of_two() {
                let text = format!(
                    "ignored a call that has no reply subject ({} so far)",
                    self.unanswerable
                );
                self.ctx.log(Level::Warn, text);
            }
            return Ok(());
        };
        let begun = match running.len() {
            IN_FLIGHT.. => {
                Err(Fault::new(Kind::Busy, format!("the exporter has {IN_FLIGHT} calls under way")))
            }
            _ => self.begin(&call, self.limit.min(client.max_payload())),
        };
        let (call, closing) = match begun {
            Ok(call) => (call, closing.clone()),
            Err(fault) => return answer(client, to, Err(fault)).await,
        };
        running.push(Box::pin(async move {
            tokio::select! {
                biased;
                outcome = call => (to, outcome),
                () = closing.wait() => (to, Err(Fault::new(Kind::Failed, "the exporter closed before it had an answer"))),
            }
        }));
        Ok(())
    }

    fn begin(&self, message: &Message, limit: usize) -> Result<BoxFuture<'static, Outcome>, Fault> {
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
                .call(&self.stub, call.args, Duration::from_millis(ms), limit)
                .map_err(invalid),
        }
    }
}

/// An answer that cannot go, as to a reply subject that is not one, fails alone.
async fn answer(client: &Client, to: Subject, outcome: Outcome) -> Result<(), BoxError> {
    let body = match outcome {
        Ok(reply) => wire::write(&Answer::new(Ok(&reply))),
        Err(fault) => wire::write(&Answer::new(Err(fault))),
    };
    match client.publish(to, body).await {
        Err(error) if error.kind() == async_nats::client::PublishErrorKind::Send => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}
