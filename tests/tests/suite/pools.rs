use std::collections::{HashMap, HashSet};
use std::thread::{self, ThreadId};

use ek_core::prelude::*;
use ek_tests::*;

type Heard = Trace<(usize, &'static str, u64)>;

#[plugin(manual, pool = 4, on_panic = quarantine)]
struct Pool(Heard);

#[handlers]
impl Pool {
    #[on_req]
    fn request(&self, ctx: &Ctx<Self>, number: u64) {
        self.0.push((ctx.instance(), "request", number));
    }

    #[on_notice]
    fn notice(&self, ctx: &Ctx<Self>, number: u64) {
        self.0.push((ctx.instance(), "notice", number));
    }

    #[on_event]
    fn one(&self, ctx: &Ctx<Self>, ping: &Ping) {
        self.0.push((ctx.instance(), "one", ping.0));
    }

    #[on_event("eNumber", all)]
    fn each(&self, ctx: &Ctx<Self>, number: &u64) {
        self.0.push((ctx.instance(), "each", *number));
    }

    #[on_req]
    fn die(&self) {
        panic!("boom");
    }

    #[on_stop]
    fn stop(&self, ctx: &Ctx<Self>) {
        self.0.push((ctx.instance(), "stop", 0));
    }
}

fn pool(builder: ek_core::EngineBuilder) -> (Stage<0>, PoolRef, Heard) {
    let heard = Heard::default();
    let shared = heard.clone();
    let stage = stage(builder.plugin_with("pool", move |_| Ok(Pool(shared.clone()))), []);
    let stub = stage.engine.get::<Pool>().unwrap();
    (stage, stub, heard)
}

fn shares<const N: usize>(heard: &Heard, route: &str) -> [usize; N] {
    let heard = heard.all();
    std::array::from_fn(|instance| {
        heard.iter().filter(|it| it.0 == instance && it.1 == route).count()
    })
}

#[test]
fn requests_notices_and_events_each_go_round() {
    let (Stage { engine, .. }, stub, heard) = pool(quiet());
    for n in 0..4_000 {
        stub.request(n).wait().unwrap();
    }
    for n in 0..4_000 {
        stub.notice(n).send().unwrap();
        engine.publish(Ping(n)).send().unwrap();
    }
    engine.put("eNumber", 1u64).send().unwrap();
    engine.close().unwrap();
    assert_eq!(["notice", "one"].map(|route| shares(&heard, route)), [[1_000; 4]; 2]);
    let requests = shares::<4>(&heard, "request");
    assert_eq!(requests, [1_000; 4]);
    assert_eq!(["each", "stop"].map(|route| shares(&heard, route)), [[1; 4]; 2]);
    let stats = &engine.stats()["pool"];
    assert_eq!(stats.handled, 12_004);
    assert_eq!(
        stats.instances.iter().map(|(_, counts)| counts.handled).collect::<Vec<_>>(),
        requests.map(|share| share as u64 + 2_001)
    );
}

#[test]
fn an_integer_is_the_same_key_in_any_type() {
    let (Stage { engine, .. }, stub, heard) = pool(quiet());
    for n in 0..50u8 {
        let (signed, number) = (-i16::from(n), u64::from(n));
        stub.notice(number).key((n, signed, "a")).send().unwrap();
        stub.notice(number).key((number, i64::from(signed), "a".to_owned())).send().unwrap();
        stub.notice(number).key((i128::from(n), isize::from(signed), "a")).send().unwrap();
    }
    engine.settle().unwrap();
    let places: HashSet<_> =
        heard.all().into_iter().map(|(instance, _, n)| (instance, n)).collect();
    assert_eq!(places.len(), 50);
}

#[test]
fn one_key_always_reaches_one_instance_in_order() {
    let (Stage { engine, .. }, stub, heard) = pool(quiet().mailbox("pool", 2));
    for n in 0..2_000 {
        let key = format!("account {}", n % 50);
        match n % 3 {
            0 => stub.notice(n).key(&key).send().unwrap(),
            1 => engine.publish(Ping(n)).key(key.as_str()).send().unwrap(),
            _ => engine.ask("pool.request", n).key(key).wait().unwrap(),
        }
    }
    engine.settle().unwrap();
    let mut last = HashMap::new();
    for (instance, _, n) in heard.all() {
        let before = last.insert(n % 50, (instance, n));
        assert!(before.is_none_or(|before| before == (instance, n - 50)));
    }
    assert_eq!(last.values().map(|(instance, _)| instance).collect::<HashSet<_>>().len(), 4);
}

#[test]
fn quarantined_instances_are_skipped_but_a_key_stays_with_its_own() {
    let (Stage { engine, witness, .. }, stub, heard) = pool(quiet().pool("pool", 3));
    assert!(stub.die().key("doomed").wait().is_err());
    for n in 0..100 {
        stub.notice(n).send().unwrap();
        engine.publish(Ping(n)).send().unwrap();
    }
    assert!(matches!(stub.notice(0).key("doomed").send(), Err(SendError::TargetGone { .. })));
    engine.settle().unwrap();
    for route in ["notice", "one"] {
        let mut shares = shares::<3>(&heard, route);
        shares.sort_unstable();
        assert_eq!(shares, [0, 50, 50]);
    }
    assert_eq!(
        (engine.state("pool"), witness.changes.all().len()),
        (Some(PluginState::Running), 0)
    );

    (0..2).for_each(|_| assert!(stub.die().wait().unwrap_err().was_delivered()));
    assert!(!stub.die().wait().unwrap_err().was_delivered());
    engine.settle().unwrap();
    assert_eq!(
        (engine.state("pool"), witness.changes.all()),
        (Some(PluginState::Quarantined), vec!["ePlugQDown pool".into()])
    );
    engine.revive("pool").unwrap();
    assert!(
        engine.stats()["pool"].instances.iter().all(|(state, _)| *state == PluginState::Running)
    );
}

#[test]
fn one_instance_that_fails_to_start_stops_the_others() {
    let heard = Heard::default();
    let shared = heard.clone();
    let build = move |ctx: &Ctx<Pool>| {
        if ctx.instance() == 2 { Err("no".into()) } else { Ok(Pool(shared.clone())) }
    };
    assert!(matches!(
        quiet().plugin_with("pool", build).start(),
        Err(PluginError::StartFailed { .. })
    ));
    assert_eq!(shares(&heard, "stop"), [1, 1, 0, 1]);
    assert!(matches!(quiet().plugin(Pool(heard)).start(), Err(PluginError::Invalid { .. })));
}

#[test]
fn only_the_instance_that_panicked_restarts() {
    #[plugin(manual, pool = 2, on_panic = restart)]
    #[derive(Default)]
    struct Counting(u64);

    #[handlers]
    impl Counting {
        #[on_req]
        fn next(&mut self, panics: bool) -> u64 {
            self.0 += 1;
            assert!(!panics);
            self.0
        }
    }

    let engine = quiet().with::<Counting>().start().unwrap();
    let stub = engine.get::<Counting>().unwrap();
    // A request would pass over an instance that is still restarting.
    let ask = |panics| engine.settle().map(|()| stub.next(panics).wait().ok()).unwrap();
    let replies = [false, false, true, false, false].map(ask);
    assert_eq!(replies, [Some(1), Some(1), None, Some(2), Some(1)]);
    assert_eq!(engine.stats()["counting"].restarts, 1);
}

#[test]
fn an_ask_from_a_shared_worker_stays_on_its_thread() {
    #[plugin(manual, pool = per_core)]
    #[derive(Default)]
    struct Local;

    #[handlers]
    impl Local {
        #[on_req]
        fn thread(&self) -> ThreadId {
            thread::current().id()
        }
    }

    #[plugin(manual, shared, pool = 6, deps = [Local])]
    #[derive(Default)]
    struct Asker;

    #[handlers]
    impl Asker {
        #[on_req]
        async fn threads(&self, ctx: &Ctx<Self>) -> [ThreadId; 2] {
            [thread::current().id(), ctx.dep::<Local>().thread().await.unwrap()]
        }
    }

    let engine = quiet().workers(3).with::<Asker>().start().unwrap();
    let (asker, local) = (engine.get::<Asker>().unwrap(), engine.get::<Local>().unwrap());
    // Without a key, a request moves on from an instance that is slow to be run.
    let pairs: Vec<_> = (0..60).map(|key| asker.threads().key(key).wait().unwrap()).collect();
    assert!(pairs.iter().all(|[asking, answering]| asking == answering));
    let workers: HashSet<_> = pairs.iter().map(|[thread, _]| *thread).collect();
    assert_eq!(workers.len(), 3);
    let homes: HashSet<_> = (0..60).map(|key| local.thread().key(key).wait().unwrap()).collect();
    assert_eq!(homes, workers);
}

#[test]
fn an_instance_that_asks_its_own_pool_gets_another_instance() {
    let build = |_: &Ctx<Puppet>| Ok(Puppet::default());
    let engine = quiet().plugin_with("pool", build).pool("pool", 3).start().unwrap();
    let stub = engine.get::<Puppet>().unwrap();
    assert!(stub.does(|ctx| (0..9).all(|n| ctx.me().echo(n).wait() == Ok(n))));
}

#[test]
fn a_request_that_priority_mail_has_passed_can_still_move() {
    #[plugin(manual, pool = 2)]
    #[derive(Default)]
    struct Desk;

    #[handlers]
    impl Desk {
        #[on_notice]
        fn hold(&self, gate: Gate) {
            gate.pass();
        }

        #[on_notice(priority)]
        fn urgent(&self) {}

        #[on_req]
        fn ask(&self) {}
    }

    let engine = quiet().with::<Desk>().start().unwrap();
    let desk = engine.get::<Desk>().unwrap();
    let [other, first, second] = [(); 3].map(|()| Gate::default());
    (0..9).for_each(|_| desk.hold(other.clone()).key(0).send().unwrap());
    desk.hold(first.clone()).key(1).send().unwrap();
    [&other, &first].into_iter().for_each(|gate| gate.await_arrivals(1));
    desk.hold(second.clone()).key(1).send().unwrap();
    let reply = begun(desk.ask());
    (0..3).for_each(|_| desk.urgent().key(1).send().unwrap());
    first.open();
    second.await_arrivals(1);
    other.open();
    let reply = futures::executor::block_on(reply);
    second.open();
    assert_eq!(reply, Ok(()));
}
