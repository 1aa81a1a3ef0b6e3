//! `ctx.task`, `ctx.sleep` and `tasks = N`.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{Cause, EngineBuilder};
use ek_tests::{
    BRIEFLY, Bomb, PATIENCE, Puppet, Stage, Trace, Witness, eventually, numbers, quiet, stage,
    undone,
};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;

type Work = BoxFuture<'static, u64>;

/// Runs each future that it is sent as a task, and records the outputs.
macro_rules! runner {
    ($name:ident, $($key:tt)*) => {
        #[plugin(manual, name = "runner", $($key)*)]
        struct $name(Trace<u64>);

        #[handlers]
        impl $name {
            #[on_notice]
            fn run(&mut self, ctx: &Ctx<Self>, work: Work) {
                ctx.task(work, |runner, _, output| {
                    runner.0.push(output);
                    Ok(())
                });
            }

            #[on_req]
            fn echo(&self, number: u64) -> u64 {
                number
            }

            #[on_req(priority)]
            fn health(&self) -> u64 {
                7
            }

            #[on_notice]
            fn note(&self, _number: u64) {}

            #[on_notice(priority)]
            fn crash(&self) {
                panic!("crash");
            }
        }
    };
}

runner!(Runner,);
runner!(Two, tasks = 2, mailbox = 4);
runner!(Restarting, on_panic = restart);
runner!(Fragile, on_panic = quarantine);

fn start<P: ek_core::Plugin>(
    builder: EngineBuilder,
    make: fn(Trace<u64>) -> P,
) -> (MainEngine, Trace<u64>, Witness) {
    let (outputs, witness) = (Trace::default(), Witness::default());
    let shared = outputs.clone();
    let builder =
        builder.plugin(witness.clone()).plugin_with("runner", move |_| Ok(make(shared.clone())));
    (builder.start().unwrap(), outputs, witness)
}

/// Work that ends with the number that it is sent.
fn gated() -> (oneshot::Sender<u64>, Work) {
    let (open, opened) = oneshot::channel();
    (open, opened.map(Result::unwrap).boxed())
}

fn sorted(outputs: &Trace<u64>) -> Vec<u64> {
    let mut outputs = outputs.all();
    outputs.sort_unstable();
    outputs
}

#[test]
fn settle_and_close_wait_for_tasks_in_every_placement() {
    for builder in [quiet(), quiet().thread("a"), quiet().shared_with("a", "group")] {
        let Stage { engine, puppets: [a], seen: [seen], .. } = stage(builder, ["a"]);
        let start = |number: u64| {
            a.starts(move |ctx| {
                ctx.task(ctx.sleep(BRIEFLY), move |puppet, _, ()| {
                    puppet.seen.push(number);
                    Ok(())
                })
            })
        };
        start(1);
        engine.settle().unwrap();
        assert_eq!(seen.all(), [1]);
        start(2);
        engine.close().unwrap();
        assert_eq!(seen.all(), [1, 2]);
        assert_eq!(engine.stats()["a"].route("a task").unwrap().handled, 2);
    }
}

#[test]
fn a_task_runs_while_its_plugin_blocks() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().thread("a"), ["a"]);
    let heard = a.does(|ctx| {
        let (tell, told) = std::sync::mpsc::channel();
        ctx.task(async move { tell.send(5) }, |_, _, sent| Ok(sent?));
        told.recv_timeout(PATIENCE)
    });
    assert_eq!(heard, Ok(5));
    engine.close().unwrap();
}

#[test]
fn at_its_limit_a_plugin_takes_only_priority_mail() {
    let (engine, outputs, _) = start(quiet(), Two);
    let runner = engine.get::<Two>().unwrap();
    let (mut gates, works): (Vec<_>, Vec<_>) = (0..6).map(|_| gated()).unzip();
    works.into_iter().for_each(|work| runner.run(work).send().unwrap());
    eventually(|| engine.stats()["runner"].tasks == 2);
    assert_eq!(runner.health().wait(), Ok(7));
    assert!(matches!(runner.note(1).try_send(), Err(SendError::Full { .. })));
    assert_eq!(engine.stats()["runner"].route("run").unwrap().handled, 2);

    gates.remove(1).send(0).unwrap();
    eventually(|| engine.stats()["runner"].route("run").unwrap().handled == 3);
    (1..).zip(gates).for_each(|(number, gate)| gate.send(number).unwrap());
    engine.close().unwrap();
    assert_eq!(sorted(&outputs), numbers(0..6));
}

