//! Prints each frame that the file's sources receive as a JSON object, until SIGTERM or SIGINT.
//!
//! `cargo run --release -p ek-tcp --example ingest -- CONFIG.toml`

use std::borrow::Cow;
use std::io::Write;
use std::net::SocketAddr;

use ek_core::prelude::*;
use ek_tcp::{Batch, TcpSource};

#[derive(serde::Serialize)]
struct Line<'a> {
    source: &'a str,
    peer: SocketAddr,
    text: Cow<'a, str>,
}

#[plugin]
#[derive(Default)]
struct Printer;

#[handlers]
impl Printer {
    #[on_event]
    fn print(&mut self, ctx: &Ctx<Self>, batch: &Batch) -> Result<(), BoxError> {
        let (source, peer, mut lines) = (&*batch.origin.source, batch.origin.peer, Vec::new());
        for text in batch.iter().map(String::from_utf8_lossy) {
            serde_json::to_writer(&mut lines, &Line { source, peer, text })?;
            lines.push(b'\n');
        }
        Ok(std::io::stdout().write_all(&lines).inspect_err(|_| ctx.request_close())?)
    }
}

fn ingest() -> Result<(), BoxError> {
    let file = std::env::args_os().nth(1).ok_or("usage: ingest CONFIG.toml")?;
    let builder = MainEngine::builder().discover().source::<TcpSource>("tcp_src");
    let engine = builder.config_file(file).handle_signals().start()?;

    let mut sources = Vec::new();
    for name in engine.stats().plugins.into_iter().map(|plugin| plugin.name) {
        if let Ok(source) = engine.get_named::<TcpSource>(&name) {
            let monitor = source.monitor().wait()?;
            eprintln!("listening on {}", monitor.local_addr());
            sources.push((name, monitor));
        }
    }
    if sources.is_empty() {
        return Err("the file has no `[[sources]]` entry that is switched on".into());
    }
    let closed = engine.run();
    sources.iter().for_each(|(name, monitor)| eprintln!("{name}: {}", monitor.counters()));
    closed?;
    match engine.stats().get("printer").map_or(0, |printer| printer.failed) {
        0 => Ok(()),
        failed => Err(format!("{failed} batches could not be printed").into()),
    }
}

fn main() {
    if let Err(error) = ingest() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
