//! The trading example's own plugins. Its feed starts with the engine and its journal is written at
//! the close, so the time is for the whole program.

#[path = "../../../examples/trading/plugins.rs"]
mod plugins;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use super::on_tokio;
use crate::engines;
use crate::work::{MAILBOX, nanoseconds_since};
use plugins::{Feed, Journal, Orders, Placed, Risk, Strategy, TICKS, TICKS_PER_ORDER, Tick};

const CREDIT: u64 = 1_000_000;

/// Times `program`, and checks the journal that it writes.
fn timed(program: impl FnOnce(&Path)) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.csv");
    let begun = Instant::now();
    program(&path);
    let time = nanoseconds_since(begun);
    let journalled = std::fs::read_to_string(path).unwrap().lines().count();
    assert_eq!(journalled as u64, TICKS / TICKS_PER_ORDER);
    time
}

pub fn ours() -> f64 {
    timed(|path| {
        let builder = engines::builder()
            .with::<Feed>()
            .with::<Strategy>()
            .with::<Risk>()
            .with::<Orders>()
            .plugin(Journal::new(path.into()));
        builder.start().unwrap().run().unwrap();
    })
}

pub fn by_hand() -> f64 {
    timed(|path| {
        let path = path.to_owned();
        on_tokio(async move {
            let (to_strategy, ticks) = mpsc::channel(MAILBOX);
            let (to_risk, reservations) = mpsc::channel(MAILBOX);
            let (to_orders, requests) = mpsc::channel(MAILBOX);
            let (to_journal, placed) = mpsc::channel(MAILBOX);
            tokio::spawn(feed(to_strategy));
            tokio::spawn(strategy(ticks, to_risk, to_orders));
            tokio::spawn(risk(reservations));
            tokio::spawn(orders(requests, to_journal));
            journal(placed, path).await;
        });
    })
}

/// A price, and where to send the answer.
type Request<T> = (u64, oneshot::Sender<T>);

async fn ask<T>(actor: &mpsc::Sender<Request<T>>, price: u64) -> T {
    let (reply, answer) = oneshot::channel();
    actor.send((price, reply)).await.unwrap();
    answer.await.unwrap()
}

async fn feed(strategy: mpsc::Sender<Tick>) {
    for sequence in 1..=TICKS {
        strategy.send(Tick { sequence, price: 100 + sequence % 7 }).await.unwrap();
    }
}

async fn strategy(
    mut ticks: mpsc::Receiver<Tick>,
    risk: mpsc::Sender<Request<bool>>,
    orders: mpsc::Sender<Request<u64>>,
) {
    while let Some(tick) = ticks.recv().await {
        if tick.sequence.is_multiple_of(TICKS_PER_ORDER) && ask(&risk, tick.price).await {
            ask(&orders, tick.price).await;
        }
    }
}

async fn risk(mut reservations: mpsc::Receiver<Request<bool>>) {
    let mut exposure = 0;
    while let Some((amount, reply)) = reservations.recv().await {
        let fits = exposure + amount <= CREDIT;
        if fits {
            exposure += amount;
        }
        reply.send(fits).unwrap();
    }
}

async fn orders(mut requests: mpsc::Receiver<Request<u64>>, journal: mpsc::Sender<Placed>) {
    let mut id = 0;
    while let Some((price, reply)) = requests.recv().await {
        id += 1;
        journal.send(Placed { id, price }).await.unwrap();
        reply.send(id).unwrap();
    }
}

async fn journal(mut placed: mpsc::Receiver<Placed>, path: PathBuf) {
    let mut lines = String::new();
    while let Some(order) = placed.recv().await {
        writeln!(lines, "{},{}", order.id, order.price).unwrap();
    }
    std::fs::write(path, lines).unwrap();
}
