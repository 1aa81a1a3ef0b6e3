//! The other libraries. One driver runs each through the same small interface.
//!
//! Senders are plain tasks, which costs a peer less than an actor would. Mailboxes are bounded like
//! ours, except ractor's, which cannot be. Tracing is off.

mod on_actix;
mod on_kameo;
pub mod on_namesake;
mod on_ractor;
mod on_tokio;
mod on_xtra;

use std::time::Instant;

use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};

pub use {on_actix::Actix, on_kameo::Kameo, on_ractor::Ractor, on_tokio::Tokio, on_xtra::Xtra};

use super::Work;
use crate::work::{Layout, PACE, each, percentile, sum_below};

/// An actor that keeps a total, and passes a token on.
pub trait Peer: 'static {
    type Address: Clone + Send + Sync + 'static;
    const NAME: &str;
    const CAN_STEAL_WORK: bool = true;

    fn block_on<T>(future: impl Future<Output = T>) -> T {
        Builder::new_current_thread().build().unwrap().block_on(future)
    }

    fn spawn() -> impl Future<Output = Self::Address>;
    /// Adds to the total, and replies with it.
    fn ask(actor: &Self::Address, number: u64) -> impl Future<Output = u64> + Send;
    /// Adds to the total.
    fn tell(actor: &Self::Address, number: u64) -> impl Future<Output = ()> + Send;
    fn link(actor: &Self::Address, link: Link<Self::Address>) -> impl Future<Output = ()>;
    /// Adds one to the total, and passes on a token with one hop less.
    fn pass(actor: &Self::Address, hops: u64) -> impl Future<Output = ()>;
}

/// The next actor of a ring, and where to say that the token has no hops left.
pub struct Link<A> {
    pub next: A,
    pub done: mpsc::UnboundedSender<()>,
}

pub fn measure<P: Peer>(work: Work, layout: Layout, count: u64) -> f64 {
    let size = match work {
        Work::Broadcast { subscribers: size } | Work::Ring { size } => size,
        Work::Ask { .. } | Work::Notices { .. } | Work::Paced { .. } => 1,
    };
    let here = async {
        let mut actors = Vec::new();
        for _ in 0..size {
            actors.push(P::spawn().await);
        }
        drive::<P>(work, actors, count).await
    };
    match layout {
        Layout::OneThread => P::block_on(here),
        Layout::TwoWorkers => {
            Builder::new_multi_thread().worker_threads(2).build().unwrap().block_on(here)
        }
        Layout::Apart => std::thread::scope(|scope| {
            let apart = |_| {
                let ((spawned, address), (stop, stopped)) =
                    (oneshot::channel(), oneshot::channel::<()>());
                scope.spawn(|| {
                    P::block_on(async { (spawned.send(P::spawn().await).ok(), stopped.await) })
                });
                (address.blocking_recv().unwrap(), stop)
            };
            let (actors, _stops): (Vec<_>, Vec<_>) = (0..size).map(apart).unzip();
            P::block_on(drive::<P>(work, actors, count))
        }),
    }
}

async fn drive<P: Peer>(work: Work, actors: Vec<P::Address>, count: u64) -> f64 {
    let mut tasks = tokio::task::JoinSet::new();
    let mut begun = Instant::now();
    let expected = match work {
        Work::Ask { .. } => {
            let actor = actors[0].clone();
            tasks.spawn(async move {
                for number in 0..count {
                    P::ask(&actor, number).await;
                }
            });
            sum_below(count)
        }
        Work::Notices { senders: copies } | Work::Broadcast { subscribers: copies } => {
            let senders = if matches!(work, Work::Notices { .. }) { copies } else { 1 };
            let count = count / senders as u64;
            for actors in std::iter::repeat_n(actors.clone(), senders) {
                tasks.spawn(async move {
                    for number in 0..count {
                        for actor in &actors {
                            P::tell(actor, number).await;
                        }
                    }
                });
            }
            sum_below(count) * copies as u64
        }
        Work::Ring { size } => {
            let (done, mut finished) = mpsc::unbounded_channel();
            for (at, actor) in actors.iter().enumerate() {
                P::link(actor, Link { next: actors[(at + 1) % size].clone(), done: done.clone() })
                    .await;
            }
            begun = Instant::now();
            P::pass(&actors[0], count - 1).await;
            finished.recv().await;
            let time = each(begun, count);
            check::<P>(&actors, count).await;
            return time;
        }
        Work::Paced { percentile: wanted, .. } => {
            let actor = actors[0].clone();
            let asking = tokio::spawn(async move {
                let mut times = Vec::new();
                for number in 0..count {
                    std::thread::sleep(PACE);
                    let begun = Instant::now();
                    assert_eq!(P::ask(&actor, number).await, sum_below(number + 1));
                    times.push(begun.elapsed());
                }
                times
            });
            return percentile(asking.await.unwrap(), wanted);
        }
    };
    tasks.join_all().await;
    check::<P>(&actors, expected).await;
    each(begun, count)
}

/// Waits until the actors' totals add up to `expected`.
async fn check<P: Peer>(actors: &[P::Address], expected: u64) {
    // xtra does not keep mail in order, so one ask may pass what is still queued.
    let (mut total, sent) = (0, Instant::now());
    while total < expected && sent.elapsed().as_secs() < 10 {
        total = 0;
        for actor in actors {
            total += P::ask(actor, 0).await;
        }
    }
    assert_eq!(total, expected, "{} lost mail", P::NAME);
}