#[test]
fn the_limit_is_never_passed_under_load() {
    let (engine, outputs, _) = start(quiet(), Two);
    let (running, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    for number in 0..2_000u64 {
        let (running, most) = (running.clone(), most.clone());
        let work = async move {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::yield_now();
            running.fetch_sub(1, SeqCst);
            number
        };
        engine.notify("runner.run", work.boxed()).send().unwrap();
    }
    engine.close().unwrap();
    assert_eq!(sorted(&outputs), numbers(0..2_000));
    assert!(most.load(SeqCst) <= 2);
}

#[test]
fn tasks_that_start_each_other_starve_no_mail() {
    fn again(puppet: &mut Puppet, ctx: &Ctx<Puppet>, (): ()) -> Result<(), BoxError> {
        if puppet.seen.all().is_empty() {
            ctx.task(async {}, again);
        }
        Ok(())
    }
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    a.does(|ctx| (0..8).for_each(|_| ctx.task(async {}, again)));
    assert_eq!(a.echo(1).wait(), Ok(1));
    engine.close().unwrap();
}

#[test]
fn an_error_or_a_panic_fails_one_task() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    a.does(|ctx| {
        ctx.task(async {}, |_, _, ()| Err("no luck".into()));
        ctx.task(async { panic!("in the future") }, |_, _, ()| Ok(()));
        ctx.task(async {}, |_, _, ()| Ok(()));
    });
    engine.close().unwrap();
    let tasks = engine.stats()["a"].route("a task").cloned().unwrap();
    assert_eq!((tasks.accepted, tasks.handled, tasks.failed), (3, 1, 2));
    assert!(witness.log.mentions(&["`a task` failed: no luck"]));
    assert!(witness.log.mentions(&["`a task` panicked: in the future"]));
}

#[test]
fn a_restart_cancels_tasks_and_counts_them() {
    let (engine, outputs, witness) = start(quiet(), Restarting);
    let runner = engine.get::<Restarting>().unwrap();
    let (gate, work) = gated();
    runner.run(work).send().unwrap();
    runner.echo(0).wait().unwrap();
    runner.crash().send().unwrap();
    runner.run(async { 2 }.boxed()).send().unwrap();
    engine.settle().unwrap();
    assert!(gate.is_canceled(), "the future has been dropped");
    assert_eq!((outputs.all(), engine.stats()["runner"].dead), (vec![2], 1));
    let letter = &witness.dead.all()[0];
    assert_eq!((letter.route, &letter.reason), ("a task", &Cause::Restarted));
    engine.close().unwrap();
}

#[test]
fn a_quarantine_cancels_tasks_and_fails_the_close() {
    let (engine, _, _) = start(quiet(), Fragile);
    let runner = engine.get::<Fragile>().unwrap();
    runner.run(pending().boxed()).send().unwrap();
    runner.echo(0).wait().unwrap();
    runner.crash().send().unwrap();
    engine.settle().unwrap();
    assert_eq!(undone(engine.close()), ["`runner` was quarantined, and lost 1 messages"]);
}

#[test]
fn the_deadline_of_a_close_cancels_tasks_and_on_stop_still_runs() {
    let stopped = Trace::<u64>::default();
    let noted = stopped.clone();
    let puppet = Puppet::default().stopping(move |_| {
        noted.push(1u64);
        Ok(())
    });
    let engine = quiet().plugin(puppet).start().unwrap();
    let (gate, work) = gated();
    engine.get::<Puppet>().unwrap().does(|ctx| ctx.task(work, |_, _, _| Ok(())));
    assert_eq!(undone(engine.close_within(BRIEFLY)), ["`puppet` left 1 messages unhandled"]);
    assert!(gate.is_canceled());
    assert_eq!(stopped.all(), [1]);
}

#[test]
fn a_task_from_on_stop_runs_to_its_end() {
    let puppet = Puppet::default().stopping(|ctx| {
        ctx.task(ctx.sleep(BRIEFLY), |puppet, _, ()| {
            puppet.seen.push(1u64);
            Ok(())
        });
        Ok(())
    });
    quiet().plugin(puppet.clone()).start().unwrap().close().unwrap();
    assert_eq!(puppet.seen.all(), [1]);
}

