//! The waits of producers and helper threads, the default deadline of an ask, and requests to a pool.

use std::time::Duration;

use ek_core::prelude::*;
use ek_tests::{
    BRIEFLY, Gate, Job, PATIENCE, Puppet, PuppetRef, Stage, begun, eventually, numbers, quiet,
    stage,
};
use futures::executor::block_on;

/// A job that has `b` report back to `a`.
fn reporting(number: u64) -> Job {
    Box::new(move |ctx| ctx.notify("a.note", number).send().unwrap())
}

#[test]
fn a_cycle_through_a_handlers_scoped_thread_is_broken() {
    let builder = quiet().mailbox("a", 2).mailbox("b", 2);
    let Stage { engine, puppets: [a, _], seen: [seen, _], .. } = stage(builder, ["a", "b"]);
    a.does(|ctx| {
        let me = ctx.me();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..50).for_each(|number| me.note(number).send().unwrap());
                (50..100).for_each(|number| ctx.notify("b.go", reporting(number)).send().unwrap());
            });
        });
    });
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..100));
}

#[test]
fn so_is_one_through_a_ctx_that_was_kept_from_before() {
    let builder = quiet().mailbox("a", 2).mailbox("b", 2).alarm_after(BRIEFLY);
    let Stage { engine, puppets: [a, _], seen: [seen, _], .. } = stage(builder, ["a", "b"]);
    let calls: Vec<_> = a.does(|ctx| (0..50).map(|it| ctx.notify("b.go", reporting(it))).collect());
    a.does(|_| {
        std::thread::spawn(|| calls.into_iter().try_for_each(|it| it.send())).join().unwrap()
    })
    .unwrap();
    engine.close().unwrap();
    assert_eq!(seen.all(), numbers(0..50));
}

#[test]
fn a_thread_that_feeds_its_own_plugin_is_still_held_back() {
    let builder = quiet().mailbox("a", 1).alarm_after(BRIEFLY);
    let Stage { puppets: [a], engine: _engine, .. } = stage(builder, ["a"]);
    let me = a.does(Ctx::me);
    let gate = a.held();
    me.note(0).send().unwrap();
    assert!(matches!(me.note(1).timeout(4 * BRIEFLY).send(), Err(SendError::Timeout { .. })));
    gate.open();
}

#[test]
fn a_scoped_thread_that_asks_its_own_plugin_is_a_deadlock_and_a_detached_one_is_not() {
    let Stage { puppets: [a], engine: _engine, .. } = stage(quiet(), ["a"]);
    let scoped =
        a.does(|ctx| std::thread::scope(|it| it.spawn(|| ctx.me().echo(1).wait()).join().unwrap()));
    assert!(matches!(scoped, Err(AskError::Deadlock { .. })));
    let detached = a.does(|ctx| {
        let me = ctx.me();
        let thread = std::thread::spawn(move || me.echo(1).wait());
        std::thread::sleep(BRIEFLY);
        thread
    });
    assert_eq!(detached.join().unwrap(), Ok(1));
}

#[test]
fn a_plugin_may_remove_one_whose_producer_or_task_is_waiting_for_it() {
    for is_task in [false, true] {
        let Stage { engine, puppets: [a, b], seen: [seen, _], .. } =
            stage(quiet().mailbox("a", 1), ["a", "b"]);
        let (inside, (result, removed)) = (engine.clone(), std::sync::mpsc::channel());
        let gate = a.held_then(move |_| result.send(inside.remove_plugin("b").map(drop)).unwrap());
        b.does(move |ctx| {
            let mut calls =
                (0..20u64).map(|it| ctx.notify("a.note", it)).collect::<Vec<_>>().into_iter();
            if is_task {
                ctx.task(async move { calls.try_for_each(|it| it.send()) }, |_, _, sent| Ok(sent?));
            } else {
                ctx.spawn(move |_| Ok(calls.try_for_each(|it| it.send())?));
            }
        });
        gate.open();
        assert_eq!(removed.recv_timeout(PATIENCE), Ok(Ok(())));
        engine.close().unwrap();
        assert_eq!(seen.all(), numbers(0..20));
    }
}

/// Long enough that a busy machine gets a short handler done within it.
const NO_PROGRESS: Duration = Duration::from_millis(500);

/// Queues work that takes twice `NO_PROGRESS`, in short steps.
fn backlog(puppet: &PuppetRef) {
    for _ in 0..100 {
        puppet.starts(|_| std::thread::sleep(NO_PROGRESS / 50));
    }
}

