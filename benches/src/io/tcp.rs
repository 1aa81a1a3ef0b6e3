//! Lines of 239 bytes, from one thread that writes to every connection in turn, until the last has
//! reached its consumer.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ek_core::prelude::*;
use ek_core::reactor::{Interest, Poll};
use ek_tcp::{Batch, Settings, TcpSource};
use futures::StreamExt;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::work::{MAILBOX, each};

/// Without its newline.
const LINE: usize = 238;
const LINES_PER_WRITE: u64 = 250;

/// Connects, waits until `connected` returns, and sends while `consume` runs.
fn timed<T>(
    address: SocketAddr,
    connections: usize,
    count: u64,
    connected: impl FnOnce() -> T,
    consume: impl FnOnce(T),
) -> f64 {
    let lines =
        format!("{:x<LINE$}\n", "<13>Jan  1 00:00:00 host app: ").repeat(LINES_PER_WRITE as usize);
    std::thread::scope(|scope| {
        let senders = scope.spawn(|| {
            (0..connections).map(|_| TcpStream::connect(address).unwrap()).collect::<Vec<_>>()
        });
        let (ready, senders) = (connected(), senders.join().unwrap());
        let begun = Instant::now();
        let sending = scope.spawn(move || {
            for (sent, mut sender) in
                (0..count).step_by(LINES_PER_WRITE as usize).zip(senders.iter().cycle())
            {
                sender
                    .write_all(
                        &lines.as_bytes()
                            [..LINES_PER_WRITE.min(count - sent) as usize * (LINE + 1)],
                    )
                    .unwrap();
            }
            senders
        });
        consume(ready);
        let time = each(begun, count);
        drop(sending.join());
        time
    })
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !done() {
        assert!(
            begun.elapsed() < Duration::from_secs(60),
            "lines were lost, or a server did not start"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A listener that std would give a backlog of 128, with room for every sender.
pub fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    listener
}

#[plugin(manual)]
struct Consumer {
    bytes_left: usize,
    done: std::sync::mpsc::Sender<()>,
}

#[handlers]
impl Consumer {
    #[on_event]
    fn lines(&mut self, batch: &Batch) {
        self.bytes_left -= batch.iter().map(<[u8]>::len).sum::<usize>();
        if self.bytes_left == 0 {
            self.done.send(()).unwrap();
        }
    }
}

pub fn ours(connections: usize, count: u64) -> f64 {
    let (done, finished) = std::sync::mpsc::channel();
    let builder =
        MainEngine::builder().plugin(Consumer { bytes_left: count as usize * LINE, done });
    let engine = builder
        .plugin(TcpSource::new(Settings { port: 0, ..Settings::default() }))
        .start()
        .unwrap();
    let monitor = engine.get::<TcpSource>().unwrap().monitor().wait().unwrap();
    let connected = || wait_until(|| monitor.counters().open == connections as u64);
    let time =
        timed(monitor.local_addr(), connections, count, connected, |()| finished.recv().unwrap());
    assert_eq!(monitor.counters().frames, count);
    time
}

/// Counts newlines where it reads them. It makes no frames, and has no consumer.
pub fn bare(connections: usize, count: u64) -> f64 {
    let (listener, mut poll) = (listen(), Poll::new().unwrap());
    let accept = || listener.incoming().take(connections).map(Result::unwrap).collect::<Vec<_>>();
    timed(listener.local_addr().unwrap(), connections, count, accept, |streams| {
        let (mut buffer, mut left) = (vec![0; Settings::default().tcp_recv_bytes], count as usize);
        let mut read = |mut stream: &TcpStream| {
            let length = stream.read(&mut buffer).unwrap();
            memchr::memchr_iter(b'\n', &buffer[..length]).count()
        };
        while let ([only], 1..) = (&streams[..], left) {
            left -= read(only);
        }
        let watched: Vec<_> = (0..)
            .zip(streams)
            .map(|(token, it)| poll.register(it, token, Interest::Read).unwrap())
            .collect();
        while left > 0 {
            left -= poll.wait(None).unwrap().map(|(token, _)| read(&watched[token])).sum::<usize>();
        }
    })
}

/// A task for each connection, and one that consumes. One thread is tokio's faster set-up here.
pub fn lines_codec(connections: usize, count: u64) -> f64 {
    let (listener, runtime) =
        (listen(), tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap());
    let accept = || listener.incoming().take(connections).map(Result::unwrap).collect::<Vec<_>>();
    timed(listener.local_addr().unwrap(), connections, count, accept, |streams| {
        let (sender, mut lines) = tokio::sync::mpsc::channel(MAILBOX);
        for (stream, sender) in streams.into_iter().zip(std::iter::repeat(sender)) {
            runtime.spawn(async move {
                stream.set_nonblocking(true).unwrap();
                let stream = tokio::net::TcpStream::from_std(stream).unwrap();
                let mut framed = FramedRead::with_capacity(stream, LinesCodec::new(), 64 << 10);
                while let Some(line) = framed.next().await {
                    sender.send(line.unwrap()).await.unwrap();
                }
            });
        }
        let consume = async move {
            for _ in 0..count {
                assert_eq!(lines.recv().await.map(|line| line.len()), Some(LINE));
            }
        };
        runtime.block_on(runtime.spawn(consume)).unwrap();
    })
}

/// rsyslog's `imptcp`, writing one byte of a file for each message. It also parses each as syslog.
pub fn rsyslog(connections: usize, count: u64) -> f64 {
    let (folder, address) = (tempfile::tempdir().unwrap(), listen().local_addr().unwrap());
    let (config, out, port) =
        (folder.path().join("config"), folder.path().join("out"), address.port());
    let text = format!(
        r#"global(net.enableDNS="off")
        module(load="imptcp")
        template(name="mark" type="string" string="x")
        input(type="imptcp" address="127.0.0.1" port="{port}" ruleset="marks" socketBacklog="4096")
        ruleset(name="marks") {{ action(type="omfile" file={out:?} template="mark") }}"#
    );
    let mut daemon = start_rsyslog(&config, &text);
    wait_until(|| TcpStream::connect(address).is_ok());
    let written = |()| wait_until(|| std::fs::metadata(&out).is_ok_and(|it| it.len() == count));
    let time = timed(address, connections, count, || (), written);
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    time
}

pub fn start_rsyslog(config: &Path, text: &str) -> Child {
    std::fs::write(config, text).unwrap();
    let mut daemon = Command::new("/usr/sbin/rsyslogd");
    let daemon = daemon.args(["-n", "-iNONE", "-f"]).arg(config).stdin(Stdio::null());
    daemon.spawn().expect("this row needs Debian's rsyslog")
}
