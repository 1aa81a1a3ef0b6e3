//! A producer sends numbers to a counter as fast as it can.
//!
//! The counter reports after the last number. Savina asks it for its total instead, but in xtra that
//! request could pass the numbers.

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter, Tally};
use crate::engines;
use crate::work::sum_below;

fn expected(count: u64) -> Expected {
    Expected { reports: 1, sum: sum_below(count) }
}

#[plugin(manual, deps = [Counter])]
struct Source;

#[handlers]
impl Source {
    #[on_notice]
    fn produce(&mut self, ctx: &Ctx<Self>, count: u64) -> Result<(), SendError> {
        for number in 0..count {
            ctx.dep::<Counter>().add(number).send()?;
        }
        Ok(())
    }
}

#[plugin(manual)]
struct Counter {
    tally: Tally,
    reporter: Reporter,
}

#[handlers]
impl Counter {
    #[on_notice]
    fn add(&mut self, number: u64) -> Result<(), BoxError> {
        if let Some(sum) = self.tally.add(number) {
            self.reporter.send(sum)?;
        }
        Ok(())
    }
}

pub fn ours(count: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let counter = Counter { tally: Tally::new(count), reporter };
    let engine = engines::builder().plugin(Source).plugin(counter).start().unwrap();
    let source = engine.get::<Source>().unwrap();
    expected(count).time(engine, reports, || source.produce(count).send().unwrap())
}

const SOURCE: usize = 0;
const COUNTER: usize = 1;

pub enum Role {
    Source,
    Counter(Tally),
}

impl Actor for Role {
    /// For the source, how many numbers to send. For the counter, one of them.
    type Message = u64;

    fn handle(&mut self, message: u64, post: &impl Post<u64>) {
        match self {
            Self::Source => {
                for number in 0..message {
                    post.send(COUNTER, number);
                }
            }
            Self::Counter(tally) => {
                if let Some(sum) = tally.add(message) {
                    post.report(sum);
                }
            }
        }
    }
}

pub fn script(count: u64) -> Script<Role> {
    Script {
        actors: vec![Role::Source, Role::Counter(Tally::new(count))],
        opening: vec![(SOURCE, count)],
        expected: expected(count),
    }
}
