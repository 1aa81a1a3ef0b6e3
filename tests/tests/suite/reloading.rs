//! Instances and wiring from the file, and reading it again.

use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{EngineBuilder, PluginSpec, Reloaded};
use ek_tests::*;
use serde::Deserialize;
use tempfile::NamedTempFile;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Params {
    add: u64,
    fails: bool,
    port: Option<u16>,
    start_ms: u64,
}

impl Params {
    fn checked(self) -> Result<Self, BoxError> {
        if self.fails { Err("as planned".into()) } else { Ok(self) }
    }
}

#[service]
trait Adds {
    #[on_req]
    fn amount(&self) -> u64;
}

/// Adds to each ping. It holds a port while it runs, and asks its dependency as it starts.
#[plugin(manual, config = Params, publishes = [Ping], provides = [Adds], deps = [optional(Tunable)])]
struct Adder(Params, Option<std::net::TcpListener>);

#[handlers]
impl Adder {
    #[new]
    fn new(params: Params) -> Result<Self, BoxError> {
        Ok(Self(params.checked()?, None))
    }

    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.1 =
            self.0.port.map(|port| std::net::TcpListener::bind(("127.0.0.1", port))).transpose()?;
        std::thread::sleep(Duration::from_millis(self.0.start_ms));
        Ok(ctx.optional::<Tunable>().map(|it| it.tuned().wait()).transpose().map(drop)?)
    }

    #[on_event]
    fn ping(&mut self, ctx: &Ctx<Self>, ping: &Ping) -> Result<(), SendError> {
        ctx.publish(Ping(ping.0 + self.0.add)).send()
    }

    #[on_stop]
    fn stop(&mut self) {
        self.1 = None;
    }
}

#[handlers]
impl Adds for Adder {
    fn amount(&self) -> u64 {
        self.0.add
    }
}

/// Keeps every `add` that it has been given.
#[plugin(manual, config = Params, on_panic = restart)]
struct Tunable(Vec<u64>);

#[handlers]
impl Tunable {
    #[new]
    fn new(params: Params) -> Self {
        Self(vec![params.add])
    }

    #[on_config]
    async fn apply(&mut self, _ctx: &Ctx<Self>, new: Params) -> Result<(), BoxError> {
        self.0.push(new.checked()?.add);
        Ok(())
    }

    #[on_req]
    fn tuned(&self) -> Vec<u64> {
        self.0.clone()
    }

    #[on_notice]
    fn crash(&self) {
        panic!("crash");
    }
}

#[plugin(manual, deps = [dyn Adds], provides = [Adds])]
#[derive(Default)]
struct Proxy;

#[handlers]
impl Adds for Proxy {
    fn amount(&self, ctx: &Ctx<Self>) -> u64 {
        ctx.dep::<dyn Adds>().amount().wait().unwrap()
    }
}

/// Asks whoever provides the service now.
#[plugin(manual, deps = [all(dyn Adds), optional(dyn Adds)])]
struct Caller;

#[handlers]
impl Caller {
    #[on_req]
    fn call(&self, ctx: &Ctx<Self>) -> Result<Vec<u64>, AskError> {
        let stubs = ctx.all::<dyn Adds>().into_iter().chain(ctx.optional::<dyn Adds>());
        stubs.map(|stub| stub.amount().wait()).collect()
    }
}

struct Rig {
    engine: MainEngine,
    file: NamedTempFile,
}

fn offering(builder: EngineBuilder, file: &NamedTempFile, text: &str) -> EngineBuilder {
    std::fs::write(file, text).unwrap();
    let builder =
        builder.source::<Adder>("adder").source::<Tunable>("tunable").source::<Proxy>("proxy");
    builder.source::<Puppet>("puppet").config_file(file.path())
}

impl Rig {
    fn start(builder: EngineBuilder, entries: &[String]) -> Self {
        let file = NamedTempFile::new().unwrap();
        Self { engine: offering(builder, &file, &entries.concat()).start().unwrap(), file }
    }

    fn reload(&self, entries: &[String]) -> Result<Reloaded, PluginError> {
        std::fs::write(&self.file, entries.concat()).unwrap();
        self.engine.reload()
    }

    #[track_caller]
    fn changes(&self, entries: &[String]) -> String {
        self.reload(entries).unwrap().to_string()
    }

