//! The source of frames, as a plugin and on its own.

use std::net::SocketAddr;
use std::thread::JoinHandle;

use crossbeam_channel::Receiver;
use ek_core::prelude::*;
use parking_lot::Mutex;

use crate::decoder::Frames;
use crate::flow::Output;
use crate::listener::{Control, Listener};
use crate::producer::{produce, refuse_pool};
use crate::{Batch, DataFormat, Monitor, Rejected, Settings, server};

type Received = Result<Batch, Rejected>;

/// Listens on a port, and cuts what it is sent into frames.
///
/// As a plugin it publishes [`Batch`] and [`Rejected`]. Add one with
/// `.plugin_as("syslog", TcpSource::new(settings))`, or those of the configuration file with
/// `.source::<TcpSource>("tcp_src")`. Outside an engine, call [`start`](Self::start).
#[plugin(manual, config = Checked, publishes = [Batch, Rejected])]
pub struct TcpSource {
    settings: Settings,
    monitor: Option<Monitor>,
    alone: Option<Alone>,
}

struct Alone {
    control: Control,
    received: Receiver<Received>,
    thread: Mutex<Option<JoinHandle<Result<(), BoxError>>>>,
}

/// Settings that are checked as the file is read, so that a mistake has its line.
#[derive(serde::Deserialize)]
#[serde(try_from = "Settings")]
pub struct Checked(Settings);

impl TryFrom<Settings> for Checked {
    type Error = String;

    fn try_from(settings: Settings) -> Result<Self, String> {
        settings.check()?;
        let has_columns = !settings.schema.is_empty() || !settings.units.is_empty();
        if settings.data_format != DataFormat::Ndjson || has_columns {
            return Err("a `schema`, `units` or an Arrow `data_format` is for `TcpBatchSource`; this is a `TcpSource`".into());
        }
        Ok(Self(settings))
    }
}

#[handlers]
impl TcpSource {
    /// A source that is not yet listening.
    pub fn new(settings: Settings) -> Self {
        Self { settings, monitor: None, alone: None }
    }

    #[new]
    fn configured(checked: Checked) -> Self {
        Self::new(checked.0)
    }

    #[on_start]
    fn listen(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        refuse_pool(ctx)?;
        let (listener, decoder) = self.bind(ctx.name())?;
        produce(listener, ctx, decoder, |ctx, output| match output {
            Ok(batch) => ctx.publish(batch),
            Err(rejected) => ctx.publish(rejected),
        });
        Ok(())
    }

    /// Its address and counters.
    ///
    /// # Panics
    /// Outside an engine, if it has not been started.
    #[on_req]
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone().expect("the source has not been started")
    }

    fn bind(
        &mut self,
        key: &str,
    ) -> Result<(Listener, impl Fn() -> Frames + Send + use<>), BoxError> {
        if self.alone.is_some() {
            return Err("the source has been started already".into());
        }
        let Checked(settings) = self.settings.clone().try_into()?;
        let listener = Listener::bind(key, &settings)?;
        self.monitor = Some(listener.monitor.clone());
        Ok((listener, move || Frames::new(&settings)))
    }
}

/// Outside an engine.
impl TcpSource {
    /// Starts to listen, on a thread of its own, and returns the address. Batches carry `key`.
    /// A source starts only once.
    ///
    /// # Errors
    /// If the settings are wrong, the port cannot be had, or it has been started before.
    pub fn start(&mut self, key: &str) -> Result<SocketAddr, BoxError> {
        let (listener, decoder) = self.bind(key)?;
        // Permits bound it.
        let (sender, received) = crossbeam_channel::unbounded();
        let (control, address) = (listener.control.clone(), listener.monitor.local_addr());
        let serve =
            move || server::serve(listener, decoder, move |output| Ok(sender.send(output)?));
        let thread = std::thread::Builder::new().name("ek-tcp".into()).spawn(serve)?;
        self.alone = Some(Alone { control, received, thread: Mutex::new(Some(thread)) });
        Ok(address)
    }

    /// Waits for the next batch or rejection. `None` before the start, and once the source has
    /// closed and all has been received.
    pub fn recv(&self) -> Option<Result<Batch, Rejected>> {
        self.alone.as_ref()?.received.recv().ok().map(release)
    }

    /// [`recv`](Self::recv), but `None` if there is nothing now.
    pub fn try_recv(&self) -> Option<Result<Batch, Rejected>> {
        self.alone.as_ref()?.received.try_recv().ok().map(release)
    }

    /// Reads what has arrived, ends every connection and frees the port. What was read can still
    /// be received. Dropping the source closes it too.
    ///
    /// # Errors
    /// If its thread has failed.
    pub fn close(&self) -> Result<(), BoxError> {
        let Some(alone) = &self.alone else { return Ok(()) };
        alone.control.flow.lift();
        alone.control.stop();
        let mut thread = alone.thread.lock();
        thread.take().map_or(Ok(()), |it| {
            it.join().unwrap_or_else(|_| Err("the source's thread panicked".into()))
        })
    }
}

/// What the receiver has taken is its own to keep.
fn release(mut received: Received) -> Received {
    *received.as_mut().map_or_else(Output::permit, Output::permit) = None;
    received
}

impl Drop for TcpSource {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl std::fmt::Debug for TcpSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TcpSource").field("settings", &self.settings).finish_non_exhaustive()
    }
}
