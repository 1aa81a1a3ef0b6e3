//! Discovers the plugins of another crate, and asks one by name.
//!
//! `cargo run -p discovery`

// A crate that no line names is not linked, and so registers nothing.
use discovery_plugins as _;
use ek_core::prelude::*;

fn main() -> Result<(), BoxError> {
    let engine = MainEngine::builder().discover().start()?;
    let names: Vec<_> = engine.stats().plugins.into_iter().map(|plugin| plugin.name).collect();
    println!("found: {}", names.join(", "));
    println!("{}", engine.ask::<Result<String, AskError>>("greeter.greet", 7u32).wait()??);
    Ok(engine.close()?)
}