    #[track_caller]
    fn refusal(&self, entries: &[String]) -> String {
        self.reload(entries).unwrap_err().to_string()
    }

    fn amount(&self, name: &str) -> u64 {
        self.engine.get_named::<dyn Adds>(name).unwrap().amount().wait().unwrap()
    }

    fn tuned(&self) -> Vec<u64> {
        self.engine.get::<Tunable>().unwrap().tuned().wait().unwrap()
    }

    fn names(&self) -> String {
        let mut names: Vec<_> = self.engine.stats().plugins.into_iter().map(|it| it.name).collect();
        names.sort_unstable();
        names.join(" ")
    }
}

fn entry(key: &str, connect: &str, rest: &str) -> String {
    format!("[[instances]]\nkey = '{key}'\nconnect = '{connect}'\n{rest}\n")
}

/// One that takes no events.
fn adder(key: &str, params: &str) -> String {
    entry(key, "adder", &format!("inputs = []\nparams = {{ {params} }}"))
}

fn tunable(params: &str) -> String {
    entry("tunable", "tunable", &format!("params = {{ {params} }}"))
}

#[test]
fn wrong_wiring_is_reported_with_its_line() {
    let file = NamedTempFile::new().unwrap();
    let text = [
        adder("first", ""),
        entry("second", "adder", "inputs = [\n'first',\n'frist',\n'p']\nuses = ['first']"),
        entry("p", "proxy", "uses = ['q']"),
        entry("q", "proxy", "uses = ['p']"),
        entry("off", "adder", "enable = false"),
        entry("sink", "puppet", "inputs = ['second', 'off']"),
        entry("echo", "adder", ""),
    ];
    let builder = offering(quiet(), &file, &text.concat());
    let problems = builder.check().unwrap_err().to_string();
    let problems: Vec<_> =
        problems.lines().filter_map(|it| Some(it.split_once(", line ")?.1)).collect();
    assert_eq!(
        problems,
        [
            "30: `echo` needs `inputs`, or it would take the `ek_tests::puppet::Ping` that it publishes",
            "13: `second` has `first` in its `uses`, a `suite::reloading::Adder` that fills none of its `deps`",
            "11: `second` has `frist` in its `inputs`, which is not in the engine; the nearest name that fits is `first`",
            "12: `second` has `p` in its `inputs`, which publishes nothing that it takes; the nearest name that fits is `echo`",
            "29: `sink` has `off` in its `inputs`, which the file switches off; the nearest name that fits is `echo`",
            "17: dependency cycle: p -> q -> p",
        ]
    );
    assert!(matches!(builder.start(), Err(PluginError::Config { line: Some(30), .. })));
}

#[test]
fn a_reload_says_what_it_did_and_leaves_the_rest_alone() {
    let kept = adder("kept", "add = 1_0, fails = false");
    let rig = Rig::start(
        quiet(),
        &[kept, adder("old", ""), adder("changed", "add = 1"), tunable("add = 1")],
    );
    let relaid = "[[sources]]\r\nconnect = \"adder\" # again\r\nkey = 'kept'\r\ninputs = []\r\n[sources.params]\r\nfails = false\r\nadd = 10\r\n";
    let after = [
        tunable("add = 2"),
        adder("new", "add = 3"),
        adder("changed", "add = 2"),
        relaid.to_owned(),
    ];
    let reloaded = rig.reload(&after).unwrap();
    assert_eq!(
        reloaded.to_string(),
        "added new; removed old; replaced changed; updated tunable; left 1 alone"
    );
    assert_eq!(reloaded.unchanged, ["kept"]);
    assert_eq!((rig.amount("changed"), rig.amount("new"), rig.tuned()), (2, 3, vec![1, 2]));
    assert_eq!(rig.changes(&after), "left 4 alone");

    rig.engine.get::<Tunable>().unwrap().crash().send().unwrap();
    assert_eq!(rig.tuned(), [2], "a restart has the new settings");
}