#[test]
fn a_removal_waits_for_tasks() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    a.does(|ctx| ctx.task(ctx.sleep(BRIEFLY), |_, ctx, ()| Ok(ctx.me().note(1).send()?)));
    assert_eq!(engine.remove_plugin("a").unwrap().tasks, 0);
    assert_eq!(seen.all(), [1]);
}

#[test]
fn the_watchdog_and_a_failed_settle_name_tasks() {
    let (engine, _, witness) = start(quiet().alarm_after(BRIEFLY).settle_timeout(BRIEFLY), Runner);
    let (gate, work) = gated();
    engine.get::<Runner>().unwrap().run(work).send().unwrap();
    eventually(|| witness.log.mentions(&["WARN runner: has been stuck", "waiting for 1 task(s)"]));
    assert!(engine.settle().unwrap_err().to_string().contains("`runner` is waiting for 1 task(s)"));
    gate.send(1).unwrap();
    engine.close().unwrap();
}

/// Work that asks the runner once it is told to, and ends with the reply or with 0 for a deadlock.
fn asking(ask: ek_core::AskCall<u64>) -> (oneshot::Sender<u64>, Work) {
    let (gate, opened) = gated();
    let work = opened.then(|_| ask).map(|reply| match reply {
        Err(AskError::Deadlock { cycle, .. }) if cycle == ["runner", "runner"] => 0,
        reply => reply.unwrap(),
    });
    (gate, work.boxed())
}

#[test]
fn a_task_may_ask_its_plugin_while_another_task_can_still_end() {
    let (engine, outputs, _) = start(quiet(), Two);
    let runner = engine.get::<Two>().unwrap();
    let ((ask, asking), (end, other)) = (asking(runner.echo(5)), gated());
    runner.run(asking).send().unwrap();
    runner.run(other).send().unwrap();
    eventually(|| engine.stats()["runner"].tasks == 2);
    ask.send(0).unwrap();
    let is_asleep = |error: AskError| error.to_string().contains("a reply from `runner`");
    eventually(|| runner.echo(0).timeout(Duration::ZERO).wait().is_err_and(is_asleep));
    end.send(1).unwrap();
    engine.close().unwrap();
    assert_eq!(sorted(&outputs), [1, 5]);
}

#[test]
fn tasks_that_all_ask_their_plugin_at_its_limit_are_a_deadlock() {
    for asks_come_first in [false, true] {
        let (engine, outputs, _) = start(quiet(), Two);
        let runner = engine.get::<Two>().unwrap();
        let (gates, works): (Vec<_>, Vec<_>) = (0..2).map(|_| asking(runner.echo(5))).unzip();
        works.into_iter().for_each(|work| runner.run(work).send().unwrap());
        eventually(|| engine.stats()["runner"].tasks == 2);
        if !asks_come_first {
            runner.note(0).send().unwrap();
        }
        gates.into_iter().for_each(|gate| gate.send(0).unwrap());
        engine.close().unwrap();
        assert_eq!(sorted(&outputs), [0, 5]);
    }
}

#[test]
fn at_the_limit_tasks_may_ask_with_priority_and_overdraw() {
    let (engine, outputs, _) = start(quiet(), Two);
    let runner = engine.get::<Two>().unwrap();
    for _ in 0..2 {
        let me = runner.clone();
        let work = async move {
            for number in 0..100 {
                me.note(number).await.unwrap();
            }
            me.health().await.unwrap()
        };
        runner.run(work.boxed()).send().unwrap();
    }
    engine.close().unwrap();
    assert_eq!(outputs.all(), [7, 7]);
    assert_eq!(engine.stats()["runner"].route("note").unwrap().handled, 200);
}

#[test]
#[cfg(feature = "tokio")]
fn a_task_can_use_tokio() {
    let (engine, outputs, _) = start(quiet(), Runner);
    let work = async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        tokio::spawn(async { 3 }).await.unwrap()
    };
    engine.get::<Runner>().unwrap().run(work.boxed()).send().unwrap();
    engine.close().unwrap();
    assert_eq!(outputs.all(), [3]);
}

