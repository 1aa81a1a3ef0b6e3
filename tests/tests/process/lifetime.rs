//! No child outlives its host, or is left a zombie.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};

use super::*;

fn pid(id: &str) -> Pid {
    Pid::from_raw(id.parse().unwrap()).unwrap()
}

/// A zombie exists too.
pub fn exists(id: &str) -> bool {
    test_kill_process(pid(id)).is_ok()
}

/// A host in a process group of its own, with its child's id and the rest of its output.
fn host(order: &str, command: &[&str]) -> (Child, String, Lines<BufReader<ChildStdout>>) {
    let mut host = Command::new(CHILD);
    host.args(["host", order]).args(command).env("PYTHONPATH", PYTHON_PATH);
    let mut host = host.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(host.stdout.take().unwrap()).lines();
    let id = output.next().unwrap().unwrap();
    (host, id, output)
}

#[test]
fn a_close_reaps_the_child() {
    for program in workers() {
        let host = Host::of(program);
        let id = host.obey("id");
        host.engine.close().unwrap();
        assert!(!exists(&id));
    }
}

#[test]
fn a_child_that_is_killed_while_idle_is_reaped_and_starts_again() {
    for program in workers() {
        let host = Host::of(program);
        let id = host.obey("id");
        kill_process(pid(&id), Signal::KILL).unwrap();
        eventually(|| host.log.mentions(&["child", "SIGKILL"]));
        assert!(!exists(&id));
        assert_eq!(host.work.add(1, 2).wait().unwrap(), 3);
        host.engine.close().unwrap();
    }
}

#[test]
fn a_busy_child_dies_with_a_host_that_is_killed() {
    for command in commands() {
        let (mut host, id, _) = host("hang", &command);
        host.kill().unwrap();
        host.wait().unwrap();
        // It is now for the system's first process to reap, and in a container that may not.
        let status = || std::fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        eventually(|| !exists(&id) || status().contains("(zombie)"));
    }
}

#[test]
fn ctrl_c_for_the_whole_group_still_drains() {
    for command in commands() {
        let (mut host, id, mut output) = host("nap", &command);
        kill_process_group(Pid::from_child(&host), Signal::INT).unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "100 records");
        assert!(host.wait().unwrap().success() && !exists(&id));
    }
}

/// A service manager may send it to every process of a service.
#[test]
fn a_sigterm_for_both_processes_still_drains() {
    for command in commands() {
        let (mut host, id, mut output) = host("nap", &command);
        kill_process(pid(&id), Signal::TERM).unwrap();
        kill_process(Pid::from_child(&host), Signal::TERM).unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "100 records");
        assert!(host.wait().unwrap().success());
    }
}

#[test]
fn a_child_that_is_killed_at_the_deadline_is_not_started_again() {
    let starts = tempfile::NamedTempFile::new().unwrap();
    let host =
        Host::of(workers().remove(0).settings(json!({ "worker": { "needs": starts.path() } })));
    let id = host.obey("id");
    kill_process(pid(&id), Signal::STOP).unwrap();
    host.engine.publish(Tick { number: 1, padding: "x".repeat(4 << 20) }).send().unwrap();
    host.engine.close_within(30 * BRIEFLY).unwrap_err();
    eventually(|| !exists(&id) && host.engine.state("child") == Some(PluginState::Exited));
    assert_eq!(std::fs::read(starts).unwrap(), b".");
}