#[test]
fn a_plugin_that_fails_to_start_leaves_all_as_it_was() {
    let rig =
        Rig::start(quiet(), &[adder("a", "add = 1"), adder("gone", "add = 5"), tunable("add = 1")]);
    let gone = rig.engine.get_named::<dyn Adds>("gone").unwrap();
    let error = rig.refusal(&[
        adder("a", "add = 2"),
        adder("b", ""),
        adder("c", "fails = true"),
        tunable("add = 2"),
    ]);
    assert_eq!(error, "`c` did not start: its constructor failed: as planned");
    assert_eq!(
        (rig.names().as_str(), rig.amount("a"), gone.amount().wait()),
        ("a gone tunable", 1, Ok(5))
    );
    assert_eq!(rig.tuned(), [1, 2, 1]);

    let error = rig.refusal(&[adder("a", "add = 2"), tunable("fails = true")]);
    assert_eq!(error, "`tunable` did not take its new settings: `on_config` failed: as planned");
    assert_eq!((rig.amount("a"), rig.engine.close()), (1, Ok(())));
}

#[test]
fn a_file_that_is_cut_anywhere_changes_nothing_or_is_whole_in_itself() {
    let whole = entry("source", "puppet", "inputs = []")
        + &entry("stage", "adder", "inputs = ['source']\n[instances.params]\nadd = 123")
        + "[[instances]]\ninputs = ['stage']\nkey = 'sink'\nconnect = 'puppet'\n"
        + "[plugins.sink]\nmailbox = 1024\n";
    let rig = Rig::start(quiet(), std::slice::from_ref(&whole));
    let sink_is_whole = whole.find("\n[plugins").unwrap();
    for length in 0..whole.len() {
        let cut = &whole[..length];
        match rig.reload(&[cut.to_owned()]) {
            Ok(reloaded) => assert!(
                length >= sink_is_whole && reloaded.unchanged.len() == 3,
                "{reloaded}: {cut}"
            ),
            Err(error) => assert!(
                matches!(error, PluginError::Config { .. } | PluginError::Problems(_)),
                "{error}"
            ),
        }
        rig.reload(std::slice::from_ref(&whole)).unwrap();
    }
    // Windows keeps the name of a removed file for as long as that is open.
    std::fs::rename(&rig.file, tempfile::tempdir().unwrap().path().join("gone")).unwrap();
    assert!(rig.engine.reload().is_err());
    assert_eq!(rig.names(), "sink source stage");
}

#[test]
fn a_port_can_pass_to_a_plugin_with_another_name() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let holding = |key| adder(key, &format!("port = {port}"));
    let rig = Rig::start(quiet(), &[holding("old")]);
    assert!(rig.reload(&[holding("new"), adder("z", "fails = true")]).is_err());
    assert_eq!(rig.changes(&[holding("new")]), "added new; removed old; left 0 alone");
}

#[test]
fn those_whose_dependency_changes_start_anew_with_it() {
    let proxy = |uses| entry("proxy", "proxy", &format!("uses = ['{uses}']"));
    let rig = Rig::start(quiet(), &[adder("a", "add = 1"), proxy("a")]);
    assert_eq!(
        rig.changes(&[adder("b", "add = 2"), proxy("b")]),
        "added b; removed a; replaced proxy; left 0 alone"
    );
    assert_eq!(rig.amount("proxy"), 2);
    assert!(
        rig.refusal(&[proxy("b")])
            .contains("`proxy` has `b` in its `uses`, which is not in the engine")
    );

    let rig = Rig::start(quiet().plugin(Proxy), &[adder("a", "add = 1")]);
    assert!(rig.reload(&[adder("b", "fails = true")]).is_err());
    assert_eq!(rig.amount("proxy"), 1);
    assert_eq!(
        rig.changes(&[adder("b", "add = 2")]),
        "added b; removed a; replaced proxy; left 0 alone"
    );
    assert_eq!(rig.amount("proxy"), 2);
}

#[test]
fn askers_notice_only_a_pause_while_a_pool_changes_its_size() {
    let sized = |size: usize| [adder("a", "add = 1"), format!("[plugins.a]\npool = {size}\n")];
    let rig = Rig::start(quiet(), &sized(1));
    let stub = rig.engine.get::<dyn Adds>().unwrap();
    std::thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for size in (2..5).cycle().take(30) {
                assert_eq!(rig.changes(&sized(size)), "replaced a; left 0 alone");
                assert_eq!(rig.engine.stats()["a"].instances.len(), size);
                assert!(rig.reload(&[sized(1).concat(), adder("z", "fails = true")]).is_err());
            }
        });
        while !reloads.is_finished() {
            assert_eq!(stub.amount().wait(), Ok(1));
            assert_eq!(rig.engine.ask("a.amount", ()).wait(), Ok(1u64));
        }
    });
}

