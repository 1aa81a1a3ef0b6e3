//! One plugin's connection, and the thread that keeps it up.
//!
//! async-nats would reconnect by itself, and then send what was queued before, however late. It
//! also keeps an entry for each unanswered request. So each connection has a runtime of its own, and
//! when anything goes wrong, all of it is dropped and made anew.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectOptions, Event, RequestErrorKind};
use ek_core::{BoxError, Ctx, Level, PluginContext};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::Settings;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A server that misses three is taken to be gone.
const PING: Duration = Duration::from_secs(5);

/// What is done over a connection. Any of its futures may be dropped half way.
pub(crate) trait Work: Send + 'static {
    /// What lasts only as long as one connection.
    type Open: Send;

    /// Subscribes, and makes what it needs on the server.
    fn open(
        &mut self,
        client: &Client,
    ) -> impl Future<Output = Result<Self::Open, BoxError>> + Send;

    /// Returns `Ok` when it has finished for good.
    fn serve(
        &mut self,
        client: &Client,
        open: Self::Open,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Runs while there is no connection. Returns when it has finished for good.
    async fn wait(&mut self, why: &str);
}

pub(crate) struct Link<W: Work> {
    ctx: PluginContext,
    settings: Arc<Settings>,
    work: W,
    first: (Loop, Connection, W::Open),
}

pub(crate) struct Thread(std::thread::JoinHandle<Result<(), BoxError>>);

struct Connection {
    client: Client,
    lost: Flag,
    /// The server's latest error.
    complaint: Arc<Mutex<Option<String>>>,
}

/// A runtime that does not wait for a name lookup when it is dropped.
struct Loop(Option<Runtime>);

/// Set once, from any thread.
#[derive(Clone, Default)]
pub(crate) struct Flag(watch::Sender<bool>);

impl<W: Work> Link<W> {
    /// Blocks until the first connection is open.
    pub(crate) fn open(
        ctx: &PluginContext,
        settings: &Arc<Settings>,
        mut work: W,
    ) -> Result<Self, BoxError> {
        let runtime = Loop::new()?;
        let (connection, open) = runtime.block_on(async {
            let connection = connect(ctx, settings).await?;
            let open = connection.open(&mut work, settings).await?;
            Ok::<_, BoxError>((connection, open))
        })?;
        Ok(Self {
            ctx: ctx.clone(),
            settings: settings.clone(),
            work,
            first: (runtime, connection, open),
        })
    }

    /// The longest message that both the settings and the server allow.
    pub(crate) fn limit(&self) -> usize {
        self.settings.max_message_bytes.min(self.first.1.client.max_payload())
    }

