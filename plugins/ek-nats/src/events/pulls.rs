//! Asks a consumer for parcels, never for more than the server will buffer for a connection.

use std::time::Duration;

use async_nats::{Client, Message, StatusCode, Subscriber};
use ek_core::BoxError;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use crate::link::within;

/// The most parcels that are here at once.
const MOST_PARCELS: u64 = 32;
/// The most bytes, unless it is one parcel. A server buffers at least its `max_payload`.
const MOST_BYTES: u64 = 2 << 20;

pub(super) struct Pulls {
    client: Client,
    subject: String,
    timeout: Duration,
    /// The most parcels and bytes that one pull may ask for, and for how many nanoseconds.
    most: (usize, usize),
    expires: u64,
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
    /// `subject` is where the consumer takes pulls. Its `config` may have an operator's limits on them.
    pub(super) async fn new(
        client: &Client,
        subject: String,
        config: &Value,
        timeout: Duration,
    ) -> Result<Self, BoxError> {
        let inbox = client.new_inbox();
        let messages = client.subscribe(format!("{inbox}.*")).await?;
        let allowed = |key: &str, wanted: u64| {
            config[key].as_u64().filter(|&it| it > 0).map_or(wanted, |it| it.min(wanted))
        };
        let bytes = allowed("max_bytes", MOST_BYTES.min(client.max_payload() as u64));
        let most = (allowed("max_batch", MOST_PARCELS) as usize, bytes as usize);
        let expires = allowed("max_expires", timeout.as_nanos() as u64);
        let client = client.clone();
        Ok(Self {
            client,
            subject,
            timeout,
            most,
            expires,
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
        let Self { expires, most: (parcels, bytes), .. } = *self;
        let (pull, left) = match std::mem::take(&mut self.is_next_long) {
            true => (json!({ "batch": 1, "expires": expires }), (1, usize::MAX)),
            false => {
                (json!({ "batch": parcels, "max_bytes": bytes, "expires": expires }), self.most)
            }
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
            if message.headers.as_ref().is_some_and(|it| it.get("Nats-Msg-Size").is_some()) {
                return Err("its consumer has `headers_only`, so events stay in the stream".into());
            }
            self.left = (self.left.0.saturating_sub(1), self.left.1.saturating_sub(message.length));
            return Ok(Some(message));
        };
        if message.subject.rsplit('.').next() != Some(&self.number.to_string()) {
            return Ok(None);
        }
        match message.description.as_deref().unwrap_or_default() {
            _ if status == StatusCode::TIMEOUT => {}
            "Batch Completed" => {}
            "Message Size Exceeds MaxBytes" => self.is_next_long = self.left == self.most,
            why => return Err(format!("the server ended a pull with {status} {why}").into()),
        }
        self.left = (0, 0);
        Ok(None)
    }
}
