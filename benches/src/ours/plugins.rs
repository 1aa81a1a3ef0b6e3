//! The plugins, written as a user would write them.

use std::sync::Arc;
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
            _ => next.pass(hops - 1).try_send()?,
        }
        Ok(())
    }

    #[on_req]
    fn pin(&self) {
        crate::machine::pin_to_one_core();
    }
}

/// Blocks on a thread of its own, and awaits on a shared worker.
#[plugin(manual, publishes = [Number])]
pub struct Driver {
    pub blocks: bool,
}

#[handlers]
impl Driver {
    #[on_notice]
    async fn asks(&self, adder: AdderRef, count: u64) -> Result<(), AskError> {
        for number in 0..count {
            if self.blocks {
                adder.add(number).wait()?
            } else {
                adder.add(number).await?
            };
        }
        Ok(())
    }

    #[on_notice]
    fn asks_by_name(&self, ctx: &Ctx<Self>, count: u64) -> Result<(), AskError> {
        (0..count).try_for_each(|number| ctx.ask::<u64>("adder0.add", number).wait().map(drop))
    }

    #[on_notice]
    async fn notices(&self, adder: AdderRef, count: u64) -> Result<(), SendError> {
        for number in 0..count {
            if self.blocks { adder.tell(number).send()? } else { adder.tell(number).await? }
        }
        Ok(())
    }

    #[on_notice]
    async fn broadcasts(&self, ctx: &Ctx<Self>, count: u64) -> Result<(), SendError> {
        for number in (0..count).map(Number) {
            if self.blocks { ctx.publish(number).send()? } else { ctx.publish(number).await? }
        }
        Ok(())
    }

    #[on_req]
    async fn paced(&self, adder: AdderRef, count: u64) -> Result<Vec<Duration>, AskError> {
        let mut times = Vec::new();
        for number in 0..count {
            std::thread::sleep(PACE);
            let begun = Instant::now();
            let total =
                if self.blocks { adder.add(number).wait()? } else { adder.add(number).await? };
            assert_eq!(total, sum_below(number + 1));
            times.push(begun.elapsed());
        }
        Ok(times)
    }

    /// Answered once all that was sent before it is done.
    #[on_req]
    fn finished(&self) {}

    #[on_req]
    fn pin(&self) {
        crate::machine::pin_to_one_core();
    }
}

/// Passes a token to any of the others, in no order that repeats.
#[plugin(manual)]
#[derive(Default)]
pub struct Juggler {
    caught: u64,
    troupe: Option<(Arc<[JugglerRef]>, std::sync::mpsc::Sender<()>)>,
}

#[handlers]
impl Juggler {
    #[on_req]
    fn join(&mut self, all: Arc<[JugglerRef]>, done: std::sync::mpsc::Sender<()>) {
        self.troupe = Some((all, done));
    }

    #[on_notice]
    fn catch(&mut self, hops: u64, place: usize) -> Result<(), BoxError> {
        self.caught += 1;
        let (all, done) = self.troupe.as_ref().ok_or("not joined")?;
        let skip = fastrand::Rng::with_seed(hops).usize(1..all.len());
        let next = if place + skip < all.len() { place + skip } else { place + skip - all.len() };
        match hops {
            0 => done.send(())?,
            _ => all[next].catch(hops - 1, next).try_send()?,
        }
        Ok(())
    }

    #[on_req]
    fn leave(&mut self) -> u64 {
        self.troupe = None;
        self.caught
    }
}