#[test]
fn a_long_queue_causes_no_timeout_unless_the_call_has_its_own() {
    let Stage { puppets: [a, b], engine: _engine, .. } =
        stage(quiet().ask_timeout(NO_PROGRESS), ["a", "b"]);
    backlog(&b);
    let error = b.echo(0).timeout(BRIEFLY).wait().unwrap_err();
    assert!(matches!(error, AskError::Timeout { backlog: 2.., .. }), "{error}");
    // `a` itself gets nothing done meanwhile, but it is waiting for one that does.
    let through_a = a.run(Box::new(|ctx| assert_eq!(ctx.ask("b.echo", 1u64).wait(), Ok(1u64))));
    assert_eq!(block_on(futures::future::join(through_a, b.echo(2))), (Ok(()), Ok(2)));
}

/// Starts 100 tasks, which end one after another and take longer in all than an ask may stand still.
fn backlog_of_tasks(ctx: &Ctx<Puppet>) {
    (1..=100).for_each(|turn| ctx.task(ctx.sleep(NO_PROGRESS / 50 * turn), |_, _, ()| Ok(())));
}

#[test]
fn a_long_queue_of_tasks_causes_no_timeout() {
    // The limit of tasks is the size of the mailbox.
    let builder = quiet().ask_timeout(NO_PROGRESS).mailbox("a", 4);
    let Stage { puppets: [a, b], engine: _engine, .. } = stage(builder, ["a", "b"]);
    a.does(backlog_of_tasks);
    let ctx = b.does(Ctx::clone);
    let answered_by_the_last = b.later(Box::new(move |reply| {
        backlog_of_tasks(&ctx);
        ctx.task(ctx.sleep(2 * NO_PROGRESS), |_, _, ()| {
            reply.send(2);
            Ok(())
        });
    }));
    assert_eq!(block_on(futures::future::join(a.echo(1), answered_by_the_last)), (Ok(1), Ok(2)));
}

#[test]
fn a_kept_reply_times_out_however_busy_the_plugin_is() {
    let Stage { puppets: [a], engine: _engine, .. } = stage(quiet().ask_timeout(BRIEFLY), ["a"]);
    let start_a_task = |_: &mut Puppet, ctx: &Ctx<Puppet>, _| {
        ctx.task(async {}, |_, _, ()| Ok(()));
        Ok(())
    };
    a.does(move |ctx| ctx.every(Duration::from_millis(1), start_a_task).unwrap());
    let (keep, _kept) = std::sync::mpsc::channel();
    let ask = a.later(Box::new(move |reply| drop(keep.send(reply))));
    assert!(matches!(ask.wait(), Err(AskError::Timeout { delivered: true, .. })));
}

fn pool(size: usize, mailbox: usize) -> (MainEngine, PuppetRef) {
    let builder = quiet().plugin_with("pool", |_| Ok(Puppet::default()));
    let engine = builder.pool("pool", size).mailbox("pool", mailbox).start().unwrap();
    let stub = engine.get::<Puppet>().unwrap();
    (engine, stub)
}

#[test]
fn a_request_passes_a_busy_instance_by() {
    let (engine, pool) = pool(3, 8);
    let gate = pool.held();
    (0..9).for_each(|number| assert_eq!(pool.echo(number).wait(), Ok(number)));
    gate.open();
    engine.close().unwrap();
    assert_eq!(engine.stats()["pool"].failed, 0);
}

#[test]
fn a_request_that_found_all_busy_moves_to_the_first_that_is_idle() {
    for (mailbox, freed) in [(8, 0), (8, 1), (1, 0), (1, 1)] {
        let (engine, pool) = pool(2, mailbox);
        let gates = [pool.held(), pool.held()];
        let asks: Vec<_> = (0..4).map(|number| begun(pool.echo(number))).collect();
        gates[freed].open();
        assert_eq!(block_on(futures::future::try_join_all(asks)), Ok(numbers(0..4)));
        gates.iter().for_each(Gate::open);
        engine.close().unwrap();
        let stats = engine.stats();
        assert_eq!((stats["pool"].accepted, stats["pool"].handled), (6, 6));
    }
}

