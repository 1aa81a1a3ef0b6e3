//! `#[on_req(inline)]`: an asker that finds the plugin idle runs the handler itself.
//!
//! A plugin is not yet idle when it has just answered, so a test that needs a request to run in
//! place asks until one has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, ThreadId};

use ek_core::prelude::*;
use ek_core::{Cause, EngineBuilder};
use ek_tests::*;

fn here() -> ThreadId {
    thread::current().id()
}

type Work = Box<dyn FnOnce() + Send>;

macro_rules! counter {
    ($name:ident, $($key:tt)*) => {
        #[plugin(manual, name = "counter", $($key)*)]
        #[derive(Default)]
        struct $name(u64);

        #[handlers]
        impl $name {
            #[on_req(inline)]
            fn add(&mut self, amount: u64) -> (u64, ThreadId) {
                self.0 += amount;
                (self.0, here())
            }

            #[on_req(inline)]
            fn panic_on(&mut self, thread: ThreadId) {
                assert!(here() != thread, "boom");
            }
        }
    };
}

counter!(Shared, shared);
counter!(Restarting, on_panic = restart);
counter!(Fragile, on_panic = quarantine);

#[plugin(manual)]
#[derive(Default)]
struct Counter {
    total: u64,
    kept: Option<Reply<u64>>,
}

#[handlers]
impl Counter {
    #[on_req(inline)]
    fn add(&mut self, amount: u64) -> (u64, ThreadId) {
        self.total += amount;
        (self.total, here())
    }

    #[on_req(inline)]
    fn panic_on(&mut self, thread: ThreadId) {
        assert!(here() != thread, "boom");
    }

    #[on_req(inline)]
    fn leaf(&mut self, work: Work) -> ThreadId {
        work();
        here()
    }

    #[on_req(inline)]
    fn branch(&mut self, _ctx: &Ctx<Self>, work: Work) -> ThreadId {
        work();
        here()
    }

    #[on_req(inline)]
    fn at_once(&mut self, reply: Reply<ThreadId>) {
        reply.send(here());
    }

    #[on_req(inline)]
    fn keep(&mut self, ran_on: Trace<ThreadId>, reply: Reply<u64>) {
        ran_on.push(here());
        self.kept = Some(reply);
    }

    #[on_notice]
    fn release(&mut self, answer: Option<u64>) {
        if let (Some(reply), Some(answer)) = (self.kept.take(), answer) {
            reply.send(answer);
        }
    }

    #[on_req]
    fn plain(&mut self) -> ThreadId {
        here()
    }

    #[on_notice]
    fn set(&mut self, total: u64) {
        self.total = total;
    }

    #[on_notice]
    fn go(&mut self, work: Work) {
        work();
    }
}

fn start(builder: EngineBuilder) -> (MainEngine, CounterRef) {
    let engine = builder.with::<Counter>().start().unwrap();
    let counter = engine.get::<Counter>().unwrap();
    (engine, counter)
}

/// Asks until a request, which answers with its thread, has run on this one.
#[track_caller]
fn until_in_place(mut ask: impl FnMut() -> Result<ThreadId, AskError>) {
    eventually(|| ask().unwrap() == here());
}

fn add(engine: &MainEngine, amount: u64) -> Result<(u64, ThreadId), AskError> {
    engine.ask("counter.add", amount).wait()
}

/// Asks until the handler has panicked on this thread.
fn panic_in_place(engine: &MainEngine) {
    let mut outcome = Ok(());
    eventually(|| {
        outcome = engine.ask::<()>("counter.panic_on", here()).wait();
        outcome.is_err()
    });
    let error = outcome.unwrap_err();
    assert_eq!(error.to_string(), "`counter` will not answer: its handler panicked: boom");
    assert!(error.was_delivered());
}

#[test]
fn an_idle_plugin_runs_on_its_askers_thread() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().with::<Counter>(), ["a"]);
    let counter = engine.get::<Counter>().unwrap();
    until_in_place(|| Ok(counter.add(1).wait()?.1));
    until_in_place(|| Ok(add(&engine, 1)?.1));
    until_in_place(|| Ok(futures::executor::block_on(counter.add(1))?.1));
    assert_ne!(counter.plain().wait().unwrap(), here());
    a.does(move |_| until_in_place(|| Ok(counter.add(1).wait()?.1)));

    let shared = quiet().with::<Shared>().start().unwrap();
    until_in_place(|| Ok(add(&shared, 1)?.1));
}

#[test]
fn a_plugin_that_the_builder_pins_never_runs_in_place() {
    for builder in [quiet().thread("counter"), quiet().shared_with("counter", "group")] {
        let (engine, counter) = start(builder);
        let home = counter.plain().wait().unwrap();
        for total in 1..=20 {
            engine.settle().unwrap();
            assert_eq!(counter.add(1).wait(), Ok((total, home)));
        }
    }
}

