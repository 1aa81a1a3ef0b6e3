//! Runs the client, and stops it at full flow.
#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

#[test]
fn it_delivers_everything_across_a_sigterm() {
    let mut client =
        Command::new(env!("CARGO_BIN_EXE_client")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next();
    kill_process(Pid::from_child(&client), Signal::TERM).unwrap();
    let rest: Vec<_> = lines.collect();
    assert!(client.wait().unwrap().success(), "{rest:?}");
    assert_eq!(first.as_deref(), Some("so far: 1000"));

    let figure = |name: &str| -> u64 {
        let figure = rest.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        figure.unwrap_or_else(|| panic!("no {name} in {rest:?}")).parse().unwrap()
    };
    assert!(figure("made") > 1_000 && figure("retries") > 0, "{rest:?}");
    assert_eq!([figure("delivered"), figure("stored")], [figure("made"); 2]);
    assert!((2..=32).contains(&figure("most at once")), "{rest:?}");
}
