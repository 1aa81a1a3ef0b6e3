use std::collections::HashSet;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use ek_core::prelude::*;
use ek_tests::*;

fn on_one_worker<const N: usize>(builder: ek_core::EngineBuilder, names: [&str; N]) -> Stage<N> {
    stage(names.iter().fold(builder, |builder, name| builder.shared_with(name, "group")), names)
}

#[test]
fn blocking_calls_always_fail_there_and_say_so() {
    let Stage { engine, puppets: [a, b], seen: [_, seen], .. } = on_one_worker(quiet(), ["a", "b"]);
    let inside = engine.clone();
    let (asked, sent, published, tried, added) = a.does(move |ctx| {
        (
            b.echo(1).wait(),
            b.note(2).send(),
            ctx.publish(Ping(3)).send(),
            b.note(4).try_send(),
            inside.add::<Puppet>(),
        )
    });
    assert_eq!(
        asked.unwrap_err().to_string(),
        "`.wait()` for `b` would block a shared worker; use `.await`"
    );
    assert!(matches!(
        (sent, published),
        (Err(SendError::WouldBlock { .. }), Err(SendError::WouldBlock { .. }))
    ));
    assert_eq!((tried, added), (Ok(()), Err(PluginError::FromInside("add_plugin"))));
    engine.close().unwrap();
    assert_eq!(seen.all(), [4]);
}

#[test]
fn a_flooded_instance_cannot_starve_its_neighbour() {
    fn flood(stop: Arc<AtomicBool>) -> Job {
        Box::new(move |ctx| {
            if !stop.load(Relaxed) {
                ctx.me().go(flood(stop)).try_send().unwrap();
            }
        })
    }
    let Stage { engine: _engine, puppets: [a, b], .. } = on_one_worker(quiet(), ["a", "b"]);
    let stop = Arc::new(AtomicBool::new(false));
    (0..100).for_each(|_| a.go(flood(stop.clone())).send().unwrap());
    (0..100).for_each(|n| assert_eq!(b.echo(n).wait(), Ok(n)));
    stop.store(true, Relaxed);
}

/// A plugin whose state is not `Send`, so that it stays on one shared worker.
macro_rules! placed {
    ($name:ident, $($key:tt)*) => {
        #[plugin(manual, $($key)*)]
        #[derive(Default)]
        struct $name(PhantomData<Rc<()>>);

        #[handlers]
        impl $name {
            #[on_req]
            fn thread(&self) -> ThreadId {
                thread::current().id()
            }
        }
    };
}

placed!(Base, shared);
placed!(Follower, shared, deps = [Base]);
placed!(Left, shared = "desk");
placed!(Right, shared = "desk");
placed!(Stranger, shared);

#[test]
fn a_group_shares_a_worker_and_a_plugin_follows_its_dependency() {
    let engine = quiet()
        .workers(4)
        .with::<Follower>()
        .with::<Left>()
        .with::<Right>()
        .with::<Stranger>()
        .start()
        .unwrap();
    let thread = |name| engine.ask::<ThreadId>(name, ()).wait().unwrap();
    assert_eq!((thread("base"), thread("left")), (thread("follower"), thread("right")));
    assert_eq!(HashSet::from(["base", "left", "stranger"].map(thread)).len(), 3);
}

#[test]
fn many_followers_of_one_dependency_still_spread() {
    let names: Vec<_> = (0..200).map(|n| format!("f{n}")).collect();
    let builder = names.iter().fold(quiet().workers(2).with::<Base>(), |builder, name| {
        builder.plugin_with(name, |_| Ok(Follower::default()))
    });
    let engine = builder.start().unwrap();
    let thread = |name: &str| engine.ask::<ThreadId>(name, ()).wait().unwrap();
    let beside = names.iter().filter(|name| thread(name) == thread("base")).count();
    assert!((100..=110).contains(&beside), "{beside}");
}

#[test]
fn close_does_not_wait_in_turn_for_each_neighbour_of_a_blocked_worker() {
    let builder = quiet().workers(1).with::<Stranger>().pool("stranger", 500);
    let names: Vec<_> = (0..500).map(|n| format!("n{n}")).collect();
    let builder = names
        .iter()
        .fold(builder, |builder, name| builder.plugin_with(name, |_| Ok(Base::default())));
    let Stage { engine, puppets: [a], .. } = on_one_worker(builder, ["a"]);
    let gate = a.held();
    // The gate fails the handler after a minute, and then `a` would not be named.
    let error = engine.close_within(BRIEFLY).unwrap_err().to_string();
    assert!(
        error.contains("`a` is stuck in `go`")
            && error.contains("`n0` is stuck waiting for its worker"),
        "{error:.400}"
    );
    gate.open();
    eventually(|| engine.stats().plugins.iter().all(|it| it.state == PluginState::Exited));
}

#[test]
fn a_slow_plugin_and_its_neighbours_all_run_on_stop_though_close_is_out_of_time() {
    let (trace, names) = (Trace::<String>::default(), ["a", "slow", "z"]);
    let builder = names.iter().fold(quiet(), |builder, &name| {
        let trace = trace.clone();
        let puppet = Puppet::default().stopping(move |_| {
            trace.push(name.to_owned());
            Ok(())
        });
        builder.plugin_as(name, puppet).shared_with(name, "group")
    });
    let engine = builder.start().unwrap();
    let slow = engine.get_named::<Puppet>("slow").unwrap();
    (0..1_000).for_each(|_| slow.go(Box::new(|_| thread::sleep(BRIEFLY * 3))).send().unwrap());
    let error = engine.close_within(BRIEFLY).unwrap_err().to_string();
    assert!(error.contains("unhandled") && !error.contains("stuck"), "{error}");
    assert_eq!(trace.all(), ["z", "slow", "a"]);
}
