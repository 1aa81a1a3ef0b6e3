use std::sync::Arc;

use ek_tcp::Tls;
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::*;

type Identity = CertifiedKey<KeyPair>;

fn identity() -> Identity {
    generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

fn secure(server: &Identity, client_ca: Option<&Identity>) -> (TcpSource, SocketAddr) {
    let folder = tempfile::tempdir().unwrap();
    let save = |name, text: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        path
    };
    let (cert, key) =
        (save("cert", server.cert.pem()), save("key", server.signing_key.serialize_pem()));
    let tls = Tls { cert, key, client_ca: client_ca.map(|it| save("ca", it.cert.pem())) };
    alone(Settings { tls: Some(tls), tcp_recv_bytes: 1000, ..any_port() })
}

fn client(
    address: SocketAddr,
    server: &Identity,
    own: Option<&Identity>,
) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone()).unwrap();
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
    let config = match own {
        Some(own) => config
            .with_client_auth_cert(
                vec![own.cert.der().clone()],
                own.signing_key.serialize_der().try_into().unwrap(),
            )
            .unwrap(),
        None => config.with_no_client_auth(),
    };
    StreamOwned::new(
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap(),
        send(address, ""),
    )
}

#[test]
fn frames_come_through_tls_while_another_sender_stalls_its_handshake() {
    let server = identity();
    let (source, address) = secure(&server, None);
    let _stalled = send(address, [22, 3]);
    let mut sender = client(address, &server, None);
    let lines: Vec<_> = (0..5000).map(|n| format!("line {n}")).collect();
    sender
        .write_all((lines.join("\n") + "\nunended").as_bytes())
        .and_then(|()| sender.flush())
        .unwrap();
    assert!(take(&source, 5000) == lines);
    sender.conn.send_close_notify();
    sender.flush().unwrap();
    assert_eq!(take(&source, 1), ["unended"]);
}

#[test]
fn plain_text_and_a_stream_cut_short_are_rejected() {
    let server = identity();
    let (source, address) = secure(&server, None);
    let _plain = send(address, "hello there\n");
    assert_eq!(take(&source, 1), ["!tls"]);
    client(address, &server, None).write_all(b"whole\npart").unwrap();
    assert_eq!(take(&source, 2), ["whole", "!cut_off"]);
}

#[test]
fn with_a_client_ca_only_its_clients_are_heard() {
    let (server, friend) = (identity(), identity());
    let (source, address) = secure(&server, Some(&friend));
    for (own, outcome) in [(None, "!tls"), (Some(&identity()), "!tls"), (Some(&friend), "hello")] {
        let mut sender = client(address, &server, own);
        let _ = sender.write_all(b"hello\n");
        assert_eq!(take(&source, 1), [outcome]);
    }
}

#[test]
fn a_missing_file_is_named() {
    let tls = Tls { cert: "absent.crt".into(), key: "absent.key".into(), client_ca: None };
    let error =
        TcpSource::new(Settings { tls: Some(tls), ..any_port() }).start("test").unwrap_err();
    let cause = std::fs::read("absent.key").unwrap_err();
    assert_eq!(error.to_string(), format!("`tls.key` \"absent.key\": {cause}"));
}
