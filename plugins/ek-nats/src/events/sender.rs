//! Stores parcels in the stream. One is under way at a time, and is sent until it is confirmed, so
//! that no failure can change their order.

use std::sync::Arc;

use async_nats::jetstream::message::PublishMessage;
use async_nats::{Client, jetstream};
use bytes::Bytes;
use ek_core::BoxError;

use super::{Outbox, Stream};
use crate::link::Work;
use crate::wire::{self, Parcel, Version};

pub(super) struct Sender {
    stream: Stream,
    outbox: Arc<Outbox>,
    origin: Option<String>,
    from: Option<String>,
    /// How many events have been stored.
    stored: u64,
    /// With its number of events.
    under_way: Option<(Bytes, usize)>,
}

impl Sender {
    pub(super) fn new(stream: Stream, from: Option<String>, outbox: Arc<Outbox>) -> Self {
        Self { stream, outbox, origin: None, from, stored: 0, under_way: None }
    }

    async fn store_next(&mut self, context: &jetstream::Context) -> Result<(), BoxError> {
        let (origin, first) = (self.origin.as_deref().unwrap_or_default(), self.stored);
        let (body, count) = match self.under_way.clone() {
            Some(again) => again,
            None => {
                let (events, from) =
                    (self.outbox.take().await, self.from.as_deref().map(Into::into));
                let parcel =
                    Parcel { v: Version, origin: origin.into(), from, first, events: &events };
                self.under_way.insert((wire::write(&parcel), events.len())).clone()
            }
        };
        let message = PublishMessage::build().payload(body).message_id(format!("{origin}:{first}"));
        let confirmed =
            async { context.send_publish(self.stream.subject.clone(), message).await?.await };
        confirmed
            .await
            .map_err(|error| format!("events were not stored in {}: {error}", self.stream.name))?;
        (self.stored, self.under_way) = (first + count as u64, None);
        self.outbox.confirm(count);
        Ok(())
    }
}

impl Work for Sender {
    type Open = jetstream::Context;

    async fn open(&mut self, client: &Client) -> Result<Self::Open, BoxError> {
        // The name of an inbox is random.
        self.origin.get_or_insert_with(|| client.new_inbox().replace("_INBOX.", ""));
        Ok(self.stream.open(client).await?.0)
    }

    async fn serve(&mut self, _: &Client, context: Self::Open) -> Result<(), BoxError> {
        let closed = self.outbox.closed.clone();
        loop {
            tokio::select! {
                biased;
                () = closed.wait() => return Ok(()),
                stored = self.store_next(&context) => stored?,
            }
        }
    }

    async fn wait(&mut self, _: &str) {
        self.outbox.closed.wait().await;
    }
}
