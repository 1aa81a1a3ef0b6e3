use std::sync::Arc;
use std::time::{Duration, Instant};

use ek_core::Cause;
use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;

#[test]
fn the_asker_hears_the_cause() {
    let Stage { engine: _engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let errors = [
        a.run(Box::new(|_| panic!("boom"))).wait().unwrap_err(),
        a.later(Box::new(|_reply| panic!("boom"))).wait().unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.to_string(), "`a` will not answer: its handler panicked: boom");
        assert!(error.was_delivered());
    }
}

#[test]
fn a_panic_on_message_3_of_10_leaves_4_to_10_to_run() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    (1..=10).for_each(|n| if n == 3 { a.panics() } else { a.note(n).send().unwrap() });
    engine.close().unwrap();
    assert_eq!(seen.all(), [1, 2, 4, 5, 6, 7, 8, 9, 10]);
}

#[test]
fn a_handler_that_returns_resets_the_count() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    for _ in 0..3 {
        (0..2).for_each(|_| a.panics());
        a.fail("even with an error").send().unwrap();
    }
    engine.settle().unwrap();
    assert_eq!(engine.state("a"), Some(PluginState::Running));
}

#[test]
fn three_in_a_row_quarantine() {
    let (stopping, stops) = (Gate::default(), Trace::<u64>::default());
    let (inside, count) = (stopping.clone(), stops.clone());
    let doomed = Puppet::default().stopping(move |_| {
        inside.pass();
        count.push(1u64);
        Ok(())
    });
    let Stage { engine, seen: [other], witness, .. } = stage(quiet().plugin_as("a", doomed), ["b"]);
    let a = engine.get_named::<Puppet>("a").unwrap();
    let gate = a.held();
    (0..3).for_each(|_| a.panics());
    let waiting = begun(a.echo(1));
    gate.open();

    // The ask fails while `on_stop` is still running.
    assert!(matches!(
        waiting.wait(),
        Err(AskError::TargetGone { cause: Cause::Quarantined(_), .. })
    ));
    assert_eq!(engine.state("a"), Some(PluginState::Quarantined));
    stopping.open();
    assert!(matches!(
        a.note(1).send(),
        Err(SendError::TargetGone { cause: Cause::Quarantined(_), .. })
    ));
    engine.publish(Ping(2)).send().unwrap();
    engine.put("eNumber", 3u64).send().unwrap();
    engine.settle().unwrap();
    assert_eq!(ek_tests::undone(engine.close()), ["`a` was quarantined, and lost 3 messages"]);

    assert_eq!((other.all(), engine.stats()["a"].refused, stops.all().len()), (vec![2, 3], 2, 1));
    assert_eq!(witness.changes.all(), ["ePlugQDown a", "ePlugQDown.a a"]);
    assert!(witness.log.mentions(&["ERROR a: is quarantined", "boom"]));
}

#[test]
fn a_quarantine_during_close_makes_close_fail() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let gate = a.held_then(|ctx| ctx.me().crash().send().unwrap());
    a.note(1).send().unwrap();
    std::thread::scope(|scope| {
        let closed = scope.spawn(|| engine.close());
        eventually(|| engine.publish(()).send().is_err());
        gate.open();
        let error = closed.join().unwrap().unwrap_err();
        assert_eq!(error.to_string(), "stopped with work undone: `a` left 1 messages unhandled");
    });
}

