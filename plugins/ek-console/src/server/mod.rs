//! The HTTP server. It has a thread of its own and sends no mail, so it answers whatever the plugins are doing.

mod access;
mod assets;
mod routes;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use ek_core::inspect::Inspector;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::recent::Recent;
use crate::settings::Settings;
use access::Access;
use routes::Site;

/// One more ends the oldest. So stalled browsers use few descriptors, and keep nobody out.
const MOST_CONNECTIONS: usize = 64;
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(10);
/// It allows for a slow reload.
const TIME_FOR_A_CONNECTION: Duration = Duration::from_secs(120);
const LONGEST_REQUEST: usize = 64 << 10;
/// How long it waits after `accept` has failed, as when the process is out of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);

/// It stops when it is dropped.
pub(crate) struct Server {
    link: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub(crate) fn start(
        settings: &Settings,
        token: u128,
        inspector: Inspector,
        recent: Arc<Mutex<Recent>>,
    ) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(settings.address)?;
        listener.set_nonblocking(true)?;
        let access = Access::new(settings, token);
        let link = format!("http://{}/{}/", reachable(listener.local_addr()?), access.token());
        let site = Arc::new(Site::new(access, settings.buttons, inspector, recent));

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("ek-console")
            .build()?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("ek-console".into()).spawn(move || {
            runtime.spawn(accept(listener, site.clone()));
            let _ = runtime.block_on(stopped);
            site.stop_watching();
            // A button's reload may be what is stopping the console, so that is not waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self { link, running: Some((stop, thread)) })
    }

    pub(crate) fn link(&self) -> &str {
        &self.link
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed.
            let _ = thread.join();
        }
    }
}

/// A browser cannot open an address that stands for all interfaces.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<tokio::task::JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(BACK_OFF).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(stream, site.clone())));
        // A request that has arrived is answered before later connections can push it out.
        tokio::task::yield_now().await;
    }
}

/// Answers one request.
async fn serve(stream: TcpStream, site: Arc<Site>) {
    let respond = |request: hyper::Request<_>| {
        let site = site.clone();
        async move { Ok::<_, Infallible>(site.respond(&request.into_parts().0).await) }
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_FOR_A_REQUEST)
        .max_buf_size(LONGEST_REQUEST)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service_fn(respond));
    // A failure concerns only that browser.
    let _ = tokio::time::timeout(TIME_FOR_A_CONNECTION, connection).await;
}
