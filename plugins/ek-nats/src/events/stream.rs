//! Where one name's events are kept.

use std::sync::Arc;

use async_nats::{Client, jetstream};
use ek_core::BoxError;

use crate::{Settings, wire};

#[derive(Clone)]
pub(super) struct Stream {
    pub(super) settings: Arc<Settings>,
    pub(super) name: String,
    pub(super) subject: String,
}

impl Stream {
    pub(super) fn new(settings: &Arc<Settings>, event: &str) -> Result<Self, String> {
        let name = format!("{}~{}", wire::label(&settings.namespace)?, wire::label(event)?);
        Ok(Self {
            settings: settings.clone(),
            name,
            subject: wire::subject(settings, "event", event)?,
        })
    }

    /// Creates it, unless it is there. One that is there keeps the limits that it has been given.
    pub(super) async fn open(
        &self,
        client: &Client,
    ) -> Result<(jetstream::Context, jetstream::stream::Stream), BoxError> {
        let mut context = jetstream::new(client.clone());
        context.set_timeout(self.settings.timeout);
        let config = jetstream::stream::Config {
            name: self.name.clone(),
            subjects: vec![self.subject.clone()],
            max_age: self.settings.keep,
            ..Default::default()
        };
        let stream = context.get_or_create_stream(config).await.map_err(|error| {
            format!("cannot open the stream {}; does the server run with `-js`? {error}", self.name)
        })?;
        Ok((context, stream))
    }
}
