//! ek-core, through the macros and with default settings.

mod plugins;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ek_core::EngineBuilder;
use ek_core::prelude::*;
use rustix::time::{ClockId, clock_gettime};

use crate::work::{Layout, Work, each, percentile, sum_below};
use plugins::{Adder, AdderRef, Driver, DriverRef, Juggler};

const LONG: Duration = Duration::from_secs(600);

struct Stage {
    engine: MainEngine,
    adders: Vec<AdderRef>,
    drivers: Vec<DriverRef>,
}

fn builder(
    mut builder: EngineBuilder,
    layout: Layout,
    adders: usize,
    drivers: usize,
) -> EngineBuilder {
    let blocks = layout == Layout::Apart;
    let place = |builder: EngineBuilder, name: &str| {
        if blocks { builder } else { builder.shared_with(name, "together") }
    };
    for name in (0..adders).map(|n| format!("adder{n}")) {
        builder = place(builder.plugin_as(&name, Adder::default()), &name);
    }
    for name in (0..drivers).map(|n| format!("driver{n}")) {
        builder = place(builder.plugin_as(&name, Driver { blocks }), &name);
    }
    builder
}

impl Stage {
    fn start(settings: EngineBuilder, layout: Layout, adders: usize, drivers: usize) -> Self {
        #[cfg(feature = "latency")]
        let settings = settings.measure_latency();
        let engine = builder(settings, layout, adders, drivers).start().unwrap();
        let adders =
            (0..adders).map(|n| engine.get_named::<Adder>(&format!("adder{n}")).unwrap()).collect();
        let drivers = (0..drivers)
            .map(|n| engine.get_named::<Driver>(&format!("driver{n}")).unwrap())
            .collect();
        Self { engine, adders, drivers }
    }

    /// Waits for the drivers, and checks what the adders have added up.
    fn finish(self, begun: Instant, count: u64, expected: u64) -> f64 {
        self.drivers.iter().for_each(|driver| driver.finished().timeout(LONG).wait().unwrap());
        let total: u64 = self.adders.iter().map(|adder| adder.add(0).wait().unwrap()).sum();
        let time = each(begun, count);
        assert_eq!(total, expected, "ek-core lost mail");
        self.engine.close().unwrap();
        time
    }

    fn asks(self, count: u64) -> f64 {
        let (pairs, begun) = (self.drivers.len() as u64, Instant::now());
        for (driver, adder) in self.drivers.iter().zip(&self.adders) {
            driver.asks(adder.clone(), count / pairs).send().unwrap();
        }
        self.finish(begun, count, sum_below(count / pairs) * pairs)
    }
}

pub fn measure(work: Work, layout: Layout, count: u64) -> f64 {
    let start = |adders, drivers| Stage::start(MainEngine::builder(), layout, adders, drivers);
    match work {
        Work::Ask { pairs } => start(pairs, pairs).asks(count),
        Work::Notices { senders } => {
            let (stage, share, begun) = (start(1, senders), count / senders as u64, Instant::now());
            stage
                .drivers
                .iter()
                .for_each(|driver| driver.notices(stage.adders[0].clone(), share).send().unwrap());
            stage.finish(begun, count, sum_below(share) * senders as u64)
        }
        Work::Broadcast { subscribers } => {
            let (stage, begun) = (start(subscribers, 1), Instant::now());
            stage.drivers[0].broadcasts(count).send().unwrap();
            stage.finish(begun, count, sum_below(count) * subscribers as u64)
        }
        Work::Ring { size } => {
            let (stage, (done, finished)) = (start(size, 0), std::sync::mpsc::channel());
            for (at, adder) in stage.adders.iter().enumerate() {
                adder.link(stage.adders[(at + 1) % size].clone(), done.clone()).wait().unwrap();
            }
            let begun = Instant::now();
            stage.adders[0].pass(count - 1).send().unwrap();
            finished.recv().unwrap();
            let time = each(begun, count);
            stage.finish(begun, count, count);
            time
        }
        Work::Paced { percentile: wanted } => {
            let stage = start(1, 1);
            let times = stage.drivers[0].paced(stage.adders[0].clone(), count).timeout(LONG).wait();
            percentile(times.unwrap().unwrap(), wanted)
        }
    }
}

