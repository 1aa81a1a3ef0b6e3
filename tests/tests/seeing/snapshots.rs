//! `Inspector`: snapshots, and what measuring adds to them.

use std::time::Duration;

use ek_core::inspect::{EnginePhase, Snapshot};

use super::*;

fn snapshot(engine: &MainEngine) -> Snapshot {
    engine.inspector().snapshot().unwrap()
}

fn messages(engine: &MainEngine, from: Option<&str>, to: &str) -> u64 {
    snapshot(engine).edge(from, to).map_or(0, |edge| edge.messages)
}

#[test]
fn each_edge_counts_every_kind_of_send_and_only_while_measured() {
    let builder = quiet().mailbox("b", 2).inputs("a", ["b"]).inputs("b", ["a"]);
    let Stage { engine, puppets: [a, b], .. } = stage(builder, ["a", "b"]);
    let send_all = || {
        let b = b.clone();
        a.does(move |ctx| {
            for number in 0..200 {
                b.note(number).send().unwrap();
                b.urgent(number).send().unwrap();
                ctx.notify("b.note", number).send().unwrap();
                ctx.publish(Ping(number)).send().unwrap();
                b.echo(number).wait().unwrap();
            }
            ctx.after(Duration::ZERO, |_, _| Ok(())).unwrap();
            ctx.task(async {}, |_, _, ()| Ok(()));
        });
        engine.settle().unwrap();
    };
    send_all();
    let before = snapshot(&engine);
    assert!(before.edge(Some("a"), "b").is_some_and(|edge| edge.is_wired && edge.messages == 0));

    let [first, second] = [(); 2].map(|()| engine.inspector().measure().unwrap());
    drop(first);
    send_all();
    drop(second);
    send_all();
    assert_eq!(messages(&engine, Some("a"), "b"), 1000);
    assert_eq!(messages(&engine, None, "a"), 1, "its timer and its task have no sender");
    assert_eq!(messages(&engine, None, "b") + messages(&engine, Some("b"), "b"), 0);
}

#[plugin(manual, keyed = u64)]
#[derive(Default)]
struct Session;

#[handlers]
impl Session {
    #[on_notice]
    fn touch(&self) {}
}

#[test]
fn mail_for_many_keys_is_one_edge() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().with::<Session>(), ["a"]);
    let _measuring = engine.inspector().measure().unwrap();
    let sessions = engine.get::<Session>().unwrap();
    a.does(move |_| (0..5000).try_for_each(|key| sessions.at(key).touch().send())).unwrap();
    engine.settle().unwrap();
    let after = snapshot(&engine);
    let senders = after.edges.iter().filter(|edge| &*edge.to == "session");
    assert_eq!(
        senders.map(|it| (it.from.as_deref(), it.messages)).collect::<Vec<_>>(),
        [(Some("a"), 5000)]
    );
}

#[test]
fn time_in_the_mailbox_is_told_from_time_in_the_handler() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let gate = a.held();
    let _measuring = engine.inspector().measure().unwrap();
    a.starts(|_| std::thread::sleep(2 * BRIEFLY));
    std::thread::sleep(BRIEFLY);
    gate.open();
    engine.settle().unwrap();
    let measured = snapshot(&engine)["a"].measured;
    assert_eq!(measured.timed, 1);
    assert!(measured.in_mailbox >= BRIEFLY && measured.in_handler >= 2 * BRIEFLY, "{measured:?}");
    assert!(measured.in_mailbox + measured.in_handler <= measured.time, "{measured:?}");
}

#[test]
fn a_plugin_that_waits_for_another_is_not_busy() {
    let Stage { engine, puppets: [a, b], .. } = stage(quiet(), ["a", "b"]);
    let gate = b.held();
    a.starts(move |_| b.echo(0).wait());
    eventually(|| snapshot(&engine)["a"].doing == ["in `go`, waiting for a reply from `b`"]);
    let _measuring = engine.inspector().measure().unwrap();
    eventually(|| snapshot(&engine)["a"].measured.time > BRIEFLY);
    let now = snapshot(&engine);
    let time = now["a"].measured.time;
    assert_eq!([now["a"].measured.busy, now["b"].measured.busy], [Duration::ZERO, time]);
    let edge = now.edge(Some("a"), "b").unwrap();
    assert_eq!([edge.waited_for_room, edge.waited_for_reply], [Duration::ZERO, time]);
    gate.open();
}

