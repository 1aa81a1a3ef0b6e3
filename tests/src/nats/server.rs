//! A `nats-server` on loopback, alone or in a cluster. It is the first on `PATH`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ek_core::EngineBuilder;
use ek_nats::Settings;
use rustix::process::{Pid, Signal, kill_process};

use super::with;
use crate::{BRIEFLY, Trace, eventually};

/// It is killed when dropped.
pub struct Server {
    child: Option<Child>,
    folder: tempfile::TempDir,
    arguments: Vec<String>,
    port: i32,
    /// Where the other nodes reach it, in a cluster.
    route_port: Option<i32>,
    /// The first node needs a route too, and this one leads nowhere.
    _dead_end: Option<TcpListener>,
    log: Trace,
}

impl Server {
    /// With JetStream, on a port of its choice, and with these further arguments.
    pub fn start(arguments: &[&str]) -> Self {
        Self::launch(arguments, None, None)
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

    /// Each node reaches the one before through the port that `via` gives for that one's.
    fn joined<const N: usize>(via: impl Fn(i32) -> i32) -> [Self; N] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "lame_duck_grace_period: 2s").unwrap();
        let mut dead_end = Some(TcpListener::bind("127.0.0.1:0").unwrap());
        let mut seed = dead_end.as_ref().unwrap().local_addr().unwrap().port().into();
        let nodes = std::array::from_fn(|at| {
            let (name, route) = (format!("node{at}"), format!("nats://127.0.0.1:{seed}"));
            let arguments = ["-n", &name, "--cluster_name", "test", "--routes", &route];
            let arguments = [&arguments[..], &["-c", file.path().to_str().unwrap()]].concat();
            let node = Self::launch(&arguments, Some(-1), dead_end.take());
            seed = via(node.route_port.unwrap());
            node
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for node in &nodes {
            eventually(|| runtime.block_on(node.has_joined(N)));
        }
        nodes
    }

    /// Whether it knows of all the nodes, and JetStream answers through it.
    async fn has_joined(&self, nodes: usize) -> bool {
        let client = async_nats::connect(self.url()).await.unwrap();
        let knows_all = client.server_info().connect_urls.len() == nodes;
        let mut jetstream = async_nats::jetstream::new(client);
        jetstream.set_timeout(10 * BRIEFLY);
        knows_all && jetstream.query_account().await.is_ok()
    }

    fn launch(arguments: &[&str], route_port: Option<i32>, dead_end: Option<TcpListener>) -> Self {
        let mut server = Self {
            child: None,
            folder: tempfile::tempdir().unwrap(),
            arguments: arguments.iter().map(|&it| it.into()).collect(),
            port: -1,
            route_port,
            _dead_end: dead_end,
            log: Trace::default(),
        };
        server.revive();
        server
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    /// Through lame-duck mode, as in a rolling upgrade. Returns once it has exited.
    pub fn retire(&mut self) {
        let child = self.child.as_mut().unwrap();
        kill_process(Pid::from_child(child), Signal::USR2).unwrap();
        eventually(|| child.try_wait().unwrap().is_some());
    }

    /// On the same port and store.
    pub fn revive(&mut self) {
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let mut command = Command::new("nats-server");
        command.env("PATH", path).args(["-js", "-a", "127.0.0.1", "-p", &self.port.to_string()]);
        if let Some(port) = self.route_port {
            command.args(["--cluster", &format!("nats://127.0.0.1:{port}")]);
        }
        command.arg("-sd").arg(self.folder.path()).args(&self.arguments).stderr(Stdio::piped());
        let child = self.child.insert(command.spawn().expect("nats-server is installed"));
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        self.log = Trace::default();
        let log = self.log.clone();
        std::thread::spawn(move || lines.for_each(|line| log.push(line)));
        self.port = self.port_for("client");
        self.route_port = self.route_port.map(|_| self.port_for("route"));
        eventually(|| self.log.mentions(&["Server is ready"]));
    }

    fn port_for(&mut self, kind: &str) -> i32 {
        let words = format!("{kind} connections on 127.0.0.1:");
        let child = self.child.as_mut().unwrap();
        eventually(|| self.log.mentions(&[&words]) || child.try_wait().unwrap().is_some());
        let log = self.log.all();
        let port = log.iter().find_map(|line| line.split_once(&words)?.1.parse().ok());
        port.unwrap_or_else(|| panic!("nats-server does not listen: {log:?}"))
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
fn slow_proxy(port: i32, delay: Duration) -> i32 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for near in listener.incoming().map_while(Result::ok) {
            let Ok(far) = TcpStream::connect(format!("127.0.0.1:{port}")) else { return };
            pass_on(near.try_clone().unwrap(), far.try_clone().unwrap(), delay);
            pass_on(far, near, delay);
        }
    });
    own_port.into()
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