pub fn ask_by_name(count: u64) -> f64 {
    let (stage, begun) = (Stage::start(MainEngine::builder(), Layout::Apart, 1, 1), Instant::now());
    stage.drivers[0].asks_by_name(count).send().unwrap();
    stage.finish(begun, count, sum_below(count))
}

/// A token that goes from one shared plugin to another at random.
pub fn juggle(size: usize, count: u64) -> f64 {
    let names = || (0..size).map(|n| format!("juggler{n}"));
    let add = |builder: EngineBuilder, name: String| {
        builder.plugin_as(&name, Juggler::default()).shared_with(&name, "together")
    };
    let engine = names().fold(MainEngine::builder(), add).start().unwrap();
    let all: Arc<[_]> = names().map(|name| engine.get_named::<Juggler>(&name).unwrap()).collect();
    let (done, finished) = std::sync::mpsc::channel();
    all.iter().for_each(|it| it.join(all.clone(), done.clone()).wait().unwrap());
    let begun = Instant::now();
    all[0].catch(count - 1, 0).send().unwrap();
    finished.recv().unwrap();
    let time = each(begun, count);
    assert_eq!(all.iter().map(|it| it.leave().wait().unwrap()).sum::<u64>(), count);
    engine.close().unwrap();
    time
}

/// Asks where spinning cannot help: with more busy plugins than cores, or all pinned to one.
pub fn crowded_asks(pairs: usize, pinned: bool, spinning: bool, count: u64) -> f64 {
    let settings =
        if spinning { MainEngine::builder() } else { MainEngine::builder().without_spinning() };
    let stage = Stage::start(settings, Layout::Apart, pairs, pairs);
    // Pinned after the start, so that the engine must find out for itself.
    if pinned {
        stage.adders.iter().for_each(|adder| adder.pin().wait().unwrap());
        stage.drivers.iter().for_each(|driver| driver.pin().wait().unwrap());
    }
    stage.asks(count)
}

/// The time to start `count` plugins, remove them one by one if asked to, and close.
pub fn life_cycle(layout: Layout, count: u64, removing: bool) -> f64 {
    let begun = Instant::now();
    let engine = builder(MainEngine::builder(), layout, count as usize, 0).start().unwrap();
    if removing {
        (0..count).for_each(|n| drop(engine.remove_plugin(&format!("adder{n}")).unwrap()));
    }
    engine.close().unwrap();
    let time = each(begun, 1);
    let exited = engine.stats().plugins.iter().filter(|it| it.state == PluginState::Exited).count();
    assert_eq!(exited as u64, if removing { 1 } else { count + 1 });
    time
}

/// The CPU time that an engine of both placements uses in `span`, once it has gone quiet.
pub fn idle(span: Duration) -> f64 {
    let stages =
        [Layout::Apart, Layout::OneThread].map(|it| Stage::start(MainEngine::builder(), it, 50, 0));
    for adder in stages.iter().flat_map(|stage| &stage.adders) {
        assert_eq!(adder.add(1).wait(), Ok(1));
    }
    // The watchdog takes a few looks, a second apart, to be sure that nothing is happening.
    std::thread::sleep(span.min(Duration::from_secs(8)));
    let others = || {
        let [process, thread] =
            [ClockId::ProcessCPUTime, ClockId::ThreadCPUTime].map(clock_gettime);
        Duration::try_from(process).unwrap().as_secs_f64()
            - Duration::try_from(thread).unwrap().as_secs_f64()
    };
    let before = others();
    std::thread::sleep(span);
    (others() - before).max(0.0) * 1e9
}
