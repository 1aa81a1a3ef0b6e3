//! Asks a consumer for parcels, never for more than the server will buffer for a connection.

use std::time::Duration;

use async_nats::{Client, Message, StatusCode, Subscriber};
use ek_core::BoxError;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;

use crate::link::within;

/// The most parcels that are here at once.
const MOST_PARCELS: usize = 32;
/// The most bytes, unless it is one parcel. A server buffers at least its `max_payload`.
const MOST_BYTES: usize = 2 << 20;

pub(super) struct Pulls {
    client: Client,
    subject: String,
    timeout: Duration,
    inbox: String,
    messages: Subscriber,
    /// The number of the latest pull, which is the end of its reply subject.
    number: u64,
    /// How many more parcels and bytes that may bring.
    left: (usize, usize),
    /// The next parcel is longer than a whole pull may be.
    is_next_long: bool,
}

impl Pulls {
    /// `subject` is where the consumer takes pulls.
    pub(super) async fn new(
        client: &Client,
        subject: String,
        timeout: Duration,
    ) -> Result<Self, BoxError> {
        let inbox = client.new_inbox();
        let messages = client.subscribe(format!("{inbox}.*")).await?;
        let client = client.clone();
        Ok(Self {
            client,
            subject,
            timeout,
            inbox,
            messages,
            number: 0,
            left: (0, 0),
            is_next_long: false,
        })
    }

    /// Waits for a parcel.
    pub(super) async fn next(&mut self) -> Result<Message, BoxError> {
        loop {
            if self.left.0 == 0 || self.left.1 == 0 {
                self.pull().await?;
            }
            let next = async { self.messages.next().await.ok_or("the subscription ended") };
            let message = within(self.timeout * 2, next).await?;
            if let Some(parcel) = self.account(message)? {
                return Ok(parcel);
            }
        }
    }

    /// The next parcel, if it is here already.
    pub(super) fn next_ready(&mut self) -> Result<Option<Message>, BoxError> {
        self.messages.next().now_or_never().flatten().map_or(Ok(None), |it| self.account(it))
    }

    pub(super) async fn stop(&mut self) -> Result<(), BoxError> {
        Ok(self.messages.unsubscribe().await?)
    }

    async fn pull(&mut self) -> Result<(), BoxError> {
        let expires = self.timeout.as_nanos();
        let bytes = MOST_BYTES.min(self.client.max_payload());
        let (pull, left) = match std::mem::take(&mut self.is_next_long) {
            true => (json!({ "batch": 1, "expires": expires }), (1, usize::MAX)),
            false => (
                json!({ "batch": MOST_PARCELS, "max_bytes": bytes, "expires": expires }),
                (MOST_PARCELS, bytes),
            ),
        };
        self.number += 1;
        self.left = left;
        let reply = format!("{}.{}", self.inbox, self.number);
        Ok(self
            .client
            .publish_with_reply(self.subject.clone(), reply, pull.to_string().into())
            .await?)
    }

    /// Gives a parcel back. Anything else is the server's word on a pull.
    fn account(&mut self, message: Message) -> Result<Option<Message>, BoxError> {
        let Some(status) = message.status else {
            self.left = (self.left.0.saturating_sub(1), self.left.1.saturating_sub(message.length));
            return Ok(Some(message));
        };
        if message.subject.rsplit('.').next() != Some(&self.number.to_string()) {
            return Ok(None);
        }
        match message.description.as_deref().unwrap_or_default() {
            _ if status == StatusCode::TIMEOUT => {}
            "Batch Completed" => {}
            "Message Size Exceeds MaxBytes" => self.is_next_long = self.left.0 == MOST_PARCELS,
            why => return Err(format!("the server ended a pull with {status} {why}").into()),
        }
        self.left = (0, 0);
        Ok(None)
    }
}
