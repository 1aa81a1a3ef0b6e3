//! Stores parcels in the stream. One is under way at a time, and is sent until it is confirmed, so
//! that no failure can change their order.
//!
//! A parcel that is sent again may shrink, and never grows. The server may have stored it, and would
//! take a longer one with the same id for a duplicate.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::PublishMessage;
use async_nats::{Client, jetstream};
use bytes::Bytes;
use ek_core::{BoxError, Level};
use tokio::time::Instant;

use super::{Outbox, Stream};
use crate::link::{Connection, Served, Work};
use crate::wire::{Json, compose};

/// What a message's header takes besides its id.
const HEADER: usize = "NATS/1.0\r\nNats-Msg-Id: \r\n\r\n".len();
const BETWEEN_READINGS: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    stream: Stream,
    outbox: Arc<Outbox>,
    origin: String,
    from: Option<String>,
    /// The number of the next event.
    next: u64,
    /// Those that it has taken from the outbox, and that have not been confirmed.
    events: Vec<Json>,
    /// How many of them the next parcel may have.
    most: usize,
    /// When an event that was too long may next have it read the limits.
    next_reading: Instant,
}

impl Sender {
    pub(super) fn new(stream: Stream, from: Option<String>, outbox: Arc<Outbox>) -> Self {
        Self {
            stream,
            outbox,
            origin: String::new(),
            from,
            next: 0,
            events: Vec::new(),
            most: 0,
            next_reading: Instant::now(),
        }
    }

    /// The body and the id of a parcel.
    fn parcel(&self, first: u64, events: &[Json]) -> (Bytes, String) {
        let body = compose::parcel(&self.origin, self.from.as_deref(), first, events);
        (body, format!("{}:{first}", self.origin))
    }

    /// Opens the stream, and tells the outbox how much room a message has.
    async fn read_limits(&self, client: &Client) -> Result<jetstream::Context, BoxError> {
        let (context, stream) = self.stream.open(client).await?;
        let of_stream = stream.cached_info().config.max_message_size;
        let of_stream = usize::try_from(of_stream).ok().filter(|&it| it > 0);
        let limit = of_stream.unwrap_or(usize::MAX).min(client.max_payload());
        let (body, id) = self.parcel(u64::MAX, &[]);
        self.outbox.set_room(limit.saturating_sub(body.len() + id.len() + HEADER));
        Ok(context)
    }

    async fn store_next(
        &mut self,
        client: &Client,
        context: &jetstream::Context,
    ) -> Result<(), BoxError> {
        if self.events.is_empty() {
            let doubted = async {
                tokio::time::sleep_until(self.next_reading).await;
                self.outbox.room_doubted.notified().await;
            };
            let taken = tokio::select! {
                biased;
                () = doubted => None,
                events = self.outbox.take() => Some(events),
            };
            let Some(events) = taken else {
                self.next_reading = Instant::now() + BETWEEN_READINGS;
                return self.read_limits(client).await.map(drop);
            };
            self.events = events;
            self.most = self.events.len();
        }
        self.most = self.most.min(self.outbox.count_fitting(&self.events));
        if self.most == 0 {
            self.give_up_first();
            return Ok(());
        }
        let (body, id) = self.parcel(self.next, &self.events[..self.most]);
        let message = PublishMessage::build().payload(body).message_id(id);
        let stored =
            async { context.send_publish(self.stream.subject.clone(), message).await?.await };
        let Err(error) = stored.await else {
            self.pass(self.most);
            return Ok(());
        };
        let refusal = error.source().and_then(|it| it.downcast_ref::<jetstream::Error>());
        if refusal.is_none_or(|it| it.error_code() != ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM) {
            return Err(format!("events were not stored in {}: {error}", self.stream.name).into());
        }
        self.most /= 2;
        self.read_limits(client).await.map(drop)
    }

    fn give_up_first(&mut self) {
        let why = self.outbox.count_too_long(&self.events[0]);
        self.stream.ctx.log(Level::Error, format_args!("an event cannot cross: {why}"));
        self.pass(1);
    }

    /// Is done with so many events. The number of one that is given up is not used again.
    fn pass(&mut self, count: usize) {
        self.next += count as u64;
        self.events.drain(..count);
        self.most = self.events.len();
        self.outbox.confirm(count);
    }
}

impl Work for Sender {
    type Open = jetstream::Context;

    async fn open(&mut self, client: &Client) -> Result<Self::Open, BoxError> {
        if self.origin.is_empty() {
            // The name of an inbox is random.
            self.origin = client.new_inbox().replace("_INBOX.", "");
        }
        self.read_limits(client).await
    }

    async fn serve(
        &mut self,
        connection: &Connection,
        context: Self::Open,
    ) -> Result<Served, BoxError> {
        let closed = self.outbox.closed.clone();
        loop {
            tokio::select! {
                biased;
                () = closed.wait() => return Ok(Served::Finished),
                () = connection.replaced.wait() => return Ok(Served::Moved),
                stored = self.store_next(&connection.client, &context) => stored?,
            }
        }
    }

    async fn wait(&mut self, _: &str) {
        self.outbox.closed.wait().await;
    }
}
