//! A real `nats-server` on loopback, and a service to carry over it.

mod server;

use std::time::Duration;

use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_nats::{Nats, Settings};

use crate::{Gate, PATIENCE, Trace};
pub use server::Server;

/// For an engine with these settings.
pub fn with(settings: Settings) -> EngineBuilder {
    MainEngine::builder().ask_timeout(PATIENCE).plugin(Nats::new(settings))
}

/// What the tests export.
#[service]
pub trait Calc {
    /// The sum. It panics on overflow.
    #[on_req]
    fn add(&mut self, a: u64, b: u64) -> u64;

    /// The provider's process.
    #[on_req]
    fn process(&mut self) -> u32;

    /// The text, so many times.
    #[on_req]
    fn repeat(&mut self, text: String, times: usize) -> String;

    /// The inverse.
    #[on_req]
    fn invert(&mut self, number: Option<Option<f64>>) -> Option<f64>;

    /// Answers with `number`, once so many are waiting.
    #[on_req]
    fn gather(&mut self, number: u64, count: usize, reply: Reply<u64>);

    /// How long its asker will wait.
    #[on_req]
    fn patience(&mut self, reply: Reply<Duration>);

    /// Records the number, once the gate is open.
    #[on_notice(batch = 4)]
    fn note(&mut self, numbers: Vec<u64>);

    /// Left out, so that it need not cross.
    #[cfg(any())]
    #[on_notice]
    fn absent(&mut self, gate: Gate);
}

/// Its provider.
#[plugin(manual, provides = [Calc])]
#[derive(Default)]
pub struct Machine {
    /// What `add` and `note` have been given.
    pub seen: Trace<u64>,
    /// For `note`.
    pub gate: Gate,
    /// Those that `gather` holds.
    pub waiting: Vec<(u64, Reply<u64>)>,
}

#[handlers]
impl Calc for Machine {
    fn add(&mut self, a: u64, b: u64) -> u64 {
        self.seen.push(a);
        a.checked_add(b).expect("too much")
    }

    fn process(&mut self) -> u32 {
        std::process::id()
    }

    fn repeat(&mut self, text: String, times: usize) -> String {
        text.repeat(times)
    }

    fn invert(&mut self, number: Option<Option<f64>>) -> Option<f64> {
        Some(1.0 / number??)
    }

    fn gather(&mut self, number: u64, count: usize, reply: Reply<u64>) {
        self.seen.push(number);
        self.waiting.push((number, reply));
        if self.waiting.len() >= count {
            self.waiting.drain(..).rev().for_each(|(number, reply)| reply.send(number));
        }
    }

    fn patience(&mut self, ctx: &Ctx<Self>, reply: Reply<Duration>) {
        let left = ctx.time_left(&reply);
        reply.send(left);
    }

    fn note(&mut self, numbers: Vec<u64>) {
        self.gate.pass();
        numbers.into_iter().for_each(|number| self.seen.push(number));
    }
}
