//! The same engine, with `strategy.py` for its strategy.

use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_process::{Contract, Process, Program, Terms};

use crate::plugins::{Broker, Credit, Feed, Orders, Risk, Tick};

struct Strategy;

impl Contract for Strategy {
    fn terms() -> Terms {
        Terms::new().takes::<Tick>("tick").uses::<dyn Credit>("credit").uses::<dyn Broker>("broker")
    }
}

pub fn builder() -> EngineBuilder {
    let examples = env!("CARGO_MANIFEST_DIR");
    let program = Program::new(if cfg!(windows) { "python" } else { "python3" })
        .arg("-B")
        .arg(format!("{examples}/trading/strategy.py"))
        .env("PYTHONPATH", format!("{examples}/../plugins/ek-process/python"));
    let others = MainEngine::builder().with::<Feed>().with::<Orders>().with::<Risk>();
    others.plugin_as("strategy", Process::<Strategy>::new(program))
}
