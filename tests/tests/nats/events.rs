use crate::*;

#[test]
#[ignore = "needs nats-server"]
fn events_cross_in_order_and_do_not_come_back() {
    let server = Server::start(&[]);
    let sharing = |name, sink: &Sink| {
        server.builder(name).plugin(sink.clone()).share_events::<Tick>("tick").start().unwrap()
    };
    let sinks = [(); 3].map(|()| Sink::open());
    let engines = [
        sharing("a", &sinks[0]),
        sharing("b", &sinks[1]),
        receiving(server.builder("c"), &sinks[2]),
    ];
    std::thread::scope(|scope| {
        scope.spawn(|| publish(&engines[0], (0..4000).step_by(2)));
        scope.spawn(|| publish(&engines[1], (1..4000).step_by(2)));
    });
    sinks.iter().for_each(|sink| drop(sink.awaits(4000)));
    engines.iter().for_each(|engine| engine.close().unwrap());
    for sink in sinks {
        let (even, odd): (Vec<_>, Vec<_>) =
            sink.prices.all().into_iter().partition(|it| it % 2 == 0);
        assert!(
            even.into_iter().eq((0..4000).step_by(2)) && odd.into_iter().eq((1..4000).step_by(2))
        );
    }
    assert_eq!(engines[0].stats()["events-tick"].accepted, 2000);
}

#[test]
#[ignore = "needs nats-server"]
fn every_event_arrives_once_though_the_server_is_killed() {
    let (mut server, sink) = (Server::start(&[]), Sink::open());
    let (sender, receiver) = (sending(server.builder("a")), receiving(server.builder("b"), &sink));
    std::thread::scope(|scope| {
        scope.spawn(|| publish(&sender, 0..200_000));
        for count in [10_000, 60_000, 110_000] {
            eventually(|| receiver.stats()["sink"].handled > count);
            server.kill();
            server.revive();
        }
    });
    sender.close().unwrap();
    sink.awaits(200_000);
    receiver.close().unwrap();
    assert!(sink.prices.all().into_iter().eq(0..200_000));
}

#[test]
#[ignore = "needs nats-server"]
fn a_slow_subscriber_leaves_events_in_the_stream_and_the_next_run_goes_on_from_there() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    stored(&server, 0..30_000);
    let receiver = receiving(server.builder("b"), &Sink { each_takes: SHORT / 2, ..sink.clone() });
    sink.awaits(3);
    receiver.close().unwrap();
    assert!(receiver.stats()["sink"].peak <= 16);

    let receiver = receiving(server.builder("b"), &sink);
    sink.awaits(30_000);
    receiver.close().unwrap();
    assert!(sink.prices.all().into_iter().eq(0..30_000));
}

