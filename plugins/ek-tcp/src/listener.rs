//! A bound port, and the ways to run it: as a plugin's producer, or on a thread of its own.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ek_core::{BoxError, Ctx, Level, SendCall};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::connection::Stream;
use crate::decoder::Decoder;
use crate::flow::Flow;
use crate::{Monitor, Rejected, Settings, server};

/// A second instance would open a second port, or fail to.
pub(crate) fn refuse_pool(ctx: &ek_core::PluginContext) -> Result<(), BoxError> {
    match ctx.instance() {
        0 => Ok(()),
        _ => Err("a source has one port, so it cannot be a pool; make its subscriber one".into()),
    }
}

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
    // Or a restart would find the port taken by the last run's closed connections.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG as i32)?;
    Ok(socket.into())
}

impl Listener {
    pub(crate) fn bind(key: &str, settings: &Settings) -> Result<Self, BoxError> {
        #[cfg(feature = "tls")]
        let tls = settings.tls.as_ref().map(crate::tls::Acceptor::new).transpose()?;
        let address = SocketAddr::new(settings.addr, settings.port);
        let socket =
            listen(address).map_err(|error| format!("cannot listen on {address}: {error}"))?;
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

    /// Serves as a producer of the plugin. Of each reason's rejections, the 1st, 2nd, 4th and so on are logged.
    pub(crate) fn produce<P: 'static, D: Decoder>(
        self,
        ctx: &Ctx<P>,
        decoder: impl Fn() -> D + Send + 'static,
        publish: fn(&Ctx<P>, Result<D::Item, Rejected>) -> SendCall,
    ) {
        ctx.spawn(move |producer| {
            let (control, token) = (self.control.clone(), producer.stop_token().clone());
            producer.stop_token().on_stop(move || {
                // Looking is what lets a producer send on, however long the subscribers take.
                if token.is_stopped() {
                    control.stop();
                }
            });
            let monitor = self.monitor.clone();
            server::serve(self, decoder, move |output| {
                if let Err(rejected) = &output {
                    let count = monitor.count(|it| it.rejected[&rejected.reason]);
                    if count.is_power_of_two() {
                        producer
                            .log(Level::Warn, format_args!("rejected {rejected} ({count} so far)"));
                    }
                }
                Ok(publish(&producer, output).send()?)
            })
        });
    }
}