    /// Runs as a producer, which sets `stop` before any plugin stops and may still send meanwhile.
    pub(crate) fn produce<P: 'static>(self, ctx: &Ctx<P>, stop: Flag) {
        ctx.spawn(|producer| {
            let token = producer.stop_token().clone();
            // Looking is what lets a producer send on, however long it takes to finish.
            producer.stop_token().on_stop(move || _ = token.is_stopped().then(|| stop.set()));
            self.run()
        });
    }

    /// Runs on a thread that outlasts the producers.
    pub(crate) fn spawn(self) -> std::io::Result<Thread> {
        std::thread::Builder::new().name("ek-nats".into()).spawn(|| self.run()).map(Thread)
    }

    /// Blocks until the work has finished.
    fn run(self) -> Result<(), BoxError> {
        let Self { ctx, settings, mut work, first: (runtime, connection, open) } = self;
        let (mut opened, mut logged, mut pause) =
            (Ok((runtime, connection, open)), String::new(), FIRST_PAUSE);
        let mut warned = false;
        loop {
            let why = match opened {
                Ok((runtime, connection, open)) => {
                    let (since, served);
                    // As a task, it is woken by the connection's own without a system call.
                    (since, (work, served)) =
                        (Instant::now(), runtime.run(connection.serve(work, open))?);
                    let Err(error) = served else { return Ok(()) };
                    if since.elapsed() > LONGEST_PAUSE {
                        (pause, logged) = (FIRST_PAUSE, String::new());
                    }
                    error.to_string()
                }
                Err(error) => BoxError::to_string(&error),
            };
            if why != logged {
                ctx.log(Level::Warn, format_args!("{why}; trying again"));
                (logged, warned) = (why.clone(), true);
            }
            let runtime = Loop::new()?;
            let reopened = runtime.block_on(async {
                let connecting = async {
                    tokio::time::sleep(pause).await;
                    connect(&ctx, &settings).await
                };
                let connection = tokio::select! {
                    biased;
                    () = work.wait(&why) => return Ok(None),
                    connection = connecting => connection?,
                };
                let open = connection.open(&mut work, &settings).await?;
                if std::mem::take(&mut warned) {
                    ctx.write_log("has a new connection");
                }
                Ok(Some((connection, open)))
            });
            let Some(reopened) = reopened.transpose() else { return Ok(()) };
            opened = reopened.map(|(connection, open)| (runtime, connection, open));
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

impl Thread {
    pub(crate) fn join(self) -> Result<(), BoxError> {
        self.0.join().map_err(|_| "its thread panicked")?
    }
}

impl Connection {
    /// The server refuses a subject with an error that answers nothing in particular.
    async fn open<W: Work>(&self, work: &mut W, settings: &Settings) -> Result<W::Open, BoxError> {
        let open = within(settings.timeout * 2, work.open(&self.client)).await;
        tokio::task::yield_now().await;
        self.complaint.lock().take().map_or(open, |complaint| Err(complaint.into()))
    }

    async fn serve<W: Work>(self, mut work: W, open: W::Open) -> (W, Result<(), BoxError>) {
        let served = tokio::select! {
            biased;
            served = work.serve(&self.client, open) => served,
            () = self.lost.wait() => Err("the connection to the NATS server was lost".into()),
        };
        (work, served)
    }
}

async fn connect(ctx: &PluginContext, settings: &Settings) -> Result<Connection, BoxError> {
    let (lost, connected) = (Flag::default(), Arc::new(AtomicBool::new(false)));
    let complaint = Arc::new(Mutex::new(None));
    let on_event = {
        let (ctx, lost, complaint) = (ctx.clone(), lost.clone(), complaint.clone());
        move |event| {
            match event {
                Event::Disconnected | Event::Closed => lost.set(),
                Event::ServerError(_) | Event::SlowConsumer(_) => {
                    ctx.log(Level::Error, complaint.lock().insert(event.to_string()))
                }
                _ => {}
            }
            std::future::ready(())
        }
    };
    let never_again = {
        let connected = connected.clone();
        move |_| if connected.load(Relaxed) { Duration::MAX } else { Duration::ZERO }
    };
    let mut options = ConnectOptions::new()
        .name(ctx.name())
        .connection_timeout(settings.timeout)
        .request_timeout(Some(settings.timeout))
        .ping_interval(PING)
        .reconnect_delay_callback(never_again)
        .event_callback(on_event);
    if let Some((user, password)) = settings.user.clone().zip(settings.password.clone()) {
        options = options.user_and_password(user.0, password.0);
    }
    if let Some(token) = settings.token.clone() {
        options = options.token(token.0);
    }
    if let Some(path) = &settings.credentials_file {
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("`credentials_file` {path:?}: {error}"))?;
        // The parser's own error might quote the file.
        let unreadable = |_| format!("`credentials_file` {path:?} does not have a JWT and a seed");
        options = options.credentials(&text).map_err(unreadable)?;
    }
    if let Some(tls) = settings.tls.clone() {
        for path in [&tls.ca, &tls.cert, &tls.key].into_iter().flatten() {
            std::fs::File::open(path).map_err(|error| format!("`tls` {path:?}: {error}"))?;
        }
        options = tls
            .ca
            .into_iter()
            .fold(options.require_tls(true), ConnectOptions::add_root_certificates);
        if let Some((cert, key)) = tls.cert.zip(tls.key) {
            options = options.add_client_certificate(cert, key);
        }
    }
    let client = options.connect(settings.servers()?).await;
    let client = client.map_err(|error| format!("cannot connect to {}: {error}", settings.url))?;
    connected.store(true, Relaxed);
    Ok(Connection { client, lost, complaint })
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
pub(crate) async fn fence(client: &Client) -> Result<(), BoxError> {
    match client.request(client.new_inbox(), bytes::Bytes::new()).await {
        Err(error) if error.kind() != RequestErrorKind::NoResponders => {
            Err(format!("the NATS server did not answer: {error}").into())
        }
        _ => Ok(()),
    }
}

impl Loop {
    fn new() -> std::io::Result<Self> {
        tokio::runtime::Builder::new_current_thread().enable_all().build().map(|it| Self(Some(it)))
    }

    fn run<F: Future<Output: Send> + Send + 'static>(self, task: F) -> Result<F::Output, BoxError> {
        Ok(self.block_on(async { tokio::spawn(task).await })?)
    }

    fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.0.as_ref().expect("it is held until dropped").block_on(future)
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Flag {
    pub(crate) fn set(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(|&set| set).await;
    }
}
