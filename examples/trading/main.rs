//! A feed publishes 200,000 ticks, a strategy turns every hundredth into an order, and a journal
//! writes them all out when it stops. Nothing here flushes or sleeps.
//!
//! `cargo run --release --example trading [-- JOURNAL.csv]`, or `-- --graph` for its wiring

mod plugins;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use ek_core::prelude::*;

use plugins::Journal;

fn main() -> Result<(), BoxError> {
    let path =
        std::env::args_os().nth(1).map_or(PathBuf::from("trading-journal.csv"), PathBuf::from);
    let builder = MainEngine::builder().discover().plugin(Journal::new(path.clone()));
    if path.as_os_str() == "--graph" {
        print!("{}", builder.graph().mermaid());
        return Ok(builder.check()?);
    }
    let engine = builder.handle_signals().start()?;
    let order: Vec<_> = engine.stats().plugins.into_iter().map(|plugin| plugin.name).collect();
    println!("start order: {}", order.join(", "));

    engine.run()?;

    let stats = engine.stats();
    println!("ticks handled: {}", stats["strategy"].handled);
    println!("orders placed: {}", stats["orders"].handled);
    let journalled = std::fs::read_to_string(&path)?.lines().count();
    println!("orders journalled: {journalled} in {}", path.display());
    Ok(())
}
