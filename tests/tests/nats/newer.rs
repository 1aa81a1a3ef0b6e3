//! What needs a server of version 2.10 or later.

use crate::*;

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_server_that_begins_with_tls_can_be_used() {
    let folder = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let server = Server::configured(&format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, handshake_first: true }}"
    ));
    let start = |more: &str| {
        let (builder, _file) =
            from_file(&format!("url = '{}'\ntls.ca = {cert:?}\n{more}", server.url()));
        builder.with::<Machine>().export::<dyn Calc>("calc").start()
    };
    let error = start("timeout = '400ms'").unwrap_err().to_string();
    assert!(error.contains("`tls_first`"), "{error}");
    start("tls_first = true").unwrap().close().unwrap();
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn an_operators_description_stays_and_the_bookmark_still_holds() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let (receiver, bare) = (receiving(server.builder("b"), &sink), Bare::new(&server));
    bare.set_on_consumer("b", "description", "the desk".into());
    bare.set_on_consumer("b", "metadata", json!({ "owner": "ops" }));
    let parcel = r#"{"v":1,"origin":"x7","first":0,"events":[{"price":1}]}"#;
    bare.request("ek.event.tick", parcel).unwrap();
    sink.awaits(1);
    receiver.close().unwrap();
    let config = bare.consumer("b")["config"].take();
    assert_eq!(
        (&config["description"], &config["metadata"]["owner"]),
        (&json!("the desk"), &json!("ops"))
    );
    let bookmark = r#"{"v":1,"received":1,"deliveries":1,"next":{"x7":1}}"#;
    assert!(wire::FORMAT.contains(bookmark));
    assert_eq!(config["metadata"]["ek.bookmark"], bookmark);

    bare.request("ek.event.tick", &parcel.replace("]}", r#",{"price":2}]}"#)).unwrap();
    let _receiver = receiving(server.builder("b"), &sink);
    assert_eq!(sink.awaits(2), [1, 2]);
}
