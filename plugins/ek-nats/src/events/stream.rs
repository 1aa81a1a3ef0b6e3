//! Where one name's events are kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::{ErrorCode, stream};
use async_nats::{Client, jetstream};
use ek_core::{BoxError, Level, PluginContext};

use crate::{Settings, wire};

const REPLICAS: usize = 3;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Stream {
    pub(super) ctx: PluginContext,
    pub(super) settings: Arc<Settings>,
    pub(super) name: String,
    pub(super) subject: String,
}

fn code_of(error: &CreateStreamError) -> Option<ErrorCode> {
    match error.kind() {
        CreateStreamErrorKind::JetStream(error) => Some(error.error_code()),
        _ => None,
    }
}

fn lacks_nodes(code: ErrorCode) -> bool {
    [ErrorCode::CLUSTER_NO_PEERS, ErrorCode::INSUFFICIENT_RESOURCES].contains(&code)
}

impl Stream {
    pub(super) fn new(
        ctx: &PluginContext,
        settings: &Arc<Settings>,
        event: &str,
    ) -> Result<Self, String> {
        let name = format!("{}~{}", wire::label(&settings.namespace)?, wire::label(event)?);
        let subject = wire::subject(settings, "event", event)?;
        Ok(Self { ctx: ctx.clone(), settings: settings.clone(), name, subject })
    }

    /// What the subjects of JetStream's requests begin with.
    pub(super) fn api(&self) -> String {
        match &self.settings.domain {
            Some(domain) => format!("$JS.{domain}.API"),
            None => "$JS.API".into(),
        }
    }

    /// Creates it, unless it is there. One that is there keeps the limits that it has been given.
    pub(super) async fn open(
        &self,
        client: &Client,
    ) -> Result<(jetstream::Context, stream::Stream), BoxError> {
        let mut context = jetstream::with_prefix(client.clone(), &self.api());
        context.set_timeout(self.settings.timeout);
        match self.get_or_create(client, &context).await {
            Ok(stream) => Ok((context, stream)),
            Err(error) => {
                let hint = self.hint(client, &error);
                Err(format!("cannot open the stream {}: {error}{hint}", self.name).into())
            }
        }
    }

    /// A cluster that has only just started refuses for a moment, as one that is too small always does.
    /// So each number of replicas is tried for a while, and the full number longest if the nodes exist.
    async fn get_or_create(
        &self,
        client: &Client,
        context: &jetstream::Context,
    ) -> Result<stream::Stream, CreateStreamError> {
        let Settings { timeout, replicas: stated, keep, .. } = *self.settings;
        let mut replicas = stated.unwrap_or(REPLICAS);
        let may_be_small = stated.is_none() && client.server_info().connect_urls.len() < REPLICAS;
        let mut until = Instant::now() + if may_be_small { timeout / 4 } else { timeout };
        let mut has_lowered = false;
        loop {
            let config = stream::Config {
                name: self.name.clone(),
                subjects: vec![self.subject.clone()],
                max_age: keep,
                num_replicas: replicas,
                ..Default::default()
            };
            let error = match context.get_or_create_stream(config).await {
                Ok(stream) => {
                    let (name, replicas) = (&self.name, stream.cached_info().config.num_replicas);
                    if has_lowered && replicas < REPLICAS {
                        let text =
                            format!("gave {name} {replicas} replicas, since it was refused more");
                        self.ctx.log(Level::Warn, text);
                    }
                    return Ok(stream);
                }
                Err(error) => error,
            };
            let Some(code) = code_of(&error) else { return Err(error) };
            let can_lower = stated.is_none() && replicas > 1;
            let may_pass = lacks_nodes(code)
                || [ErrorCode::CLUSTER_NOT_AVAILABLE, ErrorCode::STREAM_NAME_EXIST].contains(&code);
            if can_lower && code == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED {
                replicas = 1;
            } else if can_lower && code == ErrorCode::NO_LIMITS {
                // The account has limits for each number of replicas, and none for this one.
                replicas -= 1;
                has_lowered = true;
            } else if may_pass && Instant::now() < until {
                tokio::time::sleep(BETWEEN_TRIES).await;
            } else if can_lower && lacks_nodes(code) {
                replicas -= 1;
                until = Instant::now() + timeout / 4;
                has_lowered = true;
            } else {
                return Err(error);
            }
        }
    }

    fn hint(&self, client: &Client, error: &CreateStreamError) -> String {
        let code = code_of(error);
        let is_too_many = |it| lacks_nodes(it) || it == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED;
        let info = client.server_info();
        // With a subscriber to all subjects, silence takes the place of "no responders".
        let is_absent = match error.kind() {
            CreateStreamErrorKind::JetStreamUnavailable => true,
            CreateStreamErrorKind::TimedOut => info.cluster.is_none(),
            _ => code == Some(ErrorCode::JETSTREAM_NOT_ENABLED),
        };
        match (&self.settings.domain, self.settings.replicas) {
            (Some(domain), _) if is_absent => {
                format!("; nothing answers for the domain {domain:?}")
            }
            (None, _) if is_absent && !info.jetstream => "; start the server with `-js`".into(),
            (_, Some(replicas)) if code.is_some_and(is_too_many) => {
                format!("; `replicas` is {replicas}")
            }
            _ => String::new(),
        }
    }
}
