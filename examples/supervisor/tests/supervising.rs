//! Runs the supervisor on real commands, and signals it.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

struct Supervisor {
    child: Child,
    lines: Receiver<String>,
    heard: Vec<String>,
}

impl Supervisor {
    /// Waits for a line that holds `words`, and returns what follows them.
    fn says(&mut self, words: &str) -> String {
        loop {
            if let Some((_, rest)) = self.heard.iter().find_map(|line| line.split_once(words)) {
                return rest.to_owned();
            }
            let line = self.lines.recv_timeout(Duration::from_secs(60));
            self.heard.push(
                line.unwrap_or_else(|_| panic!("it never said {words:?}: {:#?}", self.heard)),
            );
        }
    }

    fn gets(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.gets(Signal::TERM);
            let _ = self.child.wait();
        }
    }
}

/// Zombies are in `/proc` too.
fn exists(process: &str) -> bool {
    std::fs::exists(format!("/proc/{process}")).unwrap()
}

#[test]
fn it_restarts_reloads_and_stops_leaving_nothing_behind() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let keeper = "keeper: trap 'echo goodbye; exit 0' TERM; sleep 100 & echo helper $!; wait\r\n";
    std::fs::write(
        &file,
        format!("\u{feff}# jobs\r\n\r\n{keeper}flaky: sleep 100 & printf \"left $!\" >&2; exit 3"),
    )
    .unwrap();
    let ((reader, writer), (sender, lines)) = (std::io::pipe().unwrap(), channel());
    let mut command = Command::new(env!("CARGO_BIN_EXE_supervisor"));
    let child = command
        .arg(file.path())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    drop(command);
    std::thread::spawn(move || {
        BufReader::new(reader).lines().try_for_each(|line| sender.send(line.unwrap()))
    });
    let mut supervisor = Supervisor { child, lines, heard: Vec::new() };

    for pause in ["100ms", "200ms", "400ms"] {
        supervisor.says(&format!("flaky ended with exit status: 3; pausing for {pause}"));
    }
    assert!(
        !exists(&supervisor.says("flaky started as process "))
            && !exists(&supervisor.says("flaky | left "))
    );

    std::fs::write(&file, "no colon").unwrap();
    supervisor.gets(Signal::HUP);
    supervisor.says("line 1: expected `name: command`");
    std::fs::write(&file, format!("{keeper}stubborn: trap '' TERM; echo ready $$; sleep 100"))
        .unwrap();
    supervisor.gets(Signal::HUP);
    let processes = ["keeper started as process ", "keeper | helper ", "stubborn | ready "]
        .map(|it| supervisor.says(it));
    assert!(processes.iter().all(|it| exists(it)));

    supervisor.gets(Signal::TERM);
    supervisor.says("keeper | goodbye");
    supervisor.says("stubborn stopped with signal: 9");
    assert!(supervisor.child.wait().unwrap().success());
    assert!(!processes.iter().any(|it| exists(it)));
    assert_eq!(supervisor.heard.iter().filter(|line| line.contains("keeper started")).count(), 1);
}
