//! An actor starts a task for each message, and adds up their outputs. The tasks do no work.

use std::time::Instant;

use ek_core::prelude::*;
use tokio::sync::mpsc;

use super::{in_both_placements, on_tokio};
use crate::engines;
use crate::work::{MAILBOX, each, sum_below};

macro_rules! program {
    ([$($keys:tt)*] $($sending:tt)*) => {
        #[plugin($($keys)*)]
        struct Starter(u64);

        #[handlers]
        impl Starter {
            #[on_notice]
            fn start(&mut self, ctx: &Ctx<Self>, number: u64) {
                ctx.task(async move { number }, |starter, _, number| {
                    starter.0 += number;
                    Ok(())
                });
            }

            #[on_req]
            fn sum(&self) -> u64 {
                self.0
            }
        }

        pub fn run(count: u64) -> f64 {
            let engine = engines::builder().plugin(Starter(0)).start().unwrap();
            let starter = engine.get::<Starter>().unwrap();
            let begun = Instant::now();
            (0..count).for_each(|number| starter.start(number).send().unwrap());
            engine.settle().unwrap();
            let time = each(begun, count);
            assert_eq!(starter.sum().wait(), Ok(sum_below(count)));
            engine.close().unwrap();
            time
        }
    };
}
in_both_placements!(program);

pub fn by_hand(count: u64) -> f64 {
    on_tokio(async move {
        let (starter, mut mailbox) = mpsc::channel::<u64>(MAILBOX);
        let (finished, mut outputs) = mpsc::unbounded_channel::<u64>();
        let begun = Instant::now();
        tokio::spawn(async move {
            for number in 0..count {
                starter.send(number).await.unwrap();
            }
        });
        let (mut sum, mut left) = (0, count);
        while left > 0 {
            tokio::select! {
                biased;
                Some(number) = outputs.recv() => {
                    sum += number;
                    left -= 1;
                }
                Some(number) = mailbox.recv() => {
                    let finished = finished.clone();
                    tokio::spawn(async move { finished.send(number).unwrap() });
                }
            }
        }
        assert_eq!(sum, sum_below(count));
        each(begun, count)
    })
}
