use ek_core::{Plugin, Route};

use crate::*;

struct Quote<T>(T);
struct Unwanted;

#[service]
trait Store {
    #[on_req]
    fn get(&mut self, key: String) -> Option<u64>;
}

#[derive(serde::Deserialize)]
struct Size {
    _size: u8,
}

#[plugin(manual, provides = [Store], config = Size)]
#[derive(Default)]
struct Memory;

#[handlers]
impl Store for Memory {
    fn get(&mut self, _: String) -> Option<u64> {
        None
    }
}

#[plugin(manual, deps = [dyn Store, "clock"], publishes = [Quote<u8>, Unwanted])]
#[derive(Default)]
struct Feed;

#[handlers]
impl Feed {
    #[on_start]
    fn start(&mut self) {
        unreachable!("nothing is started");
    }
}

#[plugin(manual, deps = [Feed])]
#[derive(Default)]
struct Clock;

#[handlers]
impl Clock {
    #[on_event]
    fn quote(&mut self, quote: &Quote<u8>) {
        let _ = quote.0;
    }
}

#[test]
fn check_reports_every_problem_at_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "[plugins.nobody]\n[plugins.clock]\nspeed = 1\n[plugins.feed]\npool = \"2\"",
    )
    .unwrap();
    let builder =
        quiet().with::<Clock>().plugin_as("9lives", Puppet::default()).mailbox("ghost", 1);
    let error = builder.config_file(file.path()).check().unwrap_err();
    let PluginError::Problems(problems) = &error else { panic!("{error}") };
    let text = error.to_string();
    for words in [
        "\"nobody\"",
        "line 3: unknown key \"speed\"",
        "line 5",
        "\"9lives\" is not a plugin name",
        "no \"ghost\"",
        "Store`, which is not in the engine",
        "dependency cycle: ",
        "Unwanted`, and no plugin has an `#[on_event]`",
    ] {
        assert!(text.contains(words), "{words} is not in:\n{text}");
    }
    assert_eq!(problems.len(), 8, "{text}");
}

#[test]
fn check_passes_what_starts_and_leaves_the_builder_whole() {
    let builder = quiet().plugin(Puppet::default());
    assert_eq!(builder.check(), Ok(()));
    assert_eq!(builder.start().unwrap().get::<Puppet>().unwrap().echo(1).wait(), Ok(1));
}

#[test]
fn the_graph_has_dependencies_services_and_events() {
    let graph =
        MainEngine::builder().with::<Feed>().with::<Memory>().plugin_as("timer", Clock).graph();
    let mermaid = graph.mermaid();
    let id = |label: &str| {
        let line = mermaid.lines().find(|line| line.contains(label)).expect(label).trim();
        line.split(['[', '(', '{']).next().unwrap().to_owned()
    };
    let [feed, store, memory, timer, quote] = [
        "[\"feed\"]",
        "{{\"dyn Store\"}}",
        "[\"memory\"]",
        "[\"timer\"]",
        "([\"Quote#60;u8#62;\"])",
    ]
    .map(id);
    for (from, to) in [(&feed, &store), (&store, &memory), (&timer, &feed)] {
        assert!(mermaid.contains(&format!("{from} --> {to}\n")), "{mermaid}");
        assert!(graph.dot().contains(&format!("{from} -> {to};\n")), "{}", graph.dot());
    }
    for (from, to) in [(&feed, &quote), (&quote, &timer)] {
        assert!(mermaid.contains(&format!("{from} -.-> {to}\n")), "{mermaid}");
        assert!(graph.dot().contains(&format!("{from} -> {to} [style=dotted];")));
    }
    assert_eq!(
        graph.routes(),
        "memory\n  request get(String) -> Option<u64>\nfeed\ntimer\n  event quote(Quote<u8>)\n"
    );
}

#[test]
fn a_topic_stays_text_in_a_graph() {
    struct Odd;
    impl Plugin for Odd {
        fn name() -> &'static str {
            "end"
        }
        fn routes() -> Vec<Route> {
            vec![Route::topic::<()>("a\nb", "\"];\n<b>`\\")]
        }
    }
    let graph = quiet().plugin(Odd).graph();
    assert_eq!(graph.mermaid().lines().count(), 4);
    assert!(
        graph.mermaid().contains("([\"#34;#93;#59;#92;n#60;b#62;#96;#92;"),
        "{}",
        graph.mermaid()
    );
    assert!(graph.dot().contains(r#"[label="\"];\\n<b>`\\"#), "{}", graph.dot());
    assert_eq!(graph.routes().lines().count(), 2);
}
