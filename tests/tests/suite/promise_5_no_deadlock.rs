use std::sync::{Arc, Barrier};

use ek_core::prelude::*;
use ek_tests::*;

fn cycle<T: std::fmt::Debug>(result: Result<T, AskError>) -> Vec<String> {
    match result {
        Err(AskError::Deadlock { cycle, .. }) => cycle,
        other => panic!("expected a deadlock, got {other:?}"),
    }
}

/// Asks `whom` to run `job`, and returns the first error that either ask met.
fn relay(
    whom: &PuppetRef,
    job: impl FnOnce() -> Result<(), AskError> + Send + 'static,
) -> Result<(), AskError> {
    let (inner, result) = crossbeam_channel::bounded(1);
    whom.run(Box::new(move |_| drop(inner.send(job())))).wait()?;
    result.recv().unwrap()
}

#[test]
fn a_self_ask_fails_at_once_and_is_not_started() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    assert_eq!(cycle(a.does(|ctx| ctx.me().echo(1).wait())), ["a", "a"]);
    assert_eq!(cycle(a.does(|ctx| ctx.ask::<u64>("a.echo", 1u64).wait())), ["a", "a"]);
    engine.close().unwrap();
    assert_eq!((seen.all(), engine.stats()["a"].expired), (vec![], 2));
}

#[test]
fn a_ring_of_asks_fails_at_once_naming_the_cycle() {
    let Stage { engine: _engine, puppets: [a, b, c], .. } = stage(quiet(), ["a", "b", "c"]);
    let back = a.clone();
    let result =
        a.does(move |_| relay(&b, move || relay(&c, move || back.echo(1).wait().map(drop))));
    // Whichever of the three parks last finds the cycle, and names it from itself.
    let names = cycle(result);
    assert!(["abca", "bcab", "cabc"].contains(&names.concat().as_str()), "{names:?}");
}

#[test]
fn two_plugins_that_ask_each_other_at_the_same_moment() {
    let Stage { engine: _engine, puppets: [a, b], .. } = stage(quiet(), ["a", "b"]);
    for _ in 0..200 {
        let together = Arc::new(Barrier::new(2));
        let ask = |from: &PuppetRef, to: &PuppetRef| {
            let (together, to) = (together.clone(), to.clone());
            from.starts(move |_| {
                together.wait();
                to.echo(1).wait()
            })
        };
        let results = [ask(&a, &b), ask(&b, &a)].map(|it| it.recv_timeout(PATIENCE).unwrap());
        let failures: Vec<_> = results.into_iter().filter(Result::is_err).map(cycle).collect();
        assert!(!failures.is_empty() && failures.iter().all(|it| it.len() == 3), "{failures:?}");
    }
}

#[test]
fn a_cycle_across_two_engines_is_found() {
    let Stage { engine: _first, puppets: [a], .. } = stage(quiet(), ["a"]);
    let Stage { engine: _second, puppets: [b], .. } = stage(quiet(), ["b"]);
    let back = a.clone();
    assert_eq!(cycle(a.does(move |_| relay(&b, move || back.echo(1).wait().map(drop)))).len(), 3);
}

#[test]
fn a_question_back_after_the_reply_is_no_deadlock() {
    let Stage { engine, puppets: [a, b], .. } = stage(quiet(), ["a", "b"]);
    let results = Trace::<Result<u64, AskError>>::default();
    for _ in 0..300 {
        let (back, b, results) = (a.clone(), b.clone(), results.clone());
        a.does(move |_| {
            let job = move |reply: Reply<u64>| {
                std::thread::yield_now();
                reply.send(1);
                results.push(back.echo(2).wait());
            };
            b.later(Box::new(job)).wait().unwrap()
        });
        engine.settle().unwrap();
    }
    assert_eq!(results.all(), vec![Ok(2); 300]);
}

#[test]
fn an_ask_whose_reply_was_handed_on_is_not_blamed() {
    let Stage { engine: _engine, puppets: [a, b], .. } = stage(quiet(), ["a", "b"]);
    let (keep, kept) = crossbeam_channel::bounded(1);
    let (to_b, to_a) = (b.clone(), a.clone());
    let asked =
        a.starts(move |_| to_b.later(Box::new(move |reply| keep.send(reply).unwrap())).wait());
    let reply = kept.recv().unwrap();
    assert!(matches!(
        b.does(move |_| to_a.echo(1).timeout(BRIEFLY).wait()),
        Err(AskError::Timeout { .. })
    ));
    reply.send(7);
    assert_eq!(asked.recv().unwrap(), Ok(7));
}

