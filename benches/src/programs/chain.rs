//! A chain of four asks. The head asks a link, which asks the next before it answers, and so on.
//! Each link adds one to the number.

use std::time::Instant;

use ek_core::prelude::*;
use tokio::sync::{mpsc, oneshot};

use super::{in_both_placements, on_tokio};
use crate::engines::{self, LONG, start_with_many};
use crate::work::{MAILBOX, each, sum_below};

const LINKS: usize = 4;

/// Checks the sum of the answers, and returns the time for one chain.
fn finish(begun: Instant, count: u64, sum: u64) -> f64 {
    assert_eq!(sum, sum_below(count) + count * LINKS as u64);
    each(begun, count)
}

macro_rules! program {
    ([$($keys:tt)*] $($sending:tt)*) => {
        #[plugin($($keys)*)]
        struct Link {
            next: Option<LinkRef>,
        }

        #[handlers]
        impl Link {
            #[on_req]
            fn link(&mut self, next: LinkRef) {
                self.next = Some(next);
            }

            #[on_req]
            async fn step(&mut self, number: u64) -> u64 {
                match &self.next {
                    Some(next) => next.step(number + 1).await.unwrap(),
                    None => number + 1,
                }
            }

            #[on_req]
            async fn drive(&mut self, first: LinkRef, count: u64) -> u64 {
                let mut sum = 0;
                for number in 0..count {
                    sum += first.step(number).await.unwrap();
                }
                sum
            }
        }

        pub fn awaited(count: u64) -> f64 {
            let (engine, plugins) =
                start_with_many(engines::builder(), 1 + LINKS, |_| Link { next: None });
            let (head, links) = plugins.split_first().unwrap();
            for pair in links.windows(2) {
                pair[0].link(pair[1].clone()).wait().unwrap();
            }
            let begun = Instant::now();
            let sum = head.drive(links[0].clone(), count).timeout(LONG).wait().unwrap();
            let time = finish(begun, count, sum);
            engine.close().unwrap();
            time
        }
    };
}
in_both_placements!(program);

#[plugin(manual)]
struct BlockingLink {
    next: Option<BlockingLinkRef>,
}

#[handlers]
impl BlockingLink {
    #[on_req]
    fn link(&mut self, next: BlockingLinkRef) {
        self.next = Some(next);
    }

    #[on_req]
    fn step(&mut self, number: u64) -> u64 {
        match &self.next {
            Some(next) => next.step(number + 1).wait().unwrap(),
            None => number + 1,
        }
    }

    /// It takes `ctx` because an inline handler without one may not block.
    #[on_req(inline)]
    fn step_inline(&mut self, _ctx: &Ctx<Self>, number: u64) -> u64 {
        match &self.next {
            Some(next) => next.step_inline(number + 1).wait().unwrap(),
            None => number + 1,
        }
    }

    #[on_req]
    fn drive(&mut self, first: BlockingLinkRef, inline: bool, count: u64) -> u64 {
        let ask = |number| if inline { first.step_inline(number) } else { first.step(number) };
        (0..count).map(|number| ask(number).wait().unwrap()).sum()
    }
}

pub fn waited(count: u64) -> f64 {
    blocking(false, count)
}

pub fn inline(count: u64) -> f64 {
    blocking(true, count)
}

fn blocking(inline: bool, count: u64) -> f64 {
    let (engine, plugins) =
        start_with_many(engines::builder(), 1 + LINKS, |_| BlockingLink { next: None });
    let (head, links) = plugins.split_first().unwrap();
    for pair in links.windows(2) {
        pair[0].link(pair[1].clone()).wait().unwrap();
    }
    let begun = Instant::now();
    let sum = head.drive(links[0].clone(), inline, count).timeout(LONG).wait().unwrap();
    let time = finish(begun, count, sum);
    engine.close().unwrap();
    time
}

type Address = mpsc::Sender<(u64, oneshot::Sender<u64>)>;

async fn ask(link: &Address, number: u64) -> u64 {
    let (reply, answer) = oneshot::channel();
    link.send((number, reply)).await.unwrap();
    answer.await.unwrap()
}

fn spawn_link(next: Option<Address>) -> Address {
    let (address, mut mailbox): (Address, _) = mpsc::channel(MAILBOX);
    tokio::spawn(async move {
        while let Some((number, reply)) = mailbox.recv().await {
            let answer = match &next {
                Some(next) => ask(next, number + 1).await,
                None => number + 1,
            };
            reply.send(answer).unwrap();
        }
    });
    address
}

pub fn by_hand(count: u64) -> f64 {
    on_tokio(async move {
        let mut first = spawn_link(None);
        for _ in 1..LINKS {
            first = spawn_link(Some(first));
        }
        let begun = Instant::now();
        let mut sum = 0;
        for number in 0..count {
            sum += ask(&first, number).await;
        }
        finish(begun, count, sum)
    })
}
