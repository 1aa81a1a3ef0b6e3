//! The limits of a server and of a stream.

use crate::*;

/// Records the length of each text.
#[plugin(manual)]
#[derive(Clone, Default)]
struct Lengths(Trace<usize>);

#[handlers]
impl Lengths {
    #[on_event]
    fn text(&mut self, text: &String) {
        self.0.push(text.len());
    }
}

fn sending_texts(settings: Settings, sink: &Sink) -> MainEngine {
    with(settings).plugin(sink.clone()).send_events::<String>("text").start().unwrap()
}

fn send(engine: &MainEngine, lengths: &[usize]) {
    lengths.iter().for_each(|&length| engine.publish("x".repeat(length)).send().unwrap());
}

/// Receives until there are `count`. Returns their lengths, and the log.
fn receive(settings: Settings, count: usize) -> (Vec<usize>, Vec<String>) {
    let (lengths, sink) = (Lengths::default(), Sink::open());
    let builder = with(settings).plugin(lengths.clone()).plugin(sink.clone());
    let receiver = builder.receive_events::<String>("text").start().unwrap();
    eventually(|| lengths.0.all().len() >= count || !sink.log.all().is_empty());
    receiver.close().unwrap();
    (lengths.0.all(), sink.log.all())
}

#[test]
#[ignore = "needs nats-server"]
fn waiting_events_arrive_though_together_they_are_more_than_the_server_will_buffer() {
    let server = Server::configured("max_payload: 2MB, max_pending: 4MB");
    let settings = |name| Settings { max_message_bytes: 2 << 20, ..server.settings(name) };
    let sender = sending_texts(settings("a"), &Sink::open());
    let lengths: Vec<_> = (0..40).map(|n| [1_900_000, 5, 700_000, 1_900_000][n % 4]).collect();
    send(&sender, &lengths);
    sender.close().unwrap();
    assert_eq!(receive(settings("b"), 40), (lengths, vec![]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_streams_limit_on_size_fails_only_an_event_that_cannot_fit_alone() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let early = sending_texts(server.settings("a"), &sink);
    Bare::new(&server).set_on_stream("text", "max_msg_size", 8192);
    let late = sending_texts(server.settings("a"), &sink);
    let lengths = [&[9000], &[120; 1000][..], &[8000]].concat();

    // It learns of the limit only when it has already taken the long one.
    send(&early, &lengths);
    let error = early.close().unwrap_err().to_string();
    assert!(error.contains("1 events were too long"), "{error}");
    assert!(sink.log.mentions(&["ERROR", "9002 bytes", "`max_msg_size`"]), "{:?}", sink.log.all());

    send(&late, &lengths);
    late.close().unwrap();
    assert_eq!(late.stats()["events-text"].failed, 1);
    assert_eq!(receive(server.settings("b"), 2002), (lengths[1..].repeat(2), vec![]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_failure_that_goes_on_is_logged_again_and_is_not_called_mended() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let bare = Bare::new(&server);
    let full = json!({ "name": "ek~text", "subjects": ["ek.event.text"], "max_msgs": 1, "discard": "new" });
    bare.api("STREAM.CREATE.ek~text", &full);
    bare.request("ek.event.text", "").unwrap();
    let sender = sending_texts(Settings { timeout: SHORT * 2, ..server.settings("a") }, &sink);
    send(&sender, &[1]);
    eventually(|| sink.log.all().len() >= 2);
    let log = sink.log.all();
    assert!(log.iter().all(|line| line.contains("maximum messages exceeded")), "{log:?}");

    bare.set_on_stream("text", "max_msgs", -1);
    eventually(|| sink.log.all().last().unwrap().contains("has a new connection"));
    sender.close().unwrap();
}

#[test]
#[ignore = "needs nats-server"]
fn an_operators_limits_on_pulls_are_kept_to() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let bare = Bare::new(&server);
    bare.api("STREAM.CREATE.ek~tick", &json!({ "name": "ek~tick", "subjects": ["ek.event.tick"] }));
    let config = json!({
        "durable_name": "b", "ack_policy": "all",
        "max_batch": 5, "max_expires": 1_000_000_000, "max_bytes": 1000,
    });
    bare.api(
        "CONSUMER.DURABLE.CREATE.ek~tick.b",
        &json!({ "stream_name": "ek~tick", "config": config }),
    );
    stored(&server, 0..3000);
    let _receiver = receiving(server.builder("b"), &sink);
    eventually(|| sink.prices.all().len() == 3000 || !sink.log.all().is_empty());
    assert_eq!(sink.log.all(), [""; 0]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_consumer_that_gives_only_headers_is_named_and_loses_nothing() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let (_receiver, bare) = (receiving(server.builder("b"), &sink), Bare::new(&server));
    bare.set_on_consumer("b", "headers_only", true.into());
    stored(&server, [1]);
    eventually(|| !sink.log.all().is_empty());
    assert!(sink.log.mentions(&["`headers_only`"]), "{:?}", sink.log.all());
    bare.set_on_consumer("b", "headers_only", false.into());
    assert_eq!(sink.awaits(1), [1]);
}
