//! Plugins with an instance for each key.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{Cause, EngineBuilder, Keyed};
use ek_tests::*;

struct Fill(u64, u64);

impl Fill {
    fn key(&self) -> u64 {
        self.0
    }
}

/// What the instances of one test share.
#[derive(Clone, Default)]
struct World {
    /// Each key with a number that it has been sent.
    seen: Trace<(u64, u64)>,
    live: Arc<Mutex<HashSet<u64>>>,
    doubles: Trace<u64>,
}

impl World {
    fn seen_by(&self, key: u64) -> Vec<u64> {
        self.seen.all().into_iter().filter(|it| it.0 == key).map(|it| it.1).collect()
    }

    fn is_empty(&self) -> bool {
        self.live.lock().unwrap().is_empty()
    }
}

/// The key whose instance cannot start.
const BROKEN: u64 = 1313;
/// The key whose instance retires as it starts.
const SHY: u64 = 1314;

macro_rules! session {
    ($name:ident, $($key:tt)*) => {
        #[plugin(manual, name = "session", keyed = u64, $($key)*)]
        struct $name {
            world: World,
            sum: u64,
        }

        impl $name {
            fn start(builder: EngineBuilder) -> (MainEngine, <Self as ek_core::Addressable>::Ref, World) {
                let world = World::default();
                let theirs = world.clone();
                let make = move |_: &Ctx<Self>| Ok(Self { world: theirs.clone(), sum: 0 });
                let engine = builder.plugin_with("session", make).start().unwrap();
                let stub = engine.get::<Self>().unwrap();
                (engine, stub, world)
            }
        }

        #[handlers]
        impl $name {
            #[on_start]
            fn begin(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
                if ctx.key() == BROKEN {
                    return Err("unlucky".into());
                } else if ctx.key() == SHY {
                    ctx.retire();
                }
                if !self.world.live.lock().unwrap().insert(ctx.key()) {
                    self.world.doubles.push(ctx.key());
                }
                Ok(())
            }

            #[on_stop]
            fn end(&mut self, ctx: &Ctx<Self>) {
                self.world.live.lock().unwrap().remove(&ctx.key());
            }

            #[on_req]
            fn add(&mut self, number: u64) -> u64 {
                self.sum += number;
                self.sum
            }

            #[on_notice]
            fn note(&mut self, ctx: &Ctx<Self>, number: u64, retires: bool) {
                self.world.seen.push((ctx.key(), number));
                if retires {
                    ctx.retire();
                }
            }

            #[on_event(key = Fill::key)]
            fn fill(&mut self, ctx: &Ctx<Self>, fill: &Fill) {
                self.world.seen.push((ctx.key(), fill.1));
            }

            #[on_event(all)]
            fn ping(&mut self, ping: &Ping) {
                self.sum += ping.0;
            }

            /// Asks each of these keys in turn, each from the one before.
            #[on_req]
            async fn visit(&mut self, ctx: &Ctx<Self>, mut keys: Vec<u64>) -> Result<u64, String> {
                let Some(next) = keys.pop() else { return Ok(ctx.key()) };
                ctx.me().at(next).visit(keys).await.map_err(|error| error.to_string())?
            }

            #[on_notice]
            async fn pass_on(&mut self, ctx: &Ctx<Self>, last: u64) -> Result<(), SendError> {
                self.world.seen.push((0, ctx.key()));
                if ctx.key() < last {
                    ctx.me().at(ctx.key() + 1).pass_on(last).await?;
                }
                Ok(())
            }

            #[on_req]
            fn key_later(&mut self, ctx: &Ctx<Self>, by_task: bool, reply: Reply<u64>) {
                let answer = |_: &mut Self, ctx: &Ctx<Self>| {
                    reply.send(ctx.key());
                    Ok(())
                };
                if by_task {
                    ctx.task(ctx.sleep(BRIEFLY), |it, ctx, ()| answer(it, ctx));
                } else {
                    ctx.after(BRIEFLY, answer).unwrap();
                }
            }

            #[on_req]
            fn context(&self, ctx: &Ctx<Self>) -> Ctx<Self> {
                ctx.clone()
            }

            #[on_notice]
            fn retire_after(&self, ctx: &Ctx<Self>, gate: Gate) {
                gate.pass();
                ctx.retire();
            }

            #[on_req]
            fn explode(&mut self) {
                panic!("boom");
            }
        }
    };
}

