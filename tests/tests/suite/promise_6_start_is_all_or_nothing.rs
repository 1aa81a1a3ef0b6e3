use std::sync::Arc;

use ek_core::ek_event::EventEngine;
use ek_core::prelude::*;
use ek_tests::*;

struct Tick;
struct Fill;

macro_rules! plugin {
    ($name:ident $(, $($key:tt)*)?) => { plugin!($name {} $(, $($key)*)?); };
    ($name:ident { $($handlers:tt)* } $(, $($key:tt)*)?) => {
        #[plugin(manual $(, $($key)*)?)]
        #[derive(Default)]
        struct $name;

        #[handlers]
        impl $name { $($handlers)* }
    };
}

fn order(builder: ek_core::EngineBuilder) -> Vec<String> {
    builder.start().unwrap().stats().plugins.into_iter().map(|it| it.name).collect()
}

#[test]
fn dependencies_first_then_by_name() {
    plugin!(A, deps = [Z]);
    plugin!(B);
    plugin!(C, deps = ["a"]);
    plugin!(Z);
    assert_eq!(
        order(MainEngine::builder().with::<C>().with::<A>().with::<B>()),
        ["ek-log", "b", "z", "a", "c"]
    );
}

#[test]
fn subscribers_before_their_publishers_where_deps_allow() {
    plugin!(AFeed, publishes = [Tick]);
    plugin!(Risk, publishes = [Fill]);
    plugin!(Strategy { #[on_event] fn tick(&self, _: &Tick) {} #[on_event] fn fill(&self, _: &Fill) {} }, deps = [Risk]);
    plugin!(ZJournal { #[on_event] fn fill(&self, _: &Fill) {} });
    let builder = quiet().with::<AFeed>().with::<Strategy>().with::<ZJournal>();
    assert_eq!(order(builder), ["z_journal", "risk", "strategy", "a_feed"]);
}

#[test]
fn five_thousand_broadcasts_from_on_start_arrive_whoever_starts_first() {
    for (publisher, subscriber) in [("a", "b"), ("b", "a")] {
        let burst = Puppet::default().starting(|ctx| {
            for n in 0..2_500 {
                ctx.publish(Ping(2 * n)).send()?;
                ctx.put("eNumber", 2 * n + 1).send()?;
            }
            Ok(())
        });
        let listener = Puppet::default();
        let engine = quiet()
            .plugin_as(publisher, burst)
            .plugin_as(subscriber, listener.clone())
            .start()
            .unwrap();
        engine.close().unwrap();
        assert_eq!(listener.seen.all(), numbers(0..5_000));
    }
}

#[test]
fn broadcasts_from_on_start_arrive_whichever_depends_on_the_other() {
    fn burst(publish: impl Fn() -> ek_core::SendCall) -> Result<(), SendError> {
        (0..5_000).try_for_each(|_| publish().send())
    }
    plugin!(Upper { #[on_event] fn tick(&self, _: &Tick) {}
        #[on_start] fn start(&self, ctx: &Ctx<Self>) -> Result<(), SendError> { burst(|| ctx.publish(Fill)) }
    }, deps = [Lower], publishes = [Fill]);
    plugin!(Lower { #[on_event] fn fill(&self, _: &Fill) {}
        #[on_start] fn start(&self, ctx: &Ctx<Self>) -> Result<(), SendError> { burst(|| ctx.publish(Tick)) }
    }, publishes = [Tick]);
    let engine = quiet().with::<Upper>().start().unwrap();
    engine.close().unwrap();
    assert_eq!((engine.stats()["upper"].handled, engine.stats()["lower"].handled), (5_000, 5_000));
}

/// Starts `a`, `b`, then a `c` that goes wrong, then `d`. Returns the error.
fn rolled_back(builder: ek_core::EngineBuilder) -> String {
    let trace = Trace::<String>::default();
    let traced = || {
        let (starts, stops) = (trace.clone(), trace.clone());
        let started = Puppet::default().starting(move |ctx| {
            starts.push(format!("start {}", ctx.name()));
            Ok(())
        });
        started.stopping(move |ctx| {
            stops.push(format!("stop {}", ctx.name()));
            Ok(())
        })
    };
    let builder = ["a", "b", "d"]
        .into_iter()
        .fold(builder, |builder, name| builder.plugin_as(name, traced()));
    let error = builder.start().unwrap_err();
    assert_eq!(trace.all(), ["start a", "start b", "stop b", "stop a"]);
    error.to_string()
}

#[test]
fn a_failure_stops_those_started_in_reverse_and_is_named() {
    let c = || Puppet::default().stopping(|_| unreachable!("it never started"));
    let cases = [
        (
            quiet().plugin_as("c", c().starting(|_| Err("no port".into()))),
            "`on_start` failed: no port",
        ),
        (quiet().plugin_as("c", c().starting(|_| panic!("boom"))), "`on_start` panicked: boom"),
        (
            quiet().plugin_with::<Puppet>("c", |_| Err("no file".into())),
            "its constructor failed: no file",
        ),
        (quiet().plugin_with::<Puppet>("c", |_| panic!("boom")), "its constructor panicked: boom"),
    ];
    for (builder, reason) in cases {
        assert_eq!(rolled_back(builder), format!("`c` did not start: {reason}"));
    }
}

#[test]
fn a_hung_start_rolls_back_and_stops_if_it_ever_returns() {
    let (gate, stopped) = (Gate::default(), Gate::default());
    let (inside, stopping) = (gate.clone(), stopped.clone());
    stopped.open();
    let hung = Puppet::default()
        .starting(move |_| {
            inside.pass();
            Ok(())
        })
        .stopping(move |_| {
            stopping.pass();
            Ok(())
        });
    let builder = quiet().start_timeout(std::time::Duration::from_secs(2)).plugin_as("c", hung);
    assert_eq!(rolled_back(builder), "`c` did not start: it was still in `on_start` after 2s");
    gate.open();
    stopped.await_arrivals(1);
}

#[test]
fn mail_for_a_plugin_that_never_started_becomes_dead_letters() {
    let witness = Witness::default();
    let doomed = Puppet::default().starting(|ctx| {
        ctx.notify("c.note", 1u64).send()?;
        Err("no".into())
    });
    let builder =
        quiet().plugin(witness.clone()).plugin_as("b", doomed).plugin_as("c", Puppet::default());
    assert!(builder.start().is_err());
    assert_eq!(
        witness.dead.all().iter().map(|it| &it.reason).collect::<Vec<_>>(),
        [&ek_core::Cause::NeverStarted]
    );
}

#[test]
fn wiring_mistakes_are_found_before_anything_starts() {
    plugin!(Needy, deps = ["absent"]);
    plugin!(Egg, deps = ["hen"]);
    plugin!(Hen, deps = [Egg]);
    plugin!(Leaf);
    plugin!(Branch, deps = [Leaf]);
    plugin!(Fragile, on_panic = restart);
    let bystander = || quiet().plugin_as("a", Puppet::default().starting(|_| unreachable!()));
    let error = |builder: ek_core::EngineBuilder| builder.start().unwrap_err();

    assert_eq!(
        error(bystander().with::<Needy>()).to_string(),
        "`needy` depends on `absent`, which is not in the engine"
    );
    assert!(
        matches!(error(bystander().plugin(Branch)), PluginError::UnknownDep { dep, .. } if dep.ends_with("Leaf"))
    );
    assert_eq!(error(bystander().with::<Hen>()).to_string(), "dependency cycle: egg -> hen -> egg");
    assert!(
        matches!(error(bystander().plugin_as("a", Leaf)), PluginError::Duplicate { name, .. } if name == "a")
    );
    for name in ["", "9lives", "a.b", "née", &"x".repeat(33)] {
        assert_eq!(error(bystander().plugin_as(name, Leaf)), PluginError::IllegalName(name.into()));
    }
    let twins = bystander().with::<Branch>().plugin_as("x", Leaf).plugin_as("y", Leaf);
    assert!(
        matches!(error(twins), PluginError::Ambiguous { candidates, .. } if candidates == ["x", "y"])
    );
    assert_eq!(error(bystander().mailbox("typo", 1)), PluginError::UnknownName("typo".into()));
    assert!(error(bystander().mailbox("a", 0)).to_string().contains("mailbox of 0"));
    assert!(error(bystander().plugin(Fragile)).to_string().contains("cannot be built again"));
}

#[test]
fn a_built_plugin_takes_the_place_of_the_one_pulled_in() {
    plugin!(User, deps = [Puppet]);
    let puppet = Puppet::default();
    let engine = quiet().with::<User>().with::<Puppet>().plugin(puppet.clone()).start().unwrap();
    engine.get::<Puppet>().unwrap().echo(1).wait().unwrap();
    assert_eq!(puppet.seen.all(), [1]);
}

#[test]
fn a_failed_start_frees_its_names_on_the_bus() {
    let bus = Arc::new(EventEngine::new());
    let failing = Puppet::default().starting(|_| Err("no".into()));
    assert!(quiet().bus(bus.clone()).plugin(failing).start().is_err());
    quiet().bus(bus).plugin(Puppet::default()).start().unwrap().close_all().unwrap();
}
