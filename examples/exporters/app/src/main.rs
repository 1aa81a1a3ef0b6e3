//! Linking one more crate adds an exporter, with no change to the reporter.
//!
//! `cargo run -p exporters`, and again with `--no-default-features`

use ek_core::prelude::*;
use exporter_csv as _;
#[cfg(feature = "json")]
use exporter_json as _;
use exporter_reporter::Reporter;

fn main() -> Result<(), BoxError> {
    let engine = MainEngine::builder().discover().start()?;
    for line in engine.get::<Reporter>()?.report("orders".into(), 3).wait()?? {
        println!("{line}");
    }
    Ok(engine.close()?)
}
