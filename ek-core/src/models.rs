//! The mailbox, the reply slot and the wake-up code under loom, which runs each model through its
//! possible interleavings. A lost wake-up shows as a deadlock.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use loom::thread;

use crate::base::executor::Injector;
use crate::base::park::{Parker, block_on};
use crate::envelope::slot::{Asker, Failure, Replier};
use crate::envelope::{Mail, Payload, Run, Stretch};
use crate::error::Cause;
use crate::mailbox::{
    Door, Inbox, Limits, Mailbox, Next, Outcome, Overflow, Owner, Pass, Refusal, Site, Terms, Turn,
};

const PLAIN: Terms = Terms { pass: Pass::Try, ticket: 0, priority: false, broadcast: false };

fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(body);
}

thread_local!(static WAKES_CHEAPLY: Cell<bool> = const { Cell::new(false) });

/// A model with a worker, once as on its own thread and once as on a shared one.
fn worker_model(body: impl Fn() + Copy + Send + Sync + 'static) {
    for wakes_cheaply in [false, true] {
        WAKES_CHEAPLY.set(wakes_cheaply);
        model(body);
    }
}

fn mailbox(capacity: u64) -> Arc<Mailbox> {
    let site = Site::new(Limits::default());
    Mailbox::new(Arc::new(Owner {
        plugin: 1,
        name: "model".into(),
        capacity,
        routes: 2,
        overflow: Overflow::Wait,
        site,
    }))
}

fn mail(number: u8) -> Mail {
    Mail::new(0, number)
}

/// Sends as a call does. Returns whether the mail was accepted.
fn send(mailbox: &Arc<Mailbox>, number: u8, leave_in_line: bool) -> bool {
    let mut mail = mail(number);
    match mailbox.offer(&mut mail, PLAIN) {
        Err(Refusal::Full) => {}
        outcome => return outcome.is_ok(),
    }
    let mut turn = Turn::join(mailbox.clone(), leave_in_line.then(|| mail.take()));
    let called = |waker| turn.poll(waker, true, Instant::now());
    block_on(poll_fn(
        |cx| if called(cx.waker().clone()) { Poll::Ready(()) } else { Poll::Pending },
    ));
    turn.collect(&mut mail)
        || mailbox.offer(&mut mail, Terms { pass: Pass::Overdraw, ..PLAIN }).is_ok()
}

/// Works as a worker does, until it has handled `count` messages or the mailbox is over.
fn work(mailbox: &Arc<Mailbox>, count: usize) -> (Vec<u8>, Inbox) {
    block_on(async {
        let mut inbox = Inbox::new(mailbox.clone(), WAKES_CHEAPLY.get());
        inbox.attach().await;
        let (mut seen, mut mail) = (Vec::new(), Mail::default());
        let mut next = |mail: &mut Mail| {
            if inbox.is_armed() && mail.payload.is_none() {
                if !inbox.has_news() {
                    return Poll::Pending;
                } else if inbox.take_only(mail) {
                    return Poll::Ready(Next::Mail);
                }
            }
            match inbox.next(mail) {
                Next::Nothing => Poll::Pending,
                next => Poll::Ready(next),
            }
        };
        while seen.len() < count && poll_fn(|_| next(&mut mail)).await == Next::Mail {
            let event = mail.stretch().and_then(Stretch::event::<u8>).copied();
            seen.extend(event.or_else(|| Payload::take::<u8>(&mut mail.payload)));
            if !mail.advance() {
                mail.payload = None;
            }
            mailbox.count(Outcome::Handled, 0, 1);
        }
        (seen, inbox)
    })
}

fn spawn<T: 'static>(
    mailbox: &Arc<Mailbox>,
    body: impl FnOnce(&Arc<Mailbox>) -> T + 'static,
) -> thread::JoinHandle<T> {
    let mailbox = mailbox.clone();
    thread::spawn(move || body(&mailbox))
}

#[test]
fn a_sender_and_a_worker_wake_each_other_and_keep_order() {
    for (capacity, leave_in_line) in [(1, true), (1, false), (2, true), (2, false)] {
        worker_model(move || {
            let mailbox = mailbox(capacity);
            let sender = spawn(&mailbox, move |it| (0..3).all(|n| send(it, n, leave_in_line)));
            assert_eq!(work(&mailbox, 3).0, [0, 1, 2]);
            assert!(sender.join().unwrap());
        });
    }
}