macro_rules! counter {
    ($name:ident, $policy:ident) => {
        #[plugin(manual, name = "counter", on_panic = $policy)]
        struct $name(u64, Trace<(&'static str, Instant)>);

        #[handlers]
        impl $name {
            #[on_start]
            fn start(&mut self) {
                self.1.push(("start", Instant::now()));
            }

            #[on_stop]
            fn stop(&mut self) {
                self.1.push(("stop", Instant::now()));
            }

            #[on_req]
            fn add(&mut self, amount: u64) -> u64 {
                self.0 += amount;
                assert!(amount > 0, "nothing to add");
                self.0
            }
        }
    };
}

counter!(Restarting, restart);
counter!(Brittle, quarantine);

fn steps(trace: &Trace<(&'static str, Instant)>) -> String {
    trace.all().iter().map(|(step, _)| *step).collect::<Vec<_>>().join(" ")
}

fn counter<P: ek_core::Plugin>(
    build: fn(u64, Trace<(&'static str, Instant)>) -> P,
) -> (MainEngine, Trace<(&'static str, Instant)>) {
    let trace = Trace::default();
    let shared = trace.clone();
    (quiet().plugin_with("counter", move |_| Ok(build(0, shared.clone()))).start().unwrap(), trace)
}

#[test]
fn restart_rebuilds_the_plugin_and_keeps_its_mailbox_and_stubs() {
    let (engine, trace) = counter(Restarting);
    let stub = engine.get::<Restarting>().unwrap();
    let asks = futures::future::join_all([5, 0, 1, 2].map(|amount| stub.add(amount)));
    let replies: Vec<_> = futures::executor::block_on(asks).into_iter().map(Result::ok).collect();
    assert_eq!(replies, [Some(5), None, Some(1), Some(3)]);
    engine.close().unwrap();
    assert_eq!(
        (steps(&trace).as_str(), engine.stats()["counter"].restarts),
        ("start stop start stop", 1)
    );
}

#[test]
fn restarts_in_a_row_back_off() {
    let (engine, trace) = counter(Restarting);
    let stub = engine.get::<Restarting>().unwrap();
    (0..5).for_each(|_| assert!(stub.add(0).wait().is_err()));
    assert_eq!(stub.add(1).wait(), Ok(1));
    let pauses: Vec<_> = trace.all()[1..].chunks(2).map(|pair| pair[1].1 - pair[0].1).collect();
    let least = [0, 10, 20, 40, 80].map(Duration::from_millis);
    assert!(
        pauses.len() == 5 && pauses.iter().zip(least).all(|(pause, least)| *pause >= least),
        "{pauses:?}"
    );
}

#[test]
fn a_plugin_that_cannot_be_rebuilt_is_quarantined() {
    let built = std::sync::Once::new();
    let build = move |_: &Ctx<Restarting>| {
        let mut plugin = Err("only once".into());
        built.call_once(|| plugin = Ok(Restarting(0, Trace::default())));
        plugin
    };
    let engine = quiet().plugin_with("counter", build).start().unwrap();
    let stub = engine.get::<Restarting>().unwrap();
    assert!(stub.add(0).wait().is_err());
    assert!(
        stub.add(1)
            .wait()
            .unwrap_err()
            .to_string()
            .contains("could not be restarted: its constructor failed: only once")
    );
    assert!(matches!(engine.revive("counter"), Err(PluginError::StartFailed { .. })));
    assert_eq!(engine.state("counter"), Some(PluginState::Quarantined));
    engine.close().unwrap();
}

#[test]
fn on_panic_quarantine_does_not_wait_for_a_third_and_revive_rebuilds() {
    let (engine, trace) = counter(Brittle);
    let stub = engine.get::<Brittle>().unwrap();
    assert!(matches!(engine.revive("counter"), Err(PluginError::Invalid { .. })));
    assert_eq!((stub.add(5).wait().ok(), stub.add(0).wait().ok()), (Some(5), None));
    assert_eq!(engine.state("counter"), Some(PluginState::Quarantined));
    engine.revive("counter").unwrap();
    assert_eq!((engine.state("counter"), stub.add(1).wait()), (Some(PluginState::Running), Ok(1)));
    assert_eq!(steps(&trace), "start stop start");
}

#[test]
fn a_revived_value_keeps_its_state() {
    let Stage { engine, witness, .. } = stage(quiet().plugin(Brittle(5, Trace::default())), []);
    let stub = engine.get::<Brittle>().unwrap();
    assert!(stub.add(0).wait().is_err());
    engine.revive("counter").unwrap();
    assert_eq!(stub.add(1).wait(), Ok(6));
    engine.settle().unwrap();
    assert_eq!(witness.changes.all(), ["ePlugQDown counter", "ePlugUp counter"]);
}

#[test]
fn a_panic_in_on_stop_or_drop_leaves_the_others_to_stop() {
    #[plugin(manual)]
    struct Explosive(Bomb);

    #[handlers]
    impl Explosive {}

    let builder =
        quiet().plugin(Explosive(Bomb)).plugin(Puppet::default().stopping(|_| panic!("boom")));
    let Stage { engine, .. } = stage(builder, ["a"]);
    let error = engine.close().unwrap_err().to_string();
    assert!(
        error.contains("`on_stop` panicked: boom") && error.contains("its `Drop` panicked: bomb"),
        "{error}"
    );
    assert!(engine.stats().plugins.iter().all(|it| it.state == PluginState::Exited));
}

#[test]
fn a_payload_whose_drop_panics_harms_nobody_on_either_lane() {
    let bus = Arc::new(EventEngine::new());
    let Stage { engine, puppets: [a, b], .. } = stage(quiet().bus(bus.clone()), ["a", "b"]);
    for _ in 0..20 {
        engine.publish(Bomb).send().unwrap();
        engine.put("eAnything", Bomb).send().unwrap();
        engine.put("eNobody", Bomb).send().unwrap();
        bus.put(Event::with_data("eAnything", Arc::new(Bomb))).unwrap();
        a.does(|ctx| ctx.publish(Bomb).send().unwrap());
        // As a request that expires, and as the value of a panic.
        let (gate, bomb) = (b.held(), Bomb);
        drop(begun(b.run(Box::new(move |_| drop(bomb)))));
        gate.open();
        b.go(Box::new(|_| std::panic::panic_any(Bomb))).send().unwrap();
        assert_eq!(engine.ask::<u64>("b.echo", 1u64).wait(), Ok(1));
    }
    // As a dead letter, and the only one.
    engine.settle().unwrap();
    let (gate, bomb) = (a.held_then(|ctx| ctx.me().crash().send().unwrap()), Bomb);
    a.go(Box::new(move |_| drop(bomb))).send().unwrap();
    gate.open();
    engine.settle().unwrap();
    assert_eq!(engine.ask::<u64>("b.echo", 1u64).wait(), Ok(1));
    assert_eq!(ek_tests::undone(engine.close_all()), ["`a` was quarantined, and lost 1 messages"]);
}
