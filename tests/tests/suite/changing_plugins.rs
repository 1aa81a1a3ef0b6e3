use ek_core::Cause;
use ek_core::prelude::*;
use ek_tests::*;

#[plugin(manual, deps = [Puppet])]
#[derive(Default)]
struct Dependent;

#[handlers]
impl Dependent {
    #[on_req]
    fn relay(&self, ctx: &Ctx<Self>, number: u64) -> Result<u64, AskError> {
        ctx.dep::<Puppet>().echo(number).wait()
    }

    #[on_stop]
    fn stop(&self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.dep::<Puppet>().note(99).send()
    }
}

#[test]
fn an_added_plugin_gets_all_mail_until_its_removal_has_drained_it() {
    let Stage { engine, witness, .. } = stage(quiet(), []);
    let puppet = Puppet::default().stopping(|ctx| {
        ctx.write_log("stopped");
        Ok(())
    });
    engine.publish(Ping(9)).send().unwrap();
    engine.add_plugin(puppet.clone()).unwrap();
    let stub = engine.get::<Puppet>().unwrap();
    let gate = stub.held_then(|ctx| ctx.me().note(3).send().unwrap());
    engine.publish(Ping(0)).send().unwrap();
    engine.put("eNumber", 1u64).send().unwrap();
    engine.notify("puppet.note", 2u64).send().unwrap();

    let counts = std::thread::scope(|scope| {
        let removal = scope.spawn(|| engine.remove_plugin("puppet"));
        eventually(|| engine.state("puppet") == Some(PluginState::Stopping));
        eventually(|| {
            matches!(
                stub.fail("").try_send(),
                Err(SendError::TargetGone { cause: Cause::Removed, .. })
            )
        });
        gate.open();
        removal.join().unwrap().unwrap()
    });
    assert_eq!(
        (puppet.seen.all(), counts.state, counts.queued),
        (numbers(0..4), PluginState::Exited, 0)
    );
    assert_eq!(engine.state("puppet"), None);
    assert_eq!(engine.remove_plugin("puppet"), Err(PluginError::UnknownName("puppet".into())));
    engine.settle().unwrap();
    assert_eq!(witness.changes.all(), ["ePlugUp puppet", "ePlugDown puppet"]);
    assert!(witness.log.mentions(&["puppet: stopped"]));
}

#[test]
fn stubs_of_a_removed_dependency_fail_and_work_again_when_it_is_back() {
    let Stage { engine, witness, .. } = stage(quiet().with::<Dependent>(), []);
    let (dependent, direct) = (engine.get::<Dependent>().unwrap(), engine.get::<Puppet>().unwrap());
    let mut last = Puppet::default();
    for round in 0..3 {
        engine.remove_plugin("puppet").unwrap();
        assert!(matches!(
            dependent.relay(1).wait().unwrap(),
            Err(AskError::TargetGone { cause: Cause::Removed, .. })
        ));
        // The name alone is not enough.
        engine.add_plugin_as("puppet", Witness::default()).unwrap();
        assert!(direct.note(1).send().is_err());
        engine.remove_plugin("puppet").unwrap();

        last = Puppet::default();
        engine.add_plugin(last.clone()).unwrap();
        assert_eq!((dependent.relay(round).wait(), direct.echo(7).wait()), (Ok(Ok(round)), Ok(7)));
    }
    // Though it started last, the dependency stops after the plugin that needs it.
    engine.close().unwrap();
    assert_eq!(last.seen.all(), [2, 7, 99]);
    assert!(witness.log.mentions(&["WARN puppet: is being removed", "dependent"]));
}

#[test]
fn a_failed_add_leaves_the_engine_as_it_was() {
    let gate = Gate::default();
    let inside = gate.clone();
    let Stage { engine, witness, .. } =
        stage(quiet().start_timeout(std::time::Duration::from_secs(2)), ["a"]);
    let before = engine.stats().plugins.len();
    engine.add::<Dependent>().unwrap();
    engine.remove_plugin("dependent").unwrap();
    engine.remove_plugin("a").unwrap();
    assert!(matches!(engine.add::<Dependent>(), Err(PluginError::UnknownDep { .. })));
    let duplicate = engine.add_plugin_as("a-witness", Puppet::default()).unwrap_err().to_string();
    assert!(duplicate.contains("::Puppet` and a `ek_tests::puppet::Witness`"), "{duplicate}");
    assert_eq!(
        engine.add_plugin_as("a b", Puppet::default()),
        Err(PluginError::IllegalName("a b".into()))
    );
    let failing = Puppet::default().starting(|_| Err("no".into()));
    let hanging = Puppet::default().starting(move |_| {
        inside.pass();
        Ok(())
    });
    for plugin in [failing, hanging] {
        assert!(matches!(engine.add_plugin_as("b", plugin), Err(PluginError::StartFailed { .. })));
    }
    engine.add_plugin_as("b", Puppet::default()).unwrap();
    gate.open();
    assert_eq!(engine.ask::<u64>("b.echo", 1u64).wait(), Ok(1));
    engine.close().unwrap();
    assert_eq!(engine.stats().plugins.len(), before);
    assert_eq!(witness.changes.all().iter().filter(|it| it.ends_with(" b")).count(), 1);
}

