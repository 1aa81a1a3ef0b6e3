use std::sync::Arc;

use ek_core::Cause;
use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;
use futures::executor::block_on;

#[test]
fn a_mailbox_holds_1024_by_default() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let gate = a.held();
    let accepted = (0..2_000).take_while(|&n| a.note(n).try_send().is_ok()).count();
    assert_eq!(accepted, 1024);
    for refused in [
        a.note(0),
        engine.notify("a.note", 0u64),
        engine.publish(Ping(0)),
        engine.put("eNumber", 0u64),
    ] {
        assert!(matches!(refused.try_send(), Err(SendError::Full { target, .. }) if target == "a"));
    }
    assert!(matches!(a.note(0).timeout(BRIEFLY).send(), Err(SendError::Timeout { .. })));
    assert!(matches!(block_on(a.note(0).timeout(BRIEFLY)), Err(SendError::Timeout { .. })));
    let late = a.echo(0).timeout(BRIEFLY).wait().unwrap_err();
    assert!(matches!(late, AskError::Timeout { .. }) && !late.was_delivered());
    gate.open();
}

#[test]
fn waiters_take_turns_and_try_send_never_passes_one() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().mailbox("a", 1), ["a"]);
    let gate = a.held();
    a.note(0).send().unwrap();
    let waiters =
        [begun(a.note(1)), begun(engine.publish(Ping(2))), begun(engine.notify("a.note", 3u64))];
    gate.open();
    eventually(|| seen.all() == [0]);
    // The mailbox is empty now, but its one place is kept for the first waiter.
    assert!(matches!(a.note(9).try_send(), Err(SendError::Full { .. })));
    std::thread::scope(|scope| {
        for waiter in waiters.into_iter().rev() {
            scope.spawn(|| block_on(waiter).unwrap());
        }
    });
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..4));
}

#[test]
fn a_waiter_gets_the_first_free_place_even_if_no_more_come() {
    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet().mailbox("a", 100), ["a"]);
    let (first, second) = (a.held(), Gate::default());
    let inside = second.clone();
    a.starts(move |_| inside.pass());
    (0..99).for_each(|n| a.note(n).send().unwrap());
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| a.note(99).timeout(PATIENCE / 2).send());
        first.open();
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
    second.open();
}

#[test]
fn a_broadcast_that_finds_one_subscriber_full_reaches_none() {
    let Stage { engine, puppets: [_, b], seen: [a_seen, _], .. } =
        stage(quiet().mailbox("b", 1), ["a", "b"]);
    let gate = b.held();
    b.note(0).send().unwrap();
    assert!(engine.publish(Ping(1)).try_send().is_err());
    assert!(engine.put("eNumber", 2u64).timeout(BRIEFLY).send().is_err());
    drop(begun(engine.publish(Ping(3))));
    gate.open();
    engine.publish(Ping(4)).send().unwrap();
    engine.close().unwrap();
    assert_eq!(a_seen.all(), [4]);
}

#[test]
fn a_long_wait_raises_an_alarm_naming_the_full_plugin() {
    let Stage { engine: _engine, puppets: [a], witness, .. } =
        stage(quiet().mailbox("a", 1).alarm_after(BRIEFLY), ["a"]);
    let gate = a.held();
    a.note(0).send().unwrap();
    let waiter = begun(a.note(1));
    eventually(|| witness.log.mentions(&["ERROR a: is full", "in `go`"]));
    gate.open();
    waiter.send().unwrap();
}

#[test]
fn quarantine_removal_and_close_release_waiters() {
    for expected in [Cause::Closing, Cause::Removed] {
        let Stage { engine, puppets: [a], .. } = stage(quiet().mailbox("a", 1), ["a"]);
        let gate = a.held();
        a.note(0).send().unwrap();
        let waiter = begun(a.note(1));
        std::thread::scope(|scope| {
            scope.spawn(|| match expected {
                Cause::Closing => engine.close().unwrap(),
                _ => drop(engine.remove_plugin("a").unwrap()),
            });
            assert!(
                matches!(waiter.send(), Err(SendError::TargetGone { cause, .. }) if cause == expected)
            );
            gate.open();
        });
    }

    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet().mailbox("a", 1), ["a"]);
    let gate = a.held();
    a.note(0).send().unwrap();
    a.crash().send().unwrap();
    let waiter = begun(a.note(1));
    gate.open();
    assert!(matches!(
        waiter.send(),
        Err(SendError::TargetGone { cause: Cause::Quarantined(_), .. })
    ));
}

macro_rules! lossy {
    ($name:ident, $policy:ident) => {
        #[plugin(manual, name = "lossy", mailbox = 3, overflow = $policy)]
        struct $name(Trace<u64>);

        #[handlers]
        impl $name {
            #[on_notice]
            fn hold(&mut self, gate: Gate) {
                gate.pass();
            }

            #[on_notice]
            fn note(&mut self, number: u64) {
                self.0.push(number);
            }

            #[on_event]
            fn ping(&mut self, ping: &Ping) {
                self.0.push(ping.0);
            }

            #[on_event("eNumber")]
            fn number(&mut self, number: &u64) {
                self.0.push(*number);
            }
        }
    };
}

lossy!(DropsNewest, drop_newest);
lossy!(DropsOldest, drop_oldest);

