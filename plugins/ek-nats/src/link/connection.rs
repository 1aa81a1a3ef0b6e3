//! One connection to one server, and what that server says of itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, Event, ServerAddr};
use bytes::Bytes;
use ek_core::{BoxError, Level, PluginContext};
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::{Flag, login};
use crate::Settings;

/// The longest wait between two tries to connect.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A server that misses three is taken to be gone.
const PING: Duration = Duration::from_secs(5);

pub(crate) struct Connection {
    pub(crate) client: Client,
    /// Its server is about to stop, and a connection to another is ready.
    pub(crate) replaced: Flag,
    /// Its server is about to stop, and no other node of the cluster could be reached.
    pub(crate) stranded: Flag,
    pub(super) lost: Flag,
    is_lame_duck: Flag,
    /// The server's latest error.
    complaint: Arc<Mutex<Option<String>>>,
}

impl Connection {
    /// To a server that the settings list, or else to one that was `discovered`.
    pub(super) async fn new(
        ctx: &PluginContext,
        settings: &Settings,
        discovered: &[ServerAddr],
    ) -> Result<Self, BoxError> {
        match Self::to_one_of(&settings.servers()?, ctx, settings).await {
            Err(error) if !discovered.is_empty() => {
                Self::to_one_of(discovered, ctx, settings).await.map_err(|_| error)
            }
            connected => connected,
        }
    }

    async fn to_one_of(
        servers: &[ServerAddr],
        ctx: &PluginContext,
        settings: &Settings,
    ) -> Result<Self, BoxError> {
        let (lost, is_lame_duck) = (Flag::default(), Flag::default());
        let complaint = Arc::new(Mutex::new(None));
        let on_event = {
            let (ctx, complaint) = (ctx.clone(), complaint.clone());
            let (lost, is_lame_duck) = (lost.clone(), is_lame_duck.clone());
            move |event| {
                match event {
                    Event::Disconnected | Event::Closed => lost.set(),
                    Event::LameDuckMode => is_lame_duck.set(),
                    Event::ServerError(_) | Event::SlowConsumer(_) => {
                        ctx.log(Level::Error, complaint.lock().insert(event.to_string()));
                    }
                    _ => {}
                }
                std::future::ready(())
            }
        };
        let connected = Arc::new(AtomicBool::new(false));
        let never_again = {
            let connected = connected.clone();
            move |_| if connected.load(Relaxed) { Duration::MAX } else { Duration::ZERO }
        };
        let options = login::options(settings)?
            .name(ctx.name())
            .connection_timeout(settings.timeout)
            .request_timeout(Some(settings.timeout))
            .ping_interval(PING)
            .reconnect_delay_callback(never_again)
            .event_callback(on_event);
        let client = options.connect(servers).await.map_err(|error| {
            let hint = match error.kind() {
                ConnectErrorKind::TimedOut if settings.wants_tls() && !settings.tls_first => {
                    "; a server with `handshake_first` needs `tls_first`"
                }
                _ => "",
            };
            format!("cannot connect to {}: {error}{hint}", settings.url)
        })?;
        connected.store(true, Relaxed);
        let (replaced, stranded) = Default::default();
        Ok(Self { client, replaced, stranded, lost, is_lame_duck, complaint })
    }

    /// The server refuses a subject with an error that answers nothing in particular.
    pub(super) async fn open<T>(
        &self,
        opening: impl Future<Output = Result<T, BoxError>>,
        settings: &Settings,
    ) -> Result<T, BoxError> {
        let open = within(settings.timeout * 2, opening).await;
        tokio::task::yield_now().await;
        self.complaint.lock().take().map_or(open, |complaint| Err(complaint.into()))
    }

    /// The nodes that the server names. Under TLS there are none, since a node is named by its address,
    /// and a certificate for that says nothing of the server that was asked for.
    pub(super) fn discovered(&self, settings: &Settings) -> Vec<ServerAddr> {
        let info = self.client.server_info();
        if settings.wants_tls() || info.tls_required {
            return Vec::new();
        }
        info.connect_urls.iter().filter_map(|url| url.parse().ok()).collect()
    }

    /// Waits until this node of a cluster is about to stop, and connects to another. A server that is
    /// stopping takes no new connection.
    pub(super) async fn find_successor(&self, ctx: &PluginContext, settings: &Settings) -> Self {
        self.is_lame_duck.wait().await;
        if self.client.server_info().cluster.is_none() {
            return std::future::pending().await;
        }
        loop {
            match Self::new(ctx, settings, &self.discovered(settings)).await {
                Ok(successor) => return successor,
                Err(error) if !self.stranded.is_set() => {
                    ctx.log(
                        Level::Warn,
                        format_args!("its server is about to stop, and it {error}"),
                    );
                    self.stranded.set();
                }
                Err(_) => {}
            }
            tokio::time::sleep(LONGEST_PAUSE).await;
        }
    }
}

pub(crate) async fn within<T, E: Into<BoxError>>(
    limit: Duration,
    future: impl Future<Output = Result<T, E>>,
) -> Result<T, BoxError> {
    match tokio::time::timeout(limit, future).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(format!("the NATS server did not answer within {limit:?}").into()),
    }
}

/// Returns once the server has dealt with all that was sent before, which `flush` does not wait for.
/// It sends a message to itself, and so depends on nobody else's subscriptions.
pub(crate) async fn fence(client: &Client) -> Result<(), BoxError> {
    let inbox = client.new_inbox();
    let mut echo = client.subscribe(inbox.clone()).await?;
    client.publish(inbox, Bytes::new()).await?;
    let timeout = client.timeout().unwrap_or(PING);
    within(timeout, async { echo.next().await.map(drop).ok_or("the subscription ended") }).await
}
