//! Takes parcels from the stream, and acknowledges each once its events have been handled.
//!
//! The server hands out new parcels ahead of those that were lost on their way. So the receiver
//! goes by the stream's own numbers, and fetches any that it finds missing.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{self, AckPolicy, pull};
use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::{Client, StatusCode, Subject, Subscriber, jetstream};
use bytes::Bytes;
use ek_core::{BoxError, Broadcast, Level, PluginContext};
use futures_util::{FutureExt, StreamExt};
use serde_json::value::RawValue;

use super::Stream;
use super::rounds::Rounds;
use crate::link::{Flag, Work, within};
use crate::wire::{self, Parcel, Portable};

/// The most parcels that are here at once.
const PULL: usize = 32;
/// How soon the server offers an unacknowledged parcel again.
const ACK_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Receiver<T> {
    ctx: PluginContext,
    stream: Stream,
    name: String,
    consumer: String,
    stop: Flag,
    rounds: Rounds<T>,
    has_opened: bool,
}

pub(super) struct Open {
    client: Client,
    context: jetstream::Context,
    stream: jetstream::stream::Stream,
    config: consumer::Config,
    inbox: String,
    parcels: Subscriber,
    /// How many more the last pull may bring.
    pulling: usize,
    /// The stream's number for the last parcel that has been published whole.
    last: u64,
    /// The highest such number that the server has offered, and where to acknowledge it.
    to_acknowledge: Option<(u64, Subject)>,
}

impl<T: Broadcast + Portable> Work for Receiver<T> {
    type Open = Open;

    async fn open(&mut self, client: &Client) -> Result<Open, BoxError> {
        let is_first = !std::mem::replace(&mut self.has_opened, true);
        self.claim_name(client, is_first).await?;
        let (context, stream) = self.stream.open(client).await?;
        let config = pull::Config {
            durable_name: Some(self.consumer.clone()),
            ack_policy: AckPolicy::All,
            ack_wait: ACK_WAIT,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(&self.consumer, config).await?;
        let consumer::Info { config, ack_floor, delivered, .. } = consumer.cached_info().clone();
        self.rounds.seen.resume(config.description.as_deref().unwrap_or_default());
        let last = match (delivered.consumer_sequence, ack_floor.stream_sequence) {
            // Nothing has been lost to one that has only now come.
            (0, 0) => stream.cached_info().state.first_sequence.saturating_sub(1),
            (_, floor) => floor,
        };
        let (client, inbox) = (client.clone(), client.new_inbox());
        let parcels = client.subscribe(inbox.clone()).await?;
        Ok(Open {
            client,
            context,
            stream,
            config,
            inbox,
            parcels,
            pulling: 0,
            last,
            to_acknowledge: None,
        })
    }

    async fn serve(&mut self, _: &Client, mut open: Open) -> Result<(), BoxError> {
        let stop = self.stop.clone();
        self.rounds.end().await?;
        loop {
            let mut next = tokio::select! {
                biased;
                () = stop.wait() => break,
                next = self.pull(&mut open) => Some(next?),
            };
            while let Some(parcel) = next.map(|it| open.unwrap(it)).transpose()?.flatten() {
                let number = parcel.info()?.stream_sequence;
                if !self.take(&mut open, number, &parcel.payload).await? {
                    break;
                }
                if open.to_acknowledge.as_ref().is_none_or(|(highest, _)| number >= *highest) {
                    open.to_acknowledge = parcel.reply.clone().map(|to| (number, to));
                }
                next = open.parcels.next().now_or_never().flatten();
            }
            self.end_round(&mut open).await?;
        }
        let description = Some(self.rounds.seen.bookmark());
        open.stream.create_consumer(consumer::Config { description, ..open.config }).await?;
        Ok(())
    }

    async fn wait(&mut self, _: &str) {
        self.stop.wait().await;
    }
}

impl Open {
    /// `None` for the end of a pull.
    fn unwrap(
        &mut self,
        message: async_nats::Message,
    ) -> Result<Option<jetstream::Message>, BoxError> {
        match message.status {
            None => self.pulling = self.pulling.saturating_sub(1),
            Some(StatusCode::TIMEOUT) => self.pulling = 0,
            Some(status) => {
                let why = message.description.unwrap_or_default();
                return Err(format!("the server ended a pull with {status} {why}").into());
            }
        }
        Ok(message
            .status
            .is_none()
            .then(|| jetstream::Message { message, context: self.context.clone() }))
    }
}

impl<T: Broadcast + Portable> Receiver<T> {
    pub(super) fn new(
        ctx: &PluginContext,
        stream: Stream,
        name: &str,
        stop: Flag,
    ) -> Result<Self, String> {
        let (ctx, consumer, rounds) =
            (ctx.clone(), wire::label(name)?, Rounds::new(ctx.clone(), stop.clone()));
        Ok(Self { ctx, stream, name: name.to_owned(), consumer, stop, rounds, has_opened: false })
    }