fn overflow<P: ek_core::Plugin + Send>(plugin: fn(Trace<u64>) -> P) -> Vec<u64> {
    let (seen, gate) = (Trace::default(), Gate::default());
    let engine = quiet().plugin(plugin(seen.clone())).start().unwrap();
    engine.notify("lossy.hold", gate.clone()).send().unwrap();
    gate.await_arrivals(1);
    engine.notify("lossy.note", 100u64).send().unwrap();
    for n in 0..5 {
        engine.publish(Ping(2 * n)).send().unwrap();
        engine.put("eNumber", 2 * n + 1).send().unwrap();
    }
    assert!(matches!(engine.notify("lossy.note", 101u64).try_send(), Err(SendError::Full { .. })));
    gate.open();
    engine.close().unwrap();
    let counts = engine.stats()["lossy"].counts;
    assert_eq!((counts.accepted, counts.handled, counts.dropped), (12, 4, 8));
    seen.all()
}

#[test]
fn overflow_policies_drop_broadcasts_only() {
    assert_eq!(overflow(DropsNewest), [100, 0, 1]);
    assert_eq!(overflow(DropsOldest), [100, 8, 9]);
}

#[test]
fn dropping_the_oldest_broadcast_keeps_the_notices_round_it_in_order() {
    let (seen, gate) = (Trace::default(), Gate::default());
    let engine = quiet().plugin(DropsOldest(seen.clone())).mailbox("lossy", 8).start().unwrap();
    let lossy = engine.get::<DropsOldest>().unwrap();
    lossy.hold(gate.clone()).send().unwrap();
    gate.await_arrivals(1);
    for n in 0..4 {
        engine.publish(Ping(n)).send().unwrap();
        lossy.note(100 + n).send().unwrap();
    }
    (4..30).for_each(|n| engine.publish(Ping(n)).send().unwrap());
    gate.open();
    engine.close().unwrap();
    assert_eq!(seen.all(), [100, 101, 102, 103, 26, 27, 28, 29]);
}

#[test]
fn mail_to_oneself_overdraws_up_to_the_limit() {
    let Stage { engine, puppets: [a], seen: [seen], .. } =
        stage(quiet().mailbox("a", 1).overdraft(50), ["a"]);
    let results: Vec<_> = a.does(|ctx| (0..51).map(|n| ctx.me().note(n).send()).collect());
    assert!(matches!(&results[50], Err(SendError::Overdrawn { limit: 50, .. })));
    assert_eq!(
        ek_tests::undone(engine.close()),
        ["`a` lost 1 messages while it was overdrawn to its limit"]
    );
    assert_eq!(seen.all(), numbers(0..50));
}

#[test]
fn past_the_limit_raw_events_are_counted_and_raise_an_alarm() {
    let bus = Arc::new(EventEngine::new());
    let builder = quiet().bus(bus.clone()).mailbox("a", 1).overdraft(50);
    let Stage { engine, puppets: [a], seen: [seen], witness } = stage(builder, ["a"]);
    let gate = a.held();
    (0..60u64).for_each(|n| bus.put(Event::with_data("eNumber", Arc::new(n))).unwrap());
    eventually(|| engine.stats()["a"].refused == 10);
    gate.open();
    assert_eq!(
        ek_tests::undone(engine.close_all()),
        ["`a` lost 10 messages while it was overdrawn to its limit"]
    );
    assert_eq!(seen.all(), numbers(0..50));
    assert!(witness.log.mentions(&["ERROR a: is overdrawn", "eNumber"]));
}

#[test]
fn a_burst_of_200_000_on_the_raw_bus_arrives_whole() {
    let bus = Arc::new(EventEngine::new());
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().bus(bus.clone()), ["a"]);
    let gate = a.held();
    (0..200_000u64).for_each(|n| bus.put(Event::with_data("eNumber", Arc::new(n))).unwrap());
    gate.open();
    engine.close_all().unwrap();
    assert_eq!(seen.all(), numbers(0..200_000));
}

#[test]
fn an_ask_behind_a_flood_waits_for_one_mailbox_of_it() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().mailbox("a", 16), ["a"]);
    let gate = a.held();
    (0..16).for_each(|_| engine.publish(Ping(0)).send().unwrap());
    let ask = begun(a.echo(1));
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20_000).for_each(|_| engine.publish(Ping(0)).send().unwrap()));
        let asker = scope.spawn(|| ask.wait());
        gate.open();
        assert_eq!(asker.join().unwrap(), Ok(1));
    });
    let ahead = seen.all().iter().position(|&n| n == 1);
    assert_eq!(ahead, Some(16));
}

#[test]
fn a_mailbox_of_one_with_a_slow_start_and_ten_senders() {
    let engine = quiet().start().unwrap();
    let gate = Gate::default();
    let (inside, slow) = (gate.clone(), Trace::default());
    std::thread::scope(|scope| {
        scope.spawn(|| engine.add_plugin(Slow(inside, slow.clone())).unwrap());
        gate.await_arrivals(1);
        let send = || (0..100u64).for_each(|n| engine.notify("slow", n).send().unwrap());
        let early: Vec<_> = (0..10).map(|_| scope.spawn(send)).collect();
        early.into_iter().for_each(|sender| sender.join().unwrap());
        (0..10).for_each(|_| drop(scope.spawn(send)));
        gate.open();
    });
    engine.close().unwrap();
    assert_eq!(slow.all().len(), 2_000);
}

#[plugin(manual, mailbox = 1)]
struct Slow(Gate, Trace<u64>);

#[handlers]
impl Slow {
    #[on_start]
    fn start(&mut self) {
        self.0.pass();
    }

    #[on_notice]
    fn note(&mut self, number: u64) {
        self.1.push(number);
    }
}
