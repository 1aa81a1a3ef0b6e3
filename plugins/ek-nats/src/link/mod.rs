//! One plugin's connection, and the thread that keeps it up.
//!
//! async-nats would reconnect by itself, and then send what was queued before, however late. It
//! also keeps an entry for each unanswered request. So each connection has a runtime of its own, and
//! when anything goes wrong, all of it is dropped and made anew.
//!
//! A move from a server that is about to stop is different. The new connection is made first, on the
//! same runtime, and the old one lasts for as long as the work holds on to it.

mod connection;
mod failures;
mod flag;
mod login;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::ServerAddr;
use ek_core::{BoxError, Ctx, PluginContext};
use tokio::runtime::Runtime;

use crate::Settings;
use connection::LONGEST_PAUSE;
pub(crate) use connection::{Connection, fence, within};
use failures::Failures;
pub(crate) use flag::Flag;

const FIRST_PAUSE: Duration = Duration::from_millis(20);

/// What is done over a connection. Any of its futures may be dropped half way, if that is lost.
pub(crate) trait Work: Send + 'static {
    /// What lasts only as long as one connection.
    type Open: Send;

    /// Subscribes, and makes what it needs on the server.
    fn open(
        &mut self,
        client: &async_nats::Client,
    ) -> impl Future<Output = Result<Self::Open, BoxError>> + Send;

    fn serve(
        &mut self,
        connection: &Connection,
        open: Self::Open,
    ) -> impl Future<Output = Result<Served, BoxError>> + Send;

    /// Runs while there is no connection. Returns when it has finished for good.
    async fn wait(&mut self, why: &str);
}

/// Why work has stopped using a connection that is still good.
pub(crate) enum Served {
    Finished,
    /// It has seen [`Connection::replaced`].
    Moved,
}

pub(crate) struct Link<W: Work> {
    keeper: Keeper<W>,
    first: (Loop, Connection, W::Open),
}

/// What outlasts the connections.
struct Keeper<W> {
    ctx: PluginContext,
    settings: Arc<Settings>,
    work: W,
    failures: Failures,
    /// The nodes of its cluster that the last server knew.
    discovered: Vec<ServerAddr>,
}

pub(crate) struct Thread(std::thread::JoinHandle<Result<(), BoxError>>);

/// A runtime that does not wait for a name lookup when it is dropped.
struct Loop(Option<Runtime>);

impl<W: Work> Link<W> {
    /// Blocks until the first connection is open.
    pub(crate) fn open(
        ctx: &PluginContext,
        settings: &Arc<Settings>,
        mut work: W,
    ) -> Result<Self, BoxError> {
        let runtime = Loop::new()?;
        let (connection, open) = runtime.block_on(async {
            let connection = Connection::new(ctx, settings, &[]).await?;
            let open = connection.open(work.open(&connection.client), settings).await?;
            Ok::<_, BoxError>((connection, open))
        })?;
        let keeper = Keeper {
            ctx: ctx.clone(),
            settings: settings.clone(),
            work,
            failures: Failures::new(ctx.clone(), settings.timeout),
            discovered: Vec::new(),
        };
        Ok(Self { keeper, first: (runtime, connection, open) })
    }

    /// The longest message that both the settings and the server allow.
    pub(crate) fn limit(&self) -> usize {
        self.keeper.settings.max_message_bytes.min(self.first.1.client.max_payload())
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
        let Self { mut keeper, first } = self;
        let mut opened = Ok(first);
        let mut pause = FIRST_PAUSE;
        loop {
            let since = Instant::now();
            let error: BoxError = match opened {
                Ok((runtime, connection, open)) => {
                    // As a task, it is woken by the connection's own without a system call.
                    let served;
                    (served, keeper) =
                        runtime.run(async { (keeper.serve(connection, open).await, keeper) })?;
                    let Err(error) = served else { return Ok(()) };
                    error
                }
                Err(error) => error,
            };
            if since.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            let why = error.to_string();
            keeper.failures.note(&why, since.elapsed());
            let runtime = Loop::new()?;
            let Some(reopened) = runtime.block_on(keeper.reopen(&why, pause)).transpose() else {
                return Ok(());
            };
            opened = reopened.map(|(connection, open)| (runtime, connection, open));
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

impl<W: Work> Keeper<W> {
    /// Serves over this connection, and over any that it moves to.
    async fn serve(
        &mut self,
        mut connection: Connection,
        mut open: W::Open,
    ) -> Result<(), BoxError> {
        let Self { ctx, settings, work, failures, discovered } = self;
        loop {
            let mut successor = None;
            let find_successor = async {
                successor = Some(connection.find_successor(ctx, settings).await);
                connection.replaced.set();
            };
            let look_after = async {
                tokio::join!(failures.await_recovery(), find_successor);
                std::future::pending().await
            };
            let served = tokio::select! {
                biased;
                served = work.serve(&connection, open) => Some(served),
                () = connection.lost.wait() => None,
                never = look_after => never,
            };
            *discovered = connection.discovered(settings);
            let served = served.ok_or("the connection to the NATS server was lost")??;
            let (Served::Moved, Some(next)) = (served, successor) else { return Ok(()) };
            // A client that is dropped does not write out what it was given.
            let old = std::mem::replace(&mut connection, next).client;
            tokio::spawn(within(settings.timeout, async move { old.flush().await }));
            open = connection.open(work.open(&connection.client), settings).await?;
            ctx.write_log("has moved to another server, since its own is about to stop");
        }
    }

    /// `None` if the work finishes first.
    async fn reopen(
        &mut self,
        why: &str,
        pause: Duration,
    ) -> Result<Option<(Connection, W::Open)>, BoxError> {
        let Self { ctx, settings, work, discovered, .. } = self;
        let connecting = async {
            tokio::time::sleep(pause).await;
            Connection::new(ctx, settings, discovered).await
        };
        let connection = tokio::select! {
            biased;
            () = work.wait(why) => return Ok(None),
            connection = connecting => connection?,
        };
        let open = connection.open(work.open(&connection.client), settings).await?;
        Ok(Some((connection, open)))
    }
}

impl Thread {
    pub(crate) fn join(self) -> Result<(), BoxError> {
        self.0.join().map_err(|_| "its thread panicked")?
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
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
