use ek_nats::Tls;

use crate::*;

#[test]
#[ignore = "needs nats-server"]
fn only_what_is_exported_is_reachable_and_a_name_is_no_wildcard() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let names = ["*", ">", "a.b", "a%2Eb", "$JS.API é"];
    let exporter = names
        .iter()
        .fold(server.builder("a.>").with::<Machine>().plugin(sink.clone()), |builder, name| {
            builder.export::<dyn Calc>(name).receive_events::<Tick>(name)
        });
    let (_exporter, bare) = (exporter.start().unwrap(), Bare::new(&server));
    let call = |subject: &str| bare.request(subject, r#"{"v":1,"args":[1,2]}"#);
    for token in ["%2A", "%3E", "a%2Eb", "a%252Eb", "%24JS%2EAPI%20%C3%A9"] {
        assert_eq!(call(&format!("ek.call.{token}.add")).unwrap(), r#"{"v":1,"ok":3}"#);
    }
    for subject in [
        "ek.call.calc.add",
        "ek.call.a.b.add",
        "ek.call.machine.add",
        "ek.call.nats.settings",
        "ek.event.tick",
        "other.call.%2A.add",
    ] {
        assert_eq!(call(subject), None, "{subject}");
    }
    let importer =
        server.builder("b").import::<dyn Calc>("a.b").send_events::<Tick>("*").start().unwrap();
    assert_eq!(importer.get::<dyn Calc>().unwrap().add(1, 2).wait(), Ok(3));
    publish(&importer, [5]);
    assert_eq!(sink.awaits(1), [5]);
}

fn configured(text: &str) -> Result<(MainEngine, Sink), PluginError> {
    let ((builder, _file), sink) = (from_file(text), Sink::open());
    let builder = builder.plugin(sink.clone());
    Ok((builder.with::<Machine>().export::<dyn Calc>("calc").start()?, sink))
}

#[test]
fn a_mistake_in_the_settings_is_named_and_no_secret_is() {
    for (text, words) in [
        ("url = 'nats://me:31337@host'", "takes no credentials"),
        ("url = 'http://host/31337'", "must be like"),
        ("user = 'me'\npassword = 31337", "line 3: in `[plugins.nats]`, expected a string"),
        ("token = s31337", "line 2"),
        ("pasword = '31337'", "unknown key \"pasword\""),
        ("password = '31337'", "go together"),
        ("user = 'me'\npassword = '31337'\ntoken = '31337'", "only one"),
        ("namespace = ''", "1 to 100 bytes"),
        ("timeout = '0s'", "100ms to 1h"),
        ("credentials_file = 'absent.creds'", "absent.creds\": "),
        ("tls.ca = 'absent.pem'", "absent.pem"),
        ("nkey = 'S31337'", "`nkey` is not the seed"),
        ("nkey_file = 'absent.nk'", "absent.nk\": "),
        ("nkey = '31337'\ntoken = '31337'", "only one"),
        ("domain = 'a.>'", "`domain`"),
        ("replicas = 0", "from 1 to 5"),
    ] {
        let error = format!("{0} {0:?}", configured(text).err().unwrap());
        assert!(error.contains(words) && !error.contains("31337"), "{error}");
    }
    let settings = Settings { password: Some("31337".into()), ..Settings::default() };
    assert!(!format!("{settings:?}").contains("31337"));
}

#[test]
#[ignore = "needs nats-server"]
fn credentials_come_from_the_file_and_stay_out_of_the_log() {
    let logins: [(&[&str], _); 2] = [
        (&["--user", "me", "--pass", "sesame"], "user = 'me'\npassword = 'sesame'"),
        (&["--auth", "sesame"], "token = 'sesame'"),
    ];
    for (arguments, login) in logins {
        let mut server = Server::start(arguments);
        let text = format!("url = '{}'\n{login}", server.url());
        let error = configured(&text.replace("sesame", "sesame2")).err().unwrap().to_string();
        assert!(error.contains("authorization violation") && !error.contains("sesame"), "{error}");
        let (_engine, sink) = configured(&text).unwrap();
        server.kill();
        server.revive();
        eventually(|| sink.log.mentions(&["has a new connection"]));
        assert!(!sink.log.mentions(&["sesame"]));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_nkey_seed_logs_in_however_its_file_was_saved() {
    let [user, stranger] = [(); 2].map(|()| nkeys::KeyPair::new_user());
    let users = format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key());
    let server = Server::configured(&users);
    let start = |login: String| configured(&format!("url = '{}'\n{login}", server.url()));
    let (seed, file) = (user.seed().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, format!("\u{feff}{seed}\r\n\r\n")).unwrap();
    start(format!("nkey = '{seed}'")).unwrap();
    start(format!("nkey_file = {:?}", file.path())).unwrap();
    let error = start(format!("nkey = '{}'", stranger.seed().unwrap())).err().unwrap().to_string();
    assert!(error.contains("authorization violation"), "{error}");
}

#[test]
#[ignore = "needs nats-server"]
fn tls_is_verified_both_ways_and_never_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    for name in ["server", "client"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(path(name), made.cert.pem()).unwrap();
        std::fs::write(path(&format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    let (cert, key, ca) = (path("server"), path("server.key"), path("client"));
    let server =
        Server::start(&["--tlsverify", "--tlscert", &cert, "--tlskey", &key, "--tlscacert", &ca]);
    let right = Tls {
        ca: Some(cert.into()),
        cert: Some(ca.clone().into()),
        key: Some(path("client.key").into()),
    };
    let secure = |server: &Server, tls: &Tls| {
        with(Settings { tls: Some(tls.clone()), ..server.settings("a") })
    };
    let _exporter = exporting(secure(&server, &right));
    let (_importer, calc) = importing(secure(&server, &right));
    assert_eq!(calc.add(1, 2).wait(), Ok(3));

    let (stranger, anonymous) = (
        Tls { ca: Some(ca.into()), ..right.clone() },
        Tls { cert: None, key: None, ..right.clone() },
    );
    for (server, tls) in
        [(&server, &stranger), (&server, &anonymous), (&Server::start(&[]), &right)]
    {
        let error = secure(server, tls).import::<dyn Calc>("calc").start().unwrap_err().to_string();
        assert!(error.contains("cannot connect to nats://127.0.0.1"), "{error}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_exporter_that_may_not_subscribe_does_not_start() {
    let user = r#"{ user: me, password: sesame, permissions: { subscribe: "_INBOX.>" } }"#;
    let server = Server::configured(&format!("authorization {{ users: [{user}] }}"));
    let text = format!("url = '{}'\nuser = 'me'\npassword = 'sesame'", server.url());
    let error = configured(&text).err().unwrap().to_string();
    assert!(error.contains("Permissions Violation"), "{error}");
}
