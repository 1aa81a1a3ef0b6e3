//! A receiver's durable consumer on the server.
//!
//! Its configuration is handled as JSON, so that what a newer server or an operator has added survives.

use std::time::Duration;

use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode};
use ek_core::BoxError;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// How soon the server offers an unacknowledged parcel again.
const ACK_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Consumer {
    context: jetstream::Context,
    stream: String,
    name: String,
}

#[derive(Deserialize)]
pub(super) struct Info {
    config: Map<String, Value>,
    pub(super) delivered: Place,
    pub(super) ack_floor: Place,
}

#[derive(Deserialize)]
pub(super) struct Place {
    pub(super) consumer_seq: u64,
    pub(super) stream_seq: u64,
}

impl Info {
    pub(super) fn config(&self) -> Value {
        self.config.clone().into()
    }
}

impl Consumer {
    pub(super) fn new(context: jetstream::Context, stream: &str, name: &str) -> Self {
        Self { context, stream: stream.to_owned(), name: name.to_owned() }
    }

    /// Both names, as they stand in a subject.
    pub(super) fn path(&self) -> String {
        format!("{}.{}", self.stream, self.name)
    }

    /// `None` if there is no such consumer.
    pub(super) async fn info(&self) -> Result<Option<Info>, BoxError> {
        match self.context.request(format!("CONSUMER.INFO.{}", self.path()), &json!({})).await? {
            Response::Ok(info) => Ok(Some(info)),
            Response::Err { error } if error.error_code() == ErrorCode::CONSUMER_NOT_FOUND => {
                Ok(None)
            }
            Response::Err { error } => Err(error.into()),
        }
    }

    /// It begins at the stream's message `first`, and so remembers what was there for it.
    pub(super) async fn create(&self, first: u64) -> Result<Info, BoxError> {
        self.configure(json!({
            "durable_name": self.name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": first.max(1),
            "ack_policy": "all",
            "ack_wait": ACK_WAIT.as_nanos(),
        }))
        .await
    }

    pub(super) async fn configure(&self, config: Value) -> Result<Info, BoxError> {
        let request = json!({ "stream_name": self.stream, "config": config });
        match self.context.request(format!("CONSUMER.CREATE.{}", self.path()), &request).await? {
            Response::Ok(info) => Ok(info),
            Response::Err { error } => Err(error.into()),
        }
    }
}
