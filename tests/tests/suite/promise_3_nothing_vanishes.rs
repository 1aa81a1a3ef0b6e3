use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ek_core::Cause;
use ek_core::prelude::*;
use ek_tests::*;

#[test]
fn every_accepted_message_is_in_one_count() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    let gate = a.held();
    a.note(1).send().unwrap();
    a.fail("no good").send().unwrap();
    assert!(matches!(a.echo(2).timeout(BRIEFLY).wait(), Err(AskError::Timeout { .. })));
    (0..3).for_each(|_| a.panics());
    a.note(3).send().unwrap();
    engine.publish(Ping(4)).send().unwrap();
    let before = engine.stats()["a"].counts;
    assert_eq!((before.accepted, before.queued), (9, 9));

    gate.open();
    engine.settle().unwrap();
    let after = engine.stats()["a"].counts;
    assert_eq!(
        (after.accepted, after.handled, after.failed, after.expired, after.dead, after.queued),
        (9, 2, 4, 1, 2, 0)
    );
    assert!(witness.log.mentions(&["ERROR a:", "`fail` failed: no good"]));
}

#[test]
fn a_reply_comes_after_its_count() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    for number in 1..=500 {
        a.echo(number).wait().unwrap();
        assert_eq!(engine.stats()["a"].handled, number);
    }
}

#[test]
fn a_call_that_is_never_sent_sends_nothing() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    drop((a.note(1), a.echo(2), engine.publish(Ping(3)), engine.put("eNumber", 4u64)));
    engine.close().unwrap();
    assert_eq!(engine.stats()["a"].accepted, 0);
}

#[test]
fn dead_letters_name_their_target_route_and_reason() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    let gate = a.held();
    (0..3).for_each(|_| a.panics());
    a.note(1).send().unwrap();
    engine.put("eNumber", 2u64).send().unwrap();
    gate.open();
    engine.settle().unwrap();

    let letters: Vec<_> =
        witness.dead.all().into_iter().map(|it| (it.target, it.route, it.reason)).collect();
    let reason = Cause::Quarantined("`go` panicked: boom".into());
    assert_eq!(letters, [("a".into(), "note", reason.clone()), ("a".into(), "number", reason)]);
}

/// Sends on every path until refused, while `disrupt` runs. Each send that returned `Ok` must be
/// in a count, and each count must match what was seen.
fn race(disrupt: impl Fn(&MainEngine, &PuppetRef) -> ek_core::Counts + Sync) {
    for round in 0..40 {
        let Stage { engine, puppets: [a], seen: [seen], witness } =
            stage(quiet().mailbox("a", 1 + round), ["a"]);
        let sent = AtomicU64::new(0);
        let flood = |send: &dyn Fn() -> bool| {
            (0..50_000).take_while(|_| send()).for_each(|_| {
                sent.fetch_add(1, Relaxed);
            })
        };
        let counts = std::thread::scope(|scope| {
            scope.spawn(|| flood(&|| a.note(1).send().is_ok()));
            scope.spawn(|| flood(&|| engine.notify("a.note", 1u64).send().is_ok()));
            scope.spawn(|| {
                flood(&|| a.echo(1).wait().map_or_else(|it| it.was_delivered(), |_| true))
            });
            eventually(|| sent.load(Relaxed) > round as u64);
            disrupt(&engine, &a)
        });
        let is_lossy = engine.state("a") == Some(PluginState::Quarantined) && counts.dead > 0;
        assert_eq!(engine.close().is_err(), is_lossy);
        assert_eq!(counts.queued, 0);
        assert_eq!(sent.into_inner(), counts.handled + counts.dead, "round {round}: {counts:?}");
        assert_eq!(seen.all().len() as u64, counts.handled);
        assert_eq!(witness.dead.all().len() as u64, counts.dead);
    }
}

#[test]
fn sends_racing_close() {
    race(|engine, _| {
        engine.close().unwrap();
        engine.stats()["a"].counts
    });
}

#[test]
fn sends_racing_removal() {
    race(|engine, _| engine.remove_plugin("a").unwrap().counts);
}

#[test]
fn sends_racing_quarantine() {
    race(|engine, a| {
        a.crash().send().unwrap();
        eventually(|| engine.state("a") == Some(PluginState::Quarantined));
        engine.settle().unwrap();
        engine.stats()["a"].counts
    });
}

#[test]
fn a_broadcast_racing_close_reaches_all_subscribers_or_none() {
    for _ in 0..40 {
        let Stage { engine, seen: [a, b], .. } =
            stage(quiet().mailbox("a", 2).mailbox("b", 3), ["a", "b"]);
        let (typed, named) = std::thread::scope(|scope| {
            let typed = scope.spawn(|| {
                (0..50_000).take_while(|_| engine.publish(Ping(1)).send().is_ok()).count()
            });
            let named = scope.spawn(|| {
                (0..50_000).take_while(|_| engine.put("eNumber", 1u64).send().is_ok()).count()
            });
            eventually(|| a.all().len() > 10);
            engine.close().unwrap();
            (typed.join().unwrap(), named.join().unwrap())
        });
        assert_eq!((a.all().len(), b.all().len()), (typed + named, typed + named));
    }
}
