//! One actor sends a ping, waits for the pong, and sends the next.

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter};
use crate::engines;
use crate::work::sum_below;

/// Pings are numbered from 0, and each pong has its ping's number.
pub struct Rally {
    length: u64,
    sum: u64,
}

impl Rally {
    fn new(length: u64) -> Self {
        Self { length, sum: 0 }
    }

    /// Counts a pong, and returns the next ping if there is one.
    fn after(&mut self, pong: u64) -> Option<u64> {
        self.sum += pong;
        (pong + 1 < self.length).then_some(pong + 1)
    }
}

fn expected(pings: u64) -> Expected {
    Expected { reports: 1, sum: sum_below(pings) }
}

#[plugin(manual, deps = [Ponger])]
struct Pinger {
    rally: Rally,
    reporter: Reporter,
}

#[handlers]
impl Pinger {
    #[on_notice]
    fn pong(&mut self, ctx: &Ctx<Self>, number: u64) -> Result<(), BoxError> {
        match self.rally.after(number) {
            Some(next) => ctx.dep::<Ponger>().ping(next).send()?,
            None => self.reporter.send(self.rally.sum)?,
        }
        Ok(())
    }
}

#[plugin(manual)]
struct Ponger {
    pinger: Option<PingerRef>,
}

#[handlers]
impl Ponger {
    #[on_req]
    fn link(&mut self, pinger: PingerRef) {
        self.pinger = Some(pinger);
    }

    #[on_notice]
    fn ping(&mut self, number: u64) -> Result<(), BoxError> {
        Ok(self.pinger.as_ref().ok_or("not linked")?.pong(number).send()?)
    }
}

pub fn ours(pings: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let pinger = Pinger { rally: Rally::new(pings), reporter };
    let engine = engines::builder().plugin(pinger).plugin(Ponger { pinger: None }).start().unwrap();
    let ponger = engine.get::<Ponger>().unwrap();
    ponger.link(engine.get::<Pinger>().unwrap()).wait().unwrap();
    expected(pings).time(engine, reports, || ponger.ping(0).send().unwrap())
}

const PINGER: usize = 0;
const PONGER: usize = 1;

pub enum Role {
    Pinger(Rally),
    Ponger,
}

impl Actor for Role {
    type Message = u64;

    fn handle(&mut self, number: u64, post: &impl Post<u64>) {
        match self {
            Self::Pinger(rally) => match rally.after(number) {
                Some(next) => post.send(PONGER, next),
                None => post.report(rally.sum),
            },
            Self::Ponger => post.send(PINGER, number),
        }
    }
}

pub fn script(pings: u64) -> Script<Role> {
    Script {
        actors: vec![Role::Pinger(Rally::new(pings)), Role::Ponger],
        opening: vec![(PONGER, 0)],
        expected: expected(pings),
    }
}
