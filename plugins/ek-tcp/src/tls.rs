//! TLS on a socket that never blocks.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use ek_core::BoxError;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};

use crate::Tls;

/// How many socket reads one connection gets in a turn, if none yields data.
const READS: usize = 16;

#[derive(Clone)]
pub(crate) struct Acceptor(Arc<ServerConfig>);

pub(crate) struct Session(Box<ServerConnection>);

fn pem<T: PemObject>(key: &str, path: &Path) -> Result<Vec<T>, String> {
    let read = || -> Result<Vec<T>, BoxError> {
        let text = std::fs::read_to_string(path)?;
        let all = T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes())
            .collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() { Err("it has no PEM section of that kind".into()) } else { Ok(all) }
    };
    read().map_err(|error| format!("`tls.{key}` {path:?}: {error}"))
}

impl Acceptor {
    pub(crate) fn new(tls: &Tls) -> Result<Self, BoxError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = match &tls.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for root in pem::<CertificateDer<'_>>("client_ca", path)? {
                    roots
                        .add(root)
                        .map_err(|error| format!("`tls.client_ca` {path:?}: {error}"))?;
                }
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
        };
        let key = pem::<PrivateKeyDer<'_>>("key", &tls.key)?.remove(0);
        let mut config = builder
            .with_single_cert(pem("cert", &tls.cert)?, key)
            .map_err(|error| format!("`tls.cert` and `tls.key`: {error}"))?;
        // A sender that closes with a ticket unread resets the connection, losing what it has yet to send.
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config)))
    }

    pub(crate) fn accept(&self) -> io::Result<Session> {
        ServerConnection::new(self.0.clone()).map(|it| Session(it.into())).map_err(io::Error::other)
    }
}

fn explained(error: rustls::Error) -> io::Error {
    let hint = match error {
        rustls::Error::InvalidCertificate(_) => {
            "; a client needs an X.509 v3 certificate with CA:FALSE that `client_ca` has signed"
        }
        _ => "",
    };
    io::Error::new(ErrorKind::InvalidData, format!("{error}{hint}"))
}

impl Session {
    /// As a socket's `read`. A failure of TLS is `InvalidData`, an end without TLS's own goodbye is
    /// `UnexpectedEof`, and `Interrupted` means that it has had its turn.
    pub(crate) fn read(&mut self, mut socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        for _ in 0..READS {
            // Its error stays until it is asked again, so data that came before it is read first.
            let processed = self.0.process_new_packets();
            self.flush(socket);
            match self.0.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) if self.0.is_handshaking() => {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        "the sender left during the handshake",
                    ));
                }
                outcome => return outcome,
            }
            processed.map_err(explained)?;
            self.0.read_tls(&mut socket)?;
        }
        Err(ErrorKind::Interrupted.into())
    }

    pub(crate) fn wants_write(&self) -> bool {
        self.0.wants_write()
    }

    pub(crate) fn say_goodbye(&mut self, socket: &TcpStream) {
        self.0.send_close_notify();
        self.flush(socket);
    }

    /// A socket that cannot be written shows why when it is read.
    fn flush(&mut self, mut socket: &TcpStream) {
        while self.0.wants_write() && self.0.write_tls(&mut socket).is_ok_and(|count| count > 0) {}
    }
}
