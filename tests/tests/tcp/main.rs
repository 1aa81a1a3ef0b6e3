//! ek-tcp, over real sockets on loopback.

mod arrow;
mod configured;
mod framing;
mod ndjson;
mod pressure;
mod sockets;
mod table;
mod times;
mod tls;

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use ek_core::prelude::*;
use ek_tcp::{Batch, Monitor, Reason, Rejected, Settings, TcpSource};
use ek_tests::*;

fn any_port() -> Settings {
    Settings { port: 0, ..Settings::default() }
}

fn alone(settings: Settings) -> (TcpSource, SocketAddr) {
    let mut source = TcpSource::new(settings);
    let address = source.start("test").unwrap();
    (source, address)
}

fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

/// The next `count` frames, with each rejection as `!reason`.
fn take(source: &TcpSource, count: usize) -> Vec<String> {
    let mut taken = Vec::new();
    eventually(|| {
        while taken.len() < count {
            match source.try_recv() {
                Some(Ok(batch)) => {
                    taken.extend(batch.iter().map(|it| String::from_utf8_lossy(it).into_owned()))
                }
                Some(Err(rejected)) => taken.push(format!("!{}", rejected.reason)),
                None => return false,
            }
        }
        true
    });
    taken
}

/// Takes frames once its gate is open.
#[plugin(manual)]
#[derive(Clone, Default)]
struct Sink {
    gate: Gate,
    frames: Trace<(u64, Vec<u8>)>,
    rejected: Trace<Reason>,
}

#[handlers]
impl Sink {
    #[on_event]
    fn batch(&mut self, batch: &Batch) {
        self.gate.pass();
        batch
            .frames()
            .for_each(|frame| self.frames.push((batch.origin.connection, frame.to_vec())));
    }

    #[on_event]
    fn rejected(&mut self, rejected: &Rejected) {
        self.rejected.push(rejected.reason);
    }
}

fn hosted(settings: Settings) -> (MainEngine, Monitor, Sink) {
    let sink = Sink::default();
    let engine = quiet().plugin(sink.clone()).plugin(TcpSource::new(settings)).start().unwrap();
    let monitor = engine.get::<TcpSource>().unwrap().monitor().wait().unwrap();
    (engine, monitor, sink)
}
