//! Requests whose providers go on with other mail before they answer. The host then goes on too.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{Builder, JoinHandle, Thread};
use std::time::Duration;

use ek_wire::call::{Fault, Kind};
use ek_wire::methods::{Outcome, Running};
use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_util::StreamExt;
use futures_util::future::{Either, select};

use super::plugin::Shared;
use crate::channel;

/// How soon it first looks whether a request has been handed on, and how seldom at last. Nothing wakes it for that.
const FIRST_LOOK: Duration = Duration::from_micros(50);
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks until the request has been answered. `None` if it has been handed on first.
pub(super) fn wait_unless_handed_on(call: &mut dyn Running) -> Option<Outcome> {
    thread_local!(static WAKER: Waker = Arc::new(Unpark(std::thread::current())).into());
    let mut pause = FIRST_LOOK;
    loop {
        if let Poll::Ready(outcome) = WAKER.with(|waker| call.poll(&mut Context::from_waker(waker)))
        {
            return Some(outcome);
        } else if call.is_handed_on() {
            return None;
        }
        std::thread::park_timeout(pause);
        pause = (2 * pause).min(BETWEEN_LOOKS);
    }
}

pub(super) struct Late {
    pub(super) name: String,
    pub(super) call: Box<dyn Running>,
    pub(super) timeout: Duration,
}

/// Starts the thread that sends their answers. It ends with the last, once the sender has been dropped. Each is kept
/// until its answer or its asker's deadline.
pub(super) fn start(shared: Arc<Shared>) -> io::Result<(UnboundedSender<Late>, JoinHandle<()>)> {
    let (sender, requests) = unbounded();
    let thread = Builder::new().name("ek-late".into()).spawn(move || {
        let answered = requests.map(|late| answer_of(late, &shared)).buffer_unordered(usize::MAX);
        for (name, outcome) in futures_executor::block_on_stream(answered) {
            // If the host has gone, the thread that reads is about to learn that.
            let _ = shared
                .turns
                .speak(|channel| channel.write("late", &name, &channel::answer(outcome)));
        }
    })?;
    Ok((sender, thread))
}

async fn answer_of(Late { name, mut call, timeout }: Late, shared: &Shared) -> (String, Outcome) {
    let ctx = shared.ctx.get().expect("the engine has started");
    match select(poll_fn(|cx| call.poll(cx)), ctx.sleep(timeout)).await {
        Either::Left((outcome, _)) => (name, outcome),
        Either::Right(_) => {
            (name, Err(Fault::new(Kind::Timeout, format!("it did not answer within {timeout:?}"))))
        }
    }
}