#[test]
fn a_request_that_is_set_aside_does_not_keep_an_idle_instance_from_another() {
    // No look for progress comes in time to help.
    let builder = quiet().ask_timeout(PATIENCE * 10_000).alarm_after(BRIEFLY).pool("pool", 2);
    let engine = builder.plugin_with("pool", |_| Ok(Puppet::default())).start().unwrap();
    let pool = engine.get::<Puppet>().unwrap();
    let gates = [pool.held(), pool.held()];
    // The second poll comes after their first look, so they are seeking an instance.
    let mut asks: Vec<_> = (0..8).map(|number| begun(pool.echo(number))).collect();
    for _ in 0..2 {
        std::thread::sleep(BRIEFLY);
        asks = asks.into_iter().map(begun).collect();
    }
    let last_two = futures::future::try_join_all(asks.split_off(6));
    let (result, results) = std::sync::mpsc::channel();
    std::thread::spawn(move || result.send(block_on(last_two)));
    gates[0].open();
    let replies = results.recv_timeout(PATIENCE / 4);
    gates[1].open();
    assert_eq!(replies, Ok(Ok(vec![6, 7])));
}

#[test]
fn a_request_does_not_spin_on_an_idle_instance_whose_room_is_kept_for_another() {
    let (engine, pool) = pool(2, 1);
    let gates = [pool.held(), pool.held()];
    (0..2).for_each(|key| pool.note(0).key(key).send().unwrap());
    // Each keeps the place for a second or two, so together they outlast the test.
    let set_aside: Vec<_> = (0..200).map(|number| begun(pool.note(1).key(number % 2))).collect();
    let ask = begun(pool.echo(2));
    gates[0].open();
    eventually(|| engine.stats()["pool"].handled == 2);
    // The next poll comes after its first look.
    std::thread::sleep(BRIEFLY);
    let (polled, asks) = std::sync::mpsc::channel();
    std::thread::spawn(move || drop(polled.send(begun(ask))));
    let ask = asks.recv_timeout(PATIENCE / 4);
    drop(set_aside);
    assert_eq!(block_on(ask.expect("the poll returns")), Ok(2));
    gates[1].open();
    engine.close().unwrap();
}

#[test]
fn a_request_on_a_cycle_moves_to_an_instance_that_is_busy_but_not_on_it() {
    for earlier_requests in 0..2 {
        let builder = quiet().plugin_with("pool", |_| Ok(Puppet::default())).pool("pool", 2);
        let Stage { engine, puppets: [a], .. } = stage(builder.mailbox("a", 1), ["a"]);
        let pool = engine.get_named::<Puppet>("pool").unwrap();
        // They decide which instance is tried first.
        (0..earlier_requests).for_each(|_| assert_eq!(pool.echo(0).wait(), Ok(0)));
        // This instance can never be idle before `a` has had its reply.
        let other = pool.held_then(|ctx| {
            (0..3u64).for_each(|number| ctx.notify("a.note", number).send().unwrap());
        });
        let (result, results) = std::sync::mpsc::channel();
        let ask_back = move |ctx: &Ctx<Puppet>| {
            other.open();
            result.send(ctx.ask::<u64>("pool.echo", 1u64).wait()).unwrap();
        };
        pool.starts(move |ctx| ctx.ask::<()>("a.run", Box::new(ask_back) as Job).wait());
        assert_eq!(results.recv_timeout(PATIENCE), Ok(Ok(1)));
        assert_eq!(a.echo(2).wait(), Ok(2));
    }
}

#[test]
fn a_cycle_through_one_instance_is_a_deadlock_only_if_no_other_can_take_the_request() {
    for is_pool in [true, false] {
        let size = if is_pool { 2 } else { 1 };
        let builder = quiet().plugin_with("pool", |_| Ok(Puppet::default())).pool("pool", size);
        let Stage { engine, puppets: [a], .. } = stage(builder, ["a"]);
        let pool = engine.get_named::<Puppet>("pool").unwrap();
        let (result, results) = std::sync::mpsc::channel();
        let other = is_pool.then(|| pool.held());
        let outer = result.clone();
        let ask_back = move |ctx: &Ctx<Puppet>| {
            result.send(ctx.ask::<u64>("pool.echo", 1u64).wait().err()).unwrap();
        };
        pool.starts(move |ctx| {
            outer.send(ctx.ask::<()>("a.run", Box::new(ask_back) as Job).wait().err()).unwrap();
        });
        if let Some(other) = other {
            let is_asleep = |error: AskError| error.to_string().contains("a reply from `pool`");
            eventually(|| a.echo(0).timeout(Duration::ZERO).wait().is_err_and(is_asleep));
            other.open();
        }
        // The ask that fails is whichever is the later to sleep.
        let errors: Vec<_> =
            (0..2).filter_map(|_| results.recv_timeout(PATIENCE).unwrap()).collect();
        assert!(errors.iter().all(|it| matches!(it, AskError::Deadlock { .. })), "{errors:?}");
        assert_eq!(errors.len(), usize::from(!is_pool));
    }
}
