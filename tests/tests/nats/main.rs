//! ek-nats, against a real server on loopback: `cargo test --workspace --all-features --test nats -- --include-ignored`.

mod cluster;
mod events;
mod limits;
mod newer;
mod security;
mod services;
mod wire;

use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{Cause, EngineBuilder};
use ek_nats::{OverNats, Settings};
use ek_tests::nats::*;
use ek_tests::*;
use futures::executor::block_on;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const SHORT: Duration = Duration::from_millis(400);

/// An exporter of `Calc`, what its provider has seen, and its gate.
fn exporting(builder: EngineBuilder) -> (MainEngine, Trace<u64>, Gate) {
    let machine = Machine::default();
    let (seen, gate) = (machine.seen.clone(), machine.gate.clone());
    (builder.plugin(machine).export::<dyn Calc>("calc").start().unwrap(), seen, gate)
}

fn importing(builder: EngineBuilder) -> (MainEngine, CalcRef) {
    let engine = builder.import::<dyn Calc>("calc").start().unwrap();
    let calc = engine.get::<dyn Calc>().unwrap();
    (engine, calc)
}

#[derive(Serialize, Deserialize)]
struct Tick {
    price: u64,
}

/// Takes ticks and the log. It panics at 666, as often as it is `fragile`.
#[plugin(manual, on_panic = quarantine)]
#[derive(Clone, Default)]
struct Sink {
    gate: Gate,
    prices: Trace<u64>,
    log: Trace,
    fragile: u32,
    each_takes: Duration,
}

#[handlers]
impl Sink {
    fn open() -> Self {
        let sink = Self::default();
        sink.gate.open();
        sink
    }

    #[on_event]
    fn tick(&mut self, tick: &Tick) {
        self.gate.pass();
        std::thread::sleep(self.each_takes);
        if tick.price == 666 && self.fragile > 0 {
            self.fragile -= 1;
            panic!("666");
        }
        self.prices.push(tick.price);
    }

    #[on_event("eLog")]
    fn logged(&mut self, record: &ek_core::LogRecord) {
        self.log.push(record.to_string());
    }

    fn awaits(&self, count: usize) -> Vec<u64> {
        eventually(|| self.prices.all().len() >= count);
        self.prices.all()
    }
}

fn receiving(builder: EngineBuilder, sink: &Sink) -> MainEngine {
    builder.plugin(sink.clone()).receive_events::<Tick>("tick").start().unwrap()
}

fn sending(builder: EngineBuilder) -> MainEngine {
    builder.send_events::<Tick>("tick").start().unwrap()
}

fn stored(server: &Server, prices: impl IntoIterator<Item = u64>) {
    let sender = sending(server.builder("sender"));
    publish(&sender, prices);
    sender.close().unwrap();
}

/// A builder that has read these lines of `[plugins.nats]`. It needs the file until it starts.
fn from_file(text: &str) -> (EngineBuilder, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[plugins.nats]\n{text}")).unwrap();
    (MainEngine::builder().config_file(file.path()), file)
}

fn publish(engine: &MainEngine, prices: impl IntoIterator<Item = u64>) {
    prices.into_iter().for_each(|price| engine.publish(Tick { price }).send().unwrap());
}

/// A client that knows nothing of ek-nats.
struct Bare(tokio::runtime::Runtime, async_nats::Client);

impl Bare {
    fn new(server: &Server) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let client = runtime.block_on(async_nats::connect(server.url())).unwrap();
        Self(runtime, client)
    }

    fn request(&self, subject: &str, body: &str) -> Option<String> {
        let answer = self.0.block_on(self.1.request(subject.to_owned(), body.to_owned().into()));
        Some(String::from_utf8(answer.ok()?.payload.into()).unwrap())
    }

    fn subscribe(&self, subject: &str) -> async_nats::Subscriber {
        let subscriber = self.0.block_on(self.1.subscribe(subject.to_owned())).unwrap();
        self.api("INFO", &Value::Null);
        subscriber
    }

    /// A request to JetStream, which must succeed.
    fn api(&self, subject: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.request(&format!("$JS.API.{subject}"), &body).unwrap();
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }

    fn stream(&self, event: &str) -> Value {
        self.api(&format!("STREAM.INFO.ek~{event}"), &Value::Null)
    }

    /// Changes one setting of a stream, as an operator would.
    fn set_on_stream(&self, event: &str, key: &str, value: i64) {
        let mut config = self.stream(event)["config"].take();
        config[key] = value.into();
        self.api(&format!("STREAM.UPDATE.ek~{event}"), &config);
    }

    fn consumer(&self, name: &str) -> Value {
        self.api(&format!("CONSUMER.INFO.ek~tick.{name}"), &Value::Null)
    }

    /// Changes one setting of a consumer.
    fn set_on_consumer(&self, name: &str, key: &str, value: Value) {
        let mut config = self.consumer(name)["config"].take();
        config[key] = value;
        let update = json!({ "stream_name": "ek~tick", "config": config });
        self.api(&format!("CONSUMER.DURABLE.CREATE.ek~tick.{name}"), &update);
    }

    /// The stream's number for the last parcel that this receiver has acknowledged.
    fn acknowledged(&self, name: &str) -> u64 {
        self.consumer(name)["ack_floor"]["stream_seq"].as_u64().unwrap()
    }
}