#[test]
fn ask_down_publish_up_finishes_whichever_wait_comes_last() {
    #[plugin(manual, publishes = [Ping], mailbox = 1)]
    #[derive(Default)]
    struct Down;

    #[handlers]
    impl Down {
        #[on_req]
        fn burst(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
            ctx.publish(Ping(1)).send()?;
            ctx.put("eNumber", 1u64).send()?;
            ctx.notify("up.note", 1u64).send()
        }
    }

    let Stage { engine, puppets: [up], seen: [seen], .. } =
        stage(quiet().with::<Down>().mailbox("up", 1), ["up"]);
    let down = engine.get::<Down>().unwrap();
    for _ in 0..100 {
        // The ask first, then the sends.
        let stub = down.clone();
        assert_eq!(up.does(move |_| stub.burst().wait()), Ok(Ok(())));
        // The sends first, then the ask.
        let (stub, (result, asked)) = (down.clone(), crossbeam_channel::bounded(1));
        let gate = up.held_then(move |_| result.send(stub.burst().wait()).unwrap());
        let earlier = begun(down.burst());
        eventually(|| engine.stats()["up"].queued == 2);
        gate.open();
        assert_eq!((asked.recv().unwrap(), earlier.wait()), (Ok(Ok(())), Ok(Ok(()))));
    }
    engine.close().unwrap();
    assert_eq!(seen.all().len(), 900);
}

#[plugin(manual, mailbox = 1)]
struct Hop {
    next: String,
    arrived: Trace<u32>,
}

#[handlers]
impl Hop {
    /// Passes two tokens on for each one, so that every mailbox fills.
    #[on_notice]
    fn token(&mut self, ctx: &Ctx<Self>, left: u32) -> Result<(), SendError> {
        match left.checked_sub(1) {
            Some(left) => (0..2).try_for_each(|_| ctx.notify(&self.next, left).send())?,
            None => self.arrived.push(left),
        }
        Ok(())
    }
}

#[test]
fn rings_of_notices_with_mailboxes_of_one_finish() {
    for size in 1..=4 {
        let arrived = Trace::default();
        let hop =
            |at: usize| Hop { next: format!("hop{}", (at + 1) % size), arrived: arrived.clone() };
        let builder =
            (0..size).fold(quiet(), |builder, at| builder.plugin_as(&format!("hop{at}"), hop(at)));
        let engine = builder.start().unwrap();
        engine.notify("hop0", 10u32).send().unwrap();
        engine.close().unwrap();
        assert_eq!(arrived.all().len(), 1 << 10);
    }
}

#[test]
fn a_cycle_of_asks_through_full_mailboxes_is_still_a_deadlock() {
    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet().mailbox("a", 1), ["a"]);
    let result = a.does(|ctx| {
        ctx.me().note(0).send().unwrap();
        ctx.me().echo(1).wait()
    });
    assert_eq!(cycle(result), ["a", "a"]);
}

#[test]
fn asking_a_plugin_that_starts_later_fails_at_once() {
    let early =
        Puppet::default().starting(|ctx| Ok(ctx.ask::<u64>("b.echo", 1u64).wait().map(drop)?));
    let error =
        quiet().plugin_as("a", early).plugin_as("b", Puppet::default()).start().unwrap_err();
    assert_eq!(error.to_string(), "`a` did not start: `on_start` failed: deadlock: a -> b -> a");
}

#[test]
fn every_ask_has_a_deadline_of_five_seconds_by_default() {
    let Stage { engine: _engine, puppets: [a], .. } =
        stage(MainEngine::builder().without_log(), ["a"]);
    let gate = a.held();
    let error = a.echo(1).wait().unwrap_err();
    gate.open();
    assert_eq!(error.to_string(), "`a` did not answer within 5s; it is in `go`, with 2 queued");
}

#[test]
fn a_request_whose_asker_gave_up_is_not_started() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let gate = a.held();
    assert!(a.echo(1).timeout(BRIEFLY).wait().unwrap_err().was_delivered());
    assert!(futures::executor::block_on(a.echo(2).timeout(BRIEFLY)).is_err());
    drop(begun(a.echo(3)));
    gate.open();
    assert_eq!(a.echo(4).wait(), Ok(4));
    assert_eq!((seen.all(), engine.stats()["a"].expired), (vec![4], 3));
}

#[test]
fn a_call_from_a_thread_locals_destructor_is_woken() {
    struct Last(Option<Box<dyn FnOnce()>>);

    impl Drop for Last {
        fn drop(&mut self) {
            self.0.take().unwrap()();
        }
    }

    thread_local!(static LAST: std::cell::OnceCell<Last> = const { std::cell::OnceCell::new() });

    let Stage { engine: _engine, puppets: [a], seen: [seen], .. } =
        stage(quiet().mailbox("a", 1), ["a"]);
    let slow = || -> Job { Box::new(|_| std::thread::sleep(BRIEFLY)) };
    let (done, finished) = crossbeam_channel::bounded(1);
    std::thread::spawn(move || {
        let puppet = a.clone();
        let last_words = move || {
            (0..2).for_each(|_| puppet.go(slow()).send().unwrap());
            puppet.note(7).send().unwrap();
            done.send(puppet.run(slow()).timeout(PATIENCE * 2).wait()).unwrap();
        };
        // Made first, it is destroyed after those that a sleeping call makes.
        LAST.with(|last| drop(last.set(Last(Some(Box::new(last_words))))));
        a.run(slow()).wait().unwrap();
    });
    assert_eq!(finished.recv_timeout(PATIENCE), Ok(Ok(())));
    assert_eq!(seen.all(), [7]);
}