#[test]
fn many_threads_add_and_remove_while_the_engine_closes() {
    for _ in 0..20 {
        let engine = quiet().start().unwrap();
        let lives = Trace::<i32>::default();
        let (starts, stops) = (lives.clone(), lives.clone());
        let counted = Puppet::default()
            .starting(move |_| {
                starts.push(1);
                Ok(())
            })
            .stopping(move |_| {
                stops.push(-1);
                Ok(())
            });
        std::thread::scope(|scope| {
            for name in ["a", "a", "b", "c"] {
                let (engine, counted) = (&engine, &counted);
                scope.spawn(move || {
                    while engine.add_plugin_as(name, counted.clone()) != Err(PluginError::Stopped) {
                        let removed = engine.remove_plugin(name);
                        assert!(
                            matches!(
                                removed,
                                Ok(_) | Err(PluginError::Stopped | PluginError::UnknownName(_))
                            ),
                            "{removed:?}"
                        );
                    }
                });
            }
            eventually(|| lives.all().len() > 20);
            engine.close().unwrap();
            assert_eq!(lives.all().iter().sum::<i32>(), 0);
        });
    }
}

#[test]
fn a_plugin_added_from_a_handler_cannot_deadlock_with_it() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().mailbox("a", 1), ["a"]);
    let inside = engine.clone();
    let (asking, flooding) = a.does(move |_| {
        let asking = Puppet::default()
            .starting(|ctx| Ok(ctx.ask::<u64>("a.echo", 1u64).wait().map(drop)?));
        let flooding = Puppet::default()
            .starting(|ctx| Ok((0..5u64).try_for_each(|n| ctx.notify("a.note", n).send())?));
        (inside.add_plugin_as("b", asking), inside.add_plugin_as("c", flooding))
    });
    assert!(asking.unwrap_err().to_string().contains("deadlock: b -> a -> b"));
    assert_eq!(flooding, Ok(()));
}

#[test]
fn removing_a_stuck_plugin_names_it_and_frees_its_name() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().close_timeout(BRIEFLY), ["a"]);
    let gate = a.held();
    assert!(engine.remove_plugin("a").unwrap_err().to_string().contains("`a` is stuck in `go`"));
    engine.add_plugin_as("a", Puppet::default()).unwrap();
    assert_eq!(a.echo(1).wait(), Ok(1));
    gate.open();
    engine.close().unwrap();
}

#[test]
fn of_two_plugins_that_remove_each_other_one_is_refused() {
    let Stage { engine, puppets: [a, b], .. } =
        stage(quiet().close_timeout(PATIENCE / 6), ["a", "b"]);
    let together = std::sync::Arc::new(std::sync::Barrier::new(2));
    let removals = [(a, "b"), (b, "a")].map(|(from, name)| {
        let (engine, together) = (engine.clone(), together.clone());
        from.starts(move |_| {
            together.wait();
            engine.remove_plugin(name).map(drop)
        })
    });
    let results = removals.map(|it| it.recv().unwrap());
    assert!(
        results.contains(&Ok(()))
            && results.contains(&Err(PluginError::FromInside("remove_plugin"))),
        "{results:?}"
    );
}

#[test]
fn an_add_that_close_gave_up_on_fails() {
    let (engine, gate) = (quiet().start().unwrap(), Gate::default());
    let inside = gate.clone();
    let slow = Puppet::default().starting(move |_| {
        inside.pass();
        Ok(())
    });
    std::thread::scope(|scope| {
        let added = scope.spawn(|| engine.add_plugin(slow));
        gate.await_arrivals(1);
        assert!(engine.close_within(BRIEFLY).is_err());
        gate.open();
        assert_eq!(added.join().unwrap(), Err(PluginError::Stopped));
    });
}
