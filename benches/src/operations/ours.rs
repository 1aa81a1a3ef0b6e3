//! Drives ek-core through the single operations.

use std::time::Instant;

use ek_core::prelude::*;
use ek_core::{EngineBuilder, SendCall};

use super::Work;
use super::plugins::{Adder, AdderRef, Driver, DriverRef};
use crate::engines::{self, LONG, start_with_many};
use crate::work::{each, nanoseconds_since, percentile, sum_below};

struct Running {
    engine: MainEngine,
    adders: Vec<AdderRef>,
    drivers: Vec<DriverRef>,
}

impl Running {
    fn start(adders: usize, drivers: usize) -> Self {
        Self::start_with(engines::builder(), adders, drivers)
    }

    fn start_with(mut builder: EngineBuilder, adders: usize, drivers: usize) -> Self {
        let names: Vec<_> = (0..drivers).map(|at| format!("driver{at}")).collect();
        for name in &names {
            builder = builder.plugin_as(name, Driver);
        }
        let (engine, adders) = start_with_many(builder, adders, |_| Adder::default());
        let drivers = names.iter().map(|name| engine.get_named::<Driver>(name).unwrap()).collect();
        Self { engine, adders, drivers }
    }

    /// Waits for the drivers, and returns what the adders have added up.
    fn total(&self) -> u64 {
        for driver in &self.drivers {
            driver.finished().timeout(LONG).wait().unwrap();
        }
        self.adders.iter().map(|adder| adder.add(0).wait().unwrap()).sum()
    }

    /// Gives each driver its `task`, and returns the time for each of `count` operations.
    fn time(&self, count: u64, expected: u64, task: impl Fn(&DriverRef) -> SendCall) -> f64 {
        let begun = Instant::now();
        for driver in &self.drivers {
            task(driver).send().unwrap();
        }
        assert_eq!(self.total(), expected, "ek-core lost mail");
        let time = each(begun, count);
        self.engine.close().unwrap();
        time
    }
}

pub fn measure(work: Work, count: u64) -> f64 {
    match work {
        Work::Ask { awaited } => asks(awaited, count),
        Work::Notices { senders } => notices(senders, count),
        Work::Broadcast { subscribers } => broadcasts(subscribers, count),
        Work::Ring { size } => ring(size, count),
        Work::Paced { awaited, percentile } => paced(awaited, percentile, count),
    }
}

fn asks(awaited: bool, count: u64) -> f64 {
    let running = Running::start(1, 1);
    running.time(count, sum_below(count), |driver| {
        let adder = running.adders[0].clone();
        if awaited { driver.awaited_asks(adder, count) } else { driver.waited_asks(adder, count) }
    })
}

pub fn ask_by_name(count: u64) -> f64 {
    Running::start(1, 1).time(count, sum_below(count), |driver| driver.asks_by_name(count))
}

fn notices(senders: usize, count: u64) -> f64 {
    let running = Running::start(1, senders);
    let share = count / senders as u64;
    let expected = sum_below(share) * senders as u64;
    running.time(count, expected, |driver| driver.notices(running.adders[0].clone(), share))
}

fn broadcasts(subscribers: usize, count: u64) -> f64 {
    let expected = sum_below(count) * subscribers as u64;
    Running::start(subscribers, 1).time(count, expected, |driver| driver.broadcasts(count))
}

fn ring(size: usize, count: u64) -> f64 {
    let running = Running::start(size, 0);
    let (done, finished) = std::sync::mpsc::channel();
    for (at, adder) in running.adders.iter().enumerate() {
        adder.link(running.adders[(at + 1) % size].clone(), done.clone()).wait().unwrap();
    }
    let begun = Instant::now();
    running.adders[0].pass(count - 1).send().unwrap();
    finished.recv_timeout(LONG).unwrap();
    let time = each(begun, count);
    assert_eq!(running.total(), count, "ek-core lost mail");
    running.engine.close().unwrap();
    time
}

fn paced(awaited: bool, wanted: usize, count: u64) -> f64 {
    let mut builder = engines::builder();
    if awaited {
        // The driver sleeps in its handler, so on the pool its ask would go to another thread.
        builder = builder.shared_with("driver0", "group").shared_with("adder0", "group");
    }
    let running = Running::start_with(builder, 1, 1);
    let times =
        running.drivers[0].paced(running.adders[0].clone(), awaited, count).timeout(LONG).wait();
    running.engine.close().unwrap();
    percentile(times.unwrap().unwrap(), wanted)
}

pub fn start_and_close(count: u64) -> f64 {
    let begun = Instant::now();
    let engine = Running::start(count as usize, 0).engine;
    engine.close().unwrap();
    let time = nanoseconds_since(begun);
    let exited = engine.stats().plugins.iter().filter(|it| it.state == PluginState::Exited).count();
    assert_eq!(exited as u64, count + 1, "the adders and the log have exited");
    time
}
