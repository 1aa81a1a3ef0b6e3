//! The contract of the child processes in the tests, and the host's side of it.

use ek_core::prelude::*;
use ek_process::{Contract, Terms};
use serde::{Deserialize, Serialize};

use crate::Trace;

/// What a child takes. It answers each with a [`Tock`].
#[derive(Serialize, Deserialize)]
pub struct Tick {
    /// The tock's number. The child fails if it is [`UNLUCKY`].
    pub number: u64,
    /// Makes it larger.
    pub padding: String,
}

/// What a child publishes.
#[derive(Serialize, Deserialize)]
pub struct Tock(pub u64);

/// The number of a tick that cannot be handled.
pub const UNLUCKY: u64 = 1 << 40;

/// What a child provides.
#[service]
pub trait Work {
    /// Their sum.
    #[on_req]
    fn add(&mut self, a: u64, b: u64) -> u64;

    /// The text, that many times.
    #[on_req]
    fn repeat(&mut self, text: String, times: usize) -> String;

    /// Has the host record the number.
    #[on_notice]
    fn note(&mut self, number: u64);

    /// Does as it is told, and says what came of it.
    #[on_req]
    fn obey(&mut self, order: String) -> String;
}

/// What a child may use.
#[service]
pub trait Ledger {
    /// Records the number, and returns how many there are.
    #[on_req]
    fn record(&mut self, number: u64) -> usize;
}

/// The contract.
pub struct Hired;

impl Contract for Hired {
    fn terms() -> Terms {
        Terms::new()
            .provides::<dyn Work>("work")
            .uses::<dyn Ledger>("ledger")
            .takes::<Tick>("tick")
            .publishes::<Tock>("tock")
    }
}

/// What only a child in Rust provides.
#[service]
pub trait Patient {
    /// Answers with the number of the next `release`.
    #[on_req]
    fn hold(&mut self, reply: Reply<u64>);

    /// Answers all that are held, and returns how many they were.
    #[on_req]
    fn release(&mut self, number: u64) -> usize;
}

/// The contract of that.
pub struct Waiter;

impl Contract for Waiter {
    fn terms() -> Terms {
        Terms::new().provides::<dyn Patient>("patient")
    }
}

/// The contract of a child that publishes what it takes.
pub struct Echo;

impl Contract for Echo {
    fn terms() -> Terms {
        Terms::new().takes::<Tock>("tock").publishes::<Tock>("tock")
    }
}

/// Keeps all that a child sends to its host.
#[plugin(manual, provides = [Ledger])]
#[derive(Clone, Default)]
pub struct Books {
    /// The numbers that were recorded.
    pub records: Trace<u64>,
    /// Those of the tocks.
    pub tocks: Trace<u64>,
}

#[handlers]
impl Ledger for Books {
    fn record(&mut self, number: u64) -> usize {
        self.records.push(number);
        self.records.all().len()
    }
}

#[handlers]
impl Books {
    #[on_event]
    fn tock(&mut self, tock: &Tock) {
        self.tocks.push(tock.0);
    }
}
