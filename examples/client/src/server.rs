//! A slow and unreliable server, which knows nothing of plugins. A request is one number, and the
//! answer is one byte.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub const STORED: u8 = 0;
const BUSY: u8 = 1;

/// How long each request takes.
const DELAY: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    records: HashSet<u64>,
    in_flight: usize,
    most_at_once: usize,
}

impl Server {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { address: listener.local_addr()?, state: Arc::default() };
        let accepting = server.clone();
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let server = accepting.clone();
                std::thread::spawn(move || server.serve(stream, number.is_multiple_of(4)));
            }
        });
        Ok(server)
    }

    /// How many different records it has.
    pub fn stored(&self) -> usize {
        self.state().records.len()
    }

    pub fn most_at_once(&self) -> usize {
        self.state().most_at_once
    }

    fn serve(&self, mut stream: TcpStream, is_busy: bool) -> io::Result<()> {
        let mut record = [0; 8];
        stream.read_exact(&mut record)?;
        let mut state = self.state();
        state.in_flight += 1;
        state.most_at_once = state.most_at_once.max(state.in_flight);
        drop(state);

        std::thread::sleep(DELAY);

        let mut state = self.state();
        state.in_flight -= 1;
        if !is_busy {
            state.records.insert(u64::from_be_bytes(record));
        }
        drop(state);
        stream.write_all(&[if is_busy { BUSY } else { STORED }])
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with the lock")
    }
}