#[test]
#[cfg(feature = "testing")]
fn in_a_test_sleeps_go_by_virtual_time() {
    const HOUR: Duration = Duration::from_secs(3600);

    #[plugin(manual, tasks = 1)]
    #[derive(Default)]
    struct Retrying(Vec<&'static str>);

    #[handlers]
    impl Retrying {
        #[on_notice]
        fn in_task(&mut self, ctx: &Ctx<Self>) {
            let clock = ctx.clone();
            let retry = async move {
                for _ in 0..3 {
                    clock.sleep(HOUR).await;
                }
            };
            ctx.task(retry, |retrying, _, ()| {
                retrying.0.push("task");
                Ok(())
            });
        }

        #[on_notice]
        async fn in_handler(&mut self, ctx: &Ctx<Self>) {
            ctx.sleep(HOUR).await;
            self.0.push("handler");
        }
    }

    let test = MainEngine::builder().test::<Retrying>();
    test.stub().in_task().send().unwrap();
    test.stub().in_handler().send().unwrap();
    test.advance(HOUR * 3 - Duration::from_secs(1));
    assert_eq!(test.engine().stats()["retrying"].tasks, 1);
    test.advance(HOUR + Duration::from_secs(1));
    assert_eq!(test.inspect(|retrying| retrying.0.clone()), ["task", "handler"]);
    // The close does not wait for hours either.
    test.stub().in_task().send().unwrap();
}

#[test]
fn a_panic_in_the_drop_of_a_future_fails_its_task() {
    let (engine, _, witness) = start(quiet(), Runner);
    let bomb = Bomb;
    let work = std::future::poll_fn(move |_| {
        let _held = &bomb;
        Poll::Ready(1u64)
    });
    engine.notify("runner.run", work.boxed()).send().unwrap();
    engine.close().unwrap();
    assert!(witness.log.mentions(&["`a task` panicked: bomb"]), "{:?}", witness.log.all());
}

/// Flushes in a task as it stops, and fails to if its number is 0.
#[plugin(manual, name = "runner", on_panic = restart)]
struct Flusher(Trace<u64>, u64);

#[handlers]
impl Flusher {
    #[on_notice]
    fn note(&mut self, number: u64) {
        self.1 = number;
    }

    #[on_notice]
    fn crash(&self) {
        panic!("crash");
    }

    #[on_stop]
    fn flush(&mut self, ctx: &Ctx<Self>) {
        ctx.task(ctx.sleep(BRIEFLY), |flusher, _, ()| {
            flusher.0.push(flusher.1);
            if flusher.1 == 0 { Err("nothing to flush".into()) } else { Ok(()) }
        });
    }
}

#[test]
fn a_task_from_on_stop_ends_before_a_restart() {
    let (engine, outputs, _) = start(quiet(), |outputs| Flusher(outputs, 0));
    let flusher = engine.get::<Flusher>().unwrap();
    for call in [flusher.note(1), flusher.crash(), flusher.note(2)] {
        call.send().unwrap();
    }
    engine.settle().unwrap();
    assert_eq!((engine.close(), outputs.all()), (Ok(()), vec![1, 2]));
}

#[test]
fn a_task_from_on_stop_that_fails_fails_the_close() {
    let (engine, ..) = start(quiet(), |outputs| Flusher(outputs, 0));
    let error = engine.close().unwrap_err().to_string();
    assert!(error.contains("`runner` did not stop cleanly") && error.contains("nothing to flush"));
}

#[test]
fn a_task_that_comes_after_its_plugin_has_stopped_fails_the_close() {
    let (keep, kept) = crossbeam_channel::bounded::<Ctx<Puppet>>(1);
    let last = Puppet::default().stopping(move |_| {
        kept.recv()?.task(async {}, |_, _, ()| Ok(()));
        Ok(())
    });
    let engine = quiet().plugin_as("b", last).plugin_as("a", Puppet::default()).start().unwrap();
    keep.send(engine.get_named::<Puppet>("a").unwrap().does(Ctx::clone)).unwrap();
    assert!(engine.close().unwrap_err().to_string().contains("1 messages to `a` were refused"));
}

#[test]
fn a_task_can_tell_that_its_plugin_is_being_removed() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    a.does(|ctx| {
        let inside = ctx.clone();
        let poller = async move {
            while !inside.is_closing() {
                inside.sleep(Duration::from_millis(1)).await;
            }
        };
        ctx.task(poller, |_, _, ()| Ok(()));
    });
    assert_eq!(engine.remove_plugin("a").unwrap().handled, 2);
}
