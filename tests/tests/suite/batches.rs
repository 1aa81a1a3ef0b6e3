use std::sync::Arc;

use ek_core::prelude::*;
use ek_tests::*;

#[plugin(manual)]
struct Journal(Trace<Vec<u64>>);

#[handlers]
impl Journal {
    #[on_notice]
    fn hold(&self, gate: Gate) {
        gate.pass();
    }

    #[on_notice(batch = 3)]
    fn write(&self, numbers: Vec<u64>) {
        assert!(!numbers.contains(&13), "unlucky");
        self.0.push(numbers);
    }

    #[on_event(batch = 100)]
    fn pings(&self, pings: Vec<Arc<Ping>>) {
        self.0.push(pings.iter().map(|ping| ping.0).collect::<Vec<_>>());
    }

    #[on_event("eNumber", batch = 100)]
    fn numbers(&self, numbers: Vec<Arc<u64>>) {
        self.0.push(numbers.iter().map(|number| **number).collect::<Vec<_>>());
    }
}

/// The batches that come of what `send` queues while the journal is held.
fn batches(send: impl Fn(&MainEngine, &JournalRef)) -> (Vec<Vec<u64>>, ek_core::Counts) {
    let (written, gate) = (Trace::default(), Gate::default());
    let engine = quiet().plugin(Journal(written.clone())).start().unwrap();
    let journal = engine.get::<Journal>().unwrap();
    journal.hold(gate.clone()).send().unwrap();
    gate.await_arrivals(1);
    send(&engine, &journal);
    // Once this has come over the bus, so has all that was put before it.
    engine.add::<Puppet>().unwrap();
    engine.ask::<u64>("puppet.echo", 0u64).wait().unwrap();
    gate.open();
    engine.close().unwrap();
    (written.all(), engine.stats()["journal"].counts)
}

#[test]
fn a_batch_is_what_is_next_of_its_kind_up_to_the_limit() {
    let (batches, counts) = batches(|engine, journal| {
        (0..4).for_each(|n| journal.write(n).send().unwrap());
        (4..6).for_each(|n| engine.publish(Ping(n)).send().unwrap());
        journal.write(6).send().unwrap();
        engine.notify("journal.write", 7u64).send().unwrap();
    });
    assert_eq!(batches, [vec![0, 1, 2], vec![3], vec![4, 5], vec![6, 7]]);
    assert_eq!(counts.handled, 9);
}

#[test]
fn it_does_not_wait_for_more() {
    let written = Trace::default();
    let engine = quiet().plugin(Journal(written.clone())).start().unwrap();
    engine.get::<Journal>().unwrap().write(1).send().unwrap();
    eventually(|| written.all() == [[1]]);
}

#[test]
fn a_panic_fails_its_whole_batch_and_counts_as_one_panic() {
    let (batches, counts) =
        batches(|_, journal| (12..16).for_each(|n| journal.write(n).send().unwrap()));
    assert_eq!((batches, counts.failed), (vec![vec![15]], 3));
}

#[test]
fn a_topic_event_of_the_wrong_type_does_not_spoil_its_neighbours() {
    let (batches, counts) = batches(|engine, _| {
        (0..2u64).for_each(|n| engine.put("eNumber", n).send().unwrap());
        engine.put("eNumber", "two").send().unwrap();
        (3..5u64).for_each(|n| engine.put("eNumber", n).send().unwrap());
    });
    assert_eq!((batches, counts.failed), (vec![vec![0, 1], vec![3, 4]], 1));
}