#[test]
fn it_follows_changes_and_keeps_the_last_failure() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let _measuring = engine.inspector().measure().unwrap();
    a.fail("first").send().unwrap();
    a.fail("é".repeat(5000).leak()).send().unwrap();
    engine.settle().unwrap();
    let first = snapshot(&engine)["a"].clone();
    let failure = first.last_failure.as_ref().unwrap();
    assert!(failure.text.starts_with("`fail` failed: éé") && failure.text.len() <= 2048);

    engine.replace("a", Puppet::default()).unwrap();
    assert_eq!((snapshot(&engine)["a"].id, messages(&engine, None, "a")), (first.id, 2));
    engine.remove_plugin("a").unwrap();
    assert!(
        snapshot(&engine).edges.iter().all(|it| &*it.to != "a" && it.from.as_deref() != Some("a"))
    );
    engine.add_plugin_as("a", Puppet::default()).unwrap();
    a.note(0).send().unwrap();
    let second = snapshot(&engine)["a"].clone();
    assert_ne!(second.id, first.id);
    assert_eq!((second.last_failure, messages(&engine, None, "a")), (None, 1));
}

#[test]
fn an_inspector_sees_each_phase_and_keeps_no_engine_open() {
    let phases = Trace::<EnginePhase>::default();
    let note = |phases: Trace<EnginePhase>| {
        move |ctx: &Ctx<Puppet>| {
            phases.push(ctx.inspector().snapshot().unwrap().phase);
            Ok(())
        }
    };
    let puppet = Puppet::default().starting(note(phases.clone())).stopping(note(phases.clone()));
    let engine = quiet().plugin(puppet).start().unwrap();
    let inspector = engine.inspector();
    let _measuring = inspector.measure().unwrap();
    phases.push(snapshot(&engine).phase);
    engine.close().unwrap();
    phases.push(snapshot(&engine).phase);
    use EnginePhase::{Closed, Closing, Running, Starting};
    assert_eq!(phases.all(), [Starting, Running, Closing, Closed]);
    drop(engine);
    eventually(|| inspector.snapshot().is_none());
    assert!(matches!(inspector.revive("puppet"), Err(PluginError::Stopped)));
}

#[test]
fn a_long_backlog_is_timed_from_when_each_message_entered() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let gate = a.held();
    let _measuring = engine.inspector().measure().unwrap();
    let send_slowly = |count| {
        for number in 0..count {
            a.note(number).send().unwrap();
            snapshot(&engine);
        }
    };
    send_slowly(500);
    let pause = std::time::Instant::now();
    send_slowly(20);
    std::thread::sleep(10 * BRIEFLY);
    let pause = pause.elapsed();
    send_slowly(300);
    gate.open();
    engine.settle().unwrap();
    let measured = snapshot(&engine)["a"].measured;
    assert!(measured.in_mailbox / measured.timed as u32 >= pause / 2, "{measured:?}");
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Unprintable;

impl std::fmt::Debug for Unprintable {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        panic!("as planned")
    }
}

#[plugin(manual, keyed = Unprintable)]
#[derive(Default)]
struct Secretive;

#[handlers]
impl Secretive {
    #[on_notice]
    fn hold(&self, gate: Gate) {
        gate.pass();
    }
}

#[test]
fn a_key_that_cannot_be_printed_spoils_no_snapshot() {
    let engine = quiet().alarm_after(PATIENCE).with::<Secretive>().start().unwrap();
    let gate = Gate::default();
    engine.get::<Secretive>().unwrap().at(Unprintable).hold(gate.clone()).send().unwrap();
    gate.await_arrivals(1);
    let inspector = engine.inspector();
    let taken = std::thread::spawn(move || inspector.snapshot()).join();
    gate.open();
    assert_eq!(taken.unwrap().unwrap()["secretive"].queued, 1);
}
