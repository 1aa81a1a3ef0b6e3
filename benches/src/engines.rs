//! Starts engines with default settings, and finds their plugins.

use std::cell::Cell;
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{Addressable, EngineBuilder, Plugin};

/// How long one run may take before it counts as stuck.
pub const LONG: Duration = Duration::from_secs(120);

pub fn builder() -> EngineBuilder {
    let builder = MainEngine::builder();
    #[cfg(feature = "latency")]
    let builder = builder.measure_latency();
    EXTRA.get()(builder)
}

/// Adds something to a builder.
pub type Extra = fn(EngineBuilder) -> EngineBuilder;

thread_local!(static EXTRA: Cell<Extra> = const { Cell::new(std::convert::identity) });

/// Has every engine that `run` starts on this thread get the extra.
pub fn with_extra(extra: Extra, run: impl FnOnce() -> f64) -> f64 {
    let usual = EXTRA.replace(extra);
    let time = run();
    EXTRA.set(usual);
    time
}

/// Starts `builder` with `size` more plugins of one type, which are named `adder0`, `adder1` and so
/// on. Returns their stubs in that order.
pub fn start_with_many<P: Plugin + Addressable + Send>(
    mut builder: EngineBuilder,
    size: usize,
    mut build: impl FnMut(usize) -> P,
) -> (MainEngine, Vec<P::Ref>) {
    let names: Vec<_> = (0..size).map(|at| format!("{}{at}", P::name())).collect();
    for (at, name) in names.iter().enumerate() {
        builder = builder.plugin_as(name, build(at));
    }
    let engine = builder.start().unwrap();
    let stubs = names.iter().map(|name| engine.get_named::<P>(name).unwrap()).collect();
    (engine, stubs)
}
