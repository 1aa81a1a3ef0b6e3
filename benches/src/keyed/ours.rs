//! The programs, as keyed plugins.

use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use ek_core::prelude::*;

use super::{Program, fibonacci, tree_of};
use crate::engines::{self, LONG};
use crate::savina::compute;
use crate::work::{each, sum_below};

/// In a tree, the children of key `k` are `2k` and `2k + 1`.
#[plugin(manual, keyed = u64)]
struct Node {
    reporter: Sender<u64>,
    first_result: Option<u64>,
}

#[handlers]
impl Node {
    #[on_notice]
    fn stay(&mut self, number: u64) -> Result<(), BoxError> {
        Ok(self.reporter.send(number)?)
    }

    #[on_notice]
    fn work(&mut self, ctx: &Ctx<Self>, number: u64) -> Result<(), BoxError> {
        compute();
        ctx.retire();
        Ok(self.reporter.send(number)?)
    }

    #[on_notice]
    async fn find(&mut self, ctx: &Ctx<Self>, index: u64) -> Result<(), BoxError> {
        if index <= 2 {
            return self.finish(ctx, 1).await;
        }
        ctx.me().at(2 * ctx.key()).find(index - 1).await?;
        Ok(ctx.me().at(2 * ctx.key() + 1).find(index - 2).await?)
    }

    #[on_notice]
    async fn found(&mut self, ctx: &Ctx<Self>, result: u64) -> Result<(), BoxError> {
        match self.first_result.replace(result) {
            Some(first) => self.finish(ctx, first + result).await,
            None => Ok(()),
        }
    }

    async fn finish(&mut self, ctx: &Ctx<Self>, result: u64) -> Result<(), BoxError> {
        ctx.retire();
        match ctx.key() / 2 {
            0 => Ok(self.reporter.send(result)?),
            parent => Ok(ctx.me().at(parent).found(result).await?),
        }
    }
}

pub fn run(program: Program, count: u64) -> f64 {
    let (reporter, reports) = channel();
    let node = move |_: &Ctx<Node>| Ok(Node { reporter: reporter.clone(), first_result: None });
    let engine = engines::builder().plugin_with("node", node).start().unwrap();
    let nodes = engine.get::<Node>().unwrap();
    let report = || reports.recv_timeout(LONG).unwrap();
    let begun = Instant::now();
    match program {
        Program::Creation => (0..count).for_each(|key| nodes.at(key).stay(key).send().unwrap()),
        Program::ForkJoin => (0..count).for_each(|key| nodes.at(key).work(key).send().unwrap()),
        Program::Fibonacci => {
            let (index, actors) = tree_of(count);
            nodes.at(1).find(index).send().unwrap();
            assert_eq!(report(), fibonacci(index));
            return each(begun, actors);
        }
    }
    assert_eq!((0..count).map(|_| report()).sum::<u64>(), sum_below(count));
    each(begun, count)
}

macro_rules! adder {
    ($name:ident, $($key:tt)*) => {
        #[plugin($($key)*)]
        #[derive(Default)]
        struct $name(u64);

        #[handlers]
        impl $name {
            #[on_req]
            fn add(&mut self, number: u64) -> u64 {
                self.0 += number;
                number
            }
        }
    };
}

adder!(Plain, manual);
adder!(Each, manual, keyed = u64);

#[plugin(manual, deps = [Plain, Each])]
struct Asker;

#[handlers]
impl Asker {
    #[on_req]
    async fn ask(&mut self, ctx: &Ctx<Self>, keys: Option<u64>, count: u64) -> u64 {
        let (plain, keyed, mut sum) = (ctx.dep::<Plain>(), ctx.dep::<Each>(), 0);
        for number in 0..count {
            let ask =
                keys.map_or_else(|| plain.add(number), |keys| keyed.at(number % keys).add(number));
            sum += ask.await.unwrap();
        }
        sum
    }
}

/// Asks each of this many live keys in turn, or with `None` a plugin that is not keyed.
pub fn asks(keys: Option<u64>, from_a_plugin: bool, count: u64) -> f64 {
    let engine = engines::builder().with::<Plain>().with::<Each>().plugin(Asker).start().unwrap();
    let (plain, keyed) = (engine.get::<Plain>().unwrap(), engine.get::<Each>().unwrap());
    let ask =
        |number| keys.map_or_else(|| plain.add(number), |keys| keyed.at(number % keys).add(number));
    (0..keys.unwrap_or(1).min(count)).for_each(|key| _ = ask(key).wait().unwrap());
    let begun = Instant::now();
    let sum = if from_a_plugin {
        engine.get::<Asker>().unwrap().ask(keys, count).timeout(LONG).wait().unwrap()
    } else {
        (0..count).map(|number| ask(number).wait().unwrap()).sum()
    };
    assert_eq!(sum, sum_below(count));
    each(begun, count)
}
