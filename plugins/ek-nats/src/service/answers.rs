//! An exporter's answers on their way out. Short replies that are ready together for one caller share a
//! message, if that caller has said that it reads those.

use async_nats::client::PublishErrorKind;
use async_nats::{Client, Subject};
use bytes::Bytes;
use ek_core::BoxError;

use crate::wire::{self, Answer, Json, compose};
use ek_wire::methods::Outcome;

/// Every caller takes a message of this size.
const MOST_BYTES: usize = 4096 - wire::OVERHEAD;
/// What a reply takes in a shared message besides itself.
const BYTES_EACH: usize = "[18446744073709551615,],".len();

/// A fault goes at once. After a reply, call [`flush`](Self::flush) before waiting for anything.
pub(super) struct Answers<'a> {
    client: &'a Client,
    /// The reply subject of the first that is held.
    to: Option<Subject>,
    /// Each with the number of its call.
    held: Vec<(u64, Json)>,
    bytes: usize,
}

impl<'a> Answers<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, to: None, held: Vec::new(), bytes: 0 }
    }

    pub(super) async fn add(&mut self, to: Subject, outcome: Outcome) -> Result<(), BoxError> {
        let (reply, (inbox, number)) = match (outcome, wire::numbered(&to)) {
            (Ok(reply), Some(numbered)) => (reply, numbered),
            (Ok(reply), None) => {
                return self.publish(to, compose::reply(&reply)).await;
            }
            (Err(fault), _) => {
                return self.publish(to, wire::write(&Answer::failed(fault))).await;
            }
        };
        let bytes = reply.size() + BYTES_EACH;
        let is_for_same =
            self.to.as_deref().and_then(wire::numbered).is_some_and(|it| it.0 == inbox);
        if !is_for_same || self.bytes + bytes > MOST_BYTES {
            self.flush().await?;
            self.to = Some(to);
        }
        self.held.push((number, reply));
        self.bytes += bytes;
        Ok(())
    }

    pub(super) async fn flush(&mut self) -> Result<(), BoxError> {
        let Some(to) = self.to.take() else { return Ok(()) };
        let body = match &*self.held {
            [(_, reply)] => compose::reply(reply),
            held => compose::shared_replies(held),
        };
        self.held.clear();
        self.bytes = 0;
        self.publish(to, body).await
    }

    /// An answer that cannot go, as to a reply subject that is not one, fails alone.
    async fn publish(&self, to: Subject, body: Bytes) -> Result<(), BoxError> {
        match self.client.publish(to, body).await {
            Err(error) if error.kind() == PublishErrorKind::Send => Err(error.into()),
            _ => Ok(()),
        }
    }
}