#[test]
fn a_request_to_a_busy_plugin_is_queued() {
    let (_engine, counter) = start(quiet());
    let gate = Gate::default();
    let inside = gate.clone();
    counter.go(Box::new(move || inside.pass())).send().unwrap();
    gate.await_arrivals(1);
    let late = counter.add(100).timeout(BRIEFLY).wait();
    assert!(matches!(late, Err(AskError::Timeout { delivered: true, .. })), "{late:?}");
    let queued = begun(counter.add(1));
    gate.open();
    let (total, thread) = queued.wait().unwrap();
    assert_eq!(total, 1);
    assert_ne!(thread, here());
}

#[test]
fn mail_that_comes_during_a_run_in_place_is_handled_after_it() {
    let (engine, counter) = start(quiet());
    until_in_place(|| {
        let (me, (done, handled)) = (counter.clone(), crossbeam_channel::bounded(1));
        let work: Work = Box::new(move || done.send(here()).unwrap());
        let thread = counter.leaf(Box::new(move || me.go(work).try_send().unwrap())).wait();
        assert_ne!(handled.recv_timeout(PATIENCE).unwrap(), here());
        thread
    });
    engine.close().unwrap();
}

#[test]
fn a_request_never_passes_an_earlier_notice_from_its_asker() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().with::<Counter>(), ["a"]);
    let counter = engine.get::<Counter>().unwrap();
    let rounds = move || {
        (1..=1_000).all(|total| {
            counter.set(total).send().unwrap();
            counter.add(0).wait().unwrap().0 == total
        })
    };
    assert!(rounds());
    assert!(a.does(move |_| rounds()));
}

#[test]
fn handlers_never_overlap_under_contention() {
    let (engine, counter) = start(quiet());
    let (is_inside, runs) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let work = || -> Work {
        let (is_inside, runs) = (is_inside.clone(), runs.clone());
        Box::new(move || {
            assert!(!is_inside.swap(true, SeqCst));
            (0..20).for_each(|_| std::hint::spin_loop());
            runs.fetch_add(1, SeqCst);
            is_inside.store(false, SeqCst);
        })
    };
    let ask = || {
        for round in 0..1_000 {
            counter.leaf(work()).wait().unwrap();
            counter.branch(work()).wait().unwrap();
            if round % 100 == 0 {
                counter.go(work()).send().unwrap();
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(ask))));
    engine.close().unwrap();
    assert_eq!((runs.load(SeqCst), engine.stats()["counter"].handled), (8_040, 8_040));
}

#[test]
fn requests_that_run_in_place_are_counted() {
    let (engine, counter) = start(quiet());
    (0..10).for_each(|_| until_in_place(|| Ok(counter.add(1).wait()?.1)));
    let (total, _) = counter.add(1).wait().unwrap();
    panic_in_place(&engine);
    engine.settle().unwrap();
    let stats = &engine.stats()["counter"];
    let route = stats.route("add").unwrap();
    assert_eq!((route.accepted, route.handled, route.queued), (total, total, 0));
    assert_eq!((stats.failed, stats.accepted), (1, stats.handled + 1));
}

#[test]
fn a_panic_reaches_the_asker_as_an_error_and_the_plugin_carries_on() {
    let Stage { engine, witness, .. } = stage(quiet().with::<Counter>(), []);
    add(&engine, 1).unwrap();
    panic_in_place(&engine);
    assert_eq!(add(&engine, 1).unwrap().0, 2);
    eventually(|| witness.log.mentions(&["ERROR counter", "boom"]));
}

#[test]
fn three_panics_in_a_row_quarantine() {
    let (engine, counter) = start(quiet());
    until_in_place(|| Ok(counter.add(1).wait()?.1));
    for _ in 0..3 {
        let error = counter.leaf(Box::new(|| panic!("boom"))).wait().unwrap_err();
        assert!(matches!(error, AskError::TargetGone { cause: Cause::Panicked(_), .. }));
    }
    let error = add(&engine, 1).unwrap_err();
    assert!(matches!(error, AskError::TargetGone { cause: Cause::Quarantined(_), .. }));
}

#[test]
fn a_panic_restarts_a_plugin_that_says_so_but_not_on_the_askers_thread() {
    let built_on = Trace::<ThreadId>::default();
    let inside = built_on.clone();
    let builder = quiet().plugin_with("counter", move |_| {
        inside.push(here());
        Ok(Restarting::default())
    });
    let engine = builder.start().unwrap();
    add(&engine, 5).unwrap();
    panic_in_place(&engine);
    assert_eq!(add(&engine, 1).unwrap().0, 1);
    assert_eq!((engine.stats()["counter"].restarts, built_on.all().len()), (1, 2));
    assert!(!built_on.all().contains(&here()));
    until_in_place(|| Ok(add(&engine, 1)?.1));
}

