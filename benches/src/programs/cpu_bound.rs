//! Eight workers are dealt jobs of 20 to 40 µs, and send each result to one collector.

use std::hint::black_box;
use std::time::Instant;

use ek_core::prelude::*;
use tokio::sync::mpsc;

use super::{in_both_placements, on_tokio};
use crate::engines::{self, start_with_many};
use crate::work::{MAILBOX, each};

const WORKERS: usize = 8;
const STEPS: u64 = 20_000;
/// Jobs repeat, so that checking them takes less time than doing them.
const DISTINCT_JOBS: u64 = 16;

/// A chain of hashes, in which each step needs the one before. It is never inlined, so that every
/// entry runs the same machine code.
#[inline(never)]
fn compute(job: u64) -> u64 {
    let mut hash = black_box(job % DISTINCT_JOBS + 1);
    for _ in 0..STEPS {
        hash = (hash ^ (hash >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    hash >> 32
}

fn check(count: u64, total: u64) {
    let results: Vec<_> = (0..DISTINCT_JOBS).map(compute).collect();
    assert_eq!(total, results.iter().cycle().take(count as usize).sum::<u64>());
}

macro_rules! program {
    ([$($keys:tt)*] [$($async:tt)?] [$($send:tt)*]) => {
        #[plugin($($keys)*)]
        struct Collector {
            total: u64,
        }

        #[handlers]
        impl Collector {
            #[on_notice]
            fn add(&mut self, result: u64) {
                self.total += result;
            }

            #[on_req]
            fn total(&self) -> u64 {
                self.total
            }
        }

        #[plugin($($keys)*, deps = [Collector])]
        struct Worker;

        #[handlers]
        impl Worker {
            #[on_notice]
            $($async)? fn work(&mut self, ctx: &Ctx<Self>, job: u64) -> Result<(), SendError> {
                ctx.dep::<Collector>().add(compute(job))$($send)*
            }

            /// Answered once all that was sent before it is done.
            #[on_req]
            fn finished(&self) {}
        }

        pub fn run(count: u64) -> f64 {
            let builder = engines::builder().plugin(Collector { total: 0 });
            let (engine, workers) = start_with_many(builder, WORKERS, |_| Worker);
            let collector = engine.get::<Collector>().unwrap();
            let begun = Instant::now();
            for (job, worker) in (0..count).zip(workers.iter().cycle()) {
                worker.work(job).send().unwrap();
            }
            for worker in &workers {
                worker.finished().wait().unwrap();
            }
            let total = collector.total().wait().unwrap();
            let time = each(begun, count);
            check(count, total);
            engine.close().unwrap();
            time
        }
    };
}
in_both_placements!(program);

fn spawn_worker(collector: mpsc::Sender<u64>) -> mpsc::Sender<u64> {
    let (worker, mut jobs) = mpsc::channel(MAILBOX);
    tokio::spawn(async move {
        while let Some(job) = jobs.recv().await {
            collector.send(compute(job)).await.unwrap();
        }
    });
    worker
}

pub fn by_hand(count: u64) -> f64 {
    on_tokio(async move {
        let (collector, mut results) = mpsc::channel(MAILBOX);
        let workers: Vec<_> = std::iter::repeat_n(collector, WORKERS).map(spawn_worker).collect();
        let collecting = tokio::spawn(async move {
            let mut total = 0;
            while let Some(result) = results.recv().await {
                total += result;
            }
            total
        });
        let begun = Instant::now();
        for (job, worker) in (0..count).zip(workers.iter().cycle()) {
            worker.send(job).await.unwrap();
        }
        drop(workers);
        let total = collecting.await.unwrap();
        let time = each(begun, count);
        check(count, total);
        time
    })
}
