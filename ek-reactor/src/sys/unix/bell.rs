//! A way for any thread, or a signal handler, to give a poll a token.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crate::{Interest, Poll, Registered};

pub(crate) struct Bell {
    reader: Registered<Arc<UnixStream>>,
    ringer: Ringer,
}

/// It keeps both ends open, so that ringing never raises SIGPIPE.
#[derive(Clone)]
pub(crate) struct Ringer {
    writer: Arc<UnixStream>,
    _reader: Arc<UnixStream>,
}

impl Bell {
    pub(crate) fn new(poll: &Poll, token: usize) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let reader = Arc::new(reader);
        let ringer = Ringer { writer: writer.into(), _reader: reader.clone() };
        Ok(Self { reader: poll.register(reader, token, Interest::Read)?, ringer })
    }

    pub(crate) fn ringer(&self) -> Ringer {
        self.ringer.clone()
    }

    /// Comes before a look at what was rung for.
    pub(crate) fn silence(&self) {
        // If more is left, the socket is ready again.
        let _ = (&**self.reader).read(&mut [0; 512]);
    }
}

impl Ringer {
    /// It is async-signal-safe, though it may change `errno`.
    pub(crate) fn ring(&self) {
        // If the socket is full, its loop will wake anyway.
        let _ = rustix::io::write(&*self.writer, &[0]);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.writer, &other.writer)
    }
}
