//! A bound port, and the control that other threads have over it.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ek_core::BoxError;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::connection::Stream;
use crate::flow::Flow;
use crate::{Monitor, Settings};

/// How many connections may wait to be accepted, if the system allows as many.
pub(crate) const BACKLOG: usize = 4096;

pub(crate) struct Listener {
    pub(crate) key: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) socket: TcpListener,
    pub(crate) monitor: Monitor,
    pub(crate) control: Control,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::Acceptor>,
}

/// What other threads have of a running source.
#[derive(Clone, Default)]
pub(crate) struct Control {
    pub(crate) flow: Arc<Flow>,
    stopped: Arc<AtomicBool>,
}

impl Control {
    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.flow.wake();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Or a restart would find the port taken by the last run's closed connections. Windows allows
    // that anyway, and there this option would let two listeners share a port.
    socket.set_reuse_address(cfg!(unix))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // Windows allows about 200, unless the number is negated, as its `SOMAXCONN_HINT` does.
    socket.listen(if cfg!(windows) { -(BACKLOG as i32) } else { BACKLOG as i32 })?;
    Ok(socket.into())
}

impl Listener {
    pub(crate) fn bind(key: &str, settings: &Settings) -> Result<Self, BoxError> {
        #[cfg(feature = "tls")]
        let tls = settings.tls.as_ref().map(crate::tls::Acceptor::new).transpose()?;
        let address = SocketAddr::new(settings.addr, settings.port);
        let socket = listen(address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })?;
        Ok(Self {
            key: key.into(),
            settings: settings.clone(),
            monitor: Monitor::new(socket.local_addr()?),
            control: Control::default(),
            socket,
            #[cfg(feature = "tls")]
            tls,
        })
    }

    pub(crate) fn set_up(&self, socket: TcpStream) -> io::Result<Stream> {
        socket.set_nonblocking(true)?;
        if !self.settings.keepalive.is_zero() {
            SockRef::from(&socket)
                .set_tcp_keepalive(&TcpKeepalive::new().with_time(self.settings.keepalive))?;
        }
        Ok(Stream {
            socket: Rc::new(socket),
            #[cfg(feature = "tls")]
            tls: self.tls.as_ref().map(crate::tls::Acceptor::accept).transpose()?,
        })
    }
}
