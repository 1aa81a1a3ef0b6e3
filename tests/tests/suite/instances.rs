//! Wiring instances to each other with `inputs` and `uses`, in code.

use ek_core::prelude::*;
use ek_core::{EngineBuilder, PluginSpec};
use ek_tests::*;

const NOBODY: [&str; 0] = [];

/// Holds pings until it has two, or stops.
#[plugin(manual, publishes = [Ping])]
#[derive(Default)]
struct Batcher(Vec<u64>);

#[handlers]
impl Batcher {
    #[on_event]
    fn ping(&mut self, ctx: &Ctx<Self>, ping: &Ping) -> Result<(), SendError> {
        self.0.push(ping.0);
        if self.0.len() < 2 { Ok(()) } else { self.flush(ctx) }
    }

    #[on_stop]
    fn flush(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        self.0.drain(..).try_for_each(|number| ctx.publish(Ping(number)).send())
    }
}

#[service]
trait Db {
    #[on_req]
    fn region(&self) -> String;
}

#[plugin(manual, provides = [Db])]
struct Store;

#[handlers]
impl Db for Store {
    fn region(&self, ctx: &Ctx<Self>) -> String {
        ctx.name().to_owned()
    }
}

macro_rules! client {
    ($name:ident, [$($dep:tt)*], |$ctx:ident| $stubs:expr) => {
        #[plugin(manual, deps = [$($dep)*])]
        struct $name;

        #[handlers]
        impl $name {
            #[on_req]
            fn regions(&self, $ctx: &Ctx<Self>) -> Vec<String> {
                $stubs.into_iter().map(|db: DbRef| db.region().wait().unwrap()).collect()
            }
        }
    };
}

client!(One, [dyn Db], |ctx| [ctx.dep::<dyn Db>()]);
client!(Every, [all(dyn Db)], |ctx| ctx.all::<dyn Db>());
client!(Maybe, [optional(dyn Db)], |ctx| ctx.optional::<dyn Db>());
client!(MaybeType, [optional(Store)], |ctx| ctx.optional::<Store>().map(Into::into));

fn regions(engine: &MainEngine, client: &str) -> Vec<String> {
    engine.ask(client, ()).wait().unwrap()
}

fn publish(puppet: &PuppetRef, number: u64) {
    puppet.does(move |ctx| ctx.publish(Ping(number)).send().unwrap());
}

fn problems(builder: EngineBuilder) -> Vec<String> {
    let problems = builder.check().unwrap_err().to_string();
    assert_eq!(builder.start().unwrap_err().to_string(), problems.lines().next().unwrap());
    problems.lines().map(str::to_owned).collect()
}

#[test]
fn a_plugin_hears_only_its_inputs_and_one_without_hears_all() {
    let builder = quiet().inputs("a", NOBODY).inputs("b", ["a"]).inputs("c", ["a", "b"]);
    let Stage { engine, puppets, seen, .. } = stage(builder, ["a", "b", "c", "d"]);
    (0..).zip(&puppets).for_each(|(number, puppet)| publish(puppet, number));
    engine.publish(Ping(4)).send().unwrap();
    engine.put("eNumber", 5u64).send().unwrap();
    engine.close().unwrap();
    assert_eq!(seen.map(|it| it.all()), [vec![5], vec![0, 5], vec![0, 1, 5], numbers(0..6)]);
}

#[test]
fn a_stalled_sink_holds_back_only_what_feeds_it() {
    let builder = quiet().inputs("a", NOBODY).inputs("b", NOBODY).mailbox("stalled", 1);
    let builder = builder.inputs("stalled", ["a"]).inputs("free", ["b"]);
    let Stage { engine, puppets: [a, b, stalled, _], seen: [.., free], .. } =
        stage(builder, ["a", "b", "stalled", "free"]);
    let gate = stalled.held();
    publish(&a, 0);
    assert!(matches!(a.does(|ctx| ctx.publish(Ping(1)).try_send()), Err(SendError::Full { .. })));
    (0..100).for_each(|number| publish(&b, number));
    eventually(|| free.all() == numbers(0..100));
    gate.open();
    engine.close().unwrap();
}

#[test]
fn the_last_flush_of_a_chain_reaches_its_sink_whatever_the_names() {
    for [first, second, sink] in
        [["m", "n", "archive"], ["m", "n", "s3"], ["z", "a", "s3"], ["z", "a", "b"]]
    {
        let builder =
            quiet().plugin_as(first, Batcher::default()).plugin_as(second, Batcher::default());
        let builder =
            builder.inputs("source", NOBODY).inputs(first, ["source"]).inputs(second, [first]);
        let Stage { engine, puppets: [source, _], seen: [_, seen], .. } =
            stage(builder.inputs(sink, [second]), ["source", sink]);
        (0..3).for_each(|number| publish(&source, number));
        assert_eq!((engine.close(), seen.all()), (Ok(()), numbers(0..3)));
    }
}

#[test]
fn uses_fill_deps_and_keep_their_order() {
    let builder =
        ["eu", "us", "za"].into_iter().fold(quiet(), |it, name| it.plugin_as(name, Store));
    let builder = builder.plugin(One).uses("one", ["us"]).plugin(Maybe).uses("maybe", ["za"]);
    let builder = builder.plugin(Every).plugin_as("chosen", Every).uses("chosen", ["za", "eu"]);
    let engine = builder.start().unwrap();
    let found =
        ["one", "maybe", "every", "chosen"].map(|client| regions(&engine, client).join(" "));
    assert_eq!(found, ["us", "za", "eu us za", "za eu"]);
    let order: Vec<_> = engine.stats().plugins.into_iter().map(|it| it.name).collect();
    assert_eq!(order, ["eu", "us", "one", "za", "chosen", "every", "maybe"]);
}

