use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_core::{Cause, Undone};
use ek_tests::*;

fn undone(result: Result<(), PluginError>) -> Vec<String> {
    match result {
        Err(PluginError::Unfinished(undone)) => undone.iter().map(Undone::to_string).collect(),
        other => panic!("expected unfinished work, got {other:?}"),
    }
}

fn tracing_stop(trace: &Trace) -> Puppet {
    let (puppet, trace) = (Puppet::default(), trace.clone());
    let seen = puppet.seen.clone();
    puppet.stopping(move |ctx| {
        trace.push(format!("{} after {}", ctx.name(), seen.all().len()));
        Ok(())
    })
}

#[test]
fn queued_mail_is_handled_before_on_stop_and_plugins_stop_in_reverse() {
    let trace = Trace::default();
    let engine = quiet()
        .plugin_as("a", tracing_stop(&trace))
        .plugin_as("b", tracing_stop(&trace))
        .start()
        .unwrap();
    let (a, b) =
        (engine.get_named::<Puppet>("a").unwrap(), engine.get_named::<Puppet>("b").unwrap());
    // `a` stops last, and once the close has begun it still sends to `b`, which stops first.
    let gate = a.held_then(move |_| (0..500).for_each(|n| b.note(n).send().unwrap()));
    (0..500).for_each(|n| a.note(n).send().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| engine.close().unwrap());
        eventually(|| engine.publish(()).send() == Err(SendError::Stopped));
        gate.open();
    });
    assert_eq!(trace.all(), ["b after 500", "a after 500"]);
    assert_eq!(engine.state("a"), Some(PluginState::Exited));
}

#[test]
fn after_close_every_send_fails_and_closing_again_agrees() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    assert_eq!((engine.close(), engine.close()), (Ok(()), Ok(())));
    assert!(matches!(a.note(1).send(), Err(SendError::TargetGone { cause: Cause::Closing, .. })));
    assert!(matches!(a.echo(1).wait(), Err(AskError::TargetGone { delivered: false, .. })));
    assert!(matches!(
        engine.notify("a", 1u64).send(),
        Err(SendError::TargetGone { cause: Cause::Closing, .. })
    ));
    assert_eq!(engine.publish(Ping(1)).send(), Err(SendError::Stopped));
    assert_eq!(engine.put("eNumber", 1u64).send(), Err(SendError::Stopped));
    assert_eq!(engine.add::<Puppet>(), Err(PluginError::Stopped));
    assert_eq!(engine.settle(), Ok(()));
}

#[test]
fn dropping_the_engine_closes_it() {
    let trace = Trace::default();
    let engine = quiet().plugin(tracing_stop(&trace)).start().unwrap();
    (0..100).for_each(|n| engine.publish(Ping(n)).send().unwrap());
    drop(engine.clone());
    assert!(trace.all().is_empty());
    drop(engine);
    assert_eq!(trace.all(), ["puppet after 100"]);
}

#[test]
fn mail_from_on_stop_reaches_a_dependency_on_a_busy_bus() {
    let (bus, done) = (Arc::new(EventEngine::new()), AtomicBool::new(false));
    let first = Puppet::default();
    let last = Puppet::default().stopping(|ctx| {
        ctx.notify("a.note", 1u64).send()?;
        ctx.ask::<u64>("a.echo", 2u64).wait()?;
        ctx.put("eNumber", 3u64).send()?;
        Ok(ctx.publish(Ping(4)).send()?)
    });
    let engine = quiet()
        .bus(bus.clone())
        .plugin_as("a", first.clone())
        .plugin_as("b", last)
        .start()
        .unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                if bus.pending_events() < 1_000 {
                    let _ = bus.put(Event::new("eAnything"));
                }
            }
        });
        eventually(|| engine.stats()["a"].handled > 1_000);
        let closed = engine.close_all();
        done.store(true, Relaxed);
        closed.unwrap();
    });
    assert_eq!(first.seen.all(), [1, 2, 3, 4]);
}

