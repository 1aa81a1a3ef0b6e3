//! Programs in simulation.

use std::time::{Duration, Instant, SystemTime};

use ek_core::Simulation;
use ek_core::prelude::*;

use crate::engines;
use crate::work::{each, sum_below};

struct Tick(u64);
struct Signal(u64);
struct Order(u64);

#[plugin(manual, publishes = [Signal])]
struct Indicator;

#[handlers]
impl Indicator {
    #[on_event]
    fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), SendError> {
        ctx.publish(Signal(tick.0)).send()
    }
}

#[plugin(manual, publishes = [Order])]
struct Strategy;

#[handlers]
impl Strategy {
    #[on_event]
    fn signal(&mut self, ctx: &Ctx<Self>, signal: &Signal) -> Result<(), SendError> {
        ctx.publish(Order(signal.0)).send()
    }
}

#[plugin(manual)]
#[derive(Default)]
struct Book(u64);

#[handlers]
impl Book {
    #[on_event]
    fn order(&mut self, order: &Order) {
        self.0 += order.0;
    }

    #[on_req]
    fn add(&mut self, number: u64) -> u64 {
        self.0 += number;
        self.0
    }
}

/// Moves time on before each event, as a back-test does.
fn feed<T: ek_core::Broadcast>(
    simulation: &Simulation,
    event: impl Fn(u64) -> T,
    count: u64,
) -> f64 {
    let begun = Instant::now();
    for number in 0..count {
        simulation.advance_to(SystemTime::UNIX_EPOCH + Duration::from_millis(number)).unwrap();
        simulation.publish(event(number)).unwrap();
    }
    let time = each(begun, count);
    assert_eq!(simulation.engine().get::<Book>().unwrap().add(0).wait(), Ok(sum_below(count)));
    time
}

pub fn chain(seed: u64, count: u64) -> f64 {
    let builder = engines::builder().plugin(Indicator).plugin(Strategy).with::<Book>();
    feed(&builder.simulate(SystemTime::UNIX_EPOCH, seed).unwrap(), Tick, count)
}

#[plugin(manual, deps = [Book])]
struct Asker;

#[handlers]
impl Asker {
    #[on_event]
    fn blocks(&mut self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), AskError> {
        ctx.dep::<Book>().add(tick.0).wait().map(drop)
    }

    #[on_event]
    async fn awaits(&mut self, ctx: &Ctx<Self>, signal: &Signal) -> Result<(), AskError> {
        ctx.dep::<Book>().add(signal.0).await.map(drop)
    }
}

pub fn asks(blocks: bool, count: u64) -> f64 {
    let builder = engines::builder().plugin(Asker).with::<Book>();
    let simulation = builder.simulate(SystemTime::UNIX_EPOCH, 0).unwrap();
    if blocks { feed(&simulation, Tick, count) } else { feed(&simulation, Signal, count) }
}

#[plugin(manual, publishes = [Order])]
struct Minutes;

#[handlers]
impl Minutes {
    #[on_timer(every = "1m")]
    fn minute(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.publish(Order(1)).send()
    }
}

/// Each day has a simulation of its own, whose start and close count too.
pub fn days(count: u64) -> f64 {
    let begun = Instant::now();
    for _ in 0..count {
        let builder = engines::builder().plugin(Minutes).with::<Book>();
        let simulation = builder.simulate(SystemTime::UNIX_EPOCH, 0).unwrap();
        simulation.advance(Duration::from_secs(24 * 3600)).unwrap();
        assert_eq!(simulation.engine().get::<Book>().unwrap().add(0).wait(), Ok(24 * 60));
    }
    each(begun, count)
}
