use ek_core::Cause;
use ek_core::prelude::*;
use ek_tests::*;

const FX: &str = "eTick.FX.";

#[plugin(manual)]
#[derive(Default)]
struct Calc(Vec<String>);

#[handlers]
impl Calc {
    #[on_req]
    fn sum(&self, a: u64, b: u64) -> u64 {
        a + b
    }

    #[on_req]
    fn double(&self, a: u64) -> u64 {
        2 * a
    }

    #[on_req]
    fn half(&self, a: u64) -> Result<u64, String> {
        if a.is_multiple_of(2) { Ok(a / 2) } else { Err("odd".into()) }
    }

    #[on_req]
    fn heard(&self) -> Vec<String> {
        self.0.clone()
    }

    #[on_req]
    fn watch(&self, ctx: &Ctx<Self>, topic: &'static str, on: bool) -> Result<(), PluginError> {
        if on {
            ctx.subscribe(topic)
        } else {
            ctx.unsubscribe(topic);
            Ok(())
        }
    }

    #[on_event("eTick.")]
    fn tick(&mut self, topic: &str, price: &u64) {
        self.0.push(format!("{topic} {price}"));
    }

    #[on_event(FX)]
    fn fx(&mut self, price: &u64) {
        self.0.push(format!("fx {price}"));
    }
}

#[test]
fn arguments_are_a_tuple_and_a_bare_name_picks_by_type() {
    let engine = quiet().with::<Calc>().start().unwrap();
    assert_eq!(engine.ask::<u64>("calc.sum", (1u64, 2u64)).wait(), Ok(3));
    assert_eq!(engine.ask::<u64>("calc.double", 4u64).wait(), Ok(8));
    assert_eq!(engine.ask::<u64>("calc", (1u64, 2u64)).wait(), Ok(3));
    assert_eq!(engine.ask::<Vec<String>>("calc", ()).wait(), Ok(vec![]));
    assert_eq!(engine.ask::<Result<u64, String>>("calc.half", 3u64).wait(), Ok(Err("odd".into())));
    assert_eq!(engine.stats()["calc"].handled, 5);
}

#[test]
fn mistakes_say_what_would_fit() {
    let engine = quiet().with::<Calc>().start().unwrap();
    let ask = |target| engine.ask::<u64>(target, 1u64).wait().unwrap_err();
    assert!(matches!(ask("nobody.x"), AskError::TargetGone { cause: Cause::UnknownName, .. }));
    for target in ["calc", "calc.triple", "calc.tick", "calc."] {
        assert!(
            matches!(ask(target), AskError::UnknownRoute { routes, .. } if routes.contains("request double(u64) -> u64"))
        );
    }
    assert_eq!(ask("calc.sum").to_string(), "`calc.sum` deals in (u64, u64), not u64");
    let wrong_reply = engine.ask::<bool>("calc.double", 1u64).wait().unwrap_err();
    assert_eq!(wrong_reply.to_string(), "`calc.double` deals in replies of u64, not bool");
    let no_taker = engine.ask::<u64>("calc", 1.5).wait().unwrap_err();
    assert!(
        matches!(no_taker, AskError::InvalidPayload { expected, found, .. } if expected.contains("sum") && found == "f64")
    );
    assert!(matches!(
        engine.notify("calc.double", 1u64).send(),
        Err(SendError::UnknownRoute { .. })
    ));
    assert!(matches!(engine.get::<Puppet>(), Err(PluginError::UnknownName(_))));
    assert!(matches!(engine.get_named::<Puppet>("calc"), Err(PluginError::Invalid { .. })));
    assert_eq!(engine.stats()["calc"].accepted, 0);
}

#[test]
fn topics_come_and_go_at_run_time() {
    let engine = quiet().with::<Calc>().start().unwrap();
    let calc = engine.get::<Calc>().unwrap();
    let put_all = |price: u64| {
        ["eTick.", "eTick.600000", "eTick.FX.EUR"].map(|it| engine.put(it, price).send().unwrap())
    };
    put_all(1);
    for topic in ["eTick.600000", "eTick.600000", "eTick.FX.EUR"] {
        calc.watch(topic, true).wait().unwrap().unwrap();
    }
    put_all(2);
    for topic in ["eTick.600000", "eTick."] {
        calc.watch(topic, false).wait().unwrap().unwrap();
    }
    put_all(3);
    assert_eq!(
        calc.heard().wait().unwrap(),
        ["eTick. 1", "eTick. 2", "eTick.600000 2", "fx 2", "fx 3"]
    );
    assert!(
        calc.watch("eOrder", true)
            .wait()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("no handler's topic")
    );
}

#[test]
fn a_topic_event_of_the_wrong_type_fails_alone() {
    let Stage { engine, seen: [seen], witness, .. } = stage(quiet(), ["a"]);
    engine.put("eNumber", "seven").send().unwrap();
    engine.put("eNumber", 7u64).send().unwrap();
    engine.close().unwrap();
    assert_eq!((seen.all(), engine.stats()["a"].failed), (vec![7], 1));
    assert!(witness.log.mentions(&["\"eNumber\" does not carry u64"]));
}

#[test]
fn subscribers_share_one_payload() {
    #[plugin(manual)]
    struct Where(Trace<usize>);

    #[handlers]
    impl Where {
        #[on_event]
        fn ping(&self, ping: &Ping) {
            self.0.push(std::ptr::from_ref(ping).addr());
        }
    }

    let places = Trace::default();
    let engine = quiet()
        .plugin_as("a", Where(places.clone()))
        .plugin_as("b", Where(places.clone()))
        .start()
        .unwrap();
    engine.publish(Ping(1)).send().unwrap();
    engine.close().unwrap();
    assert!(matches!(places.all()[..], [a, b] if a == b));
}

#[test]
fn a_log_line_stays_one_line() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    a.does(|ctx| ctx.write_log("naïve\nERROR forged: \x1b[2J\u{202e}"));
    engine.close().unwrap();
    assert_eq!(witness.log.all(), [r"INFO a: naïve\nERROR forged: \u{1b}[2J\u{202e}"]);
}

#[test]
fn logging_never_waits_for_a_subscriber() {
    #[plugin(manual, mailbox = 1)]
    struct SlowLog(Gate);

    #[handlers]
    impl SlowLog {
        #[on_event("eLog")]
        fn line(&self) {
            self.0.pass();
        }
    }

    let gate = Gate::default();
    let Stage { engine, puppets: [a], .. } = stage(quiet().plugin(SlowLog(gate.clone())), ["a"]);
    a.does(|ctx| (0..5_000).for_each(|n| ctx.write_log(n)));
    gate.open();
    engine.close().unwrap();
    assert_eq!(engine.stats()["slow_log"].handled, 5_000);
}

#[test]
fn log_handlers_that_fail_do_not_feed_on_their_own_failures() {
    #[plugin(manual)]
    struct FullDisk;

    #[handlers]
    impl FullDisk {
        #[on_event("eLog")]
        fn line(&self) -> Result<(), &'static str> {
            Err("disk full")
        }
    }

    let builder =
        quiet().plugin_as("x", FullDisk).plugin_as("y", FullDisk).close_timeout(BRIEFLY * 30);
    let Stage { engine, puppets: [a], witness, .. } = stage(builder, ["a"]);
    a.does(|ctx| ctx.write_log("hello"));
    engine.close().unwrap();
    assert_eq!((witness.log.all().len(), engine.stats()["x"].failed), (3, 3));
    assert!(witness.log.mentions(&["x: `line` failed: disk full"]));
}
