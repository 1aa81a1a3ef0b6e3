use std::sync::{Arc, Mutex};

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;

fn send_somehow(engine: &MainEngine, stub: &PuppetRef, number: u64) {
    match fastrand::Rng::with_seed(number).u8(..4) {
        0 => stub.note(number).send(),
        1 => engine.notify("a.note", number).send(),
        2 => engine.publish(Ping(number)).send(),
        _ => engine.put("eNumber", number).send(),
    }
    .unwrap();
}

#[test]
fn one_sender_by_stub_name_type_and_topic() {
    for capacity in [1, 7, 1024] {
        let Stage { engine, puppets: [a], seen: [seen], .. } =
            stage(quiet().mailbox("a", capacity), ["a"]);
        (0..5_000).for_each(|number| send_somehow(&engine, &a, number));
        engine.close().unwrap();
        assert_eq!(seen.all(), numbers(0..5_000));
    }
}

#[test]
fn sends_that_follow_each_other_on_different_threads() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let next = Mutex::new(0);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..1_000 {
                    let mut next = next.lock().unwrap();
                    send_somehow(&engine, &a, *next);
                    *next += 1;
                }
            });
        }
    });
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..4_000));
}

#[test]
fn mail_keeps_its_order_and_does_not_wait_for_a_blocked_bus() {
    let (bus, gate) = (Arc::new(EventEngine::new()), Gate::default());
    let inside = gate.clone();
    bus.register("eBlock", Arc::new(move |_| inside.pass()));
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().bus(bus.clone()), ["a"]);
    bus.put(Event::new("eBlock")).unwrap();
    gate.await_arrivals(1);

    engine.notify("a.note", 0u64).send().unwrap();
    engine.put("eNumber", 1u64).send().unwrap();
    a.note(2).send().unwrap();
    assert_eq!(engine.ask::<u64>("a.echo", 3u64).wait(), Ok(3));
    assert_eq!(seen.all(), [0, 1, 2, 3]);
    gate.open();
    engine.close_all().unwrap();
}

#[test]
fn priority_mail_passes_a_full_mailbox_and_its_waiters() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().mailbox("a", 3), ["a"]);
    let first = a.held();
    let second = Gate::default();
    let inside = second.clone();
    a.starts(move |_| inside.pass());
    a.note(3).send().unwrap();
    a.note(4).send().unwrap();
    // By now the worker has swapped 3 and 4 out of the mailbox; they must be passed too.
    first.open();
    second.await_arrivals(1);
    a.note(5).send().unwrap();
    let waiting = begun(a.note(6));
    a.urgent(1).try_send().unwrap();
    engine.notify("a.urgent", 2u64).send().unwrap();
    let health = begun(a.health());

    second.open();
    assert_eq!(futures::executor::block_on(health), Ok(2));
    waiting.send().unwrap();
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(1..7));
}