session!(Session,);
session!(Shared, shared);
session!(Threaded, thread);
session!(Fleeting, idle = "1ms");
session!(Fragile, on_panic = quarantine);
session!(Restarting, on_panic = restart);

fn counts(engine: &MainEngine) -> [u64; 3] {
    let keys = engine.stats()["session"].keys.unwrap();
    [keys.live, keys.created, keys.retired]
}

macro_rules! for_each_placement {
    ($($test:ident: $plugin:ident),*) => {$(
        #[test]
        fn $test() {
            let (engine, sessions, world) = $plugin::start(quiet());
            for round in 1..=3 {
                for key in 0..80 {
                    assert_eq!(sessions.at(key).add(key).wait(), Ok(key * round));
                }
            }
            assert_eq!(sessions.at(1).visit(vec![82, 81, 80]).wait(), Ok(Ok(82)));
            let later = (0..20).map(|key| begun(sessions.at(key).key_later(key % 2 == 0).into_future()));
            let later: Vec<_> = later.collect();
            assert_eq!(futures::executor::block_on(futures::future::try_join_all(later)), Ok(numbers(0..20)));
            assert_eq!(counts(&engine), [83, 83, 0]);
            assert_eq!((engine.close(), counts(&engine)), (Ok(()), [0, 83, 83]));
            assert!(world.is_empty());
            assert_eq!(engine.stats()["session"].handled, 240 + 4 + 20 + 20);
        }
    )*};
}

for_each_placement!(keys_have_their_own_state_timers_and_tasks: Session, also_on_a_shared_worker: Shared, also_on_threads: Threaded);

#[test]
fn mail_that_races_a_retirement_reaches_the_next_instance_in_order() {
    let (engine, sessions, world) = Fleeting::start(quiet().mailbox("session", 4));
    std::thread::scope(|scope| {
        for keys in [0..3, 3..6, 6..300] {
            let (engine, sessions) = (&engine, &sessions);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(keys.start);
                for number in 0..3000 / (keys.end - keys.start) {
                    for key in keys.clone() {
                        match random.u8(..4) {
                            0 => engine.publish(Fill(key, number)).send().unwrap(),
                            kind => sessions.at(key).note(number, kind == 1).send().unwrap(),
                        }
                    }
                }
            });
        }
    });
    eventually(|| counts(&engine)[0] == 0 && world.is_empty());
    assert_eq!((engine.close(), world.doubles.all()), (Ok(()), vec![]));
    for key in 0..300 {
        assert_eq!(world.seen_by(key), numbers(0..if key < 6 { 1000 } else { 10 }), "key {key}");
    }
    let [_, created, retired] = counts(&engine);
    assert!(created > 1000 && retired == created, "{created} {retired}");
}

#[test]
fn first_messages_are_handled_during_the_drain() {
    let (engine, sessions, world) = Session::start(quiet());
    sessions.at(1).pass_on(1000).send().unwrap();
    assert_eq!((engine.close(), world.seen_by(0)), (Ok(()), numbers(1..1001)));
    assert!(world.is_empty());
    assert!(matches!(
        sessions.at(5000).add(1).wait(),
        Err(AskError::TargetGone { cause: Cause::Closing, .. })
    ));
}

#[test]
fn a_cycle_is_named_with_its_keys() {
    let (_engine, sessions, _) = Session::start(quiet());
    let error = sessions.at(1).visit(vec![1, 3, 2]).wait().unwrap().unwrap_err();
    for (from, to) in [(1, 2), (2, 3), (3, 1)] {
        assert!(
            error.starts_with("deadlock")
                && error.contains(&format!("session[{from}] -> session[{to}]")),
            "{error}"
        );
    }
}

#[test]
fn instances_that_wait_do_not_hold_up_the_others() {
    let (_engine, sessions, _) = Session::start(quiet());
    assert_eq!(sessions.at(0).visit(numbers(1..500)).wait(), Ok(Ok(1)));
}

