//! Exports `Calc` to the server at the given URL, until it is killed or its input ends.

use ek_core::prelude::*;
use ek_nats::{OverNats, Settings};
use ek_tests::nats::{Calc, Machine, with};

fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1).ok_or("usage: exporter URL")?;
    let builder = with(Settings { url, ..Settings::default() });
    let engine = builder.with::<Machine>().export::<dyn Calc>("calc").start()?;
    std::io::read_to_string(std::io::stdin())?;
    Ok(engine.close()?)
}