#[test]
fn a_mailbox_changes_its_size_as_its_plugin_runs() {
    let sized = |size| [format!("[plugins.puppet]\nmailbox = {size}\n")];
    let rig = Rig::start(quiet().plugin(Puppet::default()), &sized(1));
    let puppet = rig.engine.get::<Puppet>().unwrap();
    let gate = puppet.held();
    let fill = || (0..).take_while(|&number| puppet.note(number).try_send().is_ok()).count();
    assert_eq!(fill(), 1);
    assert_eq!((rig.changes(&sized(5)).as_str(), fill()), ("updated puppet; left 0 alone", 4));
    gate.open();
}

#[test]
fn the_programs_own_plugins_are_switched_off_and_on_but_not_brought_back() {
    let enabled = |is_on| [format!("[plugins.tunable]\nenable = {is_on}\n[plugins.puppet]\n")];
    let rig = Rig::start(quiet().with::<Tunable>().with::<Puppet>(), &enabled(false));
    rig.engine.remove_plugin("puppet").unwrap();
    assert_eq!(rig.changes(&enabled(true)), "added tunable; left 0 alone");
    assert_eq!(rig.changes(&enabled(false)), "removed tunable; left 0 alone");
    assert_eq!(rig.changes(&enabled(true)), "added tunable; left 0 alone");
}

#[test]
fn a_plugin_that_is_added_later_has_settings_from_the_file_or_from_code() {
    let table = |add| [format!("[plugins.late]\nadd = {add}\npool = 2\n")];
    let rig = Rig::start(quiet().later("late"), &table(1));
    rig.engine.add_spec(PluginSpec::of::<Adder>("late").inputs([""; 0])).unwrap();
    let given = Params { add: 7, ..Params::default() };
    rig.engine.add_spec(PluginSpec::of::<Adder>("given").config(given)).unwrap();
    assert_eq!((rig.amount("late"), rig.engine.stats()["late"].instances.len()), (1, 2));
    assert_eq!(rig.changes(&table(2)), "replaced late; left 1 alone");
    assert_eq!([rig.amount("late"), rig.amount("given")], [2, 7]);

    let wrong = rig.engine.add_spec(PluginSpec::of::<Adder>("wrong").config(1u8)).unwrap_err();
    assert_eq!(
        wrong.to_string(),
        "`wrong` was given settings that are not a `suite::reloading::Params`"
    );
}

/// A source, a stage of this name, and a last stage that the program's own `sink` hears.
fn chain(stage: &str) -> [String; 3] {
    [
        entry("source", "puppet", "inputs = []"),
        entry(stage, "adder", "inputs = ['source']"),
        entry("last", "adder", &format!("inputs = ['{stage}']\n[plugins.last]\nmailbox = 1")),
    ]
}

fn with_sink(builder: EngineBuilder) -> (Rig, PuppetRef, Trace<u64>) {
    let sink = Puppet::default();
    let builder =
        builder.plugin_as("sink", sink.clone()).inputs("sink", ["last"]).mailbox("sink", 1);
    let rig = Rig::start(builder, &chain("a"));
    let source = rig.engine.get_named::<Puppet>("source").unwrap();
    (rig, source, sink.seen)
}

#[test]
fn a_stage_that_cannot_drain_is_not_removed_and_loses_nothing() {
    let (rig, source, seen) = with_sink(quiet().close_timeout(Duration::from_millis(300)));
    let gate = rig.engine.get_named::<Puppet>("sink").unwrap().held();
    source.does(|ctx| (0..20).for_each(|number| ctx.publish(Ping(number)).send().unwrap()));
    let error = rig.refusal(&chain("b"));
    assert!(
        error.starts_with("still busy: `a` is in `ping`, waiting for room in `last`"),
        "{error}"
    );
    source.does(|ctx| ctx.publish(Ping(20)).send().unwrap());
    gate.open();
    eventually(|| seen.all() == numbers(0..21));
    assert_eq!(rig.names(), "a last sink source");
}