#[test]
fn a_failed_start_concerns_one_key() {
    let (_engine, sessions, _) = Session::start(quiet());
    for round in 1..=2 {
        let error = sessions.at(BROKEN).add(1).wait().unwrap_err().to_string();
        assert_eq!(
            error,
            "`session[1313]` will not answer: its instance did not start: `on_start` failed: unlucky"
        );
        assert_eq!(sessions.at(1).add(1).wait(), Ok(round));
    }
}

#[test]
fn a_restart_concerns_one_key() {
    let (_engine, sessions, _) = Restarting::start(quiet());
    [1, 2].into_iter().for_each(|key| assert_eq!(sessions.at(key).add(5).wait(), Ok(5)));
    assert!(sessions.at(1).explode().wait().is_err());
    assert_eq!([1, 2].map(|key| sessions.at(key).add(0).wait()), [Ok(0), Ok(5)]);
}

#[test]
fn a_quarantine_concerns_one_key_until_it_is_revived() {
    let (engine, sessions, _) = Fragile::start(quiet());
    assert!(sessions.at(1).explode().wait().is_err());
    assert!(matches!(
        sessions.at(1).add(1).wait(),
        Err(AskError::TargetGone { cause: Cause::Quarantined(_), .. })
    ));
    (2..100).for_each(|key| assert_eq!(sessions.at(key).add(5).wait(), Ok(5)));
    engine.revive("session").unwrap();
    assert_eq!([1, 2].map(|key| sessions.at(key).add(0).wait()), [Ok(0), Ok(5)]);
}

#[test]
fn an_event_for_all_reaches_those_that_are_live() {
    let (engine, sessions, _) = Session::start(quiet());
    engine.publish(Ping(100)).send().unwrap();
    (0..400).for_each(|key| sessions.at(key).note(0, false).send().unwrap());
    (0..5).for_each(|_| engine.publish(Ping(1)).send().unwrap());
    (0..400).for_each(|key| assert_eq!(sessions.at(key).add(0).wait(), Ok(5)));
    assert_eq!(sessions.at(400).add(0).wait(), Ok(0));
}

#[test]
fn past_the_limit_a_new_key_is_refused_with_the_reason() {
    let (engine, sessions, world) = Session::start(quiet().live("session", 2));
    [1, 2].into_iter().for_each(|key| assert_eq!(sessions.at(key).add(1).wait(), Ok(1)));
    let error = sessions.at(3).note(0, false).send().unwrap_err();
    assert_eq!(
        error.to_string(),
        "`session` takes no mail: it is at its limit of 2 live instances"
    );
    assert!(engine.publish(Fill(3, 0)).send().is_err());
    sessions.at(1).note(0, true).send().unwrap();
    eventually(|| counts(&engine)[0] == 1);
    assert_eq!((sessions.at(3).add(1).wait(), world.seen_by(3)), (Ok(1), vec![]));
}

#[test]
fn a_replacement_carries_each_keys_state_over_and_loses_no_mail() {
    let (engine, sessions, world) = Session::start(quiet());
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for number in 0..50 {
                for key in 0..80 {
                    sessions.at(key).note(number, false).send().unwrap();
                    assert_eq!(sessions.at(key).add(1).wait(), Ok(number + 1));
                }
            }
        });
        while !sender.is_finished() {
            let carry = |old: &mut Session| Ok(Session { world: old.world.clone(), sum: old.sum });
            engine.replace_with("session", carry).unwrap();
            let _ =
                engine.replace_with("session", |_: &mut Session| Err::<Session, _>("no".into()));
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(
        (engine.close(), world.doubles.all(), counts(&engine)),
        (Ok(()), vec![], [0, 80, 80])
    );
    (0..80).for_each(|key| assert_eq!(world.seen_by(key), numbers(0..50)));
}

#[test]
fn a_removal_drains_and_stops_every_instance() {
    let (engine, sessions, world) = Session::start(quiet());
    (0..500).for_each(|key| sessions.at(key).note(key, false).send().unwrap());
    engine.remove_plugin("session").unwrap();
    assert!(world.is_empty() && world.seen.all().len() == 500);
    assert!(sessions.at(1).note(0, false).send().is_err());
}

#[plugin(keyed = String, idle = "10m")]
#[derive(Default)]
struct Visitor(u64);