#[test]
#[ignore = "needs nats-server"]
fn events_are_acknowledged_only_once_they_are_handled_and_one_that_panics_is_passed() {
    let (server, sink) = (Server::start(&[]), Sink { fragile: 9, ..Sink::default() });
    let (bare, watcher) = (Bare::new(&server), Trace::default());
    stored(&server, 600..700);
    let receiver = server
        .builder("b")
        .plugin(Log(watcher.clone()))
        .receive_events::<Tick>("tick")
        .start()
        .unwrap();
    eventually(|| watcher.mentions(&["until a plugin that handles them is running"]));
    receiver.add_plugin(sink.clone()).unwrap();
    sink.gate.await_arrivals(1);
    assert_eq!(bare.acknowledged("b"), 0);

    sink.gate.open();
    eventually(|| watcher.mentions(&["their events stay in the stream"]));
    receiver.revive("sink").unwrap();
    assert!(sink.awaits(99).into_iter().eq((600..700).filter(|&it| it != 666)));
    eventually(|| bare.acknowledged("b") > 0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_receivers_limit_is_for_each_event_and_not_for_those_that_travel_together() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let large = u64::MAX - 5000..u64::MAX;
    stored(&server, large.clone());
    let receiver =
        receiving(with(Settings { max_message_bytes: 4096, ..server.settings("b") }), &sink);
    eventually(|| sink.prices.all().len() == 5000 || sink.log.mentions(&["skipped"]));
    receiver.close().unwrap();
    assert!(sink.prices.all().into_iter().eq(large));
}

#[plugin(manual)]
struct Log(Trace);

#[handlers]
impl Log {
    #[on_event("eLog")]
    fn logged(&mut self, record: &ek_core::LogRecord) {
        self.0.push(record.to_string());
    }
}

#[test]
#[ignore = "needs nats-server"]
fn parcels_lost_on_their_way_are_fetched_in_order_and_those_dropped_are_reported() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let bare = Bare::new(&server);
    receiving(server.builder("b"), &sink).close().unwrap();
    (1..=5).for_each(|price| stored(&server, [price]));
    for _ in 0..2 {
        let pull = async_nats::Request::new().inbox(bare.1.new_inbox()).payload("1".into());
        bare.0.block_on(bare.1.send_request("$JS.API.CONSUMER.MSG.NEXT.ek~tick.b", pull)).unwrap();
    }
    bare.request("$JS.API.STREAM.MSG.DELETE.ek~tick", r#"{"seq":4}"#).unwrap();
    let receiver = receiving(server.builder("b"), &sink);
    assert_eq!(sink.awaits(4), [1, 2, 3, 5]);
    receiver.close().unwrap();
    assert!(sink.log.mentions(&["ERROR", "dropped its messages 4 to 4"]), "{:?}", sink.log.all());
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_that_is_deleted_is_made_again() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let brisk = |name| with(Settings { timeout: SHORT * 2, ..server.settings(name) });
    let (sender, _receiver) = (sending(brisk("a")), receiving(brisk("b"), &sink));
    publish(&sender, [1]);
    sink.awaits(1);
    Bare::new(&server).request("$JS.API.STREAM.DELETE.ek~tick", "").unwrap();
    publish(&sender, [2]);
    assert_eq!(sink.awaits(2), [1, 2]);
}

#[test]
#[ignore = "needs nats-server"]
fn without_a_server_publishers_wait_and_a_close_says_what_is_lost() {
    let mut server = Server::start(&[]);
    let sender = sending(with(Settings { timeout: SHORT * 2, ..server.settings("a") }));
    server.kill();
    let accepted = (0..100_000)
        .take_while(|&price| sender.publish(Tick { price }).timeout(SHORT).send().is_ok())
        .count();
    assert!(accepted < 4000, "{accepted}");
    let error = sender.close().unwrap_err().to_string();
    assert!(error.contains(&format!("has not confirmed the last {accepted} events")), "{error}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_receiver_needs_a_name_that_no_other_has() {
    let server = Server::start(&[]);
    let _first = receiving(server.builder("b"), &Sink::open());
    for (name, words) in
        [(Some("b".into()), "another engine is receiving"), (None, "needs a `name`")]
    {
        let builder = with(Settings { name, ..server.settings("") });
        let error = builder.receive_events::<Tick>("tick").start().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_oversized_event_fails_alone_at_either_end() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let _receiver =
        receiving(with(Settings { max_message_bytes: 4096, ..server.settings("b") }), &sink);
    let padded = format!(r#"{{"price":{}1}}"#, " ".repeat(5000));
    let parcel = format!(r#"{{"v":1,"origin":"x","first":0,"events":[{padded},{{"price":2}}]}}"#);
    Bare::new(&server).request("ek.event.tick", &parcel).unwrap();
    assert_eq!(sink.awaits(1), [2]);
    eventually(|| sink.log.mentions(&["skipped an event", "the limit is 4096"]));

    let sender =
        server.builder("a").plugin(sink.clone()).send_events::<String>("text").start().unwrap();
    [1 << 20, 1].into_iter().for_each(|size| sender.publish("x".repeat(size)).send().unwrap());
    sender.close().unwrap();
    let stats = &sender.stats()["events-text"];
    assert_eq!((stats.failed, stats.handled), (1, 1));
    assert!(sink.log.mentions(&["the event cannot cross", "has room for"]));
}

/// Restarts the server, and has all that is in the stream expire meanwhile.
fn expire_across_a_restart(server: &mut Server) {
    let bare = Bare::new(server);
    let mut config = bare.stream("tick")["config"].take();
    config["max_age"] = 1_000_000_000.into();
    config["duplicate_window"] = 1_000_000_000.into();
    // The server writes a consumer's state down after a moment.
    std::thread::sleep(SHORT);
    bare.api("STREAM.UPDATE.ek~tick", &config);
    server.kill();
    std::thread::sleep(Duration::from_secs(1));
    server.revive();
    let bare = Bare::new(server);
    eventually(|| bare.stream("tick")["state"]["messages"] == 0);
    bare.set_on_stream("tick", "max_age", 0);
}

fn errors(sink: &Sink) -> Vec<String> {
    sink.log.all().into_iter().filter(|line| line.starts_with("ERROR")).collect()
}

#[test]
#[ignore = "needs nats-server"]
fn events_that_expired_before_a_receiver_had_taken_any_are_reported() {
    let (mut server, sink) = (Server::start(&[]), Sink::open());
    receiving(server.builder("b"), &sink).close().unwrap();
    (1..=2).for_each(|price| stored(&server, [price]));
    expire_across_a_restart(&mut server);
    for price in [3, 4] {
        stored(&server, [price]);
        let receiver = receiving(server.builder("b"), &sink);
        eventually(|| sink.prices.all().contains(&price));
        receiver.close().unwrap();
    }
    assert_eq!(errors(&sink).len(), 1);
    assert!(sink.log.mentions(&["dropped its messages 1 to 2"]), "{:?}", sink.log.all());
}

#[test]
#[ignore = "needs nats-server"]
fn events_that_expired_after_the_server_had_handed_them_out_are_reported() {
    let (mut server, sink) = (Server::start(&[]), Sink::default());
    (1..=3).for_each(|price| stored(&server, [price]));
    let receiver = receiving(server.builder("b"), &sink);
    eventually(|| Bare::new(&server).consumer("b")["delivered"]["stream_seq"] == 3);
    sink.gate.await_arrivals(1);
    expire_across_a_restart(&mut server);
    sink.gate.open();
    stored(&server, [4]);
    assert_eq!(sink.awaits(2), [1, 4]);
    receiver.close().unwrap();
    assert_eq!(errors(&sink).len(), 1);
    assert!(sink.log.mentions(&["dropped its messages 2 to 3"]), "{:?}", sink.log.all());
}

#[test]
#[ignore = "needs nats-server"]
fn a_gap_in_a_senders_numbers_is_reported_after_a_run_that_left_no_bookmark() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let bare = Bare::new(&server);
    let store = |first: u64| {
        let parcel =
            json!({ "v": 1, "origin": "x", "first": first, "events": [{ "price": first }] });
        bare.request("ek.event.tick", &parcel.to_string()).unwrap();
    };
    receiving(server.builder("b"), &sink).close().unwrap();
    (0..3).for_each(store);
    let pull = async_nats::Request::new().inbox(bare.1.new_inbox()).payload("1".into());
    bare.0.block_on(bare.1.send_request("$JS.API.CONSUMER.MSG.NEXT.ek~tick.b", pull)).unwrap();
    bare.api("STREAM.PURGE.ek~tick", &Value::Null);
    store(3);
    let receiver = receiving(server.builder("b"), &sink);
    assert_eq!(sink.awaits(1), [3]);
    receiver.close().unwrap();
    // A server from 2.10 on counts the one that it had handed out as acknowledged.
    let log = &sink.log;
    assert!(
        log.mentions(&["may have dropped events 0 to 2"]) || log.mentions(&["its messages 1 to 3"]),
        "{:?}",
        log.all()
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_close_keeps_what_an_operator_has_changed() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let (receiver, bare) = (receiving(server.builder("b"), &sink), Bare::new(&server));
    bare.set_on_consumer("b", "max_ack_pending", 77.into());
    receiver.close().unwrap();
    assert_eq!(bare.consumer("b")["config"]["max_ack_pending"], 77);
}

#[test]
#[ignore = "needs nats-server"]
fn what_the_first_release_stored_is_taken_up_where_it_stopped() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let bare = Bare::new(&server);
    let stream = json!({ "name": "ek~tick", "subjects": ["ek.event.tick"], "num_replicas": 1 });
    bare.api("STREAM.CREATE.ek~tick", &stream);
    let config = json!({
        "durable_name": "b", "description": r#"{"x7":1}"#, "ack_policy": "all", "ack_wait": 1_000_000_000,
    });
    let consumer = json!({ "stream_name": "ek~tick", "config": config });
    bare.api("CONSUMER.DURABLE.CREATE.ek~tick.b", &consumer);
    let parcel = r#"{"v":1,"origin":"x7","first":0,"events":[{"price":1},{"price":2}]}"#;
    bare.request("ek.event.tick", parcel).unwrap();
    stored(&server, [3]);
    let receiver = receiving(server.builder("b"), &sink);
    assert_eq!(sink.awaits(2), [2, 3]);
    receiver.close().unwrap();
    assert_eq!(sink.log.all(), [""; 0]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_domain_is_the_one_that_is_named() {
    let (server, sink) = (Server::configured("jetstream { domain: hub }"), Sink::open());
    let start = |domain: &str| {
        let (builder, _file) =
            from_file(&format!("url = '{}'\nname = 'b'\ndomain = '{domain}'", server.url()));
        builder.plugin(sink.clone()).receive_events::<Tick>("tick").start()
    };
    let error = start("rim").unwrap_err().to_string();
    assert!(error.contains("the domain \"rim\"") && !error.contains("-js"), "{error}");
    let receiver = start("hub").unwrap();
    stored(&server, [1]);
    assert_eq!(sink.awaits(1), [1]);
    receiver.close().unwrap();
}

#[test]
#[ignore = "needs nats-server"]
fn only_a_server_without_jetstream_is_told_to_have_it() {
    let error = |server: &Server| {
        server.builder("a").send_events::<Tick>("tick").start().unwrap_err().to_string()
    };
    assert!(error(&Server::start(&["-js=false"])).contains("`-js`"));

    let server = Server::start(&[]);
    let rival = json!({ "name": "rival", "subjects": ["ek.event.*"] });
    Bare::new(&server).api("STREAM.CREATE.rival", &rival);
    let error = error(&server);
    assert!(error.contains("overlap") && !error.contains("-js"), "{error}");
}
