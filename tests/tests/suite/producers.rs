use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};

use ek_core::prelude::*;
use ek_tests::*;

fn producing(
    work: impl Fn(ek_core::Producer<Puppet>) -> Result<(), BoxError> + Clone + Send + Sync + 'static,
) -> Puppet {
    Puppet::default().starting(move |ctx| {
        ctx.spawn(work.clone());
        Ok(())
    })
}

#[test]
fn a_producer_starts_after_the_whole_engine_and_stops_before_any_plugin() {
    let trace = Trace::<String>::default();
    let (producing_trace, starting, stopping) = (trace.clone(), trace.clone(), trace.clone());
    let first = producing(move |producer| {
        producing_trace.push("producing");
        while producer.sleep(PATIENCE) {}
        producing_trace.push("done");
        Ok(producer.publish(Ping(1)).send()?)
    });
    let last = Puppet::default()
        .starting(move |_| {
            std::thread::sleep(BRIEFLY);
            starting.push("z started");
            Ok(())
        })
        .stopping(move |_| {
            stopping.push("z stopped");
            Ok(())
        });
    let engine = quiet().plugin_as("a", first).plugin_as("z", last.clone()).start().unwrap();
    engine.close().unwrap();
    assert_eq!(trace.all(), ["z started", "producing", "done", "z stopped"]);
    assert_eq!(last.seen.all(), [1]);
}

#[test]
fn a_producer_never_runs_if_the_start_fails() {
    let ran = Trace::<u64>::default();
    let inside = ran.clone();
    let first = producing(move |_| {
        inside.push(1u64);
        Ok(())
    });
    let failing = Puppet::default().starting(|_| Err("no".into()));
    assert!(quiet().plugin_as("a", first).plugin_as("b", failing).start().is_err());
    assert!(ran.all().is_empty());
}

#[test]
#[cfg_attr(windows, ignore = "there a shutdown does not always wake a read")]
fn the_stop_token_wakes_a_blocking_read_and_a_select() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let reading = producing(move |producer| {
        let mut stream = TcpStream::connect(address)?;
        let closer = stream.try_clone()?;
        producer.stop_token().on_stop(move || drop(closer.shutdown(Shutdown::Both)));
        let read = stream.read(&mut [0])?;
        Ok(producer.me().note(read as u64).send()?)
    });
    let selecting = producing(|producer| {
        let silent = crossbeam_channel::never::<()>();
        crossbeam_channel::select! { recv(silent) -> _ => {}, recv(producer.stop_token().channel()) -> _ => {} }
        Ok(producer.me().note(1).send()?)
    });
    let engine =
        quiet().plugin_as("a", reading.clone()).plugin_as("b", selecting.clone()).start().unwrap();
    let _peer = listener.accept().unwrap();
    engine.close().unwrap();
    assert_eq!((reading.seen.all(), selecting.seen.all()), (vec![0], vec![1]));
}

#[test]
fn a_producer_that_only_checks_for_errors_is_stopped_and_close_reports_the_refusal() {
    let sent = Trace::<usize>::default();
    let count = sent.clone();
    let flood = producing(move |producer| {
        let send = |_: &u64| {
            std::thread::yield_now();
            producer.me().note(1).send().is_ok()
        };
        count.push((0..).take_while(send).count());
        Ok(())
    });
    let engine = quiet().plugin(flood.clone()).start().unwrap();
    assert!(ek_tests::undone(engine.close())[0].starts_with("1 messages to `puppet` were refused"));
    assert_eq!(sent.all(), [flood.seen.all().len()]);
}

#[test]
fn a_producer_that_fails_or_panics_is_logged_and_its_plugin_carries_on() {
    let builder = quiet()
        .plugin_as("b", producing(|_| Err("no feed".into())))
        .plugin_as("c", producing(|_| panic!("boom")));
    let Stage { engine, witness, .. } = stage(builder, []);
    eventually(|| engine.stats()["b"].failed_hooks + engine.stats()["c"].failed_hooks == 2);
    assert_eq!(engine.ask::<u64>("c.echo", 1u64).wait(), Ok(1));
    engine.close().unwrap();
    assert!(
        witness.log.mentions(&["b: a producer failed: no feed"])
            && witness.log.mentions(&["c: a producer panicked: boom"])
    );
}

#[test]
fn a_hung_producer_is_named_and_cut_off() {
    let (gate, result) = (Gate::default(), Trace::<Result<(), SendError>>::default());
    let (inside, sent) = (gate.clone(), result.clone());
    let hung = producing(move |producer| {
        inside.pass();
        sent.push(producer.me().note(1).send());
        Ok(())
    });
    let engine = quiet().plugin(hung).start().unwrap();
    let error = engine.close_within(BRIEFLY).unwrap_err();
    assert_eq!(error.to_string(), "stopped with work undone: `puppet` is stuck in a producer");
    gate.open();
    eventually(|| result.all() == [Err(SendError::Stopped)]);
}

#[test]
fn quarantine_stops_producers_and_revival_starts_them_again() {
    let trace = Trace::<String>::default();
    let inside = trace.clone();
    let plugin = producing(move |producer| {
        inside.push("begin");
        while producer.sleep(PATIENCE) {}
        inside.push("end");
        Ok(())
    });
    let engine = quiet().plugin(plugin).start().unwrap();
    engine.get::<Puppet>().unwrap().crash().send().unwrap();
    eventually(|| trace.all() == ["begin", "end"]);
    engine.revive("puppet").unwrap();
    engine.close().unwrap();
    assert_eq!(trace.all(), ["begin", "end", "begin", "end"]);
}
