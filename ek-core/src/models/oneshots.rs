//! An asker and those who may answer it.

use std::future::poll_fn;
use std::sync::Arc;

use loom::thread;

use super::harness::{block_on, model};
use crate::message::Payload;
use crate::message::oneshot::{Failure, Receiver, Sender};

fn channel() -> (Sender, Receiver) {
    let receiver = Receiver::new();
    (receiver.sender(), receiver)
}

fn await_answer<T: 'static>(receiver: Receiver) -> Option<T> {
    if !receiver.is_answered() {
        block_on(poll_fn(|cx| receiver.poll(cx.waker())));
    }
    Payload::take(&mut receiver.take())
}

#[test]
fn the_first_of_two_answers_wakes_the_asker() {
    model(|| {
        let (sender, receiver) = channel();
        let answers =
            [0u8, 1].map(|number| thread::spawn(move || sender.send(Payload::new(number))));
        let got = await_answer::<u8>(receiver);
        assert_eq!(answers.map(|it| it.join().unwrap()), [got == Some(0), got == Some(1)]);
    });
}

#[test]
fn a_late_answer_is_dropped_once_and_never_reaches_the_next_ask() {
    model(|| {
        let (stale, receiver) = channel();
        let value = Arc::new(());
        let sent = value.clone();
        let late = thread::spawn(move || stale.send(Payload::new(sent)));
        drop(receiver);
        let (sender, receiver) = channel();
        assert!(!receiver.is_answered() && sender.send(Payload::new(7u8)));
        assert_eq!(await_answer::<u8>(receiver), Some(7));
        late.join().unwrap();
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

#[test]
fn a_reply_dropped_as_its_handler_returns_is_answered_for() {
    model(|| {
        let (sender, receiver) = channel();
        let dropping = thread::spawn(move || sender.abandon());
        sender.defer();
        assert!(await_answer::<Failure>(receiver).is_some());
        dropping.join().unwrap();
    });
}