#[test]
fn a_panic_quarantines_a_plugin_that_says_so() {
    let engine = quiet().with::<Fragile>().start().unwrap();
    panic_in_place(&engine);
    let error = add(&engine, 1).unwrap_err();
    assert!(matches!(error, AskError::TargetGone { cause: Cause::Quarantined(_), .. }));
    assert_eq!(engine.state("counter"), Some(PluginState::Quarantined));
    engine.revive("counter").unwrap();
    until_in_place(|| Ok(add(&engine, 1)?.1));
}

#[test]
fn a_leaf_cannot_block_in_place_or_queued() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().with::<Counter>(), ["a"]);
    let counter = engine.get::<Counter>().unwrap();
    // A failed assertion in the handler fails the ask.
    let work = || -> Work {
        let a = a.clone();
        Box::new(move || {
            assert!(matches!(a.echo(1).wait(), Err(AskError::WouldBlock { inline: true, .. })));
            assert!(matches!(a.note(2).send(), Err(SendError::WouldBlock { inline: true, .. })));
            assert_eq!(a.note(3).try_send(), Ok(()));
        })
    };
    until_in_place(|| counter.leaf(work()).wait());
    assert_eq!(a.echo(4).wait(), Ok(4), "the asker may block again");

    let gate = Gate::default();
    let inside = gate.clone();
    counter.go(Box::new(move || inside.pass())).send().unwrap();
    let queued = begun(counter.leaf(work()));
    gate.open();
    assert_ne!(queued.wait().unwrap(), here());
}

#[test]
fn a_handler_with_ctx_may_block_and_runs_in_place_only_for_a_blocking_asker() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().with::<Counter>(), ["a"]);
    let counter = engine.get::<Counter>().unwrap();
    let ask = || {
        let a = a.clone();
        counter.branch(Box::new(move || assert_eq!(a.echo(1).wait(), Ok(1))))
    };
    for _ in 0..10 {
        until_in_place(|| ask().wait());
        assert_ne!(futures::executor::block_on(ask()).unwrap(), here());
    }
}

/// Has `whom` do `work` in a handler with `ctx`. Returns that handler's thread, and the result.
fn within<T: Send + 'static>(
    whom: &CounterRef,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(ThreadId, T), AskError> {
    let (done, result) = crossbeam_channel::bounded(1);
    let thread = whom.branch(Box::new(move || drop(done.send(work())))).wait()?;
    Ok((thread, result.recv().unwrap()))
}

fn cycle<T: std::fmt::Debug>(result: Result<T, AskError>) -> Vec<String> {
    match result {
        Err(AskError::Deadlock { cycle, .. }) => cycle,
        other => panic!("expected a deadlock, got {other:?}"),
    }
}

fn two_counters() -> (MainEngine, [CounterRef; 2]) {
    let builder = quiet().plugin_as("a", Counter::default()).plugin_as("b", Counter::default());
    let engine = builder.start().unwrap();
    let counters = ["a", "b"].map(|name| engine.get_named::<Counter>(name).unwrap());
    (engine, counters)
}

#[test]
fn a_self_ask_in_place_is_a_deadlock() {
    let (_engine, [a, _]) = two_counters();
    until_in_place(|| {
        let me = a.clone();
        let (thread, result) = within(&a, move || me.add(1).wait())?;
        assert_eq!(cycle(result), ["a", "a"]);
        Ok(thread)
    });
    assert_eq!(a.add(0).wait().unwrap().0, 0);
}

#[test]
fn a_cycle_of_runs_in_place_is_a_deadlock() {
    let (engine, [a, b]) = two_counters();
    eventually(|| {
        engine.settle().unwrap();
        let (back, b) = (a.clone(), b.clone());
        match within(&a, move || within(&b, move || back.add(1).wait())).unwrap() {
            (_, Ok((thread, result))) => {
                assert_eq!(cycle(result), ["b", "a", "b"]);
                thread == here()
            }
            // The request to `b` was queued, and `a` was the last to wait.
            (_, result) => {
                assert_eq!(cycle(result), ["a", "b", "a"]);
                false
            }
        }
    });
}

#[test]
fn two_askers_whose_runs_in_place_ask_each_other_do_not_hang() {
    let (_engine, [a, b]) = two_counters();
    for _ in 0..50 {
        let (gate, results) = (Gate::default(), Trace::<Result<u64, AskError>>::default());
        thread::scope(|scope| {
            for (from, to) in [(&a, b.clone()), (&b, a.clone())] {
                let (gate, results) = (gate.clone(), results.clone());
                let work = move || {
                    gate.pass();
                    results.push(to.add(0).wait().map(|it| it.0));
                };
                scope.spawn(move || from.branch(Box::new(work)).wait().unwrap());
            }
            gate.await_arrivals(2);
            gate.open();
        });
        let errors: Vec<_> = results.all().into_iter().filter_map(Result::err).collect();
        assert!(!errors.is_empty());
        assert!(errors.iter().all(|it| matches!(it, AskError::Deadlock { .. })), "{errors:?}");
    }
}