    /// Two engines of one name would each acknowledge the other's events.
    async fn claim_name(&self, client: &Client, is_first: bool) -> Result<(), BoxError> {
        let subject = format!("{}.{}", self.stream.subject, wire::token(&self.name)?);
        let asking = async_nats::Request::new().timeout(Some(self.stream.settings.timeout / 2));
        if is_first
            && client
                .send_request(subject.clone(), asking)
                .await
                .is_ok_and(|it| it.payload == "here")
        {
            let name = &self.name;
            return Err(format!("another engine is receiving these events as {name:?}; each needs a `name` of its own").into());
        }
        let (mut rivals, client) = (client.subscribe(subject).await?, client.clone());
        tokio::spawn(async move {
            while let Some(rival) = rivals.next().await {
                if let Some(to) = rival.reply {
                    let _ = client.publish(to, "here".into()).await;
                }
            }
        });
        Ok(())
    }

    async fn pull(&self, open: &mut Open) -> Result<async_nats::Message, BoxError> {
        let timeout = self.stream.settings.timeout;
        if open.pulling == 0 {
            let subject =
                format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", self.stream.name, self.consumer);
            let pull = format!(r#"{{"batch":{PULL},"expires":{}}}"#, timeout.as_nanos());
            open.client.publish_with_reply(subject, open.inbox.clone(), pull.into()).await?;
            open.pulling = PULL;
        }
        within(timeout * 2, async { open.parcels.next().await.ok_or("the subscription ended") })
            .await
    }

    /// Publishes this parcel, after any that are missing before it. `false` if told to stop first.
    async fn take(&mut self, open: &mut Open, number: u64, body: &[u8]) -> Result<bool, BoxError> {
        while open.last < number {
            let (wanted, mut earlier) = (open.last + 1, None);
            if wanted < number {
                earlier = match open
                    .stream
                    .get_first_raw_message_by_subject(&self.stream.subject, wanted)
                    .await
                {
                    Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => None,
                    found => Some(found?).filter(|it| it.sequence < number),
                };
            }
            let (number, body) =
                earlier.as_ref().map_or((number, body), |it| (it.sequence, &it.payload));
            if number > wanted {
                let (stream, last) = (&self.stream.name, number - 1);
                let text = format!(
                    "{stream} dropped its messages {wanted} to {last} before they were received"
                );
                self.ctx.log(Level::Error, text);
            }
            if !self.publish(open, number, body).await? {
                return Ok(false);
            }
            open.last = number;
        }
        Ok(true)
    }

    async fn publish(
        &mut self,
        open: &mut Open,
        number: u64,
        body: &[u8],
    ) -> Result<bool, BoxError> {
        let parcel = match Parcel::<Vec<&RawValue>>::read(body) {
            Ok(parcel) if parcel.from.as_deref() != Some(&self.name) => parcel,
            other => {
                other.err().into_iter().for_each(|why| self.skipped("", number, &why));
                return Ok(true);
            }
        };
        let (origin, limit) =
            (Arc::<str>::from(parcel.origin), self.stream.settings.max_message_bytes);
        let next = self.rounds.seen.next(&origin);
        for (at, event) in (parcel.first..).zip(parcel.events).filter(|(at, _)| *at >= next) {
            if self.rounds.is_full() {
                self.end_round(open).await?;
            }
            match wire::within_limit(event.get().len(), limit).and_then(|()| wire::decode(event)) {
                Ok(event) => {
                    if !self.rounds.publish(&origin, at, event).await? {
                        return Ok(false);
                    }
                }
                Err(why) => self.skipped("an event in ", number, &why),
            }
        }
        Ok(true)
    }

    fn skipped(&self, what: &str, number: u64, why: &str) {
        self.ctx.log(
            Level::Error,
            format_args!("skipped {what}message {number} of {}: {why}", self.stream.name),
        );
    }

    async fn end_round(&mut self, open: &mut Open) -> Result<(), BoxError> {
        self.rounds.end().await?;
        if let Some((_, to)) = open.to_acknowledge.take() {
            // Confirmed, so that a close knows where it stands.
            open.client.request(to, Bytes::new()).await?;
        }
        Ok(())
    }
}