#[test]
fn a_plugin_asks_for_a_reload_and_the_outcome_is_logged() {
    let witness = Witness::default();
    let rig =
        Rig::start(quiet().plugin(witness.clone()).plugin(Puppet::default()), &[adder("a", "")]);
    let request = |text: String| {
        std::fs::write(&rig.file, text).unwrap();
        rig.engine.get::<Puppet>().unwrap().does(|ctx| ctx.request_reload());
    };
    request(adder("a", "add = 'x'"));
    eventually(|| witness.log.mentions(&["ERROR the engine: did not reload", "line 5"]));
    request(adder("b", ""));
    eventually(|| witness.log.mentions(&["INFO the engine: reloaded: added b; removed a"]));
    assert_eq!(witness.changes.all(), ["ePlugDown a", "ePlugUp b"]);
}

#[test]
fn a_close_during_reloads_loses_nothing() {
    for round in 0..30 {
        let (rig, source, seen) = with_sink(quiet());
        source.starts(|ctx| (0..200).for_each(|number| ctx.publish(Ping(number)).send().unwrap()));
        std::thread::scope(|scope| {
            let reloads = scope
                .spawn(|| ["b", "a"].iter().cycle().find_map(|it| rig.reload(&chain(it)).err()));
            std::thread::sleep(Duration::from_micros(200 * round));
            assert_eq!((rig.engine.close(), seen.all()), (Ok(()), numbers(0..200)));
            assert_eq!(reloads.join().unwrap(), Some(PluginError::Stopped));
        });
    }
}

#[test]
fn a_start_that_takes_too_long_is_undone_when_it_ends() {
    let rig = Rig::start(quiet().start_timeout(Duration::from_secs(1)), &[adder("a", "add = 1")]);
    assert!(rig.refusal(&[adder("a", "add = 2, start_ms = 2500")]).contains("in `on_start`"));
    assert_eq!(rig.amount("a"), 1);
}

#[test]
fn a_close_does_not_wait_out_a_slow_start_while_others_are_paused() {
    let rig = Rig::start(quiet().close_timeout(Duration::from_secs(8)), &[adder("a", "")]);
    std::thread::scope(|scope| {
        let slow = [adder("a", "add = 1"), adder("z", "start_ms = 12000")];
        let reload = scope.spawn(|| rig.reload(&{ slow }));
        eventually(|| {
            rig.engine
                .ask::<u64>("z.amount", ())
                .timeout(BRIEFLY)
                .wait()
                .is_err_and(|it| it.was_delivered())
        });
        assert_eq!(
            (rig.engine.close(), reload.join().unwrap()),
            (Ok(()), Err(PluginError::Stopped))
        );
    });
}

#[test]
fn a_publishers_other_mail_does_not_pass_its_events_during_reloads() {
    let config = |other: usize| {
        [
            entry("source", "puppet", "inputs = []"),
            entry("other", "puppet", ["inputs = ['source']", "inputs = []"][other % 2]),
        ]
    };
    let sink = Puppet::default();
    let rig =
        Rig::start(quiet().plugin_as("sink", sink.clone()).inputs("sink", ["source"]), &config(0));
    let sent = rig.engine.get_named::<Puppet>("source").unwrap().starts(|ctx| {
        for number in (0..20_000).step_by(2) {
            ctx.publish(Ping(number)).send().unwrap();
            ctx.notify("sink.note", number + 1).send().unwrap();
        }
    });
    for other in (1..).take_while(|_| sent.is_empty()) {
        rig.reload(&config(other)).unwrap();
    }
    rig.engine.close().unwrap();
    assert!(sink.seen.all() == numbers(0..20_000));
}

#[test]
fn those_who_ask_any_provider_notice_only_a_pause_as_one_takes_anothers_place() {
    let rig = Rig::start(quiet().plugin(Caller), &[adder("p0", "add = 1")]);
    let caller = rig.engine.get::<Caller>().unwrap();
    std::thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for round in 1..50 {
                let reloaded = rig.reload(&[adder(&format!("p{round}"), "add = 1")]).unwrap();
                assert_eq!(reloaded.unchanged, ["caller"]);
            }
        });
        while !reloads.is_finished() {
            assert_eq!(caller.call().wait(), Ok(Ok(vec![1, 1])));
        }
    });
}

#[test]
fn a_pause_does_not_use_up_an_asks_deadline() {
    let rig = Rig::start(quiet().ask_timeout(Duration::from_millis(500)), &[adder("a", "")]);
    std::thread::scope(|scope| {
        let reload =
            scope.spawn(|| rig.changes(&[adder("a", "add = 1"), adder("z", "start_ms = 1500")]));
        while !reload.is_finished() {
            rig.amount("a");
        }
    });
}
