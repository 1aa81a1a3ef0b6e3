//! `replace` and `replace_with`, and the async forms of all changes.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::reactor::Interest;
use ek_tests::*;
use futures::executor::block_on;

#[service]
trait Guard {
    #[on_req]
    fn allows(&mut self) -> u64;
}

async fn yield_once() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

macro_rules! guard {
    ($name:ident, $state:ty, $($key:tt)*) => {
        #[plugin(manual, provides = [Guard], $($key)*)]
        struct $name($state);

        #[handlers]
        impl Guard for $name {
            async fn allows(&mut self) -> u64 {
                let local = std::rc::Rc::new(u64::clone(&self.0));
                yield_once().await;
                *local
            }
        }
    };
}

guard!(Strict, u64,);
guard!(Lax, u64, version = "2.0");
guard!(Pinned, u64, thread);
guard!(Local, std::rc::Rc<u64>,);

#[plugin(manual, deps = [all(dyn Guard), Strict])]
struct Door;

#[handlers]
impl Door {
    #[on_req]
    fn verdicts(&self, ctx: &Ctx<Self>) -> Vec<u64> {
        ctx.all::<dyn Guard>().iter().map(|guard| guard.allows().wait().unwrap()).collect()
    }
}

fn failing() -> Puppet {
    Puppet::default().starting(|_| Err("no start".into()))
}

/// Runs `traffic` again and again on another thread, while `changes` runs. Returns how often it ran.
fn beside(traffic: impl Fn(u64) + Sync, changes: impl FnOnce()) -> u64 {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sender =
            scope.spawn(|| (0..).take_while(|_| !is_done.load(Relaxed)).map(&traffic).count());
        let changed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(changes));
        is_done.store(true, Relaxed);
        changed.unwrap();
        sender.join().unwrap() as u64
    })
}

#[test]
fn no_mail_is_lost_or_reordered_through_replacements_that_succeed_or_fail() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet().mailbox("a", 8), ["a"]);
    let send = |number| match number % 4 {
        0 => a.note(number).send().unwrap(),
        1 => engine.publish(Ping(number)).send().unwrap(),
        2 => engine.put("eNumber", number).send().unwrap(),
        _ => assert_eq!(a.echo(number).wait(), Ok(number)),
    };
    let sent = beside(send, || {
        for _ in 0..100 {
            engine.replace_with("a", |old: &mut Puppet| Ok(old.clone())).unwrap();
            let error = engine.replace("a", failing()).unwrap_err();
            assert_eq!(error.to_string(), "`a` did not start: `on_start` failed: no start");
        }
    });
    assert_eq!((engine.close(), seen.all()), (Ok(()), numbers(0..sent)));
    assert_eq!(engine.stats()["a"].restarts, 0);
}

#[test]
fn hooks_run_in_order_and_the_old_one_runs_again_after_a_failure() {
    let trace = Trace::<String>::default();
    let traced = |name: &'static str, fails: bool| {
        let (started, stopped) = (trace.clone(), trace.clone());
        let start = move |ctx: &Ctx<Puppet>| {
            started.push(format!("start {name} {}", ctx.is_closing()));
            if fails { Err("no".into()) } else { Ok(()) }
        };
        let stop = move |ctx: &Ctx<Puppet>| {
            stopped.push(format!("stop {name} {}", ctx.is_closing()));
            Ok(())
        };
        Puppet::default().starting(start).stopping(stop)
    };
    let engine = quiet().plugin_as("a", traced("1", false)).start().unwrap();
    assert!(engine.replace("a", traced("2", true)).is_err());
    let panicked =
        engine.replace_with("a", |_: &mut Puppet| -> Result<Puppet, _> { panic!("boom") });
    assert!(panicked.unwrap_err().to_string().contains("panicked: boom"));
    engine.replace("a", traced("3", false)).unwrap();
    engine.close().unwrap();
    let again = "stop 1 true, start 1 false";
    assert_eq!(
        trace.all().join(", "),
        format!(
            "start 1 false, stop 1 true, start 2 false, start 1 false, {again}, stop 1 true, start 3 false, stop 3 true"
        )
    );
}

