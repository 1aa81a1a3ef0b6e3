//! The sample in `docs/process-protocol.md`, played to each side, and lines that break the protocol.

use super::*;

fn sample() -> Vec<&'static str> {
    let lines = include_str!("../../../docs/process-protocol.md").lines();
    lines.filter(|line| line.starts_with("> ") || line.starts_with("< ")).collect()
}

fn parrot(lines: &[&str]) -> Program {
    lines.iter().copied().fold(Program::new(CHILD).arg("parrot"), Program::arg)
}

/// Its two words, and its body without the time that is left.
fn parts(line: &str) -> (String, serde_json::Value) {
    let (at, _) = line.match_indices(' ').nth(1).unwrap();
    let mut body: serde_json::Value = serde_json::from_str(&line[at..]).unwrap();
    if let Some(fields) = body.as_object_mut() {
        fields.remove("timeout_ms");
    }
    (line[..at].to_owned(), body)
}

#[test]
fn the_host_says_what_the_sample_has() {
    let host = Host::of(parrot(&sample()));
    assert_eq!(host.work.add(1, 2).wait().unwrap(), 3);
    host.work.note(7).send().unwrap();
    host.engine.publish(tick(5)).send().unwrap();
    host.engine.close().unwrap();
    assert_eq!((host.books.records.all(), host.books.tocks.all()), (vec![7], vec![5]));

    let log = host.log.all();
    let said: Vec<_> = log.iter().filter_map(|it| Some(parts(it.split_once("> ")?.1))).collect();
    let expected: Vec<_> =
        sample().iter().filter_map(|it| it.strip_prefix("> ")).map(parts).collect();
    assert_eq!(said, expected);
}

#[cfg(unix)]
#[test]
fn each_child_says_what_the_sample_has() {
    use std::io::{BufRead, BufReader, Write};

    for command in commands() {
        let (ours, theirs) = socket_pair();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut child = std::process::Command::new(command[0])
            .args(&command[1..])
            .env("PYTHONPATH", PYTHON_PATH)
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let mut said = BufReader::new(&ours).lines();
        for (mark, line) in sample().iter().map(|it| it.split_at(2)) {
            if mark == "> " {
                writeln!(&ours, "{line}").unwrap();
                continue;
            }
            let mut said = parts(&said.next().unwrap().unwrap());
            // A child need not say what it will use or publish.
            if let Some(outline) = said.1.get_mut("ok").and_then(|it| it.as_object_mut()) {
                outline.retain(|key, _| key != "uses" && key != "publishes");
            }
            assert_eq!(said, parts(line), "{command:?}");
        }
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn garbage_fails_the_request_and_the_child_starts_again() {
    let too_long = format!("< answer - {}", "1".repeat(5000));
    let cases = [
        ("< nonsense", "the line \"nonsense"),
        ("< dance - null", "a line that begins with \"dance\""),
        ("< answer - {", "an answer that cannot be read"),
        ("< answer - {\"v\":2,\"ok\":3}", "version 2"),
        (&too_long, "a line of more than 4096 bytes"),
    ];
    for (garbage, words) in cases {
        let host = Host::of(
            parrot(&[&sample()[..5], &[garbage]].concat())
                .max_message_bytes(4096)
                .stop_timeout(BRIEFLY),
        );
        for _ in 0..2 {
            assert_says(host.work.add(1, 2).wait().unwrap_err(), &["child", words]);
        }
    }
}

#[test]
fn a_child_that_does_not_stop_is_killed_at_its_stop_timeout() {
    let host = Host::of(parrot(&sample()[..4]).stop_timeout(BRIEFLY));
    assert_says(host.engine.close().unwrap_err(), &["did not stop within 30ms, and was killed"]);
}
