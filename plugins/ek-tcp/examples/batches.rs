//! Turns what the file's sources receive into Arrow batches, and prints their rows, until
//! SIGTERM or SIGINT.
//!
//! `cargo run --release -p ek-tcp --features arrow --example batches -- plugins/ek-tcp/examples/batches.toml`

use ek_core::prelude::*;
use ek_tcp::{Rejected, Rows, TcpBatchSource};

#[plugin]
#[derive(Default)]
struct Printer;

#[handlers]
impl Printer {
    #[on_event]
    fn rows(&mut self, rows: &Rows) -> Result<(), BoxError> {
        let (Rows { origin, tag, batch, .. }, mut json) = (rows, Vec::new());
        eprintln!(
            "{}: {} rows of {} columns, tag {tag:?}",
            origin.source,
            batch.num_rows(),
            batch.num_columns()
        );
        let mut writer = arrow_json::WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, arrow_json::writer::LineDelimited>(&mut json);
        writer.write(batch).and_then(|()| writer.finish())?;
        Ok(std::io::Write::write_all(&mut std::io::stdout(), &json)?)
    }

    #[on_event]
    fn rejected(&mut self, rejected: &Rejected) {
        eprintln!("{}: {rejected}: {:?}", rejected.origin.source, rejected.bytes);
    }
}

fn convert() -> Result<(), BoxError> {
    let file = std::env::args_os().nth(1).ok_or("usage: batches CONFIG.toml")?;
    let builder = MainEngine::builder().discover().source::<TcpBatchSource>("tcp_src");
    let engine = builder.config_file(file).handle_signals().start()?;
    for plugin in engine.stats().plugins {
        if let Ok(source) = engine.get_named::<TcpBatchSource>(&plugin.name) {
            eprintln!("listening on {}", source.monitor().wait()?.local_addr());
        }
    }
    Ok(engine.run()?)
}

fn main() {
    if let Err(error) = convert() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
