//! The pool, handlers that block, and requests that run in place.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use loom::sync::Notify;

use super::harness::{Running, executor, large_model, launch, mailbox, send, spawn};
use crate::mailbox::{Actor, Mailbox};
use crate::message::{Mail, Payload};
use crate::runtime::{Executor, Profile, Status, Task, block_in_place, look};
use crate::sync::AtomicBool;

/// A wait that the scheduler is not told of, as on a user's own lock.
#[derive(Clone)]
struct Latch(Arc<(AtomicBool, Notify)>);

impl Latch {
    fn new() -> Self {
        Self(Arc::new((AtomicBool::new(false), Notify::new())))
    }

    fn open(&self) {
        self.0.0.store(true, Release);
        self.0.1.notify();
    }

    fn wait(&self) {
        while !self.0.0.load(Acquire) {
            self.0.1.wait();
        }
    }
}

/// An actor that has parked, so that the next send must schedule it.
fn parked(pool: &Arc<Executor>, handler: impl FnMut(u8) + Send + 'static) -> Running {
    let running = launch(pool, mailbox(4), handler);
    running.settle();
    running
}

/// Ends the actors without waiting, which keeps the model small.
fn finish(pool: &Arc<Executor>, actors: &[&Running]) {
    loom::stop_exploring();
    for actor in actors {
        actor.stop();
    }
    pool.close();
}

#[test]
fn a_pool_runs_what_is_sent_from_outside_and_what_that_sends_on() {
    large_model(|| {
        let pool = executor(Some(2));
        let last = launch(&pool, mailbox(4), |_| ());
        let onward = last.mailbox.clone();
        let first = launch(&pool, mailbox(4), move |number| assert!(send(&onward, number, true)));
        assert!(send(&first.mailbox, 1, true));
        assert_eq!((first.settle(), last.settle()), (vec![1], vec![1]));
        finish(&pool, &[&first, &last]);
    });
}

/// One actor that sends to another, and then waits until that has handled it. The pool has one
/// worker, so another must be found. `before_send` and `before_wait` run in the first handler.
fn send_and_wait(
    pool: &Arc<Executor>,
    before_send: impl Fn() + Send + 'static,
    before_wait: fn(),
) -> [Running; 2] {
    let handled = Latch::new();
    let opener = handled.clone();
    let receiver = parked(pool, move |_| opener.open());
    let onward = receiver.mailbox.clone();
    let sender = parked(pool, move |number| {
        before_send();
        assert!(send(&onward, number, true));
        before_wait();
        handled.wait();
    });
    assert!(send(&sender.mailbox, 1, true));
    [sender, receiver]
}

#[test]
fn a_handler_that_says_it_blocks_hands_on_what_it_has_woken() {
    large_model(|| {
        let pool = executor(Some(1));
        let [sender, receiver] = send_and_wait(&pool, || (), block_in_place);
        assert_eq!((sender.settle(), receiver.settle()), (vec![1], vec![1]));
        finish(&pool, &[&sender, &receiver]);
    });
}

#[test]
fn the_monitor_rescues_what_a_blocked_handler_wakes_before_or_after_its_look() {
    large_model(|| {
        let pool = executor(Some(1));
        let entered = Latch::new();
        let opener = entered.clone();
        let [sender, receiver] = send_and_wait(&pool, move || opener.open(), || ());
        entered.wait();
        let now = Instant::now();
        look(&pool, now);
        look(&pool, now + Duration::from_secs(1));
        assert_eq!((sender.settle(), receiver.settle()), (vec![1], vec![1]));
        finish(&pool, &[&sender, &receiver]);
    });
}

/// Runs the request in place if it can, and otherwise queues it.
fn ask(mailbox: &Arc<Mailbox>, number: u8) {
    match mailbox.borrow_actor(&mut Mail::default()) {
        Some(mut actor) => {
            actor.run_in_place(&mut Mail::new(0, number), &mut None);
            mailbox.return_actor(actor);
        }
        None => assert!(send(mailbox, number, true)),
    }
}

#[test]
fn a_request_in_place_passes_no_earlier_mail_and_hides_no_later() {
    large_model(|| {
        let pool = executor(Some(1));
        // Loom fails the model if two accesses to this are not ordered.
        let state = loom::cell::UnsafeCell::new(());
        let actor = parked(&pool, move |_| state.with_mut(|_| ()));
        let other = spawn(&actor.mailbox, |it| ask(it, 9));
        assert!(send(&actor.mailbox, 0, true));
        ask(&actor.mailbox, 1);
        other.join().unwrap();
        let mut seen = actor.settle();
        assert_eq!((seen.len(), actor.mailbox.counts().queued), (3, 0));
        seen.retain(|&number| number != 9);
        assert_eq!(seen, [0, 1]);
        finish(&pool, &[&actor]);
    });
}

/// An actor that awaits a flag, and ends once it sees it.
struct Awaiting {
    mailbox: Arc<Mailbox>,
    profile: Profile,
    flag: Arc<AtomicBool>,
    ended: Latch,
}

impl Task for Awaiting {
    fn profile(&mut self) -> &mut Profile {
        &mut self.profile
    }

    fn run(&mut self, _: u32) -> Status {
        self.mailbox.clear_woken();
        if !self.flag.load(Acquire) {
            return Status::Suspended;
        }
        self.ended.open();
        Status::Finished
    }

    fn is_ready(&self) -> bool {
        self.mailbox.is_ready(Status::Suspended)
    }

    fn backlog(&self) -> u64 {
        unreachable!("a model never spins")
    }

    fn has_just_answered(&self) -> bool {
        false
    }

    fn park(self: Box<Self>) -> Option<Box<dyn Task>> {
        self.mailbox.clone().park(self, Status::Suspended).map(|actor| actor as Box<dyn Task>)
    }
}

impl Actor for Awaiting {
    fn run_in_place(&mut self, _: &mut Mail, _: &mut Option<Payload>) {
        unreachable!("it is never idle")
    }

    fn hand(&mut self, _: &mut Mail) {
        unreachable!("it is never idle")
    }
}

#[test]
fn a_waker_that_fires_as_its_actor_suspends_is_not_lost() {
    large_model(|| {
        let (pool, mailbox) = (executor(Some(1)), mailbox(1));
        let (flag, ended) = (Arc::new(AtomicBool::new(false)), Latch::new());
        let actor = Awaiting {
            mailbox: mailbox.clone(),
            profile: Profile::new(Waker::noop(), true, true),
            flag: flag.clone(),
            ended: ended.clone(),
        };
        mailbox.launch(&pool, Box::new(actor));
        mailbox.wake_by_ref();
        flag.store(true, Release);
        mailbox.wake_by_ref();
        ended.wait();
        pool.close();
    });
}
