//! Whole programs, beside the same ones written by hand on tokio's default runtime.
//!
//! Each file has one program, in both forms. By hand, an actor is a task with a bounded channel, and
//! a reply is a oneshot. A plugin that is timed in both placements is written once, in a macro.

mod askers;
mod chain;
mod cpu_bound;
mod pipeline;
pub mod ring;
mod tasks;
mod trading;

use crate::row::{Entry, Form, Group, Row};
use crate::work::BY_HAND;

/// Makes the modules `default` and `shared` from the macro `$program`. It is given the keys of its
/// plugins, what comes before a sending handler's `fn`, and what finishes a send.
macro_rules! in_both_placements {
    ($program:ident) => {
        pub mod default {
            use super::*;
            $program!([manual] [] [.send()]);
        }

        pub mod shared {
            use super::*;
            $program!([manual, shared] [async] [.await]);
        }
    };
}
use in_both_placements;

type Run = fn(u64) -> f64;

pub fn group() -> Group {
    let rows = [rings(), paced(), streams(), chains(), asks(), tasks(), jobs(), vec![trading()]];
    Group {
        name: "Whole programs",
        caption: "A time is for one hop, line, chain, ask, task or job. The trading example's is for all \
                  of it, from start to close.",
        form: Form::List,
        charted: true,
        rows: rows.into_iter().flatten().collect(),
    }
}

/// One program, and what its rows have in common.
struct Shape {
    name: &'static str,
    count: u64,
    by_hand: Run,
}

impl Shape {
    fn row(&self, variant: &str, ours: Run, target: f64) -> Row {
        Row::new(format!("{}, {variant}", self.name), self.count, ours)
            .beside(BY_HAND, self.by_hand)
            .times_as_fast(target)
    }

    fn both(&self, default: Run, shared: Run, target: f64) -> Vec<Row> {
        vec![self.row("default", default, target), self.row("shared", shared, target)]
    }
}

fn rings() -> Vec<Row> {
    let shape = Shape { name: "Ring of 50", count: 500_000, by_hand: ring::by_hand };
    shape.both(
        |hops| ring::default::run(ring::SIZE, hops),
        |hops| ring::shared::run(ring::SIZE, hops),
        2.0,
    )
}

fn paced() -> Vec<Row> {
    let shape = Shape { name: "Six stages, latency", count: 300, by_hand: pipeline::paced_by_hand };
    shape.both(pipeline::default::paced, pipeline::shared::paced, 0.8)
}

fn streams() -> Vec<Row> {
    let shape =
        Shape { name: "Six stages, stream", count: 200_000, by_hand: pipeline::stream_by_hand };
    shape.both(pipeline::default::stream, pipeline::shared::stream, 2.0)
}

fn chains() -> Vec<Row> {
    let shape = Shape { name: "Chain of four asks", count: 50_000, by_hand: chain::by_hand };
    vec![
        shape.row("awaited, default", chain::default::awaited, 2.5),
        shape.row("awaited, shared", chain::shared::awaited, 2.5),
        shape.row("inline", chain::inline, 8.0),
        // Each link holds a thread while it waits, so the target is only a floor.
        Shape { count: 10_000, ..shape }.row("plain .wait()", chain::waited, 0.07),
    ]
}

fn asks() -> Vec<Row> {
    let shape = Shape { name: "Four tasks asking", count: 100_000, by_hand: askers::by_hand };
    let mutex = Entry::new("`Arc<Mutex<T>>`", askers::mutex);
    let mut rows = shape.both(askers::default::run, askers::shared::run, 1.0);
    rows.push(shape.row("inline", askers::inline, 5.0).limit(mutex));
    rows
}

fn tasks() -> Vec<Row> {
    let shape = Shape { name: "A task for each message", count: 200_000, by_hand: tasks::by_hand };
    shape.both(tasks::default::run, tasks::shared::run, 1.0)
}

fn jobs() -> Vec<Row> {
    let shape =
        Shape { name: "Eight CPU-bound plugins", count: 8_000, by_hand: cpu_bound::by_hand };
    shape.both(cpu_bound::default::run, cpu_bound::shared::run, 0.95)
}

fn trading() -> Row {
    Row::new("The trading example", 1, |_| trading::ours()).beside(BY_HAND, |_| trading::by_hand())
}

/// Runs `program` as a task of tokio's default runtime. On the thread that calls `block_on`, each
/// of its messages would have to wake another thread.
fn on_tokio<T: Send + 'static>(program: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(program)).unwrap()
}
