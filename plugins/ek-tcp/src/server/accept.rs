//! Taking connections. While the source cannot take one, the listener rests and senders wait in
//! its backlog.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use ek_core::reactor::{EventLoop, Mode};

use super::{Open, Server};
use crate::connection::Connection;
use crate::decoder::Decoder;
use crate::{Origin, Reason, Rejected};

/// How many connections one turn takes.
const BURST: usize = 64;
/// How long senders wait for one of `max_connections` to end, before they are refused.
const WAIT_FOR_PLACE: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_millis(100);

impl<D: Decoder> Server<D> {
    pub(super) fn watch_door(&mut self, event_loop: &mut EventLoop) -> io::Result<()> {
        self.door =
            Some(self.watch(event_loop, self.listener.socket.try_clone()?, Self::answer_door)?);
        Ok(())
    }

    pub(super) fn open_door(&mut self, event_loop: &mut EventLoop) {
        if self.door.is_some_and(|door| event_loop.set_mode(door, Mode::On).is_err()) {
            self.sweep_within(REST);
        }
    }

    fn rest(&mut self, event_loop: &mut EventLoop) {
        self.door.map(|door| event_loop.set_mode(door, Mode::Off));
        self.sweep_within(REST);
    }

    pub(super) fn is_full(&self) -> bool {
        self.open.len() >= self.listener.settings.max_connections
    }

    fn answer_door(&mut self, event_loop: &mut EventLoop) {
        let full = self.is_full();
        if full {
            // A paused connection may have ended long ago, so the wait for a place starts later.
            let now = self.outlet.now();
            self.full_since.take_if(|_| self.open.values().any(|it| it.heard.is_none()));
            if now - *self.full_since.get_or_insert(now) < WAIT_FOR_PLACE
                || self.listener.control.is_stopped()
            {
                return self.rest(event_loop);
            }
        }
        for _ in 0..BURST {
            if self.is_full() != full || !self.accept(event_loop) {
                break;
            }
        }
    }

    /// Takes or refuses one connection. Tells whether there may be another.
    pub(super) fn accept(&mut self, event_loop: &mut EventLoop) -> bool {
        let (socket, peer) = match self.listener.socket.accept() {
            Ok(accepted) => accepted,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                ) =>
            {
                return true;
            }
            Err(error) => {
                if error.kind() != ErrorKind::WouldBlock {
                    self.listener.monitor.count(|it| it.failed_accepts += 1);
                    self.rest(event_loop);
                }
                self.full_since = None;
                return false;
            }
        };
        self.last_id += 1;
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let origin = Origin { source: self.listener.key.clone(), connection: self.last_id, peer };
        if self.is_full() {
            // A reset, so that the sender's next write fails.
            let _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
            drop(socket);
            let detail =
                format!("{} are open already, which is `max_connections`", self.open.len());
            self.outlet.send(Err(Rejected::new(&origin, Reason::TooManyConnections, detail, &[])));
        } else if let Err(error) = self.admit(event_loop, socket, origin.clone()) {
            self.outlet.send(Err(Rejected::new(&origin, Reason::Io, error, &[])));
        }
        true
    }

    fn admit(
        &mut self,
        event_loop: &mut EventLoop,
        socket: TcpStream,
        origin: Origin,
    ) -> io::Result<()> {
        let (id, stream) = (origin.connection, self.listener.set_up(socket)?);
        let watch = self.watch(event_loop, stream.socket.clone(), move |server, event_loop| {
            server.take_turn(event_loop, id)
        })?;
        let connection = Connection::new(origin, stream, (self.decoder)());
        Self::patience(&self.listener, &connection)
            .into_iter()
            .for_each(|it| self.sweep_within(it));
        self.open.insert(id, Open { connection, watch, heard: Some(self.outlet.now()) });
        self.listener
            .monitor
            .count(|it| (it.connections, it.open) = (it.connections + 1, it.open + 1));
        Ok(())
    }
}
