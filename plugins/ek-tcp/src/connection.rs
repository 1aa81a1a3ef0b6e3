//! One sender: its socket, its decoder, and the start of its next frame.

use std::io::{self, Read};
use std::net::TcpStream;
use std::rc::Rc;

use bytes::Bytes;
use ek_core::reactor::Interest;

use crate::buffers::Buffers;
use crate::decoder::Decoder;
use crate::{Edge, Origin, Rejected};

pub(crate) struct Stream {
    pub(crate) socket: Rc<TcpStream>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::tls::Session>,
}

impl Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(&self.socket, buffer);
        }
        (&*self.socket).read(buffer)
    }

    /// For TLS, what to wait for. It may also hold data that the socket no longer shows.
    pub(crate) fn tls_interest(&self) -> Option<Interest> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Some(if tls.wants_write() { Interest::ReadWrite } else { Interest::Read });
        }
        None
    }
}

#[cfg(feature = "tls")]
impl Drop for Stream {
    fn drop(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.say_goodbye(&self.socket));
    }
}

pub(crate) struct Connection<D> {
    pub(crate) origin: Origin,
    pub(crate) stream: Stream,
    pub(crate) decoder: D,
    pending: Vec<u8>,
}

type Out<'a, D> = &'a mut dyn FnMut(Result<<D as Decoder>::Item, Rejected>);

impl<D: Decoder> Connection<D> {
    pub(crate) fn new(origin: Origin, stream: Stream, decoder: D) -> Self {
        Self { origin, stream, decoder, pending: Vec::new() }
    }

    /// How much of the stream it keeps.
    pub(crate) fn held(&self) -> usize {
        self.pending.len() + self.decoder.held()
    }

    /// How much it has received of its next frame.
    pub(crate) fn unfinished(&self) -> usize {
        self.pending.len()
    }

    /// Reads once, up to `most` bytes, and gives out what that completes. Returns as `read` does.
    pub(crate) fn read(
        &mut self,
        buffers: &mut Buffers,
        most: usize,
        out: Out<'_, D>,
    ) -> io::Result<usize> {
        // A short start of a frame goes in front of what is read. A long one is added to instead,
        // so that it is not copied at every read.
        let size = buffers.current.len();
        let carried = Some(self.pending.len()).filter(|&length| length <= size / 16);
        let start = carried.unwrap_or(0);
        let count =
            self.stream.read(&mut buffers.current[start..size.min(start.saturating_add(most))])?;
        if count == 0 {
            return Ok(0);
        }
        if carried.is_none() {
            if self.pending.capacity() - self.pending.len() < count {
                self.pending.reserve_exact(count.max(self.pending.len() / 4));
            }
            self.pending.extend_from_slice(&buffers.current[..count]);
            self.scan_pending(Edge::More, out);
            return Ok(count);
        }
        buffers.current[..start].copy_from_slice(&self.pending);
        let data = &buffers.current[..start + count];
        let done = self.decoder.scan(data, Edge::More);
        self.pending = data[done..].to_vec();
        self.decoder.emit(buffers.share(done), &self.origin, out);
        Ok(count)
    }

    /// Gives out what can be made of the bytes in hand.
    pub(crate) fn scan_pending(&mut self, edge: Edge, out: Out<'_, D>) {
        let done = match self.decoder.scan(&self.pending, edge) {
            0 => Bytes::new(),
            done => {
                let rest = self.pending[done..].to_vec();
                std::mem::replace(&mut self.pending, rest).into()
            }
        };
        self.decoder.emit(done, &self.origin, out);
    }
}