#[handlers]
impl Visitor {
    #[on_req]
    fn visit(&mut self, ctx: &Ctx<Self>) -> (String, u64) {
        self.0 += 1;
        (ctx.key(), self.0)
    }
}

#[test]
fn any_text_is_a_key_and_the_stats_have_one_row() {
    let engine = quiet().with::<Visitor>().start().unwrap();
    let visitors: Keyed<String, VisitorRef> = engine.get::<Visitor>().unwrap();
    for key in ["", "a b/c", "line\nbreak", "\u{5c71}"] {
        assert_eq!(visitors.at(key.into()).visit().wait(), Ok((key.into(), 1)));
    }
    let table = engine.stats().to_string();
    assert_eq!(table.lines().filter(|line| line.contains("visitor")).count(), 1, "{table}");
}

#[cfg(feature = "testing")]
#[test]
fn idleness_goes_by_the_test_kits_clock() {
    let test = quiet().test::<Visitor>();
    let visit = || test.wait(test.stub().at("a".into()).visit()).unwrap().1;
    for (minutes, count) in [(0, 1), (9, 2), (9, 3), (11, 1)] {
        test.advance(Duration::from_secs(60 * minutes));
        assert_eq!(visit(), count);
    }
}

#[test]
fn what_cannot_be_keyed_stops_the_start() {
    let error = |builder: EngineBuilder| builder.start().unwrap_err().to_string();
    assert!(error(quiet().plugin(Visitor(0))).contains("one value cannot serve every key"));
    assert!(error(quiet().with::<Visitor>().live("visitor", 0)).contains("at least 1"));
    assert!(error(quiet().plugin(Puppet::default()).live("puppet", 1)).contains("not `keyed`"));
}

#[test]
fn an_instance_that_always_retires_as_it_starts_fails_its_mail() {
    let (engine, sessions, _) = Session::start(quiet());
    let error = sessions.at(SHY).add(1).wait().unwrap_err().to_string();
    assert!(error.ends_with("it retires as it starts"), "{error}");
    assert_eq!((engine.close(), counts(&engine)), (Ok(()), [0, 2, 2]));
}

#[test]
fn a_ctx_from_before_a_replacement_reaches_no_other_key() {
    let (engine, sessions, _) = Session::start(quiet());
    (0..100).for_each(|key| sessions.at(key).note(0, false).send().unwrap());
    let kept = sessions.at(1).context().wait().unwrap();
    engine
        .replace_with("session", |old: &mut Session| {
            Ok(Session { world: old.world.clone(), sum: 0 })
        })
        .unwrap();
    for key in 1..20 {
        sessions.at(key).add(1).wait().unwrap();
        engine.settle().unwrap();
        assert_eq!(kept.key(), 1);
    }
}

#[test]
fn an_event_for_all_makes_no_instance() {
    let (engine, sessions, _) = Session::start(quiet());
    let gate = Gate::default();
    sessions.at(1).retire_after(gate.clone()).send().unwrap();
    gate.await_arrivals(1);
    engine.publish(Ping(1)).send().unwrap();
    gate.open();
    eventually(|| counts(&engine)[0] == 0);
    assert_eq!((engine.close(), counts(&engine)), (Ok(()), [0, 1, 1]));
}

#[test]
fn an_instance_with_a_timer_or_a_task_is_not_idle() {
    let (_engine, sessions, _) = Fleeting::start(quiet());
    assert_eq!(
        [true, false].map(|by_task| sessions.at(1).key_later(by_task).wait()),
        [Ok(1), Ok(1)]
    );
}

#[plugin(manual, keyed = u64)]
#[derive(Default)]
struct Branch;

#[handlers]
impl Branch {
    #[on_notice]
    async fn grow(&self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        for child in [2 * ctx.key(), 2 * ctx.key() + 1].into_iter().filter(|key| *key < 8192) {
            ctx.me().at(child).grow().await?;
        }
        Ok(())
    }
}

#[test]
fn a_close_waits_for_a_tree_that_outgrows_the_slots() {
    let engine = quiet().with::<Branch>().start().unwrap();
    engine.get::<Branch>().unwrap().at(1).grow().send().unwrap();
    assert_eq!((engine.close(), engine.stats()["branch"].handled), (Ok(()), 8191));
}
