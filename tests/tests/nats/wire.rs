//! Version 1 of the format. These samples never change, since streams keep them.

use futures::StreamExt;

use crate::*;

pub const FORMAT: &str = include_str!("../../../docs/nats-wire.md");
const REQUEST: &str = r#"{"v":1,"timeout_ms":5000,"args":[40,2]}"#;
const REPLY: &str = r#"{"v":1,"ok":42}"#;
const NOTICE: &str = r#"{"v":1,"notice":true,"timeout_ms":2500,"args":7}"#;
const ACKNOWLEDGED: &str = r#"{"v":1,"ok":null}"#;
const REFUSED: &str = r#"{"v":1,"error":{"kind":"invalid","detail":"one is a request and the other a notice","expected":"notice note(u64)"}}"#;
const SHARED: &str = r#"{"v":1,"replies":[[41,42],[42,null]]}"#;
const BOOKMARK: &str = r#"{"x7":2}"#;
const PARCEL: &str = r#"{"v":1,"origin":"x7","first":0,"events":[{"price":1},{"price":2}]}"#;

#[test]
fn the_docs_show_these_samples() {
    for sample in [REQUEST, REPLY, NOTICE, ACKNOWLEDGED, REFUSED, SHARED, PARCEL, BOOKMARK] {
        assert!(FORMAT.contains(sample), "{sample}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_exporter_answers_the_samples_and_a_bad_call_fails_alone() {
    let server = Server::start(&[]);
    let (_exporter, _, gate) =
        exporting(with(Settings { max_message_bytes: 4096, ..server.settings("a") }));
    gate.open();
    let bare = Bare::new(&server);
    let deep = format!(r#"{{"v":1,"args":{}{}}}"#, "[".repeat(2000), "]".repeat(2000));
    for (body, words) in [
        ("", "EOF"),
        ("\u{0}\n", "expected value"),
        (r#"{"v":2,"args":[1,2]}"#, "version 2"),
        (r#"{"v":1}"#, "missing field `args`"),
        (r#"{"v":1,"args":[1,2],"timeout":1}"#, "unknown field `timeout`"),
        (r#"{"v":1,"args":[1,2,3]}"#, "trailing"),
        (&deep, "invalid type"),
        (&" ".repeat(4097), "the limit is 4096"),
    ] {
        let answer = bare.request("ek.call.calc.add", body).unwrap();
        assert!(answer.contains(r#""kind":"invalid""#) && answer.contains(words), "{answer}");
    }
    assert_eq!(bare.request("ek.call.calc.add", REQUEST).unwrap(), REPLY);
    assert_eq!(bare.request("ek.call.calc.note", NOTICE).unwrap(), ACKNOWLEDGED);
    assert_eq!(bare.request("ek.call.calc.note", REQUEST).unwrap(), REFUSED);
}

#[test]
#[ignore = "needs nats-server"]
fn an_importer_sends_the_samples() {
    let server = Server::start(&[]);
    let ((importer, calc), bare) = (importing(server.builder("b")), Bare::new(&server));
    let mut calls = bare.subscribe("ek.call.calc.*");
    let mut answer = |body: &'static str| {
        let call = block_on(calls.next()).unwrap();
        block_on(bare.1.publish(call.reply.unwrap(), body.into())).unwrap();
        (call.subject.to_string(), String::from_utf8(call.payload.into()).unwrap())
    };
    let ask = begun(calc.add(40, 2));
    let (subject, body) = answer(REPLY);
    let timeout =
        serde_json::from_str::<serde_json::Value>(&body).unwrap()["timeout_ms"].to_string();
    assert_eq!((&*subject, &*body.replace(&timeout, "5000")), ("ek.call.calc.add", REQUEST));
    assert_eq!(block_on(ask), Ok(42));

    let ask = begun(calc.add(40, 2));
    answer("junk");
    assert!(block_on(ask).unwrap_err().to_string().contains("the answer cannot be read"));

    calc.note(7).send().unwrap();
    assert_eq!(answer(ACKNOWLEDGED).1, NOTICE);
    importer.close().unwrap();
}

#[test]
#[ignore = "needs nats-server"]
fn a_receiver_takes_the_sample_once_and_a_bad_event_fails_alone() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let receiver =
        server.builder("b").plugin(sink.clone()).receive_events::<Tick>("tick").start().unwrap();
    let mixed =
        r#"{"v":1,"origin":"x7","first":1,"events":[{"price":2},{"price":"a\nb"},{"price":3}]}"#;
    let bare = Bare::new(&server);
    for body in [PARCEL, PARCEL, "junk", &PARCEL.replace(":1,\"o", ":2,\"o"), mixed] {
        bare.request("ek.event.tick", body).unwrap();
    }
    sink.awaits(3);
    receiver.close().unwrap();
    assert_eq!((sink.prices.all(), bare.acknowledged("b")), (vec![1, 2, 3], 5));
    for words in [
        ["message 3 of", "expected"],
        ["message 4 of", "version 2"],
        ["an event in message 5", "expected u64"],
    ] {
        assert!(sink.log.mentions(&words), "{:?}", sink.log.all());
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_sender_writes_the_sample() {
    let server = Server::start(&[]);
    let (sender, bare) =
        (server.builder("a").send_events::<Tick>("tick").start().unwrap(), Bare::new(&server));
    let mut parcels = bare.subscribe("ek.event.tick");
    publish(&sender, [1]);
    let parcel = block_on(parcels.next()).unwrap();
    let id = parcel.headers.unwrap().get("Nats-Msg-Id").unwrap().to_string();
    let body = String::from_utf8(parcel.payload.into())
        .unwrap()
        .replace(id.strip_suffix(":0").unwrap(), "x7");
    assert_eq!(body, PARCEL.replace(r#",{"price":2}"#, ""));
}

#[test]
#[ignore = "needs nats-server and nats-py"]
fn the_python_client_in_the_docs_calls_a_service() {
    let server = Server::start(&[]);
    let _exporter = exporting(server.builder("a"));
    let script = FORMAT.split("```python").nth(1).and_then(|it| it.split("```").next()).unwrap();
    let output =
        std::process::Command::new("python3").args(["-c", script, &server.url()]).output().unwrap();
    assert_eq!(output.stdout, b"42\n", "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs nats-server"]
fn a_receiver_goes_on_from_the_sample_bookmark() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let start =
        || server.builder("b").plugin(sink.clone()).receive_events::<Tick>("tick").start().unwrap();
    let (receiver, bare) = (start(), Bare::new(&server));
    bare.request("ek.event.tick", PARCEL).unwrap();
    sink.awaits(2);
    receiver.close().unwrap();
    let info = bare.request("$JS.API.CONSUMER.INFO.ek~tick.b", "").unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&info).unwrap()["config"]["description"],
        BOOKMARK
    );

    bare.request("ek.event.tick", &PARCEL.replace("]}", r#",{"price":3}]}"#)).unwrap();
    let _receiver = start();
    assert_eq!(sink.awaits(3), [1, 2, 3]);
}

#[test]
#[ignore = "needs nats-server"]
fn replies_share_a_message_only_for_a_caller_that_numbers_its_subjects() {
    let server = Server::start(&[]);
    let (_exporter, bare) = (exporting(server.builder("a")), Bare::new(&server));
    let mut answers = bare.subscribe("_INBOX.x7.*");
    for (mark, may_share) in [("", false), ("~", true)] {
        let (mut replies, mut messages) = (Vec::new(), 0);
        for number in 0..500u64 {
            let body = json!({ "v": 1, "timeout_ms": 60_000, "args": [number, 500] }).to_string();
            let to = format!("_INBOX.x7.{mark}{number}");
            block_on(bare.1.publish_with_reply("ek.call.calc.gather", to, body.into())).unwrap();
        }
        while replies.len() < 500 {
            let message = block_on(answers.next()).unwrap();
            assert!(message.payload.len() <= 4096);
            messages += 1;
            let number = message.subject.rsplit(['.', '~']).next().unwrap().parse().unwrap();
            let answer: Value = serde_json::from_slice(&message.payload).unwrap();
            let alone = |_| vec![(number, answer["ok"].as_u64().unwrap())];
            let shared = serde_json::from_value(answer["replies"].clone());
            replies.extend(shared.unwrap_or_else(alone));
        }
        replies.sort_unstable();
        assert!(replies.into_iter().eq((0..500u64).map(|number| (number, number))));
        assert!(may_share || messages == 500);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_importer_reads_the_shared_sample() {
    let server = Server::start(&[]);
    let ((_importer, calc), bare) = (importing(server.builder("b")), Bare::new(&server));
    let mut calls = bare.subscribe("ek.call.calc.*");
    let (sum, inverse) = (begun(calc.add(40, 2)), begun(calc.invert(None)));
    let to = [(); 2].map(|()| block_on(calls.next()).unwrap().reply.unwrap());
    let [first, second] = to.each_ref().map(|it| it.split_once(".~").unwrap().1);
    let body =
        SHARED.replace("[41,", &format!("[{first},")).replace("[42,", &format!("[{second},"));
    block_on(bare.1.publish(to[0].clone(), body.into())).unwrap();
    assert_eq!((block_on(sum), block_on(inverse)), (Ok(42), Ok(None)));
}
