//! A `nats-server` on loopback, alone or in a cluster. It is the first on `PATH`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use async_nats::jetstream::stream;
use ek_core::EngineBuilder;
use ek_nats::Settings;

use super::with;
use crate::eventually;

/// It is killed when dropped.
pub struct Server {
    child: Option<Child>,
    folder: tempfile::TempDir,
    arguments: Vec<String>,
    port: i32,
}

impl Server {
    /// With JetStream, on a port of its choice, and with these further arguments.
    pub fn start(arguments: &[&str]) -> Self {
        let mut server = Self {
            child: None,
            folder: tempfile::tempdir().unwrap(),
            arguments: arguments.iter().map(|&it| it.into()).collect(),
            port: -1,
        };
        server.revive();
        server
    }

    /// With this configuration file.
    pub fn configured(text: &str) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Self::start(&["-c", file.path().to_str().unwrap()])
    }

    /// Nodes that have found each other, and have chosen a leader for JetStream.
    pub fn cluster<const N: usize>() -> [Self; N] {
        Self::joined(|port| port)
    }

    /// A cluster of two, between which all takes `delay` to pass.
    pub fn distant_pair(delay: Duration) -> [Self; 2] {
        Self::joined(|port| slow_proxy(port, delay))
    }

    /// The nodes reach each other through the port that `via` gives for a node's own.
    fn joined<const N: usize>(via: impl Fn(u16) -> u16) -> [Self; N] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "lame_duck_grace_period: 2s").unwrap();
        // Each must know of all the others from its start, so their ports are chosen first.
        let mut reserved = [(); N].map(|()| Some(TcpListener::bind("127.0.0.1:0").unwrap()));
        let ports = reserved.each_ref().map(|it| it.as_ref().unwrap().local_addr().unwrap().port());
        let url = |port| format!("nats://127.0.0.1:{port}");
        let routes = ports.map(|port| url(via(port)));
        let nodes = std::array::from_fn(|at| {
            let others = [&routes[..at], &routes[at + 1..]].concat().join(",");
            let (name, own) = (format!("node{at}"), url(ports[at]));
            reserved[at] = None;
            Self::start(
                &[
                    &[
                        "-n",
                        &name,
                        "--cluster_name",
                        "test",
                        "--cluster",
                        &own,
                        "--routes",
                        &others,
                    ][..],
                    &["-c", file.path().to_str().unwrap()],
                ]
                .concat(),
            )
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for node in &nodes {
            eventually(|| runtime.block_on(node.can_keep_a_stream(N)));
        }
        nodes
    }

    async fn can_keep_a_stream(&self, num_replicas: usize) -> bool {
        let mut jetstream =
            async_nats::jetstream::new(async_nats::connect(self.url()).await.unwrap());
        jetstream.set_timeout(Duration::from_secs(1));
        let config = stream::Config { name: "trial".into(), num_replicas, ..Default::default() };
        jetstream.get_or_create_stream(config).await.is_ok()
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    /// Through lame-duck mode, as in a rolling upgrade. Returns once it has exited.
    #[cfg(unix)]
    pub fn retire(&mut self) {
        use rustix::process::{Pid, Signal, kill_process};

        let child = self.child.as_mut().unwrap();
        kill_process(Pid::from_child(child), Signal::USR2).unwrap();
        eventually(|| child.try_wait().unwrap().is_some());
    }

    /// On the same port and store.
    pub fn revive(&mut self) {
        let debians = if cfg!(unix) { ":/usr/sbin" } else { "" };
        let path = std::env::var("PATH").unwrap_or_default() + debians;
        let mut command = Command::new("nats-server");
        command.env("PATH", path).args(["-js", "-a", "127.0.0.1", "-p", &self.port.to_string()]);
        command.arg("-sd").arg(self.folder.path()).args(&self.arguments).stderr(Stdio::piped());
        let child = self.child.insert(spawn(&mut command).expect("nats-server is installed"));
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let port =
            |line: String| line.split_once("client connections on 127.0.0.1:")?.1.parse().ok();
        self.port = log.find_map(port).expect("nats-server listens");
        log.find(|line| line.contains("Server is ready")).expect("nats-server starts");
        std::thread::spawn(|| log.count());
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// For an engine of this name.
    pub fn settings(&self, name: &str) -> Settings {
        Settings { url: self.url(), name: Some(name.into()), ..Settings::default() }
    }

    /// For an engine of this name.
    pub fn builder(&self, name: &str) -> EngineBuilder {
        with(self.settings(name))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns a port whose connections lead to `port`.
fn slow_proxy(port: u16, delay: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for near in listener.incoming().map_while(Result::ok) {
            let Ok(far) = TcpStream::connect(format!("127.0.0.1:{port}")) else { continue };
            pass_on(near.try_clone().unwrap(), far.try_clone().unwrap(), delay);
            pass_on(far, near, delay);
        }
    });
    own_port
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (read, to_write) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let _ = read.send((Instant::now() + delay, buffer[..count].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in to_write {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// Wine now and then fails to create a process, with `ERROR_INTERNAL_ERROR`. So that is tried once more.
fn spawn(command: &mut Command) -> std::io::Result<Child> {
    const INTERNAL_ERROR: i32 = 1359;
    match command.spawn() {
        Err(error) if error.raw_os_error() == Some(INTERNAL_ERROR) => command.spawn(),
        outcome => outcome,
    }
}