#[test]
fn an_optional_dependency_follows_what_the_engine_has() {
    let engine = quiet().plugin(Maybe).plugin(MaybeType).start().unwrap();
    let found = || [regions(&engine, "maybe"), regions(&engine, "maybe_type")].concat();
    assert!(found().is_empty());
    engine.add_plugin(Store).unwrap();
    assert_eq!(found(), ["store", "store"]);
    engine.remove_plugin("store").unwrap();
    assert!(found().is_empty());
}

#[test]
fn wrong_wiring_stops_the_start_with_the_nearest_name() {
    let builder =
        quiet().plugin_as("source", Puppet::default()).plugin_as("sink", Puppet::default());
    let builder = builder.plugin_as("eu", Store).plugin_as("us", Store).plugin(One).plugin(Every);
    let builder = builder.inputs("sink", ["Sorce", "eu"]).uses("every", ["sink", "us", "us"]);
    assert_eq!(
        problems(builder.uses("one", ["eu", "us"])),
        [
            "`every` has `sink` in its `uses`, a `ek_tests::puppet::Puppet` that fills none of its `deps`; the nearest name that fits is `eu`",
            "`every` has `us` in its `uses`, and has it twice",
            "`one` has `us` in its `uses`, but `eu` is its one `dyn suite::instances::Db` already",
            "`sink` has `Sorce` in its `inputs`, which is not in the engine; the nearest name that fits is `source`",
            "`sink` has `eu` in its `inputs`, which publishes nothing that it takes; the nearest name that fits is `source`",
        ]
    );
}

#[test]
fn check_finds_a_stage_that_feeds_nobody_and_the_graph_has_the_real_edges() {
    let builder = quiet().plugin_as("a", Batcher::default()).plugin_as("b", Batcher::default());
    let builder = builder.inputs("a", NOBODY).inputs("b", ["a"]);
    let builder =
        builder.plugin_as("eu", Store).plugin_as("us", Store).plugin(One).uses("one", ["us"]);
    assert_eq!(
        builder.check().unwrap_err().to_string(),
        "`b` publishes `ek_tests::puppet::Ping`, and no plugin has an `#[on_event]` for it whose `inputs` let it in"
    );
    let dot = builder.graph().dot();
    let label = |node: &str| {
        dot.split_once(&format!("{node} [label=\"")).unwrap().1.split('"').next().unwrap()
    };
    let ends = |line: &str| {
        let (from, to) = line.trim().split_once(" -> ")?;
        Some(format!("{} {}", label(from), label(to.split([' ', ';']).next()?)))
    };
    let edges: Vec<_> = dot.lines().filter_map(ends).collect();
    assert_eq!(edges, ["b Ping", "a b", "dyn Db eu", "dyn Db us", "one us"]);
}

#[test]
fn a_plugin_that_is_added_later_has_a_mailbox_size_and_wiring() {
    let builder =
        quiet().later("late").inputs("a", NOBODY).inputs("sink", ["late"]).mailbox("late", 5);
    let Stage { engine, puppets: [a, sink], seen: [_, seen], .. } = stage(builder, ["a", "sink"]);
    let wrong = engine.add_spec(PluginSpec::of::<Batcher>("late").inputs(["b"])).unwrap_err();
    assert!(
        wrong.to_string().contains("`b` in its `inputs`, which is not in the engine"),
        "{wrong}"
    );
    engine.add_spec(PluginSpec::value("late", Puppet::default()).inputs(["a"]).mailbox(1)).unwrap();
    let gate = engine
        .get_named::<Puppet>("late")
        .unwrap()
        .held_then(|ctx| ctx.publish(Ping(7)).send().unwrap());
    publish(&sink, 0);
    publish(&a, 1);
    assert!(matches!(a.does(|ctx| ctx.publish(Ping(2)).try_send()), Err(SendError::Full { .. })));
    gate.open();
    assert_eq!((engine.close(), seen.all()), (Ok(()), vec![7]));
}

#[test]
fn a_removed_stage_drains_into_its_outputs_and_its_inputs_follow_the_name() {
    let builder = quiet().plugin(Batcher::default()).inputs("a", NOBODY).inputs("batcher", ["a"]);
    let Stage { engine, puppets: [a, _], seen: [_, seen], .. } =
        stage(builder.inputs("sink", ["batcher"]), ["a", "sink"]);
    publish(&a, 0);
    engine.remove_plugin("batcher").unwrap();
    engine.add::<Batcher>().unwrap();
    publish(&a, 1);
    assert_eq!((engine.close(), seen.all()), (Ok(()), vec![0, 1]));
}

macro_rules! cache_in {
    ($module:ident) => {
        mod $module {
            use ek_core::prelude::*;

            #[plugin(manual)]
            #[derive(Default)]
            pub struct Cache;

            #[handlers]
            impl Cache {}
        }
    };
}

cache_in!(ours);
cache_in!(theirs);

#[test]
fn a_plugin_is_renamed_by_the_path_of_its_type() {
    let both = || quiet().with::<ours::Cache>().with::<theirs::Cache>();
    assert!(problems(both())[0].contains("`suite::instances::theirs::Cache`"));
    let wrong = problems(both().rename("suite::instance::theirs::Cache", "other"));
    assert!(
        wrong[0].ends_with("the nearest path is `suite::instances::theirs::Cache`"),
        "{wrong:?}"
    );
    let engine = both()
        .rename("suite::instances::theirs::Cache", "other")
        .mailbox("other", 2)
        .start()
        .unwrap();
    assert_eq!(engine.get::<theirs::Cache>().unwrap().plugin_name(), "other");
    assert_eq!(engine.get::<ours::Cache>().unwrap().plugin_name(), "cache");
}
