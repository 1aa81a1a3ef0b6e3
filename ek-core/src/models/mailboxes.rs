//! Senders, the receiver and the engine, racing at one mailbox.

use std::sync::Arc;

use loom::thread;

use super::harness::{Running, executor, large_model, launch, mailbox, model, send, spawn, take};
use crate::error::Cause;
use crate::mailbox::{Admission, Mailbox, OnFull, Permit, Receiver};
use crate::message::Mail;

/// Gives the mailbox an actor on a thread of its own.
fn on_own_thread(mailbox: &Arc<Mailbox>) -> Running {
    let executor = executor(None);
    let running = launch(&executor, mailbox.clone(), |_| ());
    executor.close();
    running
}

#[test]
fn a_sender_and_an_actor_wake_each_other_and_keep_order() {
    for (capacity, leaves_mail) in [(1, true), (1, false), (2, true), (2, false)] {
        large_model(move || {
            let actor = on_own_thread(&mailbox(capacity));
            assert!((0..3).all(|number| send(&actor.mailbox, number, leaves_mail)));
            assert_eq!(actor.settle(), [0, 1, 2]);
            actor.stop();
        });
    }
}

#[test]
fn room_made_from_a_swapped_batch_reaches_a_waiter() {
    model(|| {
        let mailbox = mailbox(2);
        assert!(send(&mailbox, 0, true) && send(&mailbox, 1, true));
        let sender = spawn(&mailbox, |it| send(it, 2, true) && send(it, 3, true));
        // It takes two and never comes back, as if stuck in the second handler.
        let mut receiver = Receiver::new(mailbox);
        assert_eq!([take(&mut receiver), take(&mut receiver)], [0, 1]);
        assert!(sender.join().unwrap());
    });
}

#[test]
fn a_waiter_that_is_missed_inside_a_batch_is_found_at_its_end_or_by_the_watchdog() {
    for is_stuck in [false, true] {
        model(move || {
            let mailbox = mailbox(3);
            assert!((0..3).all(|number| send(&mailbox, number, true)));
            let sender = spawn(&mailbox, |it| send(it, 3, true) && send(it, 4, true));
            let mut receiver = Receiver::new(mailbox.clone());
            assert_eq!([take(&mut receiver), take(&mut receiver)], [0, 1]);
            if is_stuck {
                mailbox.unstick_waiters();
            } else {
                assert_eq!(take(&mut receiver), 2);
            }
            assert!(sender.join().unwrap());
        });
    }
}

/// Gives the mailbox an idle actor on a pool, so that the next message is handed to it.
fn idle_on_a_pool(mailbox: &Arc<Mailbox>) -> Running {
    let pool = executor(Some(1));
    let running = launch(&pool, mailbox.clone(), |_| ());
    pool.close();
    running.settle();
    running
}

#[test]
fn mail_that_is_handed_over_keeps_its_order_and_makes_room() {
    large_model(|| {
        let actor = idle_on_a_pool(&mailbox(1));
        assert!((0..3).all(|number| send(&actor.mailbox, number, true)));
        assert_eq!((actor.settle(), actor.mailbox.depth()), (vec![0, 1, 2], 0));
        actor.stop();
    });
}

#[test]
fn mail_that_is_handed_over_as_its_mailbox_is_abandoned_is_handled_or_dead() {
    large_model(|| {
        let actor = idle_on_a_pool(&mailbox(2));
        assert!(send(&actor.mailbox, 0, true));
        assert!(actor.mailbox.abandon(Cause::OutOfTime).is_empty());
        assert_eq!(actor.stop().len() as u64 + actor.mailbox.counts().dead, 1);
        assert_eq!(actor.mailbox.depth(), 0);
    });
}

#[test]
fn two_senders_share_one_place() {
    model(|| {
        let actor = on_own_thread(&mailbox(1));
        let other = spawn(&actor.mailbox, |it| send(it, 1, true));
        assert!(send(&actor.mailbox, 2, false) && other.join().unwrap());
        assert_eq!(actor.stop().iter().sum::<u8>(), 3);
    });
}

#[test]
fn a_waiter_that_gives_up_passes_its_turn_on() {
    model(|| {
        let mailbox = mailbox(1);
        assert!(send(&mailbox, 0, true));
        let quitter = Permit::request(mailbox.clone(), None);
        let quitter = thread::spawn(move || drop(quitter));
        let sender = spawn(&mailbox, |it| send(it, 1, true));
        let mut receiver = Receiver::new(mailbox);
        assert_eq!(take(&mut receiver), 0);
        assert!(sender.join().unwrap() && quitter.join().is_ok());
        assert_eq!(take(&mut receiver), 1);
    });
}

#[test]
fn a_send_racing_a_stop_is_handled_or_refused() {
    model(|| {
        let mailbox = mailbox(1);
        assert!(send(&mailbox, 0, true));
        let actor = on_own_thread(&mailbox);
        let sender = spawn(&mailbox, |it| send(it, 1, true));
        let seen = actor.stop();
        assert_eq!(seen.len(), 1 + usize::from(sender.join().unwrap()));
    });
}

#[test]
fn a_send_racing_a_quarantine_is_dead_or_refused() {
    model(|| {
        let mailbox = mailbox(2);
        assert!(send(&mailbox, 0, true) && send(&mailbox, 1, true));
        let sender = spawn(&mailbox, |it| (2..4).filter(|&number| send(it, number, true)).count());
        let mut receiver = Receiver::new(mailbox);
        take(&mut receiver);
        let dead = receiver.quarantine(&"model".to_owned().into()).len();
        assert_eq!(dead, 1 + sender.join().unwrap());
    });
}

#[test]
fn abandoned_mail_is_given_up_exactly_once() {
    model(|| {
        let mailbox = mailbox(4);
        assert!((0..3).all(|number| send(&mailbox, number, true)));
        let actor = on_own_thread(&mailbox);
        let given_up = mailbox.abandon(Cause::OutOfTime).len();
        assert_eq!(actor.stop().len() + given_up + mailbox.counts().dead as usize, 3);
    });
}

#[test]
fn priority_mail_is_not_missed_and_the_rest_keeps_its_order() {
    model(|| {
        let mailbox = mailbox(4);
        assert!(send(&mailbox, 0, true) && send(&mailbox, 1, true));
        let actor = on_own_thread(&mailbox);
        let urgent = Admission { has_priority: true, ..Admission::direct(OnFull::Fail) };
        assert!(mailbox.push(&mut Mail::new(0, 9u8), urgent).is_ok());
        let mut seen = actor.settle();
        assert_eq!(seen.len(), 3);
        seen.retain(|&number| number != 9);
        assert_eq!(seen, [0, 1]);
        actor.stop();
    });
}

#[test]
fn counts_by_route_read_during_work_never_fall_or_run_ahead() {
    model(|| {
        let mailbox = mailbox(8);
        for route in [0, 1, 1] {
            assert!(mailbox.try_push(&mut Mail::new(route, 0u8)));
        }
        let handled = |mailbox: &Arc<Mailbox>| {
            let mut handled = [0; 2];
            mailbox.counts_by_route(|route, counts| handled[route] = counts.handled);
            handled
        };
        let reader = spawn(&mailbox, move |it| [handled(it), handled(it), [1, 2]]);
        let mut receiver = Receiver::new(mailbox.clone());
        for _ in 0..3 {
            take(&mut receiver);
        }
        let seen = reader.join().unwrap();
        assert!((0..2).all(|route| seen.is_sorted_by_key(|it| it[route])), "{seen:?}");
        assert_eq!(handled(&mailbox), [1, 2]);
    });
}
