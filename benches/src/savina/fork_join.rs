//! A source sends to each worker in turn, and a worker does a tiny computation for each message.

use std::hint::black_box;

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter, Tally};
use crate::engines::{self, start_with_many};
use crate::work::sum_below;

const WORKERS: usize = 60;

pub fn compute() {
    let sine = black_box(37.2_f64).sin();
    assert!(sine * sine > 0.0);
}

fn expected(each: u64) -> Expected {
    Expected { reports: WORKERS, sum: WORKERS as u64 * sum_below(each) }
}

#[plugin(manual)]
struct Source;

#[handlers]
impl Source {
    #[on_notice]
    fn produce(&mut self, workers: Vec<WorkerRef>, each: u64) -> Result<(), SendError> {
        for number in 0..each {
            for worker in &workers {
                worker.work(number).send()?;
            }
        }
        Ok(())
    }
}

#[plugin(manual)]
struct Worker {
    tally: Tally,
    reporter: Reporter,
}

#[handlers]
impl Worker {
    #[on_notice]
    fn work(&mut self, number: u64) -> Result<(), BoxError> {
        compute();
        if let Some(sum) = self.tally.add(number) {
            self.reporter.send(sum)?;
        }
        Ok(())
    }
}

pub fn ours(each: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let worker = |_| Worker { tally: Tally::new(each), reporter: reporter.clone() };
    let (engine, workers) = start_with_many(engines::builder().plugin(Source), WORKERS, worker);
    let source = engine.get::<Source>().unwrap();
    expected(each).time(engine, reports, || source.produce(workers, each).send().unwrap())
}

const SOURCE: usize = WORKERS;

pub enum Role {
    Worker(Tally),
    Source,
}

impl Actor for Role {
    /// For the source, how many numbers to send to each worker. For a worker, one of them.
    type Message = u64;

    fn handle(&mut self, message: u64, post: &impl Post<u64>) {
        match self {
            Self::Source => {
                for number in 0..message {
                    for worker in 0..WORKERS {
                        post.send(worker, number);
                    }
                }
            }
            Self::Worker(tally) => {
                compute();
                if let Some(sum) = tally.add(message) {
                    post.report(sum);
                }
            }
        }
    }
}

pub fn script(each: u64) -> Script<Role> {
    let workers = (0..WORKERS).map(|_| Role::Worker(Tally::new(each)));
    Script {
        actors: workers.chain([Role::Source]).collect(),
        opening: vec![(SOURCE, each)],
        expected: expected(each),
    }
}
