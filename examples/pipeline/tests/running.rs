//! Runs the daemon, and reloads it under load.
#![cfg(unix)]

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const SOURCE: &str = "[[instances]]\nkey = 'in'\nconnect = 'tcp_source'\nparams = { port = 0 }\n";

struct Daemon {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    folder: TempDir,
}

impl Daemon {
    fn start(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("pipeline.toml"), config).unwrap();
        let mut child = command(folder.path()).stderr(Stdio::piped()).spawn().unwrap();
        Self { log: BufReader::new(child.stderr.take().unwrap()).lines(), child, folder }
    }

    /// What follows `words` in the next line of the log that has them.
    fn logs(&mut self, words: &str) -> String {
        let after =
            |line: std::io::Result<String>| Some(line.unwrap().split_once(words)?.1.to_owned());
        self.log.find_map(after).expect("the daemon has ended")
    }

    fn connect(&mut self) -> TcpStream {
        TcpStream::connect(self.logs("in listens on ")).unwrap()
    }

    /// Returns what the engine says of it.
    fn reload(&mut self, config: &str) -> String {
        std::fs::write(self.folder.path().join("pipeline.toml"), config).unwrap();
        kill_process(Pid::from_child(&self.child), Signal::HUP).unwrap();
        self.logs("the engine: ")
    }

    fn stop(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let rest: Vec<_> = self.log.by_ref().collect();
        assert!(self.child.wait().unwrap().success(), "{rest:?}");
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pipeline"));
    command.current_dir(folder).arg("pipeline.toml");
    command
}

fn entry(key: &str, connect: &str, input: &str, params: &str) -> String {
    format!(
        "[[instances]]\nkey = '{key}'\nconnect = '{connect}'\ninputs = ['{input}']\nparams = {{ {params} }}\n"
    )
}

/// A chain of up to three stages in a random order, which ends in a file and in a port.
fn random_config(rng: &mut Rng, file: usize, port: SocketAddr) -> String {
    let mut stages = ["a", "b", "c"];
    rng.shuffle(&mut stages);
    let (mut config, mut input) = (SOURCE.to_owned(), "in");
    for key in &stages[..rng.usize(..=3)] {
        config += &match rng.u8(..20) {
            0 => entry(key, "json", input, &format!("add = {{ {key} = true }}")),
            _ => {
                entry(key, "filter", input, &format!("contains = '{}'", &"line"[rng.usize(..4)..]))
            }
        };
        input = key;
    }
    config += &entry("file", "file_sink", input, &format!("path = '{file}.log'"));
    config + &entry("port", "tcp_sink", input, &format!("address = '{port}'"))
}

fn assert_numbered(text: &str, count: u64) {
    let number = |line: &str| line.split(['<', '>']).nth(1).unwrap().parse::<u64>().unwrap();
    let wrong = (0..).zip(text.lines()).find(|(expected, line)| number(line) != *expected);
    assert_eq!((wrong, text.lines().count() as u64), (None, count));
}

#[test]
fn a_million_lines_arrive_once_and_in_order_through_200_reloads() {
    const LINES_PER_RELOAD: u64 = 5_000;
    let mut rng = Rng::with_seed(1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap();
    let received = std::thread::spawn(move || std::io::read_to_string(listener.accept()?.0));
    let mut daemon = Daemon::start(&random_config(&mut rng, 0, port));
    let mut sender = daemon.connect();

    for reload in 0..200 {
        let mut lines = String::new();
        for number in reload * LINES_PER_RELOAD..(reload + 1) * LINES_PER_RELOAD {
            writeln!(lines, "line <{number}>").unwrap();
        }
        let config = random_config(&mut rng, reload as usize / 10, port);
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                lines.as_bytes().chunks(1_000).for_each(|it| sender.write_all(it).unwrap())
            });
            daemon.reload(&config)
        });
        assert!(outcome.starts_with("reloaded: "), "{outcome}");
    }
    drop(sender);
    daemon.stop();
    let files: String = (0..20).map(|file| daemon.read(&format!("{file}.log"))).collect();
    assert_numbered(&files, 1_000_000);
    assert_numbered(&received.join().unwrap().unwrap(), 1_000_000);
}

#[test]
fn a_sink_that_cannot_connect_is_mended_by_a_reload() {
    let [closed, open] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let config = |to: &TcpListener| {
        SOURCE.to_owned()
            + &entry("out", "tcp_sink", "in", &format!("address = '{}'", to.local_addr().unwrap()))
    };
    let mut daemon = Daemon::start(&config(&closed));
    let mut sender = daemon.connect();
    drop(closed);
    sender.write_all(b"kept\n").unwrap();
    daemon.logs("WARN out: ");
    assert!(daemon.reload("[[instances]]\nkey = 'in'\nconn").starts_with("did not reload"));
    assert_eq!(daemon.reload(&config(&open)), "reloaded: updated out; left 3 alone");
    daemon.stop();
    assert_eq!(std::io::read_to_string(open.accept().unwrap().0).unwrap(), "kept\n");
}

#[test]
fn a_file_is_followed_and_its_lines_become_json() {
    let (mut file, listener) =
        (tempfile::NamedTempFile::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    file.write_all(b"plain \"text\"\r\n{\"n\":").unwrap();
    let config = format!(
        "[[instances]]\nkey = 'in'\nconnect = 'file_source'\nparams = {{ path = {:?} }}\n",
        file.path()
    ) + &entry("json", "json", "in", "add = { host = 'a' }")
        + &entry(
            "out",
            "tcp_sink",
            "json",
            &format!("address = '{}'", listener.local_addr().unwrap()),
        );
    let mut daemon = Daemon::start(&config);
    let mut lines = BufReader::new(listener.accept().unwrap().0).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), r#"{"host":"a","message":"plain \"text\""}"#);
    file.write_all(b"1}\n").unwrap();
    let object: serde_json::Value = lines.next().unwrap().parse().unwrap();
    assert_eq!(object, serde_json::json!({ "host": "a", "n": 1 }));
    daemon.stop();
}

#[test]
fn the_sample_file_checks_and_draws() {
    let run = |flag| command(Path::new(env!("CARGO_MANIFEST_DIR"))).arg(flag).output().unwrap();
    assert_eq!(run("--check").stdout, b"the file is in order\n");
    let graph = String::from_utf8(run("--graph").stdout).unwrap();
    assert_eq!(graph.matches("-.->").count(), 6, "{graph}");
}
