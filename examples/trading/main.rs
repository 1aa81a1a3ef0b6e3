//! A feed publishes 200,000 ticks, a strategy turns every hundredth into an order, and a journal
//! writes them all out when it stops. Nothing here flushes. With `--console` the feed takes over three minutes,
//! so that there is time to watch.
//!
//! `cargo run --release --example trading -- [OPTION] [JOURNAL.csv]`

mod plugins;
mod python;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};

use ek_console::Console;
use ek_core::prelude::*;
use ek_core::testing::Fake;
use ek_core::{EngineBuilder, Stats};
use ek_record::{EventTypes, Events, Recorder, Replay};
use indicatif::ProgressBar;

use plugins::{Feed, Journal, Tick};

const USAGE: &str = "usage: trading [--console] [--python] [--graph | --record TICKS.jsonl | --replay TICKS.jsonl] [JOURNAL.csv]";

fn main() -> Result<(), BoxError> {
    let mut arguments = pico_args::Arguments::from_env();
    let has_console = arguments.contains("--console");
    let draws = arguments.contains("--graph");
    let in_python = arguments.contains("--python");
    let record: Option<PathBuf> = arguments.opt_value_from_str("--record")?;
    let replay: Option<PathBuf> = arguments.opt_value_from_str("--replay")?;
    let journal = match &arguments.finish()[..] {
        [] => PathBuf::from("trading-journal.csv"),
        [path] if !path.as_encoded_bytes().starts_with(b"-") => path.into(),
        _ => return Err(USAGE.into()),
    };

    let builder = if in_python { python::builder() } else { MainEngine::builder().discover() };
    let mut builder = builder.plugin(Journal::new(journal.clone()));
    if has_console && replay.is_some() {
        return Err("a replay runs on virtual time, so it has no console".into());
    }
    if has_console {
        builder = builder.with::<Console>().plugin(Feed { is_paced: true });
    }
    if let Some(path) = record {
        builder = builder.plugin(Recorder::new(path, &events()));
    }
    if draws {
        print!("{}", builder.graph().mermaid());
        return Ok(builder.check()?);
    }
    let stats = match replay {
        Some(path) => run_again(builder, &path).map_err(|error| error.to_string())?,
        None => run_live(builder)?,
    };

    let order: Vec<_> = stats.plugins.iter().map(|plugin| &*plugin.name).collect();
    println!("start order: {}", order.join(", "));
    println!("ticks handled: {}", stats["strategy"].handled);
    println!("orders placed: {}", stats["orders"].handled);
    let journalled = std::fs::read_to_string(&journal)?.lines().count();
    println!("orders journalled: {journalled} in {}", journal.display());
    Ok(())
}

fn events() -> Events<impl EventTypes> {
    Events::of::<Tick>("tick")
}

fn run_live(builder: EngineBuilder) -> Result<Stats, BoxError> {
    let engine = builder.handle_signals().start()?;
    engine.run()?;
    Ok(engine.stats())
}

/// Runs the same plugins in a simulation, with the recording in place of the feed.
fn run_again(builder: EngineBuilder, recording: &Path) -> Result<Stats, BoxError> {
    let file = File::open(recording).map_err(|error| format!("{recording:?}: {error}"))?;
    let bar = ProgressBar::new(file.metadata()?.len());
    let mut replay = Replay::new(bar.wrap_read(file), &events())?;
    let simulation = builder.fake(Fake::<Feed>::new()).simulate(replay.opening_time(), 0)?;
    replay.run(&simulation)?;
    bar.finish_and_clear();
    simulation.engine().close()?;
    Ok(simulation.engine().stats())
}
