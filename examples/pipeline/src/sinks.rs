//! Where lines end up.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use ek_core::Level;
use ek_core::prelude::*;
use ek_tcp::Batch;
use serde::Deserialize;

use crate::lines::Lines;

/// How long one attempt to connect or to write may take.
const ATTEMPT: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
pub struct FileSettings {
    path: PathBuf,
}

/// Appends to a file.
#[plugin(manual, config = FileSettings, mailbox = 16)]
pub struct FileSink(File);

#[handlers]
impl FileSink {
    #[new]
    fn open(FileSettings { path }: FileSettings) -> Result<Self, BoxError> {
        let file = File::options().create(true).append(true).open(&path);
        Ok(Self(file.map_err(|error| format!("cannot write {path:?}: {error}"))?))
    }

    #[on_event]
    fn frames(&mut self, batch: &Batch) -> io::Result<()> {
        self.lines(&batch.iter().collect())
    }

    #[on_event]
    fn lines(&mut self, lines: &Lines) -> io::Result<()> {
        self.0.write_all(lines.as_bytes())
    }
}

#[derive(Deserialize)]
pub struct TcpSettings {
    address: SocketAddr,
}

/// Sends to a TCP port, and tries until it succeeds. Each attempt is a task, so the sink can be given another
/// address while it is stalled. With one task at most, later lines wait in its mailbox.
#[plugin(manual, config = TcpSettings, mailbox = 16, tasks = 1)]
pub struct TcpSink {
    address: SocketAddr,
    connection: Option<TcpStream>,
    is_failing: bool,
}

#[handlers]
impl TcpSink {
    #[new]
    fn new(settings: TcpSettings) -> Self {
        Self { address: settings.address, connection: None, is_failing: false }
    }

    #[on_config]
    fn apply(&mut self, new: TcpSettings) {
        self.address = new.address;
    }

    #[on_event]
    fn frames(&mut self, ctx: &Ctx<Self>, batch: &Batch) {
        self.send(ctx, batch.iter().collect(), 0);
    }

    #[on_event]
    fn lines(&mut self, ctx: &Ctx<Self>, lines: &Lines) {
        self.send(ctx, lines.clone(), 0);
    }

    /// Sends all but the first `sent` bytes.
    fn send(&mut self, ctx: &Ctx<Self>, lines: Lines, mut sent: usize) {
        let address = self.address;
        let connection =
            self.connection.take().filter(|it| it.peer_addr().is_ok_and(|it| it == address));
        if connection.is_none() {
            // A new connection begins with a whole line.
            sent = memchr::memrchr(b'\n', &lines.as_bytes()[..sent]).map_or(0, |end| end + 1);
        }
        let pause = ctx.sleep(if self.is_failing { PAUSE_AFTER_FAILURE } else { Duration::ZERO });
        let attempt = async move {
            pause.await;
            (write(connection, address, &lines.as_bytes()[sent..]), lines)
        };
        ctx.task(attempt, move |sink, ctx, (outcome, lines)| {
            let was_failing = std::mem::replace(&mut sink.is_failing, outcome.is_err());
            match outcome {
                Ok((connection, written)) => {
                    sink.connection = Some(connection);
                    sent += written;
                }
                Err(error) if !was_failing => {
                    ctx.log(Level::Warn, format_args!("{address}: {error}"))
                }
                Err(_) => {}
            }
            if sent < lines.as_bytes().len() {
                sink.send(ctx, lines, sent);
            }
            Ok(())
        });
    }
}

/// Connects if it must, and writes what it can. Returns the connection, and how much that was.
fn write(
    connection: Option<TcpStream>,
    address: SocketAddr,
    bytes: &[u8],
) -> io::Result<(TcpStream, usize)> {
    let mut connection =
        connection.map_or_else(|| TcpStream::connect_timeout(&address, ATTEMPT), Ok)?;
    connection.set_write_timeout(Some(ATTEMPT))?;
    match connection.write(bytes) {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            Ok((connection, 0))
        }
        written => Ok((connection, written?)),
    }
}
