//! The plugins, written as a user would write them.

use std::time::{Duration, Instant};

use ek_core::prelude::*;

use crate::work::{PACE, sum_below};

pub struct Number(u64);

#[plugin(manual)]
#[derive(Default)]
pub struct Adder {
    total: u64,
    link: Option<(AdderRef, std::sync::mpsc::Sender<()>)>,
}

#[handlers]
impl Adder {
    #[on_req]
    fn add(&mut self, number: u64) -> u64 {
        self.total += number;
        self.total
    }

    #[on_notice]
    fn tell(&mut self, number: u64) {
        self.total += number;
    }

    #[on_event]
    fn hear(&mut self, number: &Number) {
        self.total += number.0;
    }

    #[on_req]
    fn link(&mut self, next: AdderRef, done: std::sync::mpsc::Sender<()>) {
        self.link = Some((next, done));
    }

    #[on_notice]
    fn pass(&mut self, hops: u64) -> Result<(), BoxError> {
        self.total += 1;
        let (next, done) = self.link.as_ref().ok_or("not linked")?;
        match hops {
            0 => done.send(())?,
            _ => next.pass(hops - 1).send()?,
        }
        Ok(())
    }
}

#[plugin(manual, publishes = [Number])]
pub struct Driver;

#[handlers]
impl Driver {
    #[on_notice]
    fn waited_asks(&self, adder: AdderRef, count: u64) -> Result<(), AskError> {
        for number in 0..count {
            adder.add(number).wait()?;
        }
        Ok(())
    }

    #[on_notice]
    async fn awaited_asks(&self, adder: AdderRef, count: u64) -> Result<(), AskError> {
        for number in 0..count {
            adder.add(number).await?;
        }
        Ok(())
    }

    #[on_notice]
    fn asks_by_name(&self, ctx: &Ctx<Self>, count: u64) -> Result<(), AskError> {
        for number in 0..count {
            ctx.ask::<u64>("adder0.add", number).wait()?;
        }
        Ok(())
    }

    #[on_notice]
    fn notices(&self, adder: AdderRef, count: u64) -> Result<(), SendError> {
        for number in 0..count {
            adder.tell(number).send()?;
        }
        Ok(())
    }

    #[on_notice]
    fn broadcasts(&self, ctx: &Ctx<Self>, count: u64) -> Result<(), SendError> {
        for number in 0..count {
            ctx.publish(Number(number)).send()?;
        }
        Ok(())
    }

    #[on_req]
    async fn paced(
        &self,
        adder: AdderRef,
        awaited: bool,
        count: u64,
    ) -> Result<Vec<Duration>, AskError> {
        let mut times = Vec::new();
        for number in 0..count {
            std::thread::sleep(PACE);
            let begun = Instant::now();
            let ask = adder.add(number);
            let total = if awaited { ask.await? } else { ask.wait()? };
            assert_eq!(total, sum_below(number + 1));
            times.push(begun.elapsed());
        }
        Ok(times)
    }

    /// Answered once all that was sent before it is done.
    #[on_req]
    fn finished(&self) {}
}
