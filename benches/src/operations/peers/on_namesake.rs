//! The unrelated crate that is named `ek-core` on crates.io. All its mail goes over the bus.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ek_core::ek_event::Event;
use namesake::{Envelope, MainEngine, Plugin, PluginContext};

use crate::work::{each, sum_below};

pub const NAME: &str = "crates.io ek-core";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Adder {
    name: String,
    total: AtomicU64,
    context: OnceLock<PluginContext>,
}

impl Plugin for Adder {
    fn name(&self) -> &str {
        &self.name
    }

    fn routes(&self) -> Vec<std::borrow::Cow<'static, str>> {
        vec![namesake::e_req_type(&self.name).into()]
    }

    fn on_init(&self, context: &PluginContext) {
        self.context.get_or_init(|| context.clone());
    }

    fn on_mail(&self, event: &Event) {
        Envelope::handle(event, |number: &u64| self.total.fetch_add(*number, Relaxed) + number);
    }
}

fn start(count: u64) -> (MainEngine, Vec<Arc<Adder>>) {
    let engine = MainEngine::new(None);
    let adders: Vec<_> = (0..count)
        .map(|n| Arc::new(Adder { name: format!("adder{n}"), ..Adder::default() }))
        .collect();
    adders.iter().for_each(|adder| engine.add_plugin(adder.clone()).unwrap());
    engine.start().unwrap();
    (engine, adders)
}

/// Its bus sleeps through a stop, which is not part of any figure.
fn stop_bus(engine: MainEngine) {
    std::thread::spawn(move || engine.close_all(TIMEOUT));
}

pub fn ask_by_name(count: u64) -> f64 {
    let (engine, adders) = start(2);
    let (context, begun) = (adders[0].context.get().unwrap(), Instant::now());
    let total = (0..count)
        .map(|number| context.ask::<u64, u64>("adder1", number, TIMEOUT).unwrap())
        .reduce(|_, later| later);
    let time = each(begun, count);
    assert_eq!(total, Some(sum_below(count)));
    stop_bus(engine);
    time
}

pub fn start_and_close(count: u64) -> f64 {
    let begun = Instant::now();
    let (engine, adders) = start(count);
    engine.close(TIMEOUT);
    let time = each(begun, 1);
    assert!(adders.iter().all(|adder| adder.context.get().is_some()));
    stop_bus(engine);
    time
}