#[test]
fn what_on_stop_sets_off_finishes_before_the_next_plugin_stops() {
    let (middle, relayed) = (
        Puppet::default(),
        Box::new(|ctx: &Ctx<Puppet>| ctx.notify("b.note", 1u64).send().unwrap()),
    );
    let last = Puppet::default()
        .stopping(move |ctx| Ok(ctx.notify("a.go", relayed.clone() as Job).send()?));
    let builder = quiet()
        .plugin_as("a", Puppet::default())
        .plugin_as("b", middle.clone())
        .plugin_as("c", last);
    builder.start().unwrap().close().unwrap();
    assert_eq!(middle.seen.all(), [1]);
}

#[test]
fn plugins_that_notify_each_other_for_ever_do_not_stop_close() {
    fn volley(ctx: &Ctx<Puppet>) {
        let other = if ctx.name() == "a" { "b.go" } else { "a.go" };
        let _ = ctx.notify(other, Box::new(volley) as Job).send();
    }
    let Stage { engine, puppets: [a, _], .. } = stage(quiet(), ["a", "b"]);
    a.does(volley);
    assert!(
        ek_tests::undone(engine.close_within(BRIEFLY))[0]
            .starts_with("1 messages to `b` were refused")
    );
    assert_eq!(engine.stats().plugins.iter().map(|it| it.queued + it.dead).sum::<u64>(), 0);
}

#[test]
fn a_hung_handler_is_named_and_the_others_still_stop() {
    let trace = Trace::default();
    let builder = quiet().plugin_as("b", tracing_stop(&trace)).plugin_as("z", tracing_stop(&trace));
    let Stage { engine, puppets: [hung], seen: [seen], witness } = stage(builder, ["hung"]);
    let gate = hung.held();
    hung.note(1).send().unwrap();
    let asker = begun(hung.echo(2));

    let expected = ["`hung` is stuck in `go`", "`hung` left 3 messages unhandled"];
    assert_eq!(undone(engine.close_within(BRIEFLY)), expected);
    assert_eq!(trace.all(), ["z after 0", "b after 0"]);
    assert!(matches!(asker.wait(), Err(AskError::TargetGone { cause: Cause::OutOfTime, .. })));
    assert_eq!(witness.dead.all().len(), 2);
    gate.open();
    eventually(|| engine.state("hung") == Some(PluginState::Exited));
    assert!(seen.all().is_empty());
}

#[test]
fn a_hung_on_stop_is_named_and_the_others_still_stop() {
    let (trace, gate) = (Trace::default(), Gate::default());
    let inside = gate.clone();
    let hung = Puppet::default().stopping(move |_| {
        inside.pass();
        Ok(())
    });
    let engine =
        quiet().plugin_as("a", tracing_stop(&trace)).plugin_as("hung", hung).start().unwrap();
    assert_eq!(undone(engine.close_within(BRIEFLY)), ["`hung` is stuck in `on_stop`"]);
    assert_eq!(trace.all(), ["a after 0"]);
    gate.open();
}

#[test]
fn a_slow_plugin_loses_its_backlog_at_the_deadline_but_runs_on_stop() {
    let trace = Trace::default();
    let engine = quiet().plugin(tracing_stop(&trace)).start().unwrap();
    let slow = engine.get::<Puppet>().unwrap();
    (0..1_000).for_each(|_| slow.go(Box::new(|_| std::thread::sleep(BRIEFLY))).send().unwrap());
    let undone = undone(engine.close_within(BRIEFLY));
    let counts = engine.stats()["puppet"].counts;
    assert_eq!(undone, [format!("`puppet` left {} messages unhandled", counts.dead)]);
    assert_eq!(counts.handled + counts.dead, 1_000);
    assert_eq!(trace.all(), ["puppet after 0"]);
}

#[test]
fn a_failed_on_stop_is_returned_logged_and_counted() {
    let failing = Puppet::default().stopping(|_| Err("disk full".into()));
    let Stage { engine, witness, .. } = stage(quiet().plugin(failing), []);
    assert_eq!(
        undone(engine.close()),
        ["`puppet` did not stop cleanly: `on_stop` failed: disk full"]
    );
    assert_eq!(engine.stats()["puppet"].failed_hooks, 1);
    assert!(witness.log.mentions(&["ERROR puppet", "disk full"]));
}