#[test]
fn room_made_from_a_swapped_batch_reaches_a_waiter() {
    worker_model(|| {
        let mailbox = mailbox(2);
        assert!(send(&mailbox, 0, true) && send(&mailbox, 1, true));
        let sender = spawn(&mailbox, |it| send(it, 2, true) && send(it, 3, true));
        // The worker takes two and never comes back, as if stuck in the second handler.
        assert_eq!(work(&mailbox, 2).0, [0, 1]);
        assert!(sender.join().unwrap());
    });
}

#[test]
fn two_senders_share_one_place() {
    worker_model(|| {
        let mailbox = mailbox(1);
        let senders =
            [spawn(&mailbox, |it| send(it, 1, true)), spawn(&mailbox, |it| send(it, 2, false))];
        assert_eq!(work(&mailbox, 2).0.iter().sum::<u8>(), 3);
        assert!(senders.into_iter().all(|sender| sender.join().unwrap()));
    });
}

#[test]
fn a_waiter_that_gives_up_passes_its_turn_on() {
    worker_model(|| {
        let mailbox = mailbox(1);
        assert!(send(&mailbox, 0, true));
        let quitter = Turn::join(mailbox.clone(), None);
        let quitter = thread::spawn(move || drop(quitter));
        let sender = spawn(&mailbox, |it| send(it, 1, true));
        assert_eq!(work(&mailbox, 2).0, [0, 1]);
        assert!(sender.join().unwrap() && quitter.join().is_ok());
    });
}

#[test]
fn a_send_racing_a_close_is_handled_or_refused() {
    worker_model(|| {
        let mailbox = mailbox(1);
        assert!(send(&mailbox, 0, true));
        let sender = spawn(&mailbox, |it| send(it, 1, true));
        let closer = spawn(&mailbox, |it| it.narrow(Door::Shut(Cause::Closing.into())));
        let seen = work(&mailbox, usize::MAX).0;
        assert_eq!(seen.len(), 1 + usize::from(sender.join().unwrap()));
        closer.join().unwrap();
    });
}

#[test]
fn a_send_racing_a_quarantine_is_dead_or_refused() {
    worker_model(|| {
        let mailbox = mailbox(2);
        assert!(send(&mailbox, 0, true) && send(&mailbox, 1, true));
        let sender = spawn(&mailbox, |it| (2..4).filter(|&n| send(it, n, true)).count());
        let dead = work(&mailbox, 1).1.quarantine("model").len();
        assert_eq!(dead, 1 + sender.join().unwrap());
    });
}

#[test]
fn abandoned_mail_is_given_up_exactly_once() {
    worker_model(|| {
        let mailbox = mailbox(4);
        assert!((0..3).all(|n| send(&mailbox, n, true)));
        let closer = spawn(&mailbox, |it| it.abandon(Cause::OutOfTime).len());
        let (seen, mut inbox) = work(&mailbox, usize::MAX);
        assert_eq!(seen.len() + inbox.leftovers().len() + closer.join().unwrap(), 3);
    });
}

#[test]
fn typed_mail_stays_behind_a_ticket_and_priority_mail_is_not_missed() {
    worker_model(|| {
        let mailbox = mailbox(4);
        assert!(mailbox.offer(&mut mail(0), Terms { ticket: 1, ..PLAIN }).is_ok());
        let bus = spawn(&mailbox, |it| it.arrive(1));
        let urgent = Terms { priority: true, ..PLAIN };
        let sender =
            spawn(&mailbox, move |it| send(it, 1, true) && it.offer(&mut mail(9), urgent).is_ok());
        let mut seen = work(&mailbox, 3).0;
        seen.retain(|&number| number != 9);
        assert_eq!(seen, [0, 1]);
        assert!(bus.join().is_ok() && sender.join().unwrap());
    });
}

