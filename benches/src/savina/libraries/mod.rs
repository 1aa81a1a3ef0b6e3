//! Runs a script on a rival. Mailboxes have no bound, so no send waits and no cycle can deadlock.

mod on_actix;
mod on_kameo;
mod on_ractor;
pub mod on_stakker;
mod on_tokio;
mod on_xtra;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::Builder;
use tokio::sync::mpsc;

pub use {on_actix::Actix, on_kameo::Kameo, on_ractor::Ractor, on_tokio::Tokio, on_xtra::Xtra};

use super::actor::{Actor, Post, Script};
use crate::engines::LONG;
use crate::work::{Layout, nanoseconds_since};

/// Time for newly spawned tasks to reach their mailboxes, before the clock starts.
const START_UP: Duration = Duration::from_millis(5);

pub trait Library: Sized + 'static {
    type Address<A: Actor>: Send + Sync + 'static;
    const NAME: &str;
    const CAN_STEAL_WORK: bool = true;

    fn on_one_thread<T>(future: impl Future<Output = T>) -> T {
        Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
    }

    async fn spawn<A: Actor>(host: Host<Self, A>) -> Self::Address<A>;

    fn send<A: Actor>(to: &Self::Address<A>, message: A::Message);
}

/// The state of a library's actor.
pub struct Host<L: Library, A: Actor> {
    actor: A,
    /// Filled once every actor has been spawned.
    directory: Arc<OnceLock<Directory<L, A>>>,
}

impl<L: Library, A: Actor> Host<L, A> {
    fn deliver(&mut self, message: A::Message) {
        self.actor.handle(message, self.directory.get().unwrap());
    }
}

struct Directory<L: Library, A: Actor> {
    addresses: Vec<L::Address<A>>,
    reporter: mpsc::UnboundedSender<u64>,
}

impl<L: Library, A: Actor> Post<A::Message> for Directory<L, A> {
    fn send(&self, to: usize, message: A::Message) {
        L::send::<A>(&self.addresses[to], message);
    }

    fn report(&self, result: u64) {
        self.reporter.send(result).unwrap();
    }
}

pub fn run<L: Library, A: Actor>(layout: Layout, script: Script<A>) -> f64 {
    let playing = play::<L, A>(script);
    if layout == Layout::OneThread {
        return L::on_one_thread(playing);
    }
    Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap().block_on(playing)
}

async fn play<L: Library, A: Actor>(script: Script<A>) -> f64 {
    let directory = Arc::new(OnceLock::new());
    let mut addresses = Vec::new();
    for actor in script.actors {
        addresses.push(L::spawn(Host { actor, directory: directory.clone() }).await);
    }
    let (reporter, mut reports) = mpsc::unbounded_channel();
    let directory = directory.get_or_init(|| Directory { addresses, reporter });
    tokio::time::sleep(START_UP).await;

    let begun = Instant::now();
    for (to, message) in script.opening {
        directory.send(to, message);
    }
    let mut sum = 0;
    for _ in 0..script.expected.reports {
        sum += tokio::time::timeout(LONG, reports.recv()).await.expect(L::NAME).unwrap();
    }
    let time = nanoseconds_since(begun);
    assert_eq!(sum, script.expected.sum, "{}'s result is wrong", L::NAME);
    time
}
