//! Asks and events between two engines over a real server, beside async-nats alone.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_nats::{Nats, OverNats, Settings};
use futures::{StreamExt, stream::iter};
use tokio::runtime::{Builder, Runtime};

use crate::engines::LONG;
use crate::work::{each, sum_below};

struct Server {
    child: Child,
    url: String,
    _store: tempfile::TempDir,
}

impl Server {
    fn start() -> Self {
        let (store, mut command) = (tempfile::tempdir().unwrap(), Command::new("nats-server"));
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
        command.args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"]).arg(store.path());
        let mut child = command.stderr(Stdio::piped()).spawn().expect("nats-server is installed");
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = log
            .find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned()))
            .unwrap();
        log.find(|line| line.contains("Server is ready"));
        std::thread::spawn(|| log.count());
        Self { child, url, _store: store }
    }

    fn engine(&self) -> EngineBuilder {
        let settings =
            Settings { url: self.url.clone(), name: Some("bench".into()), ..Settings::default() };
        MainEngine::builder().plugin(Nats::new(settings))
    }

    fn client(&self, workers: usize) -> (Runtime, async_nats::Client) {
        let mut builder =
            if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        let runtime = builder.worker_threads(workers.max(1)).enable_all().build().unwrap();
        let client = runtime.block_on(async_nats::connect(&self.url)).unwrap();
        (runtime, client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[service]
trait Sum {
    #[on_req]
    fn add(&mut self, number: u64) -> u64;
}

#[plugin(manual, provides = [Sum])]
#[derive(Default)]
struct Total {
    sum: u64,
    awaited: Option<(u64, Reply<()>)>,
}

#[handlers]
impl Sum for Total {
    fn add(&mut self, number: u64) -> u64 {
        self.sum += number;
        self.sum
    }
}

#[handlers]
impl Total {
    #[on_event]
    fn event(&mut self, number: &u64) {
        self.sum += number;
        if let Some((_, reply)) = self.awaited.take_if(|(sum, _)| *sum == self.sum) {
            reply.send(());
        }
    }

    #[on_req]
    fn reach(&mut self, sum: u64, reply: Reply<()>) {
        self.awaited = Some((sum, reply));
        self.event(&0);
    }
}

async fn asks<F: Future<Output = u64>>(at_once: usize, count: u64, ask: impl Fn(u64) -> F) -> f64 {
    let begun = Instant::now();
    iter(0..count).map(&ask).buffer_unordered(at_once).count().await;
    let time = each(begun, count);
    assert_eq!(ask(0).await, sum_below(count));
    time
}

pub fn our_asks(at_once: usize, count: u64) -> f64 {
    let server = Server::start();
    let _exporter = server.engine().with::<Total>().export::<dyn Sum>("sum").start().unwrap();
    let importer = server.engine().import::<dyn Sum>("sum").start().unwrap();
    let sum = importer.get::<dyn Sum>().unwrap();
    futures::executor::block_on(asks(at_once, count, async |number| match at_once {
        1 => sum.add(number).wait().unwrap(),
        _ => sum.add(number).await.unwrap(),
    }))
}

pub fn bare_asks(workers: usize, at_once: usize, count: u64) -> f64 {
    let server = Server::start();
    let number = |message: &async_nats::Message| {
        str::from_utf8(&message.payload).unwrap().parse::<u64>().unwrap()
    };
    let (runtime, client) = server.client(workers);
    let mut calls = runtime.block_on(client.subscribe("add")).unwrap();
    runtime.block_on(client.request("nobody", "".into())).unwrap_err();
    let responder = runtime.spawn(async move {
        let mut sum = 0;
        for _ in 0..=count {
            let call = calls.next().await.unwrap();
            sum += number(&call);
            client.publish(call.reply.unwrap(), sum.to_string().into()).await.unwrap();
        }
        client.flush().await.unwrap();
    });
    let responder = std::thread::spawn(move || runtime.block_on(responder).unwrap());
    let (runtime, client) = server.client(workers);
    let ask = async |n: u64| number(&client.request("add", n.to_string().into()).await.unwrap());
    let time = runtime.block_on(asks(at_once, count, ask));
    responder.join().unwrap();
    time
}

pub fn our_events(count: u64) -> f64 {
    let server = Server::start();
    let receiver = server.engine().with::<Total>().receive_events::<u64>("number").start().unwrap();
    let (sender, begun) =
        (server.engine().send_events::<u64>("number").start().unwrap(), Instant::now());
    (0..count).for_each(|number| sender.publish(number).send().unwrap());
    receiver.get::<Total>().unwrap().reach(sum_below(count)).timeout(LONG).wait().unwrap();
    each(begun, count)
}

/// A message for each event, with 1,000 awaiting confirmation and one acknowledgement for 100.
pub fn bare_events(count: u64) -> f64 {
    let server = Server::start();
    let (runtime, client) = server.client(0);
    let mut messages = runtime.block_on(async {
        let config = stream::Config {
            name: "numbers".into(),
            subjects: vec!["number".into()],
            ..Default::default()
        };
        let stream = jetstream::new(client).create_stream(config).await.unwrap();
        let config = pull::Config {
            durable_name: Some("bench".into()),
            ack_policy: AckPolicy::All,
            ..Default::default()
        };
        stream.create_consumer(config).await.unwrap().messages().await.unwrap()
    });
    let receiver = std::thread::spawn(move || {
        runtime.block_on(async {
            let mut sum = 0;
            for at in 1..=count {
                let message = messages.next().await.unwrap().unwrap();
                sum += str::from_utf8(&message.payload).unwrap().parse::<u64>().unwrap();
                if at % 100 == 0 {
                    message.ack().await.unwrap();
                }
            }
            drop(messages);
            sum
        })
    });
    let ((runtime, client), begun) = (server.client(0), Instant::now());
    runtime.block_on(async {
        let context = jetstream::new(client);
        let publish = async |n: u64| {
            context.publish("number", n.to_string().into()).await.unwrap().await.unwrap()
        };
        iter(0..count).map(publish).buffer_unordered(1000).count().await;
    });
    assert_eq!(receiver.join().unwrap(), sum_below(count));
    each(begun, count)
}
