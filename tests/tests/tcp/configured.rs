use ek_tcp::TcpBatchSource;

use crate::*;

pub fn start(text: &str) -> Result<MainEngine, PluginError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    quiet()
        .source::<TcpSource>("tcp_src")
        .source::<TcpBatchSource>("arrow")
        .config_file(file.path())
        .start()
}

#[test]
fn each_entry_is_a_plugin_named_by_its_key() {
    let file = r#"
[[sources]]
enable = true
key = "counted"
connect = "tcp_src"
params = {
    port = 0,            # any
    framing = "LENGTH",
    idle_timeout = "1H 30s",
    data_format = "NDJSON"
}

[[sources]]
enable = false
key = "counted"

[[sources]]
key = "plain"
connect = "tcp_src"
[sources.params]
port = 0
"#;
    for text in [file.to_owned(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
        let (engine, sink) = (start(&text).unwrap(), Sink::default());
        let names: Vec<_> = engine.stats().plugins.into_iter().map(|it| it.name).collect();
        assert_eq!(names, ["counted", "plain"]);
        sink.gate.open();
        engine.add_plugin(sink.clone()).unwrap();
        let monitor = engine.get_named::<TcpSource>("counted").unwrap().monitor().wait().unwrap();
        send(monitor.local_addr(), "2 a\n");
        eventually(|| sink.frames.all() == [(1, b"a\n".to_vec())]);
    }
}

#[test]
fn a_mistake_in_an_entry_stops_the_start_with_its_line() {
    let entry = |rest: &str| format!("[[sources]]\nkey = \"a\"\nconnect = \"tcp_src\"\n{rest}");
    let params = |params: &str| entry(&format!("params = {{ {params} }}"));
    let arrow = |it: &str| params(it).replace("tcp_src", "arrow");
    let cases = [
        (params("prot = 1"), 4, "unknown key \"prot\"; expected `addr`, `port`"),
        (params("port = 70000"), 4, "u16"),
        (params("framing = \"lines\""), 4, "expected `line`, `len`, `length`, `auto`"),
        (params("data_format = \"csv\""), 4, "unknown `data_format` \"csv\""),
        (params("data_format = \"arrow_ipc\""), 4, "is for `TcpBatchSource`"),
        (params("max_frame_bytes = 0"), 4, "`max_frame_bytes` is 0"),
        (params("idle_timeout = 5"), 4, "a duration"),
        (params("idle_timeout = \"5M\""), 4, "write `5min` or `5months`"),
        (params("idle_timeout = \"soon\""), 4, "such as \"90s\""),
        (params("addr = \"localhost\""), 4, "`addr` is \"localhost\"; expected an IP address"),
        (params("keepalive = \"1ms\""), 4, "expected 1s to 9h"),
        (params("tls = { cert = \"c\", key = \"k\", ca = \"x\" }"), 4, "unknown key \"tls.ca\""),
        (arrow(""), 4, "NDJSON needs a `schema`"),
        (
            arrow("schema = [{ name = \"n\", type = \"Integer\" }]"),
            4,
            "the type of the column \"n\"",
        ),
        (entry("enabled = false"), 4, "unknown key \"enabled\""),
        (entry("enable = \"no\""), 4, "a boolean"),
        (entry("params = 4"), 4, "`params` must be a table"),
        (entry(&entry("")), 4, "another plugin is named \"a\""),
        (entry("[plugins.a]\nport = 1"), 5, "takes its settings from `params`"),
        (entry("").replace("tcp_src", "udp"), 3, "expected `tcp_src`, `arrow`"),
        (entry("").replace("\"a\"", "\"a b\""), 2, "not a plugin name"),
        ("[[sources]]\nconnect = \"tcp_src\"".into(), 1, "`key` is missing"),
        ("[sources]".into(), 1, "`[[sources]]`"),
    ];
    for (text, line, words) in cases {
        let error = start(&text).unwrap_err().to_string();
        assert!(
            error.contains(&format!("line {line}:")) && error.contains(words),
            "{text}\n{error}"
        );
    }
}