#[test]
fn settle_follows_mail_from_plugin_to_plugin_and_names_who_is_busy() {
    fn hop(left: u64) -> Job {
        Box::new(move |ctx| match (left, ctx.name()) {
            (0, _) => ctx.put("eNumber", 0u64).send().unwrap(),
            (_, "a") => ctx.notify("b.go", hop(left - 1)).send().unwrap(),
            _ => ctx.notify("a.go", hop(left - 1)).send().unwrap(),
        })
    }
    let Stage { engine, puppets: [a, _], seen: [seen, _], .. } = stage(quiet(), ["a", "b"]);
    for round in 1..=100 {
        a.go(hop(20)).send().unwrap();
        engine.settle().unwrap();
        assert_eq!(seen.all().len(), round);
    }

    let Stage { engine, puppets: [a], .. } = stage(quiet().settle_timeout(BRIEFLY), ["a"]);
    let gate = a.held();
    assert_eq!(
        engine.settle().unwrap_err().to_string(),
        "still busy: `a` is in `go`, with 1 queued"
    );
    gate.open();
}

#[test]
fn run_closes_when_a_plugin_requests_it() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    a.starts(|ctx| ctx.request_close());
    engine.run().unwrap();
    assert_eq!(engine.state("a"), Some(PluginState::Exited));
}

#[test]
fn the_engine_called_from_a_handler_neither_hangs_nor_panics() {
    let Stage { engine, puppets: [a, _], .. } = stage(quiet(), ["a", "b"]);
    let inside = engine.clone();
    let results = a.does(move |_| {
        let removed = |name| inside.remove_plugin(name).map(drop);
        [
            inside.settle(),
            inside.run(),
            inside.add::<Puppet>(),
            removed("b"),
            removed("a"),
            inside.close(),
        ]
    });
    let refused = |what| Err(PluginError::FromInside(what));
    assert_eq!(
        results,
        [
            refused("settle"),
            refused("run"),
            Ok(()),
            Ok(()),
            refused("remove_plugin"),
            refused("close")
        ]
    );
    eventually(|| engine.state("a") == Some(PluginState::Exited));
    assert_eq!(engine.close(), Ok(()));
}

#[test]
fn the_engine_called_from_hooks_neither_hangs_nor_panics() {
    let (handle, results) =
        (Arc::new(OnceLock::<MainEngine>::new()), Trace::<[Result<(), PluginError>; 2]>::default());
    let hook = |name: &'static str| {
        let (handle, results) = (handle.clone(), results.clone());
        move |_: &Ctx<Puppet>| {
            let engine = handle.get().unwrap();
            results.push([engine.settle(), engine.add_plugin_as(name, Puppet::default())]);
            if name == "late" {
                assert_eq!(engine.close(), Err(PluginError::FromInside("close")));
            }
            Ok(())
        }
    };
    let engine = handle.get_or_init(|| quiet().start().unwrap());
    engine.add_plugin(Puppet::default().starting(hook("early")).stopping(hook("late"))).unwrap();
    engine.close().unwrap();
    let settle = || Err(PluginError::FromInside("settle"));
    assert_eq!(results.all(), [[settle(), Ok(())], [settle(), Err(PluginError::Stopped)]]);
}

#[test]
fn dropping_the_engine_inside_a_handler_closes_it() {
    let trace = Trace::default();
    let engine = quiet().plugin(tracing_stop(&trace)).start().unwrap();
    engine.get::<Puppet>().unwrap().does(move |_| drop(engine));
    eventually(|| trace.all() == ["puppet after 0"]);
}

#[test]
fn a_second_close_can_bring_the_deadline_forward() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().close_timeout(PATIENCE * 2), ["a"]);
    let gate = a.held();
    std::thread::scope(|scope| {
        let first = scope.spawn(|| engine.close());
        eventually(|| engine.publish(()).send().is_err());
        assert_eq!(undone(engine.close_within(BRIEFLY))[0], "`a` is stuck in `go`");
        assert!(first.join().unwrap().is_err());
    });
    gate.open();
}
