//! A long stream of events to several subscribers, with panics, priority mail and changes in it.

use std::sync::Arc;

use ek_core::prelude::*;
use ek_tests::*;

/// Does what each event says, and records its number.
#[plugin(manual)]
struct Follower(Trace<u64>);

enum Step {
    Note(u64),
    Panic,
    Hold(Gate),
    Carry(#[expect(dead_code, reason = "it is there to be dropped")] Box<dyn Send + Sync>),
}

#[handlers]
impl Follower {
    #[on_event]
    fn step(&self, step: &Step) {
        match step {
            Step::Note(number) => self.0.push(*number),
            Step::Panic => panic!("boom"),
            Step::Hold(gate) => gate.pass(),
            Step::Carry(_) => {}
        }
    }

    #[on_notice(priority)]
    fn urgent(&self, number: u64) {
        self.0.push(number);
    }
}

/// Two followers, held at a gate while `steps` are queued for them.
fn queued(
    builder: ek_core::EngineBuilder,
    steps: impl IntoIterator<Item = Step>,
) -> (Stage<0>, Gate, [Trace<u64>; 2]) {
    let (seen, gate) = ([(); 2].map(|()| Trace::default()), Gate::default());
    let stage = stage(
        builder.plugin_as("x", Follower(seen[0].clone())).plugin_as("y", Follower(seen[1].clone())),
        [],
    );
    stage.engine.publish(Step::Hold(gate.clone())).send().unwrap();
    gate.await_arrivals(2);
    steps.into_iter().for_each(|step| stage.engine.publish(step).send().unwrap());
    (stage, gate, seen)
}

fn notes(range: std::ops::Range<u64>) -> impl Iterator<Item = Step> {
    range.map(Step::Note)
}

#[test]
fn the_smallest_mailbox_bounds_the_stream_exactly() {
    for capacity in [1, 2, 5, 100, 1_024] {
        let (Stage { engine, .. }, gate, seen) = queued(quiet().mailbox("y", capacity), []);
        let accepted =
            notes(0..2_000).map_while(|step| engine.publish(step).try_send().ok()).count();
        assert_eq!((accepted, engine.stats()["x"].queued), (capacity, capacity as u64 + 1));
        gate.open();
        engine.close().unwrap();
        assert_eq!(seen.map(|it| it.all()), [(); 2].map(|()| numbers(0..capacity as u64)));
    }
}

#[test]
fn a_panic_fails_one_event_and_a_quarantine_buries_exactly_the_rest() {
    let steps = notes(0..50)
        .chain([Step::Panic])
        .chain(notes(50..70))
        .chain([(); 3].map(|()| Step::Panic))
        .chain(notes(70..200));
    let (Stage { engine, witness, .. }, gate, [seen, _]) = queued(quiet(), steps);
    gate.open();
    engine.settle().unwrap();
    let counts = engine.stats()["x"].counts;
    assert_eq!(
        (seen.all(), counts.failed, counts.dead, counts.queued),
        (numbers(0..70), 4, 130, 0)
    );
    assert_eq!(witness.dead.all().len(), 260);
    engine.revive("x").unwrap();
    notes(70..100).for_each(|step| engine.publish(step).send().unwrap());
    assert_eq!(ek_tests::undone(engine.close()), ["`y` was quarantined, and lost 160 messages"]);
    assert_eq!((seen.all(), engine.stats()["y"].refused), (numbers(0..100), 30));
}

#[test]
fn priority_mail_passes_the_rest_of_a_stream() {
    let midway = Gate::default();
    let steps = notes(0..50).chain([Step::Hold(midway.clone())]).chain(notes(51..100));
    let (Stage { engine, .. }, gate, [seen, _]) = queued(quiet(), steps);
    gate.open();
    midway.await_arrivals(2);
    engine.notify("x.urgent", 50u64).send().unwrap();
    midway.open();
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..100));
}

#[test]
fn a_plugin_added_in_mid_stream_gets_what_follows() {
    let (Stage { engine, .. }, gate, [seen, _]) = queued(quiet(), notes(0..50));
    let late = Trace::default();
    engine.add_plugin(Follower(late.clone())).unwrap();
    notes(50..100).for_each(|step| engine.publish(step).send().unwrap());
    gate.open();
    engine.close().unwrap();
    assert_eq!((seen.all(), late.all()), (numbers(0..100), numbers(50..100)));
}

#[test]
fn payloads_are_dropped_by_the_time_it_settles_even_if_several_panic() {
    let token = Arc::new(());
    let carried = (0..100)
        .map(|n| Step::Carry(if n % 10 < 2 { Box::new(Bomb) } else { Box::new(token.clone()) }));
    let (Stage { engine, .. }, gate, _) = queued(quiet(), carried);
    gate.open();
    engine.settle().unwrap();
    assert_eq!((Arc::strong_count(&token), engine.stats()["x"].handled), (1, 101));
}
