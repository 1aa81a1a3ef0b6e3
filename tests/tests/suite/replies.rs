use ek_core::Cause;
use ek_core::prelude::*;
use ek_tests::*;
use futures::executor::block_on;

/// An ask that is answered through the `Reply` that comes out of the channel.
fn deferred(
    puppet: &PuppetRef,
) -> (ek_core::AskCall<u64>, crossbeam_channel::Receiver<Reply<u64>>) {
    let (keep, kept) = crossbeam_channel::bounded(1);
    (puppet.later(Box::new(move |reply| keep.send(reply).unwrap())), kept)
}

#[test]
fn a_reply_can_come_later_from_another_thread_while_the_plugin_works_on() {
    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let (ask, kept) = deferred(&a);
    let ask = begun(ask);
    assert_eq!(a.echo(1).wait(), Ok(1));
    std::thread::spawn(move || kept.recv().unwrap().send(7));
    assert_eq!(block_on(ask), Ok(7));
}

#[test]
fn a_late_reply_never_reaches_a_later_ask() {
    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let (ask, kept) = deferred(&a);
    let ask = begun(ask);
    let stale = kept.recv().unwrap();
    assert!(stale.is_wanted());
    assert!(matches!(ask.timeout(BRIEFLY).wait(), Err(AskError::Timeout { .. })));

    let (ask, kept) = deferred(&a);
    let ask = begun(ask);
    assert!(!stale.is_wanted());
    stale.send(1);
    kept.recv().unwrap().send(2);
    assert_eq!(ask.wait(), Ok(2));
}

#[test]
fn a_dropped_reply_fails_the_ask_at_once() {
    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let elsewhere = |reply: Reply<u64>| std::thread::spawn(move || panic!("{reply:?}"));
    let ways: [Box<dyn FnOnce(Reply<u64>) + Send>; 3] = [
        Box::new(drop),
        Box::new(move |reply| drop(elsewhere(reply))),
        Box::new(move |reply| drop(elsewhere(reply).join())),
    ];
    for way in ways {
        assert!(matches!(
            a.later(way).wait(),
            Err(AskError::TargetGone { cause: Cause::NoReply, .. })
        ));
    }
}

#[test]
fn a_cancelled_await_gives_up_its_place_and_its_payload() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().mailbox("a", 1), ["a"]);
    let gate = a.held();
    a.note(0).send().unwrap();
    let payload = std::sync::Arc::new(());
    let held = payload.clone();
    let (called, waiting, last) =
        (begun(a.note(8)), begun(a.run(Box::new(move |_| drop(held)))), begun(a.note(1)));
    drop(waiting);
    assert_eq!(std::sync::Arc::strong_count(&payload), 1);
    gate.open();
    eventually(|| seen.all() == [0]);
    drop(called);
    block_on(last).unwrap();
    engine.close().unwrap();
    assert_eq!(seen.all(), [0, 1]);
}

#[test]
fn an_awaited_ask_times_out_even_after_its_engine_has_closed() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let (ask, kept) = deferred(&a);
    let ask = begun(ask);
    let _reply = kept.recv().unwrap();
    let closed = engine.close_within(BRIEFLY).unwrap_err().to_string();
    assert!(closed.contains("a request was still unanswered"), "{closed}");
    assert!(matches!(block_on(ask.timeout(BRIEFLY)), Err(AskError::Timeout { .. })));
}

#[test]
fn calls_can_be_awaited_on_any_thread() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let (ask, tell, by_name) =
        (a.echo(1), engine.publish(Ping(2)), engine.ask::<u64>("a.echo", 3u64));
    let results = std::thread::spawn(|| block_on(async { (ask.await, tell.await, by_name.await) }));
    assert_eq!(results.join().unwrap(), (Ok(1), Ok(()), Ok(3)));
}

#[test]
fn a_call_that_is_set_aside_does_not_keep_its_place_for_ever() {
    let Stage { engine, puppets: [a], seen: [seen], .. } =
        stage(quiet().mailbox("a", 1).alarm_after(BRIEFLY), ["a"]);
    let gate = a.held();
    a.note(0).send().unwrap();
    let set_aside = [begun(a.note(3)), begun(engine.publish(Ping(4)))];
    gate.open();
    (1..3).for_each(|n| a.note(n).timeout(PATIENCE / 6).send().unwrap());
    set_aside.into_iter().for_each(|call| call.send().unwrap());
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..5));
}

#[test]
fn the_asker_hears_the_error_of_a_handler_that_dropped_its_reply() {
    #[plugin(manual)]
    struct Refusing;

    #[handlers]
    impl Refusing {
        #[on_req]
        fn ask(&self, _reply: Reply<u8>) -> Result<(), &'static str> {
            Err("no stock")
        }
    }

    let engine = quiet().plugin(Refusing).start().unwrap();
    let error = engine.get::<Refusing>().unwrap().ask().wait().unwrap_err();
    assert_eq!(error.to_string(), "`refusing` will not answer: its handler failed: no stock");
}

#[test]
fn a_call_that_is_set_aside_loses_its_place_at_a_plugin_that_is_never_idle() {
    let Stage { engine, puppets: [a], .. } =
        stage(quiet().mailbox("a", 2).alarm_after(BRIEFLY), ["a"]);
    let gate = a.held();
    (0..2).for_each(|n| a.note(n).send().unwrap());
    let set_aside = begun(a.note(2));
    gate.open();
    eventually(|| {
        let gate = a.held();
        let has_both_places = (0..2).all(|n| a.note(n).try_send().is_ok());
        gate.open();
        has_both_places
    });
    drop(set_aside);
    engine.close().unwrap();
}

#[test]
fn an_askers_waker_that_panics_is_not_blamed_on_the_plugin() {
    struct Panics;

    impl std::task::Wake for Panics {
        fn wake(self: std::sync::Arc<Self>) {
            panic!("a faulty executor");
        }
    }

    let Stage { engine, puppets: [a], witness, .. } = stage(quiet().without_spinning(), ["a"]);
    let gate = a.held();
    let waker = std::sync::Arc::new(Panics).into();
    let mut ask = a.echo(1);
    let poll = std::pin::Pin::new(&mut ask).poll(&mut std::task::Context::from_waker(&waker));
    assert!(poll.is_pending());
    gate.open();
    assert_eq!(a.echo(2).wait(), Ok(2));
    assert_eq!(ask.wait(), Ok(1));
    engine.close().unwrap();
    assert!(!witness.log.mentions(&["panicked"]));
}