#[test]
fn a_guard_is_never_missing_while_another_type_takes_its_place() {
    let engine = quiet().plugin(Door).plugin_as("guard", Strict(1)).start().unwrap();
    let door = engine.get::<Door>().unwrap();
    let check = |_| assert_eq!(door.verdicts().wait().unwrap().len(), 1);
    beside(check, || {
        for _ in 0..50 {
            engine.replace("guard", Strict(1)).unwrap();
            engine.replace_with("guard", |old: &mut Strict| Ok(Lax(old.0 + 1))).unwrap();
        }
    });
    assert_eq!(door.verdicts().wait(), Ok(vec![2]));
    assert_eq!([engine.stats()["guard"].version, engine.stats()["door"].version], ["2.0", "0.1.0"]);
    assert!(engine.get::<Lax>().is_ok());
    // What depends on the old type can still start.
    engine.replace("door", Door).unwrap();
}

#[test]
fn a_plugin_that_does_not_fit_is_refused_with_the_reason() {
    let builder = quiet().plugin_as("guard", Strict(1)).plugin_with("pool", |_| Ok(Strict(1)));
    let engine = builder.pool("pool", 2).start().unwrap();
    let refusals = [
        (
            engine.replace("guard", Puppet::default()),
            "it has `request allows() -> u64` where the new one has",
        ),
        (engine.replace("guard", Pinned(1)), "the same `thread` or `shared`"),
        (
            engine.replace_with("guard", |_: &mut Strict| Ok(Local(1.into()))),
            "not known to be `Send`",
        ),
        (
            engine.replace_with("guard", |_: &mut Lax| Ok(Lax(1))),
            "it is a `suite::replacing::Strict`, not",
        ),
        (engine.replace("pool", Strict(2)), "use `replace_with`"),
        (engine.replace("nobody", Strict(2)), "the engine has no \"nobody\""),
    ];
    for (outcome, why) in refusals {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn state_that_is_not_send_is_carried_over_on_its_own_thread() {
    let engine = quiet().plugin_with("local", |_| Ok(Local(7.into()))).start().unwrap();
    engine.replace_with("local", |old: &mut Local| Ok(Local((*old.0 + 1).into()))).unwrap();
    assert_eq!(engine.get::<dyn Guard>().unwrap().allows().wait(), Ok(8));
}

#[test]
fn a_pool_is_replaced_whole_or_not_at_all() {
    let builder = quiet().plugin_with("pool", |ctx| Ok(Strict(ctx.instance() as u64)));
    let engine = builder.pool("pool", 3).start().unwrap();
    let guard = engine.get::<dyn Guard>().unwrap();
    let all = || {
        std::collections::BTreeSet::from_iter(
            (0..64).map(|key| guard.allows().key(key).wait().unwrap()),
        )
    };
    let all_but_one =
        |old: &mut Strict| if old.0 == 1 { Err("not this".into()) } else { Ok(Lax(9)) };
    assert!(engine.replace_with("pool", all_but_one).is_err());
    assert_eq!(all(), [0, 1, 2].into());
    engine.replace_with("pool", |old: &mut Strict| Ok(Lax(old.0 + 10))).unwrap();
    assert_eq!(all(), [10, 11, 12].into());
}

/// The clock's thread may have fired the timer, and have yet to queue its callback.
#[test]
fn a_due_timer_runs_though_it_fires_just_as_the_old_one_stops() {
    const ROUNDS: u64 = 500;
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    for round in 0..ROUNDS {
        a.does(move |ctx| {
            let due = move |puppet: &mut Puppet, _: &Ctx<Puppet>| {
                puppet.seen.push(round);
                Ok(())
            };
            ctx.after(Duration::ZERO, due).unwrap();
        });
        engine.replace_with("a", |old: &mut Puppet| Ok(std::mem::take(old))).unwrap();
    }
    assert_eq!(seen.all(), numbers(0..ROUNDS));
}

#[test]
fn the_old_one_finishes_its_tasks_producers_due_timers_and_input() {
    let Stage { engine, puppets: [a], seen: [old], .. } = stage(quiet(), ["a"]);
    let (ours, mut theirs) = socket_pair();
    theirs.write_all(&[3]).unwrap();
    a.does(|ctx| {
        let (me, closing) = (ctx.me(), ctx.clone());
        let asks_itself = async move {
            while !closing.is_closing() {
                closing.sleep(BRIEFLY).await;
            }
            closing.sleep(BRIEFLY).await;
            me.echo(0).await
        };
        ctx.task(asks_itself, |puppet, ctx, answer| {
            answer?;
            puppet.seen.push(1u64);
            let due = |puppet: &mut Puppet, _: &Ctx<Puppet>| {
                puppet.seen.push(2u64);
                Ok(())
            };
            Ok(ctx.after(Duration::ZERO, due).map(drop)?)
        });
        ctx.spawn(|producer| {
            while producer.sleep(PATIENCE) {}
            Ok(producer.me().echo(4).wait().map(drop)?)
        });
        let read = |puppet: &mut Puppet, ctx: &Ctx<Puppet>, socket: &mut Socket, _| {
            let mut byte = [0];
            if ctx.is_closing() {
                socket.read_exact(&mut byte)?;
                puppet.seen.push(byte[0]);
            }
            Ok(true)
        };
        ctx.watch_fd(ours, Interest::Read, read).unwrap();
    });
    engine.replace("a", Puppet::default()).unwrap();
    let mut seen = old.all();
    seen.sort_unstable();
    assert_eq!(seen, numbers(0..5));
}

#[test]
fn a_backlog_goes_to_the_new_one() {
    let Stage { engine, puppets: [a], seen: [old], .. } = stage(quiet(), ["a"]);
    let new = Puppet::default();
    // The sleep lets the pause be asked for, which follows `is_closing` at once.
    let gate = a.held_then(|ctx| {
        eventually(|| ctx.is_closing());
        std::thread::sleep(10 * BRIEFLY);
    });
    (0..100).for_each(|number| a.note(number).send().unwrap());
    gate.open();
    engine.replace("a", new.clone()).unwrap();
    engine.settle().unwrap();
    assert_eq!([old.all(), new.seen.all()].concat(), numbers(0..100));
    assert!(!new.seen.all().is_empty());
}

#[test]
fn one_that_does_not_stop_in_time_goes_on_as_it_was() {
    for has_producer in [false, true] {
        let starts = Trace::<u64>::default();
        let started = starts.clone();
        let old = Puppet::default().starting(move |ctx| {
            started.push(0u64);
            if has_producer {
                ctx.spawn(|producer| {
                    while producer.sleep(PATIENCE) {}
                    Ok(())
                });
            }
            Ok(())
        });
        let engine = quiet().close_timeout(BRIEFLY).plugin_as("a", old.clone()).start().unwrap();
        let a = engine.get::<Puppet>().unwrap();
        let gate = a.held();
        let error = engine.replace("a", Puppet::default()).unwrap_err();
        assert_eq!(error.to_string(), "still busy: `a` is in `go`, with 1 queued");
        gate.open();
        assert_eq!((a.echo(1).wait(), old.seen.all()), (Ok(1), vec![1]));
        assert!(!a.does(|ctx| ctx.is_closing()));
        // Only a start brings a producer back.
        assert_eq!(starts.all().len(), 1 + usize::from(has_producer));
    }
}

#[test]
fn a_producer_behind_a_stalled_sink_loses_nothing_or_says_so() {
    for removes in [false, true] {
        let builder = quiet()
            .close_timeout(Duration::from_millis(400))
            .mailbox("sink", 1)
            .inputs("a", [""; 0]);
        let Stage { engine, puppets: [a, sink], seen: [_, seen], .. } =
            stage(builder, ["a", "sink"]);
        let gate = sink.held();
        a.does(|ctx| {
            ctx.spawn(|producer| Ok((0..2).try_for_each(|it| producer.publish(Ping(it)).send())?))
        });
        eventually(|| engine.stats()["sink"].queued == 2);
        std::thread::scope(|scope| {
            let changed = scope.spawn(|| match removes {
                true => engine.remove_plugin("a").map(drop),
                false => engine.replace("a", Puppet::default()),
            });
            std::thread::sleep(Duration::from_millis(300));
            gate.open();
            if changed.join().unwrap().is_ok() || !removes {
                eventually(|| seen.all() == [0, 1]);
            }
        });
    }
}

#[test]
fn a_start_that_takes_too_long_is_undone_when_it_ends() {
    let builder = quiet().start_timeout(Duration::from_secs(1));
    let Stage { engine, puppets: [a], seen: [old], .. } = stage(builder, ["a"]);
    let gate = Gate::default();
    let inside = gate.clone();
    let slow = Puppet::default().starting(move |_| {
        inside.pass();
        Ok(())
    });
    assert!(engine.replace("a", slow).unwrap_err().to_string().contains("in `on_start`"));
    gate.open();
    assert_eq!((a.echo(1).wait(), old.all()), (Ok(1), vec![1]));
}

#[test]
fn a_quarantine_ends_with_a_replacement() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    a.crash().send().unwrap();
    eventually(|| engine.state("a") == Some(PluginState::Quarantined));
    assert!(engine.replace("a", failing()).is_err());
    assert_eq!(engine.state("a"), Some(PluginState::Quarantined));
    engine.replace("a", Puppet::default()).unwrap();
    assert_eq!((a.echo(1).wait(), engine.close()), (Ok(1), Ok(())));
    assert_eq!(witness.changes.all().last().unwrap(), "ePlugUp a");
}

#[test]
fn a_failed_stop_is_reported_and_the_new_one_runs() {
    let engine =
        quiet().plugin(Puppet::default().stopping(|_| Err("no flush".into()))).start().unwrap();
    let replaced = engine.replace("puppet", Puppet::default());
    assert_eq!(undone(replaced), ["`puppet` did not stop cleanly: `on_stop` failed: no flush"]);
    assert_eq!(engine.close(), Ok(()));
}

#[test]
fn a_close_and_other_changes_wait_for_a_replacement() {
    for round in 0..50 {
        let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
        (0..10).for_each(|number| a.note(number).send().unwrap());
        let replace =
            || while engine.replace_with("a", |old: &mut Puppet| Ok(old.clone())).is_ok() {};
        std::thread::scope(|scope| {
            scope.spawn(replace);
            scope.spawn(replace);
            std::thread::sleep(Duration::from_micros(20 * round));
            if round % 2 == 0 {
                engine.remove_plugin("a").unwrap();
            }
            engine.close().unwrap();
        });
        assert_eq!(seen.all(), numbers(0..10));
    }
}

#[plugin(manual, shared)]
struct Operator;

#[handlers]
impl Operator {
    #[on_req]
    async fn work(&mut self, engine: MainEngine) -> Vec<Result<(), PluginError>> {
        vec![
            engine.add_plugin_async(Puppet::default()).await,
            engine.replace_async("puppet", Puppet::default()).await,
            engine.replace_with_async("puppet", |old: &mut Puppet| Ok(old.clone())).await,
            engine.remove_plugin_async("puppet").await.map(drop),
            engine.add_async::<Puppet>().await,
            engine.replace("puppet", Puppet::default()),
            engine.replace_async("operator", Operator).await,
            engine.remove_plugin_async("operator").await.map(drop),
        ]
    }
}

#[test]
fn a_shared_plugin_can_await_changes_to_any_other() {
    let engine = quiet().plugin(Operator).start().unwrap();
    let outcomes = engine.get::<Operator>().unwrap().work(engine.clone()).wait().unwrap();
    let refused =
        ["replace", "replace", "remove_plugin"].map(|it| Err(PluginError::FromInside(it)));
    assert_eq!(outcomes, [vec![Ok(()); 5], refused.to_vec()].concat());

    engine.get::<Puppet>().unwrap().crash().send().unwrap();
    eventually(|| engine.state("puppet") == Some(PluginState::Quarantined));
    assert_eq!(block_on(engine.revive_async("puppet")), Ok(()));
}

#[test]
fn waiting_for_a_late_producer_leaves_the_shared_worker_to_its_target() {
    let builder = quiet().shared_with("a", "desk").shared_with("b", "desk").mailbox("b", 1);
    let Stage { engine, puppets: [a, b], seen: [_, seen], .. } = stage(builder, ["a", "b"]);
    let gate = Gate::default();
    let begun = gate.clone();
    a.starts(move |ctx| {
        begun.open();
        eventually(|| ctx.is_closing());
        // By now its producers have been told to stop, so the next is a late one.
        std::thread::sleep(BRIEFLY);
        ctx.spawn(move |producer| {
            assert!(producer.is_stopped() || !producer.sleep(PATIENCE));
            std::thread::sleep(BRIEFLY);
            Ok((0..5).try_for_each(|number| b.note(number).timeout(PATIENCE).send())?)
        });
    });
    gate.pass();
    engine.replace("a", Puppet::default()).unwrap();
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..5));
}
