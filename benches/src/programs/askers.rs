//! Four tasks on tokio's default runtime each ask one counter for tickets, one after another.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use ek_core::prelude::*;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::{in_both_placements, on_tokio};
use crate::engines;
use crate::work::{MAILBOX, each, sum_below};

const TASKS: u64 = 4;

/// Hands out the numbers from 0.
#[derive(Default)]
struct Tickets(u64);

impl Tickets {
    fn take(&mut self) -> u64 {
        self.0 += 1;
        self.0 - 1
    }
}

/// How a task gets a ticket.
trait Source: Clone + Send + Sync + 'static {
    fn get(&self) -> impl Future<Output = u64> + Send;
}

async fn ask_from_tasks(source: impl Source, count: u64) -> f64 {
    let share = count / TASKS;
    let begun = Instant::now();
    let mut tasks = JoinSet::new();
    for _ in 0..TASKS {
        let source = source.clone();
        tasks.spawn(async move {
            let mut sum = 0;
            for _ in 0..share {
                sum += source.get().await;
            }
            sum
        });
    }
    let sum: u64 = tasks.join_all().await.into_iter().sum();
    assert_eq!(sum, sum_below(share * TASKS));
    each(begun, share * TASKS)
}

macro_rules! program {
    ([$($keys:tt)*] $($sending:tt)*) => {
        #[plugin($($keys)*)]
        struct Counter(Tickets);

        #[handlers]
        impl Counter {
            #[on_req]
            fn take(&mut self) -> u64 {
                self.0.take()
            }
        }

        impl Source for CounterRef {
            async fn get(&self) -> u64 {
                self.take().await.unwrap()
            }
        }

        pub fn run(count: u64) -> f64 {
            let engine = engines::builder().plugin(Counter(Tickets::default())).start().unwrap();
            let time = on_tokio(ask_from_tasks(engine.get::<Counter>().unwrap(), count));
            engine.close().unwrap();
            time
        }
    };
}
in_both_placements!(program);

#[plugin(manual)]
struct InlineCounter(Tickets);

#[handlers]
impl InlineCounter {
    #[on_req(inline)]
    fn take(&mut self) -> u64 {
        self.0.take()
    }
}

impl Source for InlineCounterRef {
    async fn get(&self) -> u64 {
        self.take().await.unwrap()
    }
}

pub fn inline(count: u64) -> f64 {
    let engine = engines::builder().plugin(InlineCounter(Tickets::default())).start().unwrap();
    let time = on_tokio(ask_from_tasks(engine.get::<InlineCounter>().unwrap(), count));
    engine.close().unwrap();
    time
}

impl Source for mpsc::Sender<oneshot::Sender<u64>> {
    async fn get(&self) -> u64 {
        let (reply, answer) = oneshot::channel();
        self.send(reply).await.unwrap();
        answer.await.unwrap()
    }
}

pub fn by_hand(count: u64) -> f64 {
    on_tokio(async move {
        let (counter, mut mailbox) = mpsc::channel::<oneshot::Sender<u64>>(MAILBOX);
        tokio::spawn(async move {
            let mut tickets = Tickets::default();
            while let Some(reply) = mailbox.recv().await {
                reply.send(tickets.take()).unwrap();
            }
        });
        ask_from_tasks(counter, count).await
    })
}

impl Source for Arc<Mutex<Tickets>> {
    async fn get(&self) -> u64 {
        self.lock().unwrap().take()
    }
}

pub fn mutex(count: u64) -> f64 {
    on_tokio(ask_from_tasks(Arc::new(Mutex::new(Tickets::default())), count))
}
