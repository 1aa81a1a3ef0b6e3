use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_tests::*;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Limits {
    credit: u64,
    #[serde(default)]
    banner: String,
    #[serde(default)]
    desks: Vec<Desk>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Desk {
    name: String,
}

#[plugin(manual, config = Limits)]
struct Risk(Limits);

#[handlers]
impl Risk {
    #[new]
    fn new(_: &Ctx<Self>, limits: Limits) -> Self {
        Self(limits)
    }

    #[on_req]
    fn limits(&self) -> Limits {
        self.0.clone()
    }
}

fn start(builder: EngineBuilder, text: impl AsRef<[u8]>) -> Result<MainEngine, PluginError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    builder.config_file(file.path()).start()
}

fn both() -> EngineBuilder {
    quiet().with::<Risk>().with::<Puppet>()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "[plugins.risk]\ncredit = 1000\nbanner = \"\"\"\ntwo\nlines\"\"\"\n\n[[plugins.risk.desks]]\nname = \"fx\"\n";
    let forms = [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        "\n\n\t[ plugins . 'risk' ] # ours\n\"credit\"=1_000\nbanner='''two\nlines'''\ndesks=[{name='fx'},]".to_owned(),
        "plugins.risk = {\n  credit = 0x3e8,\n  banner = \"two\\nlines\",\n  desks = [{ name = \"fx\" }],\n}".to_owned(),
    ];
    let expected = Limits {
        credit: 1_000,
        banner: "two\nlines".into(),
        desks: vec![Desk { name: "fx".into() }],
    };
    for form in forms {
        let engine = start(both(), &form).unwrap();
        assert_eq!(engine.get::<Risk>().unwrap().limits().wait().unwrap(), expected, "{form:?}");
    }
}

#[test]
fn a_mistake_stops_the_start_with_its_line_and_what_was_expected() {
    let risk = "[plugins.risk]\ncredit = 1\n";
    let cases = [
        (
            format!("{risk}[plugins.Puppet]"),
            3,
            "unknown plugin \"Puppet\"; expected `a`, `puppet`, `risk`",
        ),
        (format!("{risk}[plugin.puppet]"), 3, "unknown key \"plugin\"; expected `plugins`"),
        (
            "[plugins.risk]\n\ncredti = 1".into(),
            3,
            "unknown key \"credti\"; expected `enable`, `mailbox`, `pool`, `credit`, `banner`, `desks`",
        ),
        (
            format!("{risk}[[plugins.risk.desks]]\nname = 'a'\nfloor = 3"),
            5,
            "unknown key \"desks.0.floor\"",
        ),
        (
            "\r\n[plugins.risk]\r\ncredit = '1'".into(),
            3,
            "invalid type: string \"1\", expected u64",
        ),
        ("\n[plugins.risk]\nbanner = ''".into(), 2, "missing field `credit`"),
        (format!("{risk}mailbox = 0"), 3, "expected a nonzero u32"),
        (format!("{risk}enable = 'no'"), 3, "expected a boolean"),
        (format!("{risk}[plugins.puppet]\nspeed = 1"), 4, "since `puppet` has no `config`"),
        (format!("{risk}credit = 2"), 3, "duplicate key"),
        (format!("{risk}banner = \"open"), 3, "string"),
        ("[plugins]\nrisk = 5".into(), 2, "not this integer"),
        (format!("{risk}\"a\\nb\" = 1"), 3, r#"unknown key "a\nb""#),
    ];
    for (text, expected_line, words) in cases {
        let bystander = Puppet::default().starting(|_| unreachable!());
        let error = start(both().plugin_as("a", bystander).with::<Puppet>(), &text).unwrap_err();
        let at_line =
            matches!(error, PluginError::Config { line, .. } if line == Some(expected_line));
        assert!(at_line && error.to_string().contains(words), "{text:?} gave: {error}");
    }
}

#[test]
fn settings_that_are_missing_or_would_go_unread_are_errors_too() {
    let error = |outcome: Result<MainEngine, PluginError>| outcome.unwrap_err().to_string();
    assert!(error(both().start()).starts_with(
        "`risk` needs `[plugins.risk]` in a file given to `config_file`: missing field `credit`"
    ));
    assert!(error(start(both(), "")).contains("missing field `credit`"));
    let missing = std::fs::read("/no/such.toml").unwrap_err();
    assert!(
        error(both().config_file("/no/such.toml").start())
            .starts_with(&format!("\"/no/such.toml\": {missing}"))
    );
    assert!(error(start(both(), b"\xff\xfe[\0")).contains("UTF-8"));
    #[cfg(unix)]
    assert!(error(both().config_file("/dev/zero").start()).ends_with("larger than 16 MiB"));
    assert!(matches!(
        start(both(), format!("a = {}", "[".repeat(100_000))),
        Err(PluginError::Config { .. })
    ));
    let built =
        quiet().plugin(Risk(Limits { credit: 1, banner: String::new(), desks: Vec::new() }));
    assert!(
        error(start(built, "plugins.risk.credit = 2"))
            .ends_with("`risk` was handed over already built")
    );

    #[derive(Deserialize)]
    struct Clashing {
        #[expect(dead_code, reason = "it can never be read")]
        pool: Option<u8>,
    }

    #[plugin(manual, config = Clashing)]
    #[derive(Default)]
    struct Database;

    #[handlers]
    impl Database {}

    assert!(
        error(quiet().with::<Database>().start()).contains("`pool`, which is the engine's own key")
    );
}

#[test]
fn the_file_sets_pools_and_mailboxes_over_the_builder_and_switches_plugins_off() {
    let text = "[plugins.risk]\ncredit = 7\npool = 3\n[plugins.puppet]\nmailbox = 2";
    let engine = start(both().mailbox("puppet", 9), text).unwrap();
    let (risk, puppet) = (engine.get::<Risk>().unwrap(), engine.get::<Puppet>().unwrap());
    assert_eq!(engine.stats()["risk"].instances.len(), 3);
    assert!((0..3).all(|_| risk.limits().wait().unwrap().credit == 7));
    let gate = puppet.held();
    assert_eq!((0..9).take_while(|&n| puppet.note(n).try_send().is_ok()).count(), 2);
    gate.open();
    engine.remove_plugin("risk").unwrap();
    engine.add::<Risk>().unwrap();
    assert_eq!(risk.limits().wait().unwrap().credit, 7);

    #[plugin(manual, deps = [Risk])]
    #[derive(Default)]
    struct Trader;

    #[handlers]
    impl Trader {}

    let off = "plugins.risk.enable = false";
    assert_eq!(start(both().pool("risk", 2), off).unwrap().state("risk"), None);
    assert!(
        start(both().with::<Trader>(), off)
            .unwrap_err()
            .to_string()
            .ends_with("the file switches off `risk`")
    );
}

#[test]
fn each_wrong_way_to_wire_a_plugin_in_the_file_points_to_the_right_one() {
    let entry = "[[instances]]\nkey = 'puppet'\nconnect = 'puppet'";
    for (builder, text, advice) in [
        (quiet(), "[plugins.puppet]\nuses = []", "belongs in an `[[instances]]` entry"),
        (quiet().source::<Risk>("risk"), entry, "`EngineBuilder::source`"),
        (quiet().source::<Puppet>("puppet"), entry, "mark its type `manual`"),
    ] {
        let error = start(builder.with::<Puppet>(), text).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn an_error_that_ends_main_is_printed_in_words() {
    let error = start(both(), "[plugins.rsik]").unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
}
