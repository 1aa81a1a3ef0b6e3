//! Takes parcels from the stream in rounds: publish their events, wait until they are handled,
//! acknowledge them.
//!
//! The server hands out new parcels ahead of those that were lost on their way. So the receiver
//! goes by the stream's own numbers, and fetches any that it finds missing.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::{Client, StatusCode, Subject, Subscriber, jetstream};
use bytes::Bytes;
use ek_core::{BoxError, Broadcast, Level, PluginContext, Relay};
use futures_util::{FutureExt, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Stream;
use super::seen::Seen;
use crate::link::{Flag, Work, within};
use crate::wire::{self, Parcel};

/// The most parcels that are here at once.
const PULL: usize = 32;
/// How soon the server offers an unacknowledged parcel again.
const ACK_WAIT: Duration = Duration::from_secs(1);
const LOOK_FOR_SUBSCRIBERS: Duration = Duration::from_millis(100);

pub(super) struct Receiver<T> {
    ctx: PluginContext,
    stream: Stream,
    name: String,
    consumer: String,
    stop: Flag,
    seen: Seen,
    /// It outlasts a connection, as the events in the mailboxes do.
    round: Option<Relay<T>>,
    has_opened: bool,
}

pub(super) struct Open {
    context: jetstream::Context,
    stream: jetstream::stream::Stream,
    inbox: String,
    parcels: Subscriber,
    /// How many more the last pull may bring.
    pulling: usize,
    /// The stream's number for the last parcel that has been dealt with.
    last: u64,
}

impl<T: Broadcast + DeserializeOwned> Work for Receiver<T> {
    type Open = Open;

    async fn open(&mut self, client: &Client) -> Result<Open, BoxError> {
        self.claim_name(client).await?;
        let (context, stream) = self.stream.open(client).await?;
        let config = pull::Config {
            durable_name: Some(self.consumer.clone()),
            ack_policy: AckPolicy::All,
            ack_wait: ACK_WAIT,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(&self.consumer, config).await?;
        let (inbox, last) = (client.new_inbox(), consumer.cached_info().ack_floor.stream_sequence);
        // Nothing has been lost to one that has only now come.
        let first = stream.cached_info().state.first_sequence;
        let is_new = consumer.cached_info().delivered.consumer_sequence == 0 && last == 0;
        let last = if is_new { first.saturating_sub(1) } else { last };
        let parcels = client.subscribe(inbox.clone()).await?;
        Ok(Open { context, stream, inbox, parcels, pulling: 0, last })
    }

    async fn serve(&mut self, client: &Client, mut open: Open) -> Result<(), BoxError> {
        let (stop, mut acknowledged) = (self.stop.clone(), None);
        self.end_round().await?;
        loop {
            let mut next = tokio::select! {
                biased;
                () = stop.wait() => break,
                next = self.await_parcel(client, &mut open) => Some(next?),
            };
            let mut latest = None;
            while let Some(message) = next.take().filter(|_| !stop.is_set()) {
                let Some(parcel) = open.unwrap(message)? else { break };
                let number = parcel.info()?.stream_sequence;
                if !self.take(&mut open, number, &parcel.payload).await? {
                    break;
                }
                latest = latest.max(parcel.reply.clone().map(|to| (number, to.to_string())));
                next = open.parcels.next().now_or_never().flatten();
            }
            self.end_round().await?;
            if let Some((_, to)) = latest {
                client
                    .publish(acknowledged.insert(Subject::from(to)).clone(), Bytes::new())
                    .await?;
            }
        }
        // Once more, to hear that the server has it.
        if let Some(to) = acknowledged {
            client.request(to, Bytes::new()).await?;
        }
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

impl<T: Broadcast + DeserializeOwned> Receiver<T> {
    pub(super) fn new(
        ctx: &PluginContext,
        stream: Stream,
        name: &str,
        stop: Flag,
    ) -> Result<Self, String> {
        let (ctx, consumer, seen) = (ctx.clone(), wire::label(name)?, Seen::default());
        Ok(Self {
            ctx,
            stream,
            name: name.to_owned(),
            consumer,
            stop,
            seen,
            round: None,
            has_opened: false,
        })
    }

    /// Two engines of one name would each acknowledge the other's events.
    async fn claim_name(&mut self, client: &Client) -> Result<(), BoxError> {
        let subject = format!("{}.{}", self.stream.subject, wire::token(&self.name)?);
        if !std::mem::replace(&mut self.has_opened, true) {
            let asking = async_nats::Request::new().timeout(Some(self.stream.settings.timeout / 2));
            if client
                .send_request(subject.clone(), asking)
                .await
                .is_ok_and(|it| it.payload == "here")
            {
                return Err(format!("another engine is receiving these events as {:?}; each needs a `name` of its own", self.name).into());
            }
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

    /// Begins a round, once there is anything for it and anyone to handle that.
    async fn await_parcel(
        &mut self,
        client: &Client,
        open: &mut Open,
    ) -> Result<async_nats::Message, BoxError> {
        let timeout = self.stream.settings.timeout;
        if open.pulling == 0 {
            let subject =
                format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", self.stream.name, self.consumer);
            let pull = format!(r#"{{"batch":{PULL},"expires":{}}}"#, timeout.as_nanos());
            client.publish_with_reply(subject, open.inbox.clone(), pull.into()).await?;
            open.pulling = PULL;
        }
        let next = async { open.parcels.next().await.ok_or("the subscription ended") };
        let message = within(timeout * 2, next).await?;
        let mut told = false;
        loop {
            self.round = self.ctx.relay();
            if self.round.is_some() || message.status.is_some() {
                return Ok(message);
            }
            if !std::mem::replace(&mut told, true) {
                self.ctx.log(
                    Level::Warn,
                    "leaves events in the stream until a plugin that handles them is running",
                );
            }
            tokio::time::sleep(LOOK_FOR_SUBSCRIBERS).await;
        }
    }

    /// Publishes this parcel, after any that are missing before it. `false` if told to stop first.
    async fn take(&mut self, open: &mut Open, number: u64, body: &[u8]) -> Result<bool, BoxError> {
        while open.last < number {
            let wanted = open.last + 1;
            let earlier = match wanted < number {
                false => None,
                true if self.stop.is_set() => return Ok(false),
                true => match open
                    .stream
                    .get_first_raw_message_by_subject(&self.stream.subject, wanted)
                    .await
                {
                    Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => None,
                    found => Some(found?).filter(|it| it.sequence < number),
                },
            };
            let (number, body) =
                earlier.as_ref().map_or((number, body), |it| (it.sequence, &it.payload));
            if number > wanted {
                let text = format!(
                    "{} dropped its messages {wanted} to {} before they were received",
                    self.stream.name,
                    number - 1
                );
                self.ctx.log(Level::Error, text);
            }
            self.publish(number, body).await?;
            open.last = number;
        }
        Ok(true)
    }

    async fn publish(&mut self, number: u64, body: &[u8]) -> Result<(), BoxError> {
        let skipped = |what: &str, why: String| {
            let text = format!("skipped {what}message {number} of {}: {why}", self.stream.name);
            self.ctx.log(Level::Error, text);
        };
        let parcel =
            wire::read::<Parcel<'_, Vec<&RawValue>>>(body, self.stream.settings.max_message_bytes);
        let Ok(parcel) = parcel.map_err(|why| skipped("", why)) else { return Ok(()) };
        if parcel.origin.len() > 64 || parcel.first >= 1 << 63 {
            skipped("", "its `origin` or `first` is too long".into());
            return Ok(());
        }
        let Some(round) =
            self.round.as_ref().filter(|_| parcel.from.as_deref() != Some(&self.name))
        else {
            return Ok(());
        };
        let origin = self.seen.of(&parcel.origin);
        for (at, event) in (parcel.first..).zip(parcel.events) {
            if at >= origin.next {
                match wire::decode::<T>(event) {
                    Ok(event) => round.publish(event).await?,
                    Err(why) => skipped("an event in ", why),
                }
                origin.next = at + 1;
            }
        }
        Ok(())
    }

    /// If nobody handled it, the error has the receiver start again from its last acknowledgement.
    async fn end_round(&mut self) -> Result<(), BoxError> {
        let Some(round) = &self.round else { return Ok(()) };
        let handled = round.finish().await;
        self.round = None;
        self.seen.end_round(handled);
        if handled {
            Ok(())
        } else {
            Err("its subscribers stopped, so their events stay in the stream".into())
        }
    }
}
