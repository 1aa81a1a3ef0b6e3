//! Three nodes on loopback.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::StreamExt;

use crate::*;

/// Keeps asks in flight while `meanwhile` runs. Returns the errors.
fn under_load(calc: &CalcRef, meanwhile: impl FnOnce() + Send) -> Vec<AskError> {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !done.load(Relaxed));
            let asks = numbers.map(|n| calc.add(n, 1).timeout(PATIENCE / 6));
            let replies = futures::stream::iter(asks).buffer_unordered(200);
            block_on(replies.filter_map(|it| std::future::ready(it.err())).collect())
        });
        let outcome = scope.spawn(meanwhile).join();
        done.store(true, Relaxed);
        outcome.unwrap();
        asking.join().unwrap()
    })
}

#[test]
#[ignore = "needs nats-server"]
fn every_event_arrives_once_though_the_node_that_leads_the_stream_is_killed() {
    let (mut nodes, sink) = (Server::cluster::<3>(), Sink::open());
    let url = nodes.each_ref().map(Server::url).join(",");
    let builder = |name| with(Settings { url: url.clone(), ..nodes[0].settings(name) });
    let sender = sending(builder("a").close_timeout(PATIENCE));
    let receiver = receiving(builder("b"), &sink);
    let stream = Bare::new(&nodes[0]).stream("tick");
    assert_eq!(stream["config"]["num_replicas"], 3);
    let leader = (0..3).find(|at| stream["cluster"]["leader"] == format!("node{at}")).unwrap();
    publish(&sender, 0..1000);
    std::thread::scope(|scope| {
        scope.spawn(|| publish(&sender, 1000..50_000));
        sink.awaits(1000);
        nodes[leader].kill();
    });
    sink.awaits(50_000);
    sender.close().unwrap();
    receiver.close().unwrap();
    assert!(sink.prices.all().into_iter().eq(0..50_000));
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_has_the_replicas_that_are_set_or_that_a_small_cluster_can_give() {
    let (nodes, sink) = (Server::cluster::<2>(), Sink::open());
    let replicas = |event: &str, setting: &str| {
        let (builder, _file) = from_file(&format!("url = '{}'\n{setting}", nodes[0].url()));
        builder.plugin(sink.clone()).send_events::<Tick>(event).start()?.close()?;
        Ok::<_, PluginError>(Bare::new(&nodes[0]).stream(event)["config"]["num_replicas"].take())
    };
    assert_eq!(replicas("one", "replicas = 1").unwrap(), 1);
    assert_eq!(replicas("two", "").unwrap(), 2);
    assert!(sink.log.mentions(&["WARN", "2 replicas"]), "{:?}", sink.log.all());
    let error = replicas("three", "replicas = 3").unwrap_err().to_string();
    assert!(error.contains("`replicas`") && !error.contains("-js"), "{error}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_closing_exporter_answers_the_calls_that_are_on_their_way_from_another_node() {
    let nodes = Server::distant_pair(BRIEFLY);
    let (_importer, calc) = importing(nodes[0].builder("a"));
    let mut errors = under_load(&calc, || come_and_go(&nodes[1]));
    errors.retain(AskError::was_delivered);
    assert_eq!(errors, []);
}

#[test]
#[ignore = "needs nats-server"]
fn an_exporter_that_leaves_its_node_fails_no_call_while_another_node_has_one() {
    let nodes = Server::cluster::<3>();
    let (_importer, calc) = importing(nodes[0].builder("a"));
    let _staying = exporting(nodes[2].builder("c"));
    eventually(|| calc.add(1, 1).wait().is_ok());
    assert_eq!(under_load(&calc, || come_and_go(&nodes[1])), []);
}

fn come_and_go(node: &Server) {
    for remove_first in [false, true, false] {
        let (leaving, seen, _) = exporting(node.builder("b"));
        eventually(|| seen.all().len() > 50);
        if remove_first {
            leaving.remove_plugin("export-calc").unwrap();
        }
        leaving.close().unwrap();
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs nats-server"]
fn a_rolling_upgrade_fails_no_call_and_loses_no_event() {
    let (mut nodes, sink) = (Server::cluster::<3>(), Sink::open());
    let _exporter = exporting(nodes[0].builder("a"));
    let importers = [0, 1].map(|at| importing(nodes[at].builder("b")));
    let (sender, receiver) =
        (sending(nodes[0].builder("c")), receiving(nodes[0].builder("d"), &sink));
    eventually(|| importers[1].1.add(1, 1).wait().is_ok());
    let slow = begun(importers[0].1.gather(7, 2));
    publish(&sender, 0..1000);

    let mut nearby = Vec::new();
    let far =
        under_load(&importers[1].1, || nearby = under_load(&importers[0].1, || nodes[0].retire()));
    assert_eq!((nearby, far), (vec![], vec![]));
    assert_eq!((importers[1].1.gather(8, 2).wait(), block_on(slow)), (Ok(8), Ok(7)));
    publish(&sender, 1000..2000);
    assert!(sink.awaits(2000).into_iter().eq(0..2000));
    receiver.close().unwrap();
}
