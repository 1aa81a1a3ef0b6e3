//! Replays, of our own files and of others'.

use std::io::{Cursor, Read};

use ek_record::{Replay, Replayed};

use super::recording::{Watcher, events};
use super::*;

const SAMPLE: &str = include_str!("version-1.jsonl");
const HEADER: &str = r#"{"format":"ek-record","version":1}"#;
const HALT: &str = r#"{"time":"2027-01-04T09:30:01Z","type":"halt","data":null}"#;

/// What was published, and how the replay ended.
fn replay_with(
    text: impl Into<Vec<u8>>,
    set_up: impl FnOnce(Replay) -> Replay,
) -> (Vec<String>, Result<Replayed, String>) {
    let seen = Trace::default();
    let outcome = Replay::new(Cursor::new(text.into()), &events()).and_then(|replay| {
        let sim =
            quiet().plugin(Watcher(seen.clone(), true)).simulate(replay.opening_time(), 0).unwrap();
        set_up(replay).run(&sim)
    });
    (seen.all(), outcome.map_err(|error| error.to_string()))
}

fn replay(text: impl Into<Vec<u8>>) -> (Vec<String>, Result<Replayed, String>) {
    replay_with(text, |replay| replay)
}

#[test]
fn version_1_is_replayed_at_its_times() {
    let (seen, outcome) = replay(SAMPLE);
    assert_eq!(seen, ["250:A\n\"B=0.30000000000000004", "60250:halt"]);
    assert_eq!(outcome.map(|it| (it.events, it.torn_line)), Ok((2, None)));
}

#[test]
fn a_file_from_another_tool_reads_the_same() {
    let text = [
        "\u{feff}{ \"version\": 1, \"format\": \"ek-record\", \"by\": \"a script\" }",
        "",
        r#"  {"data": {"price": 3, "symbol": "\u0041", "venue": 7}, "type": "Quote", "time": "2027-01-04 10:30:00.5+01:00"}"#,
        HEADER,
        r#"{"time":"2027-01-04t09:30:01z","type":"h\u0061lt","data":null,"error":false}"#,
    ];
    for end in ["", "\r\n", "\r\n\r\n "] {
        let (seen, outcome) = replay(text.join("\r\n") + end);
        assert_eq!(
            (seen.join(" "), outcome.unwrap().torn_line),
            ("500:A=3 1000:halt".into(), None)
        );
    }
}

#[test]
fn a_last_line_that_is_torn_anywhere_is_reported_and_the_rest_is_used() {
    let last = r#"{"time":"2027-01-04T09:30:02Z","type":"quote","data":{"symbol":"é\u00e9","price":-1.5e-3,"x":[true,null]}}"#;
    for length in 1..last.len() {
        for zeros in [0, 3] {
            let text = [
                format!("{HEADER}\n{HALT}\n").as_bytes(),
                &last.as_bytes()[..length],
                &vec![0; zeros],
            ]
            .concat();
            let (seen, outcome) = replay(text);
            assert_eq!(
                (seen, outcome.map(|it| it.torn_line)),
                (vec!["1000:halt".into()], Ok(Some(3))),
                "{length}"
            );
        }
    }
}

#[test]
fn any_other_bad_line_stops_the_replay_with_its_number() {
    let bad = [
        (&HALT[..20], "EOF"),
        ("time,type", "expected"),
        (r#"{"time":"2027-01-04T09:30:02","type":"halt","data":null}"#, "with an offset"),
        (r#"{"time":"2027-01-04T09:30:00Z","type":"halt","data":null}"#, "earlier"),
        (
            r#"{"time":"2027-01-04T09:30:02Z","type":"trade\n","data":1}"#,
            r#"not one of "quote", "halt""#,
        ),
        (
            r#"{"time":"2027-01-04T09:30:02Z","type":"quote","data":{"symbol":"a"}}"#,
            "missing field `price`",
        ),
        (r#"{"time":"2027-01-04T09:30:02Z","type":"halt"}"#, "missing field `data`"),
    ];
    for (line, words) in bad {
        let (seen, outcome) = replay(format!("{HEADER}\n{HALT}\n\n{line}\n{HALT}\n"));
        let error = outcome.unwrap_err();
        assert!(
            error.starts_with("line 4 of") && error.contains(words) && !error.contains('\n'),
            "{error}"
        );
        assert_eq!(seen, ["1000:halt"]);
    }
    assert!(replay(format!("{HEADER}\n{}", bad[5].0)).1.is_err(), "a whole last line is not torn");
    for (text, words) in
        [("", "begins with"), (HALT, "begins with"), (&HEADER.replace('1', "2"), "version 2")]
    {
        assert!(replay(text).1.unwrap_err().contains(words));
    }
}

#[test]
fn a_type_can_be_skipped() {
    assert_eq!(replay_with(SAMPLE, |replay| replay.skip("quote")).0, ["60250:halt"]);
}

#[test]
fn a_file_without_end_is_replayed_as_it_is_read_and_a_line_without_end_is_refused() {
    let sim = quiet().simulate(opening(), 0).unwrap();
    let endless = Cursor::new(format!("{HEADER}\n{HALT}\n{HALT}\n")).chain(std::io::repeat(b'x'));
    let mut replay = Replay::new(endless, &events()).unwrap();
    assert!(replay.step(&sim).unwrap() && replay.step(&sim).unwrap());
    assert!(
        replay
            .step(&sim)
            .unwrap_err()
            .to_string()
            .contains("line 4 of the recording: it has more than")
    );
}

#[test]
fn events_that_are_replayed_late_are_reported() {
    let (sim, [], log) = stage_of(quiet(), [], 0);
    sim.advance(SECOND * 3).unwrap();
    Replay::new(SAMPLE.as_bytes(), &events()).unwrap().run(&sim).unwrap();
    assert!(log.mentions(&["WARN", "line 2", "2.75s late"]), "{:?}", log.all());
}