#[test]
fn an_event_added_to_a_run_is_handled_in_order_or_not_added() {
    worker_model(|| {
        let (mailbox, run) = (mailbox(8), <dyn Run>::open(0u8, 4));
        assert!(mailbox.probe(PLAIN).is_ok());
        assert!(
            mailbox
                .offer_run(&mut Mail::new(0, Stretch { run: run.clone(), next: 0, end: 1 }))
                .is_some()
        );
        let publisher =
            spawn(&mailbox, move |it| (run.push(|| 1u8) || send(it, 1, true)) && send(it, 2, true));
        let other = spawn(&mailbox, |it| send(it, 9, true));
        let mut seen = work(&mailbox, 4).0;
        seen.retain(|&number| number != 9);
        assert_eq!(seen, [0, 1, 2]);
        assert!(publisher.join().unwrap() && other.join().unwrap());
        assert_eq!((mailbox.counts().accepted, mailbox.counts().queued), (4, 0));
    });
}

#[test]
fn counts_by_route_read_during_work_never_fall_or_run_ahead() {
    model(|| {
        let mailbox = mailbox(8);
        for route in [0, 1, 0, 1, 1] {
            assert!(mailbox.offer(&mut Mail::new(route, ()), PLAIN).is_ok());
        }
        let handle = |route| mailbox.count(Outcome::Handled, route, 1);
        let handled = |it: &Arc<Mailbox>| {
            let mut sums = [[0; 6]; 2];
            it.add_by_route(&mut sums);
            sums.map(|it| it[1])
        };
        [0, 1].into_iter().for_each(handle);
        let reader = spawn(&mailbox, move |it| [[1, 1], handled(it), handled(it), [2, 3]]);
        [0, 1, 1].into_iter().for_each(handle);
        let seen = reader.join().unwrap();
        assert!((0..2).all(|route| seen.is_sorted_by_key(|it| it[route])), "{seen:?}");
        assert_eq!(handled(&mailbox), [2, 3]);
    });
}

fn ask() -> (Asker, Replier) {
    let asker = Asker::new();
    let replier = asker.replier();
    (asker, replier)
}

fn await_answer<T: 'static>(mut asker: Asker) -> Option<T> {
    let mut answered = |waker| asker.is_answered() || asker.is_answered_or_wakes(waker);
    block_on(poll_fn(
        |cx| if answered(cx.waker().clone()) { Poll::Ready(()) } else { Poll::Pending },
    ));
    let mut answer = None;
    asker.collect(&mut answer);
    Payload::take(&mut answer)
}

#[test]
fn the_first_of_two_answers_wakes_the_asker() {
    model(|| {
        let (asker, replier) = ask();
        let answer = |replier: Replier, number: u8| {
            thread::spawn(move || replier.answer(&mut Some(Payload::new(number))))
        };
        let answers = [answer(replier, 0), answer(replier, 1)];
        let got = await_answer::<u8>(asker);
        assert_eq!(answers.map(|it| it.join().unwrap()), [got == Some(0), got == Some(1)]);
    });
}

#[test]
fn a_late_answer_is_dropped_once_and_never_reaches_the_next_ask() {
    model(|| {
        let (asker, stale) = ask();
        let value = Arc::new(());
        let sent = value.clone();
        let late = thread::spawn(move || stale.answer(&mut Some(Payload::new(sent))));
        drop(asker);
        let (asker, replier) = ask();
        assert!(!asker.is_answered() && replier.answer(&mut Some(Payload::new(7u8))));
        assert_eq!(await_answer::<u8>(asker), Some(7));
        late.join().unwrap();
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

#[test]
fn a_reply_dropped_as_its_handler_returns_is_answered_for() {
    model(|| {
        let (asker, replier) = ask();
        let dropping = thread::spawn(move || replier.forsake());
        replier.defer();
        assert!(await_answer::<Failure>(asker).is_some());
        dropping.join().unwrap();
    });
}

#[test]
fn a_shared_worker_misses_no_task() {
    model(|| {
        let injector = Arc::new(Injector::new());
        let push = |task: u8| {
            let injector = injector.clone();
            thread::spawn(move || injector.push(task))
        };
        let (pushers, parker, mut tasks) = ([push(1), push(2)], Parker::new(), Vec::new());
        while tasks.len() < 2 {
            let mut taken = Vec::new();
            injector.take(&mut taken, &parker);
            tasks.extend(taken);
        }
        assert_eq!(tasks.iter().sum::<u8>(), 3);
        assert!(pushers.into_iter().all(|pusher| pusher.join().is_ok()));
    });
}