#[service]
trait Locate {
    #[on_req(inline)]
    fn locate(&mut self) -> ThreadId;
}

#[plugin(manual, provides = [Locate])]
#[derive(Default)]
struct Local;

#[handlers]
impl Local {
    #[on_req]
    fn own(&self) -> ThreadId {
        here()
    }
}

#[handlers]
impl Locate for Local {
    fn locate(&mut self) -> ThreadId {
        here()
    }
}

#[plugin(manual, provides = [Locate])]
#[derive(Default)]
struct Consulting;

#[handlers]
impl Consulting {}

#[handlers]
impl Locate for Consulting {
    fn locate(&mut self, ctx: &Ctx<Self>) -> ThreadId {
        assert_eq!(ctx.ask::<u64>("a.echo", 1u64).wait(), Ok(1));
        here()
    }
}

#[test]
fn a_service_runs_in_place_and_its_provider_says_whether_it_is_a_leaf() {
    let Stage { engine, .. } = stage(quiet().with::<Local>().with::<Consulting>(), ["a"]);
    let [local, consulting] =
        ["local", "consulting"].map(|name| engine.get_named::<dyn Locate>(name).unwrap());
    until_in_place(|| local.locate().wait());
    until_in_place(|| futures::executor::block_on(local.locate()));
    assert_ne!(engine.get::<Local>().unwrap().own().wait().unwrap(), here());
    until_in_place(|| consulting.locate().wait());
    assert_ne!(futures::executor::block_on(consulting.locate()).unwrap(), here());
}

#[test]
fn a_reply_may_be_sent_at_once_or_later_or_dropped() {
    let (_engine, counter) = start(quiet());
    until_in_place(|| counter.at_once().wait());
    for answer in [Some(7), None] {
        until_in_place(|| {
            let ran_on = Trace::default();
            let waiting = begun(counter.keep(ran_on.clone()));
            counter.release(answer).send().unwrap();
            match waiting.wait() {
                Err(AskError::TargetGone { cause: Cause::NoReply, .. }) => assert_eq!(answer, None),
                other => assert_eq!(Some(other?), answer),
            }
            Ok(ran_on.all()[0])
        });
    }
}

#[cfg(feature = "tokio")]
#[test]
fn tokio_tasks_run_a_leaf_in_place_and_lose_no_update() {
    let (_engine, counter) = start(quiet());
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let tasks = [(); 4].map(|()| {
        let counter = counter.clone();
        runtime.spawn(async move {
            for _ in 0..1_000 {
                counter.add(1).await.unwrap();
            }
        })
    });
    runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
    assert_eq!(counter.add(0).wait().unwrap().0, 4_000);
    eventually(|| {
        let counter = counter.clone();
        let task = runtime.spawn(async move { here() == counter.add(0).await.unwrap().1 });
        runtime.block_on(task).unwrap()
    });
}

#[test]
fn a_close_while_askers_run_answers_all_that_it_accepted() {
    for _ in 0..20 {
        let (engine, counter) = start(quiet());
        let answered = AtomicU64::new(0);
        let ask_until_refused = || {
            let error = loop {
                match counter.add(1).wait() {
                    Ok(_) => answered.fetch_add(1, SeqCst),
                    Err(error) => break error,
                };
            };
            assert!(!error.was_delivered(), "{error}");
        };
        thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(ask_until_refused)));
            eventually(|| answered.load(SeqCst) > 100);
            engine.close().unwrap();
        });
        let (stats, answered) = (&engine.stats()["counter"], answered.into_inner());
        assert_eq!((stats.accepted, stats.handled), (answered, answered));
        assert_eq!(stats.state, PluginState::Exited);
    }
}

#[test]
fn a_close_waits_for_a_run_in_place() {
    eventually(|| {
        let (engine, counter) = start(quiet());
        until_in_place(|| Ok(counter.add(1).wait()?.1));
        let gate = Gate::default();
        let inside = gate.clone();
        thread::scope(|scope| {
            let asker = scope.spawn(|| counter.branch(Box::new(move || inside.pass())).wait());
            gate.await_arrivals(1);
            let closer = scope.spawn(|| engine.close());
            eventually(|| engine.publish(()).send().is_err());
            assert_ne!(engine.state("counter"), Some(PluginState::Exited));
            gate.open();
            assert_eq!(closer.join().unwrap(), Ok(()));
            asker.thread().id() == asker.join().unwrap().unwrap()
        })
    });
}
